"""Faults in `driver` and `rdma`, which the test build injects. It also checks all DMA calls."""

import time

import pytest

import checks
import doctor
from checks import SHORT_TIMEOUT, last_error
from rig import driver, faults, generator, host, qemu
from rig.driver import GENERATOR
from rig.generator import CONTROL, RESULT, Work
from rig.guest import Guest

SHORT = f"timeout={SHORT_TIMEOUT}"
BOTH_WAYS = [Work(operation, 65536, 8, 8) for operation in ("put", "get")]
ONE_EACH_WAY = [Work(operation, 65536) for operation in ("put", "get")]
# Of enum rdma_cm_event_type. The test build adds a moment during teardown.
ADDR_RESOLVED, ROUTE_RESOLVED, CONNECT_REQUEST, UNREACHABLE = 0, 2, 4, 7
ESTABLISHED, DISCONNECTED, CLOSING = 9, 10, 100
EVERY_EVENT = (*range(19), 99)
# Of enum ib_event_type.
DEVICE_FATAL, PORT_ACTIVE, PORT_ERR = 8, 9, 10


def start(guests: list[Guest], options: str = SHORT) -> tuple[Guest, Guest]:
    """The first guest gets the test build."""
    faults.up(guests[0], options)
    generator.up(guests[1:], SHORT)
    return guests[0], guests[1]


def run_until_it_fails(guest: Guest, peer: Guest, point: str, skip: int = 0) -> None:
    guest.run(faults.arming(point, skip))
    outcomes = generator.collect(generator.start(guest, peer.address, *BOTH_WAYS))
    assert faults.read(guest, "failures") == 1, point
    assert not any(outcome.corrupt for outcome in outcomes)


def run_until_it_closes(guest: Guest, peer: Guest, point: str, skip: int) -> None:
    """An id outlives its messages, until the peer has answered the disconnect."""
    before = driver.connection_ids(guest, peer)
    run_until_it_fails(guest, peer, point, skip)
    checks.eventually(f"{point} closes", lambda: before - driver.connection_ids(guest, peer), 15)


def assert_recovers(guest: Guest, peer: Guest) -> None:
    guest.run(faults.setting(fail="none"))
    checks.eventually("it answers", lambda: generator.run(guest, peer.address, Work("ping")).ops)
    generator.verify(guest, peer, *BOTH_WAYS)


def test_fault_02_post_fails_at_each_request(guests: list[Guest]) -> None:
    checks.watch_regions(guests[0])
    # Every source then takes a region, and every sink needs an invalidation of its own.
    guest, peer = start(guests, f"{SHORT} remote_invalidation=0 wrq_sge=1")
    for request in ("invalidate", "register", "write", "send", "receive"):
        assert_recovers(guest, peer)
        run_until_it_closes(guest, peer, f"post-{request}", skip=3)
        assert last_error(guest) == "local"
    assert_recovers(guest, peer)
    checks.assert_regions_sound(guest, GENERATOR)


def test_fault_04_failed_mapping_fails_one_message(guests: list[Guest]) -> None:
    guest, peer = start(guests)
    generator.verify(guest, peer, *BOTH_WAYS)
    connection = driver.connection_ids(guest, peer)
    # The connection tries once more where its caller has failed.
    guest.run(faults.arming("map", skip=9, period=10))
    generator.verify(guest, peer, Work("get", 65536, 30))
    assert faults.read(guest, "failures") == 3
    guest.run(faults.arming("map", period=1))
    outcomes = generator.collect(generator.start(guest, peer.address, *[Work("get", 65536)] * 3))
    assert [(each.ops, each.errors) for each in outcomes] == [(0, 1)] * 3
    assert_recovers(guest, peer)
    assert driver.connection_ids(guest, peer) == connection
    assert driver.counters(guest, GENERATOR)["regions_open"] == 0
    checks.assert_logged(guest, GENERATOR, "failed: this node could not map or copy it (EIO)")


