"""The I/O cases of Lustre's sanity.sh that the in-memory back end supports."""

import pytest

from fs.site import Site
from rig import suites

# 49a passes too, but takes 15 minutes. 231a passes alone: after 219 it counts the write of the
# pages which that case leaves dirty.
CASES = """
    23c 23d 27b 34d 34f 41 44A 49b 49c 61a 61b 77a 119a 119b 119c 119m 119p 131a 131b 131c 131d
    131e 219 248b 271a 271d 271f 815
""".split()  # noqa: SIM905


@pytest.mark.parametrize("layout", ["direct:rust-rust"])
def test_sanity(site: Site) -> None:
    suites.run(site.guests, "sanity.sh", CASES, do_setup="false")
    print(suites.log().read_text(errors="replace"))
    assert suites.verdicts() == dict.fromkeys(CASES, "PASS")
