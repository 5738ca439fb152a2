"""The core's costs with more peers than guests could be."""

from collections.abc import Iterator

from rig import driver, host
from rig.bench.plan import Case, Sample

PEERS = (1_000, 10_000)
SIMULATE = ("cargo", "run", "--quiet", "--profile", "soak", "--example", "simulate", "--")


def measure(repeats: int) -> Iterator[Sample]:
    for peers in PEERS * repeats:
        figures = driver.words(host.call(*SIMULATE, "scale", str(peers), cwd=host.PROJECT))
        yield from ((name, Case("rust", peers=peers), float(n)) for name, n in figures.items())
