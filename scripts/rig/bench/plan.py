"""What the bench runs, between which drivers, and what it finds."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from rig import RigError, driver, lnet, lst
from rig.guest import DEFAULT_TIMEOUT, Guest, run_each

# Each look at the count of operations costs the client instructions and context switches.
POLL_SECONDS = 0.5
LOADED = 8
# Until its random numbers are seeded, the kernel hashes at each interrupt: 2% of a ping.
SEED_RANDOM = "head -c 1 /dev/random >/dev/null"
UNLOAD = "lnetctl net del --net o2ib\nrmmod ko2iblnd"


@dataclass(frozen=True)
class Row:
    operation: str
    kibibytes: int
    # Enough operations, at concurrency 8, for an instruction count that repeats.
    operations: int


ROWS = {"ping": Row("ping", 0, 1600)} | {
    f"{operation}-{name}": Row(operation, kibibytes, operations)
    for name, kibibytes, operations in (
        ("4k", 4, 640),
        ("16k", 16, 360),
        ("64k", 64, 120),
        ("1M", 1024, 16),
    )
    for operation in ("read", "write")
}


@dataclass(frozen=True)
class Pair:
    client: str
    server: str
    options: str = ""


PAIRS = {
    "c": Pair("c", "c"),
    "rust": Pair("rust", "rust"),
    "rust-c": Pair("rust", "c"),
    "c-rust": Pair("c", "rust"),
    # Closes each of its sinks itself, as it does with large ones against C.
    "rust-local": Pair("rust", "rust", "remote_invalidation=0 landing_areas=0"),
    "rust-polling": Pair("rust", "rust", "busy_poll=200"),
}
# With the commit BASE in place of ours.
BASE_OF = {"rust": "base", "rust-c": "base-c", "c-rust": "c-base"}
BASES = {"base": Pair("base", "base"), "base-c": Pair("base", "c"), "c-base": Pair("c", "base")}
# Ours with itself, on each back end.
BACKENDS = {name: Pair(name, name) for name in ("rfl", "standalone")}


@dataclass(frozen=True)
class Case:
    """The conditions of a figure. What is None does not apply, or has its default."""

    drivers: str
    row: str | None = None
    concurrency: int | None = None
    depth: int | None = None
    connections: int | None = None
    peers: int | None = None
    # Added to each crossing of the link.
    delay_ms: int | None = None

    def work(self, share: float) -> lst.Work:
        """A `share` of the row's operations, after one in each slot to start the batch."""
        row, slots = ROWS[self.row or "ping"], self.concurrency or 1
        # With one slot the counts vary less, so fewer operations do.
        loops = 1 + math.ceil(share * row.operations / max(slots, LOADED / 2))
        size = f"{row.kibibytes}k" if row.kibibytes else ""
        return lst.Work(row.operation, size, slots, loops, checked=False)

    @property
    def network(self) -> "Case":
        """The part of it that takes a restart of LNet to change."""
        return replace(self, row=None, concurrency=None)


# A measure's name, its case, and the figure of one repeat.
Sample = tuple[str, Case, float]


@dataclass(frozen=True)
class Load:
    """So many operations, which can be run again and again."""

    count: int
    complete: Callable[[], object]


# Takes a share of the case's operations. With 0, the load is little more than its start.
Prepare = Callable[[float], Load]
# Gives each case once its drivers are connected.
Traffic = Callable[[Sequence[Guest], Sequence[Case]], Iterator[tuple[Case, Prepare]]]


def start_network(guests: Sequence[Guest], case: Case) -> None:
    pair = (PAIRS | BASES | BACKENDS)[case.drivers]
    options = {"peer_credits": case.depth, "conns_per_peer": case.connections}
    words = (f"{name}={value}" for name, value in options.items() if value)
    driver.use(guests, [pair.client, pair.server])
    lnet.up(guests, " ".join([pair.options, *words]).strip())


def await_connections(guest: Guest, wanted: int, timeout: float = DEFAULT_TIMEOUT) -> None:
    count = "rdma resource show qp | grep -c 'type RC state RTS'"
    guest.run(f"until [ $({count}) = {wanted} ]; do sleep 1; done", timeout)


def connect(client: Guest, server: Guest, case: Case) -> None:
    """One end dials, so that the number of connections is known."""
    if not lnet.ping(client, server.nid):
        raise RigError(f"{case}: the server does not answer")
    await_connections(server, case.connections or 1)


@contextmanager
def _session(guests: Sequence[Guest], case: Case) -> Iterator[lst.Session]:
    client, server = guests
    if case.delay_ms:
        run_each(guests, f"tc qdisc add dev eth0 root netem delay {case.delay_ms}ms")
    start_network(guests, case)
    connect(client, server, case)
    lst.load(guests)
    with lst.session(client, server) as session:
        # Grows the pools, opens the landing areas, and has the emulator translate the code.
        for size in ("64k", "4k"):
            works = (lst.Work(op, size, LOADED, 2, checked=False) for op in ("read", "write"))
            session.verify(*works)
        yield session
        check_errors(session, case)
    driver.finish(guests)
    if case.delay_ms:
        run_each(guests, "tc qdisc del dev eth0 root")


def sessions(guests: Sequence[Guest], cases: Sequence[Case]) -> Iterator[tuple[lst.Session, Case]]:
    """Each case, with a session between its drivers."""
    for network in dict.fromkeys(case.network for case in cases):
        with _session(guests, network) as session:
            yield from ((session, case) for case in cases if case.network == network)


def _prepare(session: lst.Session, case: Case, share: float) -> Load:
    batch = session.add(case.work(share))
    return Load(batch.work.count, partial(complete, session, batch))


def traffic(guests: Sequence[Guest], cases: Sequence[Case]) -> Iterator[tuple[Case, Prepare]]:
    """That of `lst`."""
    return ((case, partial(_prepare, session, case)) for session, case in sessions(guests, cases))


def complete(session: lst.Session, batch: lst.Batch) -> None:
    done = session.start(batch, batch.work.count, POLL_SECONDS)
    if done != batch.work.count:
        raise RigError(f"{batch.work} stalled after {done} operations")


def check_errors(session: lst.Session, case: Case) -> None:
    if errors := session.new_errors():
        raise RigError(f"{case} had {errors} errors")
