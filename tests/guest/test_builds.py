"""A module that was built for something else is refused."""

import pytest

import checks
from rig.driver import LND
from rig.guest import Guest

pytestmark = [pytest.mark.lnet, pytest.mark.parametrize("drivers", ["rust-rust"])]


def insert_altered(module: str, start: str) -> str:
    """Shell text that loads a copy of a module, with one character of its modinfo changed."""
    return f"""
        sed 's/\\(\\x00{start}\\)./\\1X/' "$(modinfo -n {module})" >/run/altered.ko
        insmod /run/altered.ko
    """


def test_another_kernel(pair: list[Guest]) -> None:
    guest = pair[0]
    guest.run(f"modprobe {LND}\nrmmod {LND}")
    # A kernel with symbol versions goes by those, and compares only what follows the release.
    start = "vermagic=[^ ]* " if "CONFIG_MODVERSIONS" in guest.kernel.config else "vermagic="
    assert guest.attempt(insert_altered(LND, start)).status != 0
    checks.assert_logged(guest, LND, "version magic")


@pytest.mark.parametrize("field", ["version", "srcversion"])
def test_another_lnet(pair: list[Guest], field: str) -> None:
    guest = pair[0]
    guest.run(f"modprobe lnet\nrmmod lnet\n{insert_altered('lnet', field + '=')}")
    assert guest.attempt(f"modprobe {LND}").status != 0
    checks.assert_logged(guest, LND, "rebuild this module")
    guest.run("rmmod lnet")
