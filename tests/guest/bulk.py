"""Checked work for the generator, for tests of another kernel or RDMA stack."""

from collections.abc import Sequence

from checks import MIB
from rig import generator
from rig.generator import Work
from rig.guest import Guest

BULK = ("get", "put")
A_FEW = [
    *(Work(op, size, 4, 4) for op in BULK for size in (100, 4096, MIB)),
    *(Work(op, 65537, 2, 2, offset=777, gaps=True) for op in BULK),
]


def verify_both_ways(guests: Sequence[Guest], works: Sequence[Work]) -> None:
    first, second = guests
    generator.verify(first, second, *works)
    generator.verify(second, first, *works)
