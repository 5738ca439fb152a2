"""While the upper layer, the allocator or the device sleeps, the rest of the driver goes on."""

from collections.abc import Iterator
from contextlib import contextmanager

import pytest

import checks
from rig import driver, faults, generator, lnet, lst
from rig.driver import GENERATOR
from rig.generator import CONTROL, Work
from rig.guest import Guest, run_each

# The limit for what should not wait at all. It allows for a slow guest.
PROMPTLY = 15
TIMEOUT = 20
DEPTH = 8
PING = Work("ping")
CONNECTIONS = f"/sys/kernel/debug/{GENERATOR}/connections"
SELFTEST_BULK_PORTAL = 52


def await_sleeper(guest: Guest, function: str) -> None:
    checks.eventually(
        f"a task sleeps in {function}", lambda: f" {function}+" in guest.blocked_tasks(), PROMPTLY
    )


@pytest.mark.lnet
@pytest.mark.parametrize("drivers", ["rust-rust"])
@pytest.mark.parametrize("ending", ["answer", checks.long("timeout")])
def test_net_del_returns_while_lnet_parse_waits_for_it(pair: list[Guest], ending: str) -> None:
    """`net del` holds LNet's mutex until a deleted peer's last message has ended.

    A new message from that peer, on the same connection, needs the mutex.
    """
    peer, guest = pair
    lnet.up(pair, f"timeout={TIMEOUT}")
    guest.run("lnetctl net add --net o2ib1 --if eth0")
    lst.load(pair)
    with lst.session(peer, guest) as session:
        batch = session.add(lst.Work("write", "64k"))
        bulk_requests = f"-s {guest.nid} -d {peer.nid} -m GET -p {SELFTEST_BULK_PORTAL}"
        peer.run(f"lctl net_delay_add {bulk_requests} -r 1 -l 600")
        session.start(batch, 0)
        # The listing always exits with 22.
        checks.eventually(
            "the request is delayed", lambda: "GET 1" in peer.attempt("lctl net_delay_list").stdout
        )
        deletion = guest.start(
            f"lnetctl peer del --prim_nid {peer.nid}\nlnetctl net del --net o2ib1"
        )
        await_sleeper(guest, "lnet_peer_tables_cleanup")
        ping = peer.start(f"lctl ping {guest.nid} 0")
        await_sleeper(guest, "lnet_parse")

        if ending == "answer":
            peer.run("lctl net_delay_del -a")
            deletion.output(TIMEOUT)
            assert guest.nid in ping.output(PROMPTLY)
            assert not driver.log_lines(guest, "lost peer")
        else:
            # The request's time began before the deletion did, but closing takes a moment too.
            deletion.output(TIMEOUT + 5)
            peer.run("lctl net_delay_del -a")
            ping.wait(TIMEOUT + PROMPTLY)
            assert lnet.ping(peer, guest.nid)


def connect(guests: list[Guest]) -> tuple[Guest, Guest]:
    """Both get the test build."""
    guest, peer = guests
    for each in guests:
        faults.up(each)
    generator.verify(guest, peer, PING)
    return guest, peer


def await_held(guest: Guest) -> None:
    checks.eventually("a task is held", lambda: faults.read(guest, "held"), PROMPTLY)


def credits(guest: Guest, peer: Guest) -> int:
    (connection,) = driver.connections(guest, GENERATOR, peer)
    return int(connection["credits"])


def release_and_verify(guest: Guest, peer: Guest) -> None:
    run_each([guest, peer], faults.RELEASE + faults.setting(timeout=50))
    checks.eventually("it answers", lambda: generator.run(guest, peer.address, PING).ops)
    generator.verify(guest, peer, *(Work(op, 65536, 8, 8) for op in ("put", "get")))


def assert_timeout_closes(guest: Guest, peer: Guest) -> None:
    """The peer's generator sleeps on a request, whose pages it cannot get."""
    peer.run(faults.holding("page"))
    guest.run(faults.setting(timeout=2))
    request = generator.start(guest, peer.address, Work("get", 65536))
    assert not generator.collect(request, PROMPTLY)[0].succeeded
    checks.eventually("it has timed out", lambda: checks.last_error(guest) == "timeout", PROMPTLY)
    checks.eventually("it has closed", lambda: not driver.connection_ids(guest, peer), PROMPTLY)


@contextmanager
def receive_held(guests: list[Guest]) -> Iterator[tuple[Guest, Guest]]:
    """The first guest's generator sleeps in its receive call."""
    guest, peer = connect(guests)
    guest.run(faults.holding("page"))
    put = generator.start(peer, guest.address, Work("put", 65536))
    await_held(guest)
    yield guest, peer
    assert faults.read(guest, "held")
    release_and_verify(guest, peer)
    assert not generator.collect(put, PROMPTLY)[0].corrupt


