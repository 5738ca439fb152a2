"""The driver under its built-in generator. None of this needs Lustre."""

import pytest

import checks
from checks import MIB, Tuning
from rig import driver, generator
from rig.cluster import Cluster
from rig.driver import GENERATOR
from rig.generator import CONTROL, Work
from rig.guest import Guest, Job, run_each

BULK = ("get", "put")
ONE_EACH_WAY = [Work(operation, MIB) for operation in BULK]
SHORT = f"timeout={checks.SHORT_TIMEOUT}"


def start_endless_load(client: Guest, server: Guest, operation: str) -> Job:
    def registrations() -> int:
        return sum(driver.counters(end, GENERATOR)["registrations"] for end in (client, server))

    before = registrations()
    job = generator.start(client, server.address, Work(operation, MIB, 1_000_000, 8))
    checks.eventually("the load is running", lambda: registrations() > before + 24)
    return job


def assert_cut_short(job: Job) -> None:
    (outcome,) = generator.collect(job)
    assert not outcome.succeeded
    assert outcome.errors > 0
    assert outcome.corrupt == 0


def test_sizes(guests: list[Guest]) -> None:
    # 3976 bytes is the most that fits in a message, and 20480 in a slot of a landing area.
    sizes = (1, 3976, 3977, 4096, 20480, 20481, 65536, 262144, MIB - 1, MIB)
    works = [Work(op, size, 2 * n, n) for size in sizes for op in BULK for n in (1, 8)]
    generator.up(guests)
    generator.verify(guests[0], guests[1], *works, Work("ping", count=200, concurrency=8))


def test_unaligned_offsets(guests: list[Guest]) -> None:
    sizes, offsets = (100, 4096, 65537, MIB), (1, 2049, 4095)
    works = [Work(op, size, 2, 2, offset) for op in BULK for size in sizes for offset in offsets]
    generator.up(guests)
    generator.verify(guests[0], guests[1], *works)


def test_a_scatterlist_ends_anywhere_near_its_link(guests: list[Guest]) -> None:
    # The link follows entry 255. One at a time, each message reuses the list of the one before.
    spans = [(pages * 4096, 0) for pages in (254, 255, 256)] + [(MIB, 1)]
    works = [Work(op, size, 1, 1, at) for op in BULK for size, at in spans + spans[::-1]]
    generator.up(guests)
    generator.verify(guests[0], guests[1], *works)


def test_buffers_with_gaps(guests: list[Guest]) -> None:
    sizes, offsets = (3000, 8192, 65537, MIB), (0, 777)
    works = [Work(op, size, 4, 4, at, gaps=True) for op in BULK for size in sizes for at in offsets]
    generator.up(guests)
    generator.verify(guests[0], guests[1], *works)


def test_fault_11_slices_of_a_long_descriptor(guests: list[Guest]) -> None:
    sizes, offsets = (100, 5000, MIB), (0, 4095)
    works = [Work(op, size, offset=at, skip=300) for op in BULK for size in sizes for at in offsets]
    generator.up(guests)
    generator.verify(guests[0], guests[1], *works, Work("put", 65537, gaps=True, skip=300))


def test_traffic_to_itself(guests: list[Guest]) -> None:
    generator.up(guests[:1])
    generator.verify(guests[0], guests[0], Work("ping"), *ONE_EACH_WAY)


def test_both_ends_send_at_once(guests: list[Guest]) -> None:
    works = [Work(operation, 65536, 128, 32) for operation in BULK]
    generator.up(guests)
    jobs = [generator.start(one, other.address, *works) for one, other in (guests, guests[::-1])]
    for job in jobs:
        for work, outcome in zip(works, generator.collect(job), strict=True):
            assert outcome.completes(work)


@pytest.mark.parametrize("operation", [checks.long("get"), "put"])
def test_first_transfer_then_key_wrap(guests: list[Guest], operation: str) -> None:
    client, server = guests
    sink = client if operation == "get" else server
    checks.watch_regions(sink)
    generator.up(guests)
    generator.verify(client, server, Work(operation, MIB), Work(operation, checks.REGISTERED, 300))
    history = checks.assert_regions_sound(sink, GENERATOR)
    assert not history or history.wraps > 0
    assert driver.counters(sink, GENERATOR)["key_wraps"] > 0


