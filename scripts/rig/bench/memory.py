"""Memory per interface and per connection: what comes back when the driver is unloaded.

No traffic passes between the two readings, so what the NIC and `lst` keep is left out.
"""

import statistics
from collections.abc import Callable, Iterator, Sequence

from rig import RigError, driver, lst
from rig.bench import plan
from rig.bench.plan import Case, Sample
from rig.guest import Guest, run_each

# Neither free, nor in a process, a file or a cache that can be reclaimed. Some frees wait for a
# grace period, and the allocators keep spare pages for each CPU.
KIB_IN_USE = """
    sleep 1
    for cache in /sys/kernel/slab/*; do [ -L "$cache" ] || echo 1 >"$cache/shrink"; done
    awk '
        /^MemTotal:/ { kib += $2 }
        /^(MemFree|Active|Inactive|Unevictable|SReclaimable):/ { kib -= $2 }
        $1 == "count:" { kib -= 4 * $2 }
        END { print kib }' /proc/meminfo /proc/zoneinfo
"""
DEFAULT_DEPTH = 8

Use = Callable[[Sequence[Guest], Case], None]


def _kibibytes(guests: Sequence[Guest], case: Case, *uses: Use) -> float:
    """What the driver holds after these uses, as the mean of both ends."""
    plan.start_network(guests, case)
    for use in uses:
        use(guests, case)
    before = run_each(guests, KIB_IN_USE)
    run_each(guests, plan.UNLOAD)
    after = run_each(guests, KIB_IN_USE)
    driver.finish(guests)
    return statistics.mean(int(held) - int(left) for held, left in zip(before, after, strict=True))


def _connect(guests: Sequence[Guest], case: Case) -> None:
    plan.connect(guests[0], guests[1], case)


def _load(guests: Sequence[Guest], case: Case) -> None:
    """Fills the connection both ways. Neither driver frees anything within 300 s of that."""
    (client, server), depth = guests, case.depth or DEFAULT_DEPTH
    lst.load(guests)
    with lst.session(client, server) as session:
        # These open a landing area at each end.
        session.verify(*(lst.Work(op, "16k", depth, 4, checked=False) for op in ("read", "write")))
        works = [lst.Work(op, "1M", depth, checked=False) for op in ("read", "write")]
        if session.start_together(*map(session.add, works)) != sum(work.count for work in works):
            raise RigError(f"{case}: the load stalled")
        plan.check_errors(session, case)
    run_each(guests, "rmmod lnet_selftest")
    # The console has talked to its own node through the driver.
    client.run(f"lctl --net o2ib disconnect {client.nid}")


def measure(guests: Sequence[Guest], cases: Sequence[Case], repeats: int) -> Iterator[Sample]:
    interfaces: dict[tuple[str, int], float] = {}
    for case in cases:
        kind = case.drivers, case.depth or DEFAULT_DEPTH
        if kind not in interfaces:
            samples = [_kibibytes(guests, case) for _ in range(repeats)]
            yield from (("interface_kib", case, kib) for kib in samples)
            interfaces[kind] = statistics.median(samples)
        interface = interfaces[kind]
        for _ in range(repeats):
            idle = _kibibytes(guests, case, _connect) - interface
            yield "connection_idle_kib", case, idle / (case.connections or 1)
            if not case.connections:
                peak = _kibibytes(guests, case, _connect, _load) - interface
                yield "connection_peak_kib", case, peak