@pytest.mark.long
def test_sends_finish_while_a_receive_sleeps(guests: list[Guest]) -> None:
    with receive_held(guests) as (guest, peer):
        # A bulk GET ends without a receive call. So many need their credits back, too.
        generator.verify(guest, peer, Work("get", 65536, 4 * DEPTH, 4), timeout=PROMPTLY)


@pytest.mark.long
def test_a_timeout_closes_while_a_receive_sleeps(guests: list[Guest]) -> None:
    with receive_held(guests) as (guest, peer):
        assert_timeout_closes(guest, peer)


@pytest.mark.long
def test_the_device_goes_while_a_receive_sleeps(guests: list[Guest]) -> None:
    with receive_held(guests) as (guest, _):
        guest.run(f"rdma link delete {checks.DEVICE}", PROMPTLY)
        guest.run(checks.ADD_DEVICE)


@contextmanager
def refill_held(guests: list[Guest]) -> Iterator[tuple[Guest, Guest]]:
    """The first guest's pool of regions is growing, and sleeps in the device."""
    guest, peer = connect(guests)
    guest.run(faults.holding("region"))
    generator.verify(
        guest, peer, Work("get", checks.REGISTERED, 2 * DEPTH, DEPTH), timeout=PROMPTLY
    )
    await_held(guest)
    yield guest, peer
    assert faults.read(guest, "held")
    release_and_verify(guest, peer)


def test_credits_return_while_a_pool_grows(guests: list[Guest]) -> None:
    with refill_held(guests) as (guest, peer):
        # The answer to this brings back every credit.
        generator.verify(guest, peer, PING, timeout=PROMPTLY)
        # The acknowledgements come in one burst, after the last message that could carry credits.
        peer.run(faults.holding("page"))
        puts = generator.start(guest, peer.address, Work("put", 100, DEPTH, DEPTH))
        checks.eventually("all are sent", lambda: credits(guest, peer) == 0, PROMPTLY)
        peer.run(faults.RELEASE)
        assert generator.collect(puts, PROMPTLY)[0].succeeded
        checks.eventually("the peer has credits", lambda: credits(peer, guest), PROMPTLY)
        generator.verify(peer, guest, PING, timeout=PROMPTLY)


def test_a_timeout_closes_while_a_pool_grows(guests: list[Guest]) -> None:
    with refill_held(guests) as (guest, peer):
        assert_timeout_closes(guest, peer)


def test_sends_return_while_a_region_is_destroyed(guests: list[Guest]) -> None:
    guest, peer = connect(guests)
    peer.run(faults.holding("page"))
    # The generator makes one run at a time. A signal ends the run, but not its transfer.
    guest.run(f"""
        echo run {peer.address} get size=65536 >{CONTROL} &
        until grep -qx 'regions_open 1' /sys/kernel/debug/{GENERATOR}/counters; do sleep 0.1; done
        kill $!
        wait
    """)
    guest.run(f"{faults.holding('destroy-region')}echo disconnect >{CONTROL}", PROMPTLY)
    await_held(guest)
    peer.run(faults.RELEASE)
    # A reader that waited for the closing connection would keep its peer locked.
    reader = f"cat {CONNECTIONS} &\nsleep 0.5"
    guest.run(f"{reader}\necho run {peer.address} ping >{CONTROL}\nwait $!", PROMPTLY)
    assert faults.read(guest, "held")
    release_and_verify(guest, peer)


@pytest.mark.long
def test_a_connection_works_while_a_bounce_buffer_is_made(guests: list[Guest]) -> None:
    guest, peer = connect(guests)
    # The generator's own sink takes three pages.
    work = Work("get", checks.REGISTERED, gaps=True)
    guest.run(faults.holding("page", skip=3))
    get = generator.start(guest, peer.address, work)
    await_held(guest)
    generator.verify(peer, guest, PING, timeout=PROMPTLY)
    guest.run(faults.RELEASE)
    assert generator.collect(get, PROMPTLY)[0].completes(work)
    assert driver.counters(guest, GENERATOR)["bounces"] == 1


@pytest.mark.parametrize("point", ["map", checks.long("unmap")])
def test_a_connection_works_while_a_large_buffer_is_mapped(guests: list[Guest], point: str) -> None:
    guest, peer = connect(guests)
    work = Work("get", checks.MIB)
    # This starts the pool of scatterlists.
    generator.verify(guest, peer, work, work)
    guest.run(faults.holding(point))
    get = generator.start(guest, peer.address, work)
    await_held(guest)
    generator.verify(peer, guest, PING, timeout=PROMPTLY)
    guest.run(faults.RELEASE)
    assert generator.collect(get, PROMPTLY)[0].completes(work)
