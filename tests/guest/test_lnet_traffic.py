"""Lustre's own tools over the driver, against itself and against the C driver."""

import pytest

import checks
from checks import DEEP, DEFAULT, SHALLOW, SITE, WIDE, Tuning
from rig import driver, lnet, lst, regions
from rig.driver import LND
from rig.guest import Guest
from rig.lst import Work

pytestmark = pytest.mark.lnet

BULK = ("read", "write")
SIZES = ("4k", "8k", "64k", "256k", "1M")
C_FRAGS = 257
CREDITS_42, CREDITS_32 = (Tuning(str(n), f"peer_credits={n}", n, 256) for n in (42, 32))
# Each test dials from both ends, so a mixed pair is needed in one order only.
# The C driver cannot dial with a depth of 128.
TUNED_PAIRS = [
    *(checks.long("rust-rust", *tunings) for tunings in checks.TUNED_PAIRS),
    ("rust-c", SITE, SHALLOW),
    *(checks.long("rust-c", SITE, theirs) for theirs in (SITE, WIDE)),
    ("c-rust", SITE, WIDE),
    checks.long("c-rust", SITE, SHALLOW),
    ("rust-c", DEEP, DEFAULT),
    *(checks.long(drivers, CREDITS_42, CREDITS_32) for drivers in checks.PAIRS),
]
BRING_UPS = [
    ("rust-c", "lctl", "read"),
    checks.long("c-rust", "lnetctl", "write"),
    checks.long("rust-c", "lnetctl", "write"),
    checks.long("c-rust", "lctl", "read"),
    checks.long("rust-rust", "lctl", "read"),
    checks.long("rust-rust", "lnetctl", "write"),
]


@pytest.mark.parametrize(("drivers", "tool", "operation"), BRING_UPS)
def test_bring_up_first_transfer_and_key_wrap(pair: list[Guest], tool: str, operation: str) -> None:
    client, server = pair
    sink = client if operation == "read" else server
    checks.watch_regions(sink)
    lnet.up(pair, tool=tool)
    assert lnet.ping(client, server.nid)
    assert lnet.ping(client, client.nid)

    lst.load(pair)
    with lst.session(client, server) as session:
        session.verify(Work(operation, "1M"))
        if sink.driver == "rust":
            session.verify(Work(operation, str(checks.REGISTERED), loops=270))
    if sink.driver == "rust":
        history = checks.assert_regions_sound(sink, LND)
        assert not history or history.wraps > 0
        assert driver.counters(sink, LND)["key_wraps"] > 0
    else:
        # C leaves its regions open, which shows that the probes can see an open one.
        assert regions.history(sink).open


def test_sizes_and_concurrency(pair: list[Guest]) -> None:
    for guest in checks.ours(pair):
        checks.watch_regions(guest)
    lnet.up(pair)
    lst.load(pair)
    with lst.session(*pair) as session:
        for concurrency in (1, 8):
            bulk = [Work(op, size, concurrency, loops=2) for size in SIZES for op in BULK]
            session.verify(Work("ping", concurrency=concurrency, loops=10), *bulk)
    for guest in checks.ours(pair):
        checks.assert_regions_sound(guest, LND)


def verify(pair: list[Guest], *works: Work, options: str | list[str] = "") -> None:
    lnet.up(pair, options)
    lst.load(pair)
    with lst.session(*pair) as session:
        session.verify(*works)


@checks.one_pair_in_ci("rust-c")
def test_fault_06_unaligned_start(pair: list[Guest]) -> None:
    verify(pair, *checks.UNALIGNED)


@checks.one_pair_in_ci("c-rust")
def test_fault_11_size_boundaries(pair: list[Guest]) -> None:
    sizes = ("8", "3968", "3976", "3984", "4096", "1M")
    verify(pair, *(Work(operation, size) for size in sizes for operation in BULK))


@pytest.mark.long
@pytest.mark.parametrize("value", [0, 1, 32, 256])
def test_fault_13_any_map_on_demand(pair: list[Guest], value: int) -> None:
    verify(pair, *checks.MIB_EACH_WAY, options=f"map_on_demand={value}")
    client, server = pair
    if client.driver == "rust":
        frags = 32 if value == 32 else 256
        checks.assert_agreed(LND, client, server, depth=8, frags=frags, readers=checks.ours(pair))


@pytest.mark.parametrize("drivers", ["rust-rust"])
def test_corruption_would_be_seen(pair: list[Guest]) -> None:
    lnet.up(pair)
    lst.load(pair, "brw_inject_errors=1000")
    with lst.session(*pair) as session:
        for operation in BULK:
            assert session.run(Work(operation, "8k", concurrency=32)).errors > 0


@pytest.mark.parametrize(("drivers", "first", "second"), TUNED_PAIRS, ids=str)
def test_fault_12_unequal_options(pair: list[Guest], first: Tuning, second: Tuning) -> None:
    depth = min(first.depth, second.depth)
    lnet.up(pair, [first.options, second.options])
    lst.load(pair)
    with lst.session(*pair) as session:
        for (dialler, listener), offer in ((pair, first), (pair[::-1], second)):
            if dialler is not session.client:
                dialler.run(f"lctl --net o2ib del_peer {listener.nid}")
                checks.await_disconnected(dialler, listener)
                assert lnet.ping(dialler, listener.nid)
            session.verify(*(Work(operation, "1M") for operation in BULK))
            frags = offer.frags if dialler.driver == "rust" else C_FRAGS
            checks.assert_agreed(
                LND, dialler, listener, depth=depth, frags=frags, readers=checks.ours(pair)
            )
