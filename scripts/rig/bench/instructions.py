"""Guest instructions per operation, as QEMU counts them, and context switches."""

import operator
from collections.abc import Iterator, Sequence

from rig import lst, qemu
from rig.bench import plan
from rig.bench.plan import Case, Sample
from rig.guest import Guest, run_each


def _switches(guests: Sequence[Guest]) -> int:
    return sum(map(int, run_each(guests, "grep ^ctxt /proc/stat | cut -c6-")))


def _cost(guests: Sequence[Guest], session: lst.Session, batch: lst.Batch) -> list[int]:
    """Each guest's instructions, then the context switches of both."""
    switches, before = _switches(guests), [qemu.instructions(guest.name) for guest in guests]
    plan.complete(session, batch)
    after = [qemu.instructions(guest.name) for guest in guests]
    return [*map(operator.sub, after, before), _switches(guests) - switches]


def measure(guests: Sequence[Guest], cases: Sequence[Case], repeats: int) -> Iterator[Sample]:
    """Takes a short batch from a long one, which leaves out the cost of starting a batch."""
    run_each(guests, plan.SEED_RANDOM)
    for session, case in plan.sessions(guests, cases):
        short, long = session.add(case.work(0)), session.add(case.work(1))
        # LNet's periodic work would show in the spread if it fell in a long batch, but not here.
        fixed = min((_cost(guests, session, short) for _ in range(2)), key=sum)
        operations = long.work.count - short.work.count
        for _ in range(repeats):
            costs = zip(_cost(guests, session, long), fixed, strict=True)
            client, server, switches = ((whole - part) / operations for whole, part in costs)
            yield "instructions", case, client + server
            yield "client_instructions", case, client
            yield "server_instructions", case, server
            yield "context_switches", case, switches
