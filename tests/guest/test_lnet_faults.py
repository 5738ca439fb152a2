"""Lost connections and lost peers, under LNet."""

import pytest

import checks
from rig import driver, lnet, lst, regions
from rig.cluster import Cluster
from rig.driver import LND
from rig.guest import Guest, run_each
from rig.lst import Work

pytestmark = pytest.mark.lnet

RPC_TIMEOUT = "/sys/module/lnet_selftest/parameters/rpc_timeout"


def up_with_short_timeout(guests: list[Guest]) -> None:
    # Without LNet's resends, the time to a failure is the driver's alone.
    lnet.up(guests, f"timeout={checks.SHORT_TIMEOUT}", lnet_options="lnet_retry_count=0")


def start_endless_load(client: Guest, server: Guest) -> lst.Session:
    """Reads and writes, so that both ends have regions in use. Lost RPCs expire soon."""
    run_each([client, server], f"echo {checks.SHORT_TIMEOUT} >{RPC_TIMEOUT}")
    session = lst.Session(client, server)
    for batch in [session.add(Work(op, "256k", 4, 1_000_000)) for op in ("read", "write")]:
        assert session.start(batch, 16) >= 16
    return session


def restart_c(guests: list[Guest]) -> None:
    """After losing a connection under load, C has regions with stale keys."""
    theirs = [guest for guest in guests if guest.driver == "c"]
    driver.unload(theirs)
    up_with_short_timeout(theirs)
    lst.load(theirs)


def assert_traffic_is_clean(client: Guest, server: Guest) -> None:
    run_each([client, server], f"echo 64 >{RPC_TIMEOUT}")
    checks.eventually("the peer answers", lambda: lnet.ping(client, server.nid))
    with lst.session(client, server) as session:
        connection = driver.queue_pairs(client, server)
        # More at once than before the fault, to reach every region that was in use.
        session.verify(*(Work(operation, "256k", 16) for operation in ("read", "write")))
        assert driver.queue_pairs(client, server) == connection


def test_disconnect_under_load(pair: list[Guest]) -> None:
    client, server = pair
    closer, other = (client, server) if client.driver == "rust" else (server, client)
    for guest in checks.ours(pair):
        regions.watch(guest)
    up_with_short_timeout(pair)
    lst.load(pair)
    session = start_endless_load(client, server)

    old = driver.queue_pairs(closer, other)
    assert old
    closer.run(f"lctl --net o2ib disconnect {other.nid}")
    checks.eventually("the connection closes", lambda: not old & driver.queue_pairs(closer, other))
    session.end()

    restart_c(pair)
    assert_traffic_is_clean(client, server)
    for guest in checks.ours(pair):
        checks.assert_regions_sound(guest, LND)


def test_absent_peer(pair: list[Guest]) -> None:
    client, server = pair
    up_with_short_timeout([client])
    # Nothing answers at the first address, and nothing listens at the second.
    for address in (checks.ABSENT, server.address, server.address):
        with checks.within_short_timeout():
            assert not lnet.ping(client, f"{address}@o2ib")
        if client.driver == "rust":
            checks.assert_peer_news(client, LND, address, lost=1, back=0)

    lnet.up([server])
    assert lnet.ping(client, server.nid)
    if client.driver == "rust":
        checks.assert_peer_news(client, LND, server.address, lost=1, back=1)


def test_peer_killed_under_load(cluster: Cluster, pair: list[Guest]) -> None:
    client, server = pair
    up_with_short_timeout(pair)
    lst.load(pair)
    session = start_endless_load(client, server)
    driver.check_log(server, server.run("dmesg"))
    cluster.power_off(server)
    with checks.within_short_timeout():
        assert not lnet.ping(client, server.nid)
    if client.driver == "rust":
        checks.assert_peer_news(client, LND, server.address, lost=1, back=0)

    cluster.power_on(server)
    up_with_short_timeout([server])
    lst.load([server])
    session.end()
    restart_c([client])
    assert_traffic_is_clean(client, server)
    if client.driver == "rust":
        checks.assert_peer_news(client, LND, server.address, lost=1, back=1)