def test_a_sink_that_its_region_does_not_cover_is_bounced(guests: list[Guest]) -> None:
    guest, peer = start(guests)
    # This puts a bounce buffer in the pool.
    generator.verify(guest, peer, Work("get", 65000, gaps=True))
    guest.run(faults.arming("load", skip=9, period=10))
    generator.verify(guest, peer, Work("get", 65000, 30, offset=100))
    assert driver.counters(guest, GENERATOR)["bounces"] == 1 + 3
    assert len(driver.log_lines(guest, "cannot cover some buffers with one MR")) == 1


def test_a_device_without_local_invalidation_is_refused(guests: list[Guest]) -> None:
    guest = guests[0]
    guest.run(f"insmod {faults.module()} is_hns=1")
    assert guest.attempt(f"echo up {guest.address} >{CONTROL}").status != 0
    checks.assert_logged(guest, GENERATOR, "hns, cxgb4 and vmw_pvrdma are not supported")


def test_messages_do_not_wait_for_the_disconnect_of_an_attempt(guests: list[Guest]) -> None:
    guest, peer = guests
    faults.up(guest, SHORT)
    guest.run(faults.holding("disconnect"))
    with checks.within_short_timeout():
        assert not generator.run(guest, peer.address, Work("ping")).succeeded
    checks.eventually("it sleeps", lambda: faults.read(guest, "held") == 1)
    guest.run(faults.RELEASE)


def test_a_neighbour_event_leaves_a_connection_up(guests: list[Guest]) -> None:
    guest, peer = start(guests, f"stray_after={ESTABLISHED} stray={UNREACHABLE} stray_times=1")
    generator.verify(guest, peer, *ONE_EACH_WAY)
    assert (faults.read(guest, "strays"), last_error(guest)) == (1, "")


def test_a_lost_connection_is_replaced(guests: list[Guest]) -> None:
    guest, peer = start(guests, "conns_per_peer=4")
    generator.verify(guest, peer, Work("ping"))
    checks.eventually("all are up", lambda: len(driver.connection_ids(guest, peer)) == 4)
    before = driver.connection_ids(guest, peer)
    run_until_it_fails(guest, peer, "post-send")
    checks.eventually("there is another", lambda: driver.connection_ids(guest, peer) - before)
    assert len(driver.connection_ids(guest, peer)) == 4


def test_fault_09_merged_dma_entries(guests: list[Guest]) -> None:
    guest, peer = start(guests, "merge=1")
    works = [Work(op, checks.MIB, 2, 2, offset) for op in ("put", "get") for offset in (0, 100)]
    generator.verify(guest, peer, *works)
    assert faults.read(guest, "merged") >= 16


def test_fault_16_device_refuses_large_queues(guests: list[Guest]) -> None:
    guest, peer = guests
    faults.up(guest, "peer_credits=128 longest_queue=120")
    generator.up([peer], "peer_credits=128")
    generator.verify(guest, peer, *BOTH_WAYS)
    checks.assert_agreed(GENERATOR, guest, peer, depth=54, frags=256, readers=guests)
    checks.assert_logged(guest, GENERATOR, "cannot make queues for depth 128; using 54")

    guest.run(f"{faults.setting(longest_queue=5)}echo disconnect >{CONTROL}")
    checks.await_disconnected(guest, peer)
    assert not generator.run(guest, peer.address, Work("ping")).succeeded
    checks.assert_logged(guest, GENERATOR, "creating a queue pair failed on this node (ENOMEM)")


