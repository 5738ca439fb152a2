"""Ours on each series' Lustre release, against other releases' drivers.

Guest 1 is ours, guest 2 has the long-term release, and guest 3 has master.
"""

import functools

import pytest

from rig import driver, lnet, lst, target
from rig.guest import Guest
from rig.spec import Spec

pytestmark = [pytest.mark.matrix, pytest.mark.other_kernels]

LONG_TERM = "2.15"
# The last commit that built only for Lustre master, on a kernel with Rust.
BASE = "8184e85"
WORKS = [lst.Work(op, size, 4) for op in ("read", "write") for size in ("4k", "64k", "1M")]


def version(series: str) -> str:
    return target.of_series(series).lustre_version or ""


@functools.cache
def long_term_peer() -> Spec | None:
    found = [
        series
        for series in target.installed_series()
        if version(series).startswith(f"{LONG_TERM}.")
    ]
    return Spec("c", found[-1]) if found else None


@functools.cache
def master_peer() -> Spec | None:
    """Between releases, the third number of Lustre's version is 50 or more."""
    series = target.default_series()
    is_master = version(series) and int(version(series).split(".")[2]) >= 50
    return Spec("base", series, BASE) if is_master else None


PEERS = {
    "c-long-term": ("c", long_term_peer, f"no series has a tree of Lustre {LONG_TERM}"),
    "c-master": ("c", master_peer, "the default series has no tree of Lustre master"),
    "base": ("base", master_peer, "the default series has no tree of Lustre master"),
}


@pytest.fixture
def specs(lustre_series: str, peer: str) -> list[Spec]:
    """The same for each peer, so that one boot serves all three."""
    _, find, absence = PEERS[peer]
    if not version(lustre_series):
        pytest.skip(f"Linux {lustre_series} has no Lustre tree")
    if not find():
        pytest.skip(absence)
    return [Spec(series=lustre_series), *filter(None, (long_term_peer(), master_peer()))]


@pytest.mark.parametrize("peer", PEERS)
def test_bulk_data_both_ways(guests: list[Guest], peer: str) -> None:
    name, find, _ = PEERS[peer]
    pair = [guests[0], next(guest for guest in guests[1:] if guest.spec == find())]
    driver.use(pair, ["rust", name])
    lnet.up(pair)
    lst.load(pair)
    # Only ours keeps its state there, and only since the base does it name a back end.
    kind = "ls /sys/kernel/debug | grep -c ko2iblnd || true\nmodinfo -F backend ko2iblnd | wc -l"
    kinds = {"rust": ["1", "1"], "base": ["1", "0"], "c": ["0", "0"]}
    assert [guest.run(kind).split() for guest in pair] == [kinds["rust"], kinds[name]]
    for client, server in (pair, pair[::-1]):
        with lst.session(client, server) as session:
            session.verify(*WORKS)
