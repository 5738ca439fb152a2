"""Throughput and latency, from the times at which `lst` starts and ends each operation."""

import statistics
from collections.abc import Iterator, Sequence

from rig.bench import plan
from rig.bench.plan import ROWS, Case, Sample
from rig.guest import Guest
from rig.probes import Probes

# Both take the concurrency slot first.
PROBES = Probes(
    "times",
    [
        f"p:times/{test}_{stage} lnet_selftest:{test}_client_{stage}_rpc slot=$arg1:u64"
        for test in ("ping", "brw")
        for stage in ("prep", "done")
    ],
)


def _figures(client: Guest, case: Case) -> Iterator[Sample]:
    events = PROBES.events(client)
    started, latencies = {}, []
    for event in events:
        if event.name.endswith("prep"):
            started[event.values["slot"]] = event.seconds
        else:
            latencies.append((event.seconds - started.pop(event.values["slot"])) * 1e6)
    rate = len(latencies) / (events[-1].seconds - events[0].seconds)
    yield "operations_per_second", case, rate
    if case.row and (kibibytes := ROWS[case.row].kibibytes):
        yield "mebibytes_per_second", case, rate * kibibytes / 1024
    yield "latency_us", case, statistics.median(latencies)
    yield "latency_p95_us", case, statistics.quantiles(latencies, n=20, method="inclusive")[-1]


def measure(guests: Sequence[Guest], cases: Sequence[Case], repeats: int) -> Iterator[Sample]:
    """The drivers take turns, so that a slow spell of the host does not fall on one of them."""
    for _ in range(repeats):
        for session, case in plan.sessions(guests, cases):
            # A large transfer needs its whole count for a latency that means anything.
            batch = session.add(case.work(1 if case.row and ROWS[case.row].kibibytes > 4 else 0.5))
            session.client.run(PROBES.start_text())
            plan.complete(session, batch)
            yield from _figures(session.client, case)
