"""arm64 guests, with each page size that Debian has, against an x86-64 peer."""

import pytest

import bulk
from bulk import BULK
from checks import MIB
from rig import generator
from rig.generator import Work
from rig.guest import Guest
from rig.spec import Spec

pytestmark = [pytest.mark.matrix, pytest.mark.other_kernels]

# Either side of the most that fits in a message, and of each page size.
SIZES = (1, 3976, 3977, 4096, 4097, 16383, 16384, 16385, 65536, MIB - 1, MIB)
UNEVEN = (3000, 16384, 65537, MIB)
WORKS = [
    *(Work(op, size, 4, 4) for op in BULK for size in SIZES),
    *(Work(op, size, 2, 2, at) for op in BULK for size in UNEVEN for at in (1, 2049, 4095)),
    *(Work(op, size, 2, 2, at, gaps=True) for op in BULK for size in UNEVEN for at in (0, 777)),
]


@pytest.fixture
def specs(series: str) -> list[Spec]:
    return [Spec(series=series, with_lustre=False), Spec(with_lustre=False)]


@pytest.mark.parametrize(("series", "page_kib"), [("6.12-arm64", 4), ("6.12-arm64-16k", 16)])
def test_bulk_data_with_an_x86_peer(guests: list[Guest], page_kib: int) -> None:
    machine = "uname -m\nawk '/^KernelPageSize/ { print $2; exit }' /proc/self/smaps"
    found = [guest.run(machine).split() for guest in guests]
    assert found == [["aarch64", str(page_kib)], ["x86_64", "4"]]
    generator.up(guests)
    bulk.verify_both_ways(guests, WORKS)