@pytest.mark.parametrize("role", ["dialled", checks.long("accepted")])
def test_a_passing_shortage_leaves_no_shallow_connection(guests: list[Guest], role: str) -> None:
    """With so few sends, the next smaller queues would have less depth."""
    options = f"{SHORT} peer_credits=16 concurrent_sends=8"
    guest, peer = guests
    faults.up(guest, options)
    generator.up([peer], options)
    dialler, listener = (guest, peer) if role == "dialled" else (peer, guest)
    guest.run(faults.arming("buffer", skip=3))
    checks.eventually(
        "it answers", lambda: generator.run(dialler, listener.address, Work("ping")).ops
    )
    assert faults.read(guest, "failures") == 1
    connections = driver.connections(guest, GENERATOR, peer)
    established = [each for each in connections if each["state"] == "established"]
    assert [(each["depth"], each["sends"]) for each in established] == [("16", "8")]
    assert not driver.log_lines(guest, "cannot make queues")


STATES = {
    "address-resolved": ADDR_RESOLVED,
    "route-resolved": ROUTE_RESOLVED,
    "accepting": CONNECT_REQUEST,
    "established": ESTABLISHED,
    "disconnected": DISCONNECTED,
    "closing": CLOSING,
}


AWAIT_CLOSE = f"while read -r _ </sys/kernel/debug/{GENERATOR}/connections; do sleep 0.05; done"


@pytest.mark.parametrize("times", [2, checks.long(1)])
def test_fault_25_any_event_in_any_state(guests: list[Guest], times: int) -> None:
    """The guest dials itself, so that both sides of a connection get the events.

    A ping does not always reach the state: the request of the attempt before it can arrive late,
    and the ping then waits for that connection in place of dialling.
    """
    guest, peer = start(guests, f"timeout=1 stray_times={times}")
    for name, state in STATES.items():
        delivered = guest.run(
            f"""
            {faults.setting(stray_after=state)}
            for event in {" ".join(map(str, EVERY_EVENT))}; do
                {faults.setting(stray="$event", strays=0)}
                for _ in 1 2 3 4 5; do
                    echo run {guest.address} ping >{CONTROL} || true
                    echo disconnect >{CONTROL}
                    {AWAIT_CLOSE}
                    read -r strays <{faults.PARAMETERS}/strays
                    if ((strays >= {times})); then echo "$event"; break; fi
                done
            done
            """,
            timeout=600,
        )
        assert tuple(map(int, delivered.split())) == EVERY_EVENT, name
    checks.assert_logged(guest, GENERATOR, "ignored")
    guest.run(faults.setting(stray_after=-1, timeout=50))
    generator.verify(guest, peer, *ONE_EACH_WAY)


def test_fault_26_each_id_is_destroyed_once(guests: list[Guest]) -> None:
    guest, peer = start(guests, f"stray_after={DISCONNECTED} stray={UNREACHABLE} stray_times=1")
    generator.verify(guest, peer, Work("ping"))
    peer.run(f"echo disconnect >{CONTROL}")
    checks.await_disconnected(guest, peer)
    assert (faults.read(guest, "strays"), last_error(guest)) == (1, "disconnected")

    guest.run(faults.arming("address-early"))
    assert not generator.run(guest, peer.address, Work("ping")).succeeded
    assert last_error(guest) == "unreachable"
    assert_recovers(guest, peer)


def test_fault_27_odd_completions(guests: list[Guest]) -> None:
    guest, peer = start(guests)
    for point, error in (
        ("post-runs-anyway", "local"),
        ("send-completes-twice", "GENERAL_ERR"),
        ("completion-lost", "GENERAL_ERR"),
        ("receive-completes-twice", "GENERAL_ERR"),
        ("completion-nameless", "GENERAL_ERR"),
        ("poll", "GENERAL_ERR"),
        ("arm", "GENERAL_ERR"),
    ):
        assert_recovers(guest, peer)
        run_until_it_closes(guest, peer, point, skip=5)
        assert last_error(guest) == error, point
    assert_recovers(guest, peer)


