"""`make bench`: this driver beside the C driver; Documentation/testing.md has the method."""

import argparse
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

from rig import RigError, cluster, command, driver, host, lnet, lst, qemu
from rig.guest import Guest

CONCURRENCY = 8
# Each look at the count of operations costs instructions, so a counted run takes few.
COUNTED_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class Row:
    operation: str
    size: str
    mebibytes: float
    timed_loops: int
    counted_loops: int

    def work(self, loops: int) -> lst.Work:
        return lst.Work(self.operation, self.size, CONCURRENCY, loops, checked=False)


ROWS = {
    "ping": Row("ping", "", 0, 80, 200),
    "read-4k": Row("read", "4k", 1 / 256, 40, 150),
    "write-4k": Row("write", "4k", 1 / 256, 40, 150),
    "read-1M": Row("read", "1M", 1, 4, 6),
    "write-1M": Row("write", "1M", 1, 4, 6),
}

Measure = Callable[[lst.Session, list[Guest], Row, int], list[list[float]]]
# For each row and driver, the figures of each repeat.
Samples = dict[tuple[str, str], list[list[float]]]


def cost_per_operation(
    session: lst.Session,
    works: tuple[lst.Work, lst.Work],
    repeats: int,
    meters: Callable[[], list[float]],
    poll_seconds: float,
) -> list[list[float]]:
    """Takes a short batch from a long one, which leaves out the cost of starting a batch."""

    def cost(batch: lst.Batch) -> list[float]:
        before = meters()
        done = session.start(batch, batch.work.count, poll_seconds)
        after = meters()
        if (errors := session.new_errors()) or done != batch.work.count:
            raise RigError(f"{batch.work} ended after {done} operations, with {errors} errors")
        return [end - start for start, end in zip(before, after, strict=True)]

    short, long = map(session.add, works)
    cost(short)  # Warms the pools and caches.
    fixed = cost(short)
    operations = long.work.count - short.work.count
    return [
        [(whole - part) / operations for whole, part in zip(cost(long), fixed, strict=True)]
        for _ in range(repeats)
    ]


def seconds(session: lst.Session, _: list[Guest], row: Row, repeats: int) -> list[list[float]]:
    works = row.work(1), row.work(row.timed_loops)
    return cost_per_operation(session, works, repeats, lambda: [time.monotonic()], 0.05)


def instructions(
    session: lst.Session, guests: list[Guest], row: Row, repeats: int
) -> list[list[float]]:
    def meters() -> list[float]:
        return [qemu.instructions(guest.name) for guest in guests]

    works = row.work(1), row.work(row.counted_loops)
    return cost_per_operation(session, works, repeats, meters, COUNTED_POLL_SECONDS)


def sample(measure: Measure, rows: list[str], drivers: list[str], repeats: int) -> Samples:
    machine = qemu.Machine(count_instructions=measure is instructions)
    samples: Samples = {}
    with cluster.temporary([drivers[0]] * 2, machine) as booted:
        guests = booted.guests
        for name in drivers:
            print(f"Counting {measure.__name__}: {name} to {name}", flush=True)
            driver.use(guests, [name, name])
            lnet.up(guests)
            lst.load(guests)
            with lst.session(*guests) as session:
                for row in rows:
                    samples[row, name] = measure(session, guests, ROWS[row], repeats)
            driver.finish(guests)
    return samples


def spread(values: list[float]) -> str:
    """Half the range, as a share of the mean."""
    return f"±{(max(values) - min(values)) / 2 / statistics.mean(values):.1%}"


def against_c(means: dict[tuple[str, str], float], row: str, name: str) -> str:
    return f"{means[row, name] / means[row, 'c']:.3f}" if (row, "c") in means else ""


def print_throughput(samples: Samples) -> None:
    print(f"\nThroughput, {'with KVM' if qemu.has_kvm() else 'emulated'}, on Soft-RoCE")
    titles = ("Ops/s", "MiB/s", "Spread", "Ratio to C")
    table = command.Table([("Work", "<8"), ("Driver", "<6"), *((t, ">10") for t in titles)])
    rates = {key: [1 / figures[0] for figures in runs] for key, runs in samples.items()}
    means = {key: statistics.mean(values) for key, values in rates.items()}
    for (row, name), mean in sorted(means.items()):
        bulk = f"{mean * ROWS[row].mebibytes:.1f}" if ROWS[row].size else ""
        ratio = against_c(means, row, name)
        table.row(row, name, f"{mean:,.1f}", bulk, spread(rates[row, name]), ratio)


def print_instructions(samples: Samples) -> None:
    print("\nGuest instructions per operation")
    titles = ("Client", "Server", "Both", "Spread", "Ratio to C")
    table = command.Table([("Work", "<8"), ("Driver", "<6"), *((t, ">10") for t in titles)])
    totals = {key: [sum(figures) for figures in runs] for key, runs in samples.items()}
    means = {key: statistics.mean(values) for key, values in totals.items()}
    for (row, name), mean in sorted(means.items()):
        ends = (statistics.mean(end) for end in zip(*samples[row, name], strict=True))
        figures = (f"{figure:,.0f}" for figure in (*ends, mean))
        table.row(row, name, *figures, spread(totals[row, name]), against_c(means, row, name))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("rig.bench", description="This driver beside the C driver.")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--drivers", nargs="+", choices=cluster.DRIVERS, default=["c", "rust"])
    parser.add_argument("--only", choices=("throughput", "instructions"))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.repeats < 2:
        parser.error("a spread needs at least 2 repeats")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    if not host.lustre():
        raise RigError("this needs a built Lustre tree; name one with LUSTRE=")
    plan = arguments.rows, arguments.drivers, arguments.repeats
    timed = sample(seconds, *plan) if arguments.only != "instructions" else None
    counted = sample(instructions, *plan) if arguments.only != "throughput" else None
    if timed:
        print_throughput(timed)
    if counted:
        print_instructions(counted)
    return 0


if __name__ == "__main__":
    command.run("bench", main)
