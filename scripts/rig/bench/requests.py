"""Work requests and completions per operation, from probes on Soft-RoCE."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence

from rig import RigError, lst
from rig.bench import plan
from rig.bench.plan import Case, Sample
from rig.guest import Guest, run_each
from rig.probes import Event, Probes

LONGEST_CHAIN = 5
IB_WR_SEND, IB_WR_LOCAL_INV, IB_WC_LOCAL_INV = 2, 7, 6
NOOP = 0xD0
SHARE = 0.1

# In struct ib_send_wr, `next` is at 0, `sg_list` at 16 and `opcode` at 28. Soft-RoCE's DMA
# addresses are the kernel's own, so a message's type can be read at byte 6 of its first element.
LINKS = " ".join(f"next{n}={'+0(' * n}$arg2{')' * n}:u64" for n in range(1, LONGEST_CHAIN + 1))
PROBES = Probes(
    "requests",
    (
        f"p:requests/post rxe_post_send opcode=+28($arg2):u32 kind=+6(+0(+16($arg2))):u8 {LINKS}",
        "p:requests/complete rxe_cq_post opcode=+12($arg2):u32",
    ),
)


def _chain_length(post: Event) -> int:
    """What a probe reads beyond the end of the chain is undefined."""
    for length in range(1, LONGEST_CHAIN + 1):
        if not post.values[f"next{length}"]:
            return length
    raise RigError(f"a chain has more than the {LONGEST_CHAIN} requests that the probe can follow")


def count(events: Sequence[Event]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for event in events:
        if event.name == "complete":
            counts["completions"] += 1
        elif (event.values["opcode"], event.values["kind"]) == (IB_WR_SEND, NOOP):
            counts["noops"] += 1
        else:
            counts["requests"] += _chain_length(event)
    return counts


def _closing_waits(events: Sequence[Event]) -> list[float]:
    """The seconds from each invalidation that is posted alone to its completion."""
    posts = (e for e in events if e.name == "post" and _chain_length(e) == 1)
    starts = (e.seconds for e in posts if e.values["opcode"] == IB_WR_LOCAL_INV)
    completions = (e for e in events if e.name == "complete")
    ends = (e.seconds for e in completions if e.values["opcode"] == IB_WC_LOCAL_INV)
    return [end - start for start, end in zip(starts, ends, strict=True)]


def _observe(
    guests: Sequence[Guest], session: lst.Session, batch: lst.Batch
) -> tuple[Counter[str], list[float]]:
    run_each(guests, PROBES.start_text())
    plan.complete(session, batch)
    counts: Counter[str] = Counter()
    waits = []
    for events in map(PROBES.events, guests):
        counts.update(count(events))
        waits += _closing_waits(events)
    return counts, waits


def measure(guests: Sequence[Guest], cases: Sequence[Case], _repeats: int) -> Iterator[Sample]:
    """Takes a short batch from a long one. The counts hardly vary, so each is taken once."""
    for session, case in plan.sessions(guests, cases):
        short, long = session.add(case.work(0)), session.add(case.work(SHARE))
        # A new region needs no invalidation, so a first batch can cost less than the next.
        plan.complete(session, short)
        fixed, _ = _observe(guests, session, short)
        counts, waits = _observe(guests, session, long)
        for name in ("requests", "completions"):
            yield name, case, (counts[name] - fixed[name]) / (long.work.count - short.work.count)
        yield "noops", case, counts["noops"] / long.work.count
        if waits:
            yield "sink_closing_us", case, statistics.median(waits) * 1e6