@pytest.mark.parametrize(("first", "second"), checks.TUNED_PAIRS, ids=str)
def test_option_pairs(guests: list[Guest], first: Tuning, second: Tuning) -> None:
    depth = min(first.depth, second.depth)
    generator.up(guests, [first.options, second.options])
    for (dialler, listener), offer in ((guests, first), (guests[::-1], second)):
        generator.verify(dialler, listener, *ONE_EACH_WAY)
        checks.assert_agreed(
            GENERATOR, dialler, listener, depth=depth, frags=offer.frags, readers=guests
        )
        dialler.run(f"echo disconnect >{CONTROL}")
        checks.await_disconnected(dialler, listener)


@pytest.mark.parametrize("operation", ["get", checks.long("put")])
def test_disconnect_under_load(guests: list[Guest], operation: str) -> None:
    client, server = guests
    for guest in guests:
        checks.watch_regions(guest)
    generator.up(guests, SHORT)
    for closer in guests:
        load = start_endless_load(client, server, operation)
        closer.run(f"echo disconnect >{CONTROL}")
        assert_cut_short(load)
        generator.verify(client, server, *(Work(op, MIB, 16, 8) for op in BULK))
    for guest in guests:
        checks.assert_regions_sound(guest, GENERATOR)


def test_absent_peer(guests: list[Guest]) -> None:
    client, server = guests
    generator.up([client], SHORT)
    # Nothing answers at the first address, and nothing listens at the second.
    for address in (checks.ABSENT, server.address, server.address):
        with checks.within_short_timeout():
            assert not generator.run(client, address, Work("ping")).succeeded
        checks.assert_peer_news(client, GENERATOR, address, lost=1, back=0)

    generator.up([server])
    generator.verify(client, server, *ONE_EACH_WAY)
    checks.assert_peer_news(client, GENERATOR, server.address, lost=1, back=1)


def test_peer_killed_under_load(cluster: Cluster) -> None:
    client, server = cluster.guests
    generator.up(cluster.guests, SHORT)
    load = start_endless_load(client, server, "get")
    driver.check_log(server, server.run("dmesg"))
    cluster.power_off(server)
    with checks.within_short_timeout():
        assert_cut_short(load)
    checks.assert_peer_news(client, GENERATOR, server.address, lost=1, back=0)

    cluster.power_on(server)
    generator.up([server])
    generator.verify(client, server, *ONE_EACH_WAY)
    checks.assert_peer_news(client, GENERATOR, server.address, lost=1, back=1)


def test_unload_while_serving(guests: list[Guest]) -> None:
    client, server = guests
    generator.up(guests, SHORT)
    load = start_endless_load(client, server, "put")
    server.run(f"rm /run/generator-up\nrmmod {GENERATOR}")
    assert_cut_short(load)

    generator.up([server])
    generator.verify(client, server, *ONE_EACH_WAY)


@pytest.mark.before_lnet
def test_cpus_go_offline_and_online(guests: list[Guest]) -> None:
    """Each end has a connection at home on each CPU.

    LNet of Lustre 2.16 and 2.17.0 can leave its hotplug callback behind when it is unloaded.
    """
    online = "/sys/devices/system/cpu/cpu1/online"
    cycle = f"echo 0 >{online}\nsleep 0.3\necho 1 >{online}\necho >>/run/cycles\nsleep 0.3"
    client, server = guests
    generator.up(guests, "conns_per_peer=2")
    run_each(guests, ": >/run/cycles")
    with checks.repeating(client, cycle), checks.repeating(server, cycle):
        for _ in range(100):
            generator.verify(client, server, *(Work(op, 65536, 32, 8) for op in ("put", "get")))
            if min(map(len, run_each(guests, "cat /run/cycles"))) >= 5:
                return
    pytest.fail("the CPUs did not change")
