"""What an operation asks of the device, from probes on Soft-RoCE. An adapter is asked the same."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence

from rig.bench import plan
from rig.bench.plan import Case, Load, Sample, Traffic
from rig.guest import Guest, run_each
from rig.probes import Event, Probes

IB_WR_LOCAL_INV = 7
# The opcodes of a reliable connection's packets that end a work request.
SEND_ONLY, SEND_ONLY_INVALIDATING = 0x04, 0x17
SENDS = (0x02, SEND_ONLY, 0x16, SEND_ONLY_INVALIDATING)
WRITES = (0x08, 0x0A)
NOOP = 0xD0
# PUT_REQ, PUT_ACK, PUT_DONE, GET_REQ and GET_DONE. A sink does not wait for its PUT_NAK.
AWAITED = (0xD2, 0xD4, 0xD5, 0xD6, 0xD7)
SHARE = 0.1

# The calls that are simply counted.
CALLS = {
    "post_recvs": "rxe_post_recv",
    "arms": "rxe_req_notify_cq",
    "registrations": "rxe_reg_fast_mr",
    "invalidations": "rxe_invalidate_mr",
    "dma_maps": "ib_core:ib_dma_virt_map_sg",
}
MEASURES = ("requests", "completions", "post_sends", "trips", *CALLS)

# In struct ib_send_wr, `next` is at 0, `wr_id` at 8 and `opcode` at 28. In struct rxe_pkt_info, the
# pointer to the packet is at 24. Its transport header has 12 bytes, and a key to invalidate 4 more.
PACKET = {"opcode": "0:u8", "queue": "4:u32", "number": "8:u32", "kind": "18:u8", "later": "22:u8"}
PACKET_FIELDS = " ".join(
    f"{name}=+{place.replace(':', '(+24($arg2)):')}" for name, place in PACKET.items()
)
PROBES = Probes(
    "requests",
    (
        "p:requests/post_sends rxe_post_send"
        " next=+0($arg2):u64 id=+8($arg2):u64 opcode=+28($arg2):u32",
        "p:requests/completions rxe_cq_post id=+0($arg2):u64",
        f"p:requests/packets rxe_xmit_packet {PACKET_FIELDS}",
        *(f"p:requests/{name} {function}" for name, function in CALLS.items()),
    ),
)


def count(events: Sequence[Event]) -> Counter[str]:
    """Work requests are counted as they run, since a probe cannot follow a long chain.

    A message that invalidates counts against the invalidation that it causes at the other end.
    """
    counts = Counter(event.name for event in events)
    counts["requests"] = counts["registrations"] + counts["invalidations"]
    packets = (event.values for event in events if event.name == "packets")
    # A retransmission counts once. The number's first byte holds a flag.
    for packet in {(each["queue"], each["number"] >> 8): each for each in packets}.values():
        opcode = packet["opcode"]
        kind = {SEND_ONLY: packet["kind"], SEND_ONLY_INVALIDATING: packet["later"]}.get(opcode)
        counts["noops"] += kind == NOOP
        counts["trips"] += kind in AWAITED
        counts["requests"] += opcode in SENDS + WRITES and kind != NOOP
        counts["requests"] -= opcode == SEND_ONLY_INVALIDATING
    return counts


def _closing_waits(events: Sequence[Event]) -> Iterator[float]:
    """The seconds from each invalidation that is posted alone to its completion."""
    starts = {}
    for event in events:
        values = event.values
        if event.name == "post_sends" and (values["opcode"], values["next"]) == (
            IB_WR_LOCAL_INV,
            0,
        ):
            starts[values["id"]] = event.seconds
        elif event.name == "completions" and values["id"] in starts:
            yield event.seconds - starts.pop(values["id"])


def _observe(guests: Sequence[Guest], load: Load) -> tuple[Counter[str], list[float]]:
    run_each(guests, PROBES.start_text())
    load.complete()
    counts: Counter[str] = Counter()
    waits: list[float] = []
    for events in map(PROBES.events, guests):
        counts.update(count(events))
        waits += _closing_waits(events)
    return counts, waits


def measure(
    guests: Sequence[Guest], cases: Sequence[Case], _repeats: int, traffic: Traffic = plan.traffic
) -> Iterator[Sample]:
    """Takes a short batch from a long one. The counts hardly vary, so each is taken once."""
    for case, prepare in traffic(guests, cases):
        short, long = prepare(0), prepare(SHARE)
        # A new region needs no invalidation, so a first batch can cost less than the next.
        short.complete()
        fixed, _ = _observe(guests, short)
        counts, waits = _observe(guests, long)
        for name in MEASURES:
            yield name, case, (counts[name] - fixed[name]) / (long.count - short.count)
        yield "noops", case, counts["noops"] / long.count
        if waits:
            yield "sink_closing_us", case, statistics.median(waits) * 1e6
    run_each(guests, PROBES.stop_text())