def test_fault_32_device_events(guests: list[Guest]) -> None:
    guest, peer = start(guests)

    def await_link(state: str) -> None:
        checks.eventually(
            f"the link is {state}",
            lambda: driver.state(guest, GENERATOR, "interfaces")[0]["link"] == state,
        )

    guest.run(faults.setting(device_event=DEVICE_FATAL))
    await_link("down")
    guest.run(faults.setting(device_event=PORT_ACTIVE))
    await_link("up")
    guest.run(f"ip link set eth0 down\n{faults.setting(device_event=PORT_ERR)}")
    await_link("down")
    guest.run(checks.RESTORE_LINK)
    await_link("up")
    assert_recovers(guest, peer)

    # The RDMA core lets these bind, with no device.
    guest.run(f"echo down >{CONTROL}")
    for address in ("0.0.0.0", "127.0.0.1"):
        assert guest.attempt(f"echo up {address} >{CONTROL}").status != 0
        checks.assert_logged(guest, GENERATOR, f"{address}:987 of its interface: it has no RDMA")


def test_fault_35_pool_cannot_grow(guests: list[Guest]) -> None:
    guest, peer = start(guests, "")
    generator.verify(guest, peer, Work("ping"))
    guest.run(faults.arming("region", period=1))
    began = time.monotonic()
    generator.verify(guest, peer, Work("get", 65536, 128, 16))
    assert 1 <= faults.read(guest, "failures") <= time.monotonic() - began + 1
    assert driver.counters(guest, GENERATOR)["regions"] == 1
    assert doctor.status(guest) == ["pool-exhausted"]

    guest.run(faults.setting(fail="none"))
    checks.eventually(
        "the pool grows",
        lambda: generator.run(guest, peer.address, BOTH_WAYS[1]).succeeded
        and driver.state(guest, GENERATOR, "pools")[0]["failing"] == "0",
    )


def test_fault_35_each_allocation_fails_in_turn(guests: list[Guest]) -> None:
    """Of starting, dialling, accepting and one transfer, with the guest as its own peer."""
    guest = guests[0]
    faults.up(guest, "timeout=1 credits=2")
    allocations = guest.run(
        f"""
        echo down >{CONTROL}
        for ((n = 0; ; n++)); do
            {faults.arming("allocate", skip="$n")}
            if echo up {guest.address} >{CONTROL}; then
                echo run {guest.address} get size={checks.REGISTERED} >{CONTROL} || true
                echo down >{CONTROL}
            fi
            read -r failures <{faults.PARAMETERS}/failures
            ((failures)) || break
        done
        echo $n
        """,
        timeout=900,
    )
    assert int(allocations) > 60
    assert guest.run(f"cat {RESULT}").startswith("ops=1 errors=0 corrupt=0")


def test_fault_35_each_allocation_of_loading_fails_in_turn(guests: list[Guest]) -> None:
    load = f"insmod {faults.module()} fail=allocate skip=$n"
    allocations = guests[0].run(f"for n in {{0..99}}; do {load} && break; done\necho $n", 600)
    assert 10 < int(allocations) < 99


@pytest.mark.skipif(host.DEBUG_KERNEL, reason="it leaks on purpose, which kmemleak would report")
def test_pages_are_kept_if_their_region_cannot_be_closed(guests: list[Guest]) -> None:
    guest, peer = start(guests)
    generator.verify(guest, peer, Work("ping"))
    with qemu.frozen(peer.name):
        load = generator.start(guest, peer.address, Work("get", checks.REGISTERED))
        checks.eventually("it is open", lambda: driver.counters(guest, GENERATOR)["regions_open"])
        guest.run(f"{faults.arming('destroy-region')}echo disconnect >{CONTROL}")
    checks.eventually("it is kept", lambda: driver.counters(guest, GENERATOR)["dropped"] == 1)
    checks.assert_logged(guest, GENERATOR, "may still be able to write to a message's pages")
    assert not generator.collect(load)[0].succeeded
    guest.run(f"echo down >{CONTROL}")
    assert faults.read(guest, "mapped") == 1
    guest.run(f"rm /run/generator-up\nrmmod {GENERATOR}")
