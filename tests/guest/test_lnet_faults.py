"""Lost connections and lost peers, under LNet."""

import time

import pytest

import checks
from rig import driver, lnet, lst, qemu
from rig.cluster import Cluster
from rig.driver import LND
from rig.guest import Guest, run_each

pytestmark = [pytest.mark.lnet, pytest.mark.boot(hub=True)]


def is_old_c(guest: Guest) -> bool:
    return guest.driver == "c" and not lnet.runs_lustre(guest, (2, 16))


def unload(cluster: Cluster, guests: list[Guest]) -> None:
    """C of 2.15 keeps a connection that closes with sends in flight, and so needs a reboot."""
    for guest in filter(is_old_c, guests):
        driver.check_log(guest, guest.run("dmesg"))
        cluster.power_off(guest)
        cluster.power_on(guest)
    driver.unload(guests)


def restart_c(cluster: Cluster, guests: list[Guest]) -> None:
    """After losing a connection under load, C has regions with stale keys."""
    theirs = [guest for guest in guests if guest.driver == "c"]
    unload(cluster, theirs)
    checks.up_with_short_timeout(theirs)
    lst.load(theirs)


@checks.one_pair_in_ci("rust-c")
def test_disconnect_under_load(cluster: Cluster, pair: list[Guest]) -> None:
    client, server = pair
    closer, other = (client, server) if client.driver == "rust" else (server, client)
    for guest in checks.ours(pair):
        checks.watch_regions(guest)
    checks.up_with_short_timeout(pair)
    lst.load(pair)
    session = checks.start_endless_lst(client, server)

    old = driver.connection_ids(closer, other)
    assert old
    closer.run(f"lctl --net o2ib disconnect {other.nid}")
    checks.eventually(
        "the connection closes", lambda: not old & driver.connection_ids(closer, other)
    )
    session.end()

    restart_c(cluster, pair)
    checks.assert_lst_is_clean(client, server)
    for guest in checks.ours(pair):
        checks.assert_regions_sound(guest, LND)


@checks.one_pair_in_ci("rust-c")
def test_absent_peer(pair: list[Guest]) -> None:
    client, server = pair
    checks.up_with_short_timeout([client])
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


@pytest.mark.long
def test_peer_killed_under_load(cluster: Cluster, pair: list[Guest]) -> None:
    client, server = pair
    checks.up_with_short_timeout(pair)
    lst.load(pair)
    session = checks.start_endless_lst(client, server)
    driver.check_log(server, server.run("dmesg"))
    cluster.power_off(server)
    with checks.within_short_timeout():
        assert not lnet.ping(client, server.nid)
    if client.driver == "rust":
        checks.assert_peer_news(client, LND, server.address, lost=1, back=0)

    cluster.power_on(server)
    checks.up_with_short_timeout([server])
    lst.load([server])
    session.end()
    restart_c(cluster, [client])
    checks.assert_lst_is_clean(client, server)
    if client.driver == "rust":
        checks.assert_peer_news(client, LND, server.address, lost=1, back=1)


@checks.one_pair_in_ci("rust-c")
def test_fault_21_both_ends_dial_at_once(cluster: Cluster, pair: list[Guest]) -> None:
    for each in (1, 4):
        lnet.up(pair, [f"conns_per_peer={each} peer_credits={depth}" for depth in (16, 8)])
        # The delay makes sure that the requests cross.
        run_each(pair, "tc qdisc add dev eth0 root netem delay 400ms")
        ways = (pair, pair[::-1])
        for ping in [one.start(lnet.ping_text(one, other.nid)) for one, other in ways]:
            # C of 2.15 fails whatever waits for a connection when its timer looks.
            assert ping.wait(60).status == 0 or is_old_c(ping.guest)
        run_each(pair, "tc qdisc del dev eth0 root")
        assert all(lnet.ping(one, other.nid) for one, other in ways)
        assert 1 <= len(driver.connection_ids(*pair)) <= 2 * each
        unload(cluster, pair)


@pytest.mark.parametrize(
    ("drivers", "rounds"),
    [("c-rust", 3), *(checks.long(drivers, 50) for drivers in checks.PAIRS)],
)
def test_fault_23_peer_restarts(cluster: Cluster, pair: list[Guest], rounds: int) -> None:
    pinger, restarter = pair
    checks.up_with_short_timeout(pair)
    with checks.repeating(
        pinger, f"{checks.brief_ping(pinger, restarter.nid)} >/dev/null 2>&1 || true"
    ):
        for _ in range(rounds):
            checks.eventually("pings arrive", lambda: driver.connection_ids(restarter, pinger))
            restarter.run(f"lnetctl lnet unconfigure\nrmmod {LND}\n{lnet.LNETCTL_UP}")
    checks.eventually("the peer answers", lambda: lnet.ping(pinger, restarter.nid))
    # C of 2.15 keeps some, so only what the restarter has can be judged.
    checks.eventually(
        "the old connections are gone",
        lambda: 1 <= len(driver.connection_ids(restarter, pinger)) <= 2
        if is_old_c(pinger)
        else len(driver.connection_ids(pinger, restarter))
        == len(driver.connection_ids(restarter, pinger)),
    )
    unload(cluster, pair)


@pytest.mark.long
@pytest.mark.parametrize("drivers", ["rust-rust"])
def test_connections_return_to_conns_per_peer(pair: list[Guest]) -> None:
    wanted = 64

    def await_count() -> None:
        def states() -> list[list[str]]:
            ends = (driver.connections(one, LND, other) for one, other in (pair, pair[::-1]))
            return [[each["state"] for each in end] for end in ends]

        expected = [["established"] * wanted] * 2
        checks.eventually(f"both have {wanted}", lambda: states() == expected, 90)
        # An end that misses one replaces it after a second.
        time.sleep(2)
        assert states() == expected

    lnet.up(pair, f"conns_per_peer={wanted}")
    for pinger, restarter in (pair, pair[::-1]):
        ping = f"{checks.brief_ping(pinger, restarter.nid)} >/dev/null 2>&1 || true"
        with checks.repeating(pinger, ping):
            await_count()
            restarter.run(f"""
                lnetctl lnet unconfigure
                {lnet.LNETCTL_UP}
                {checks.brief_ping(restarter, pinger.nid)} || true
            """)
            await_count()


@pytest.mark.long
@pytest.mark.parametrize("drivers", ["rust-rust", "rust-c"])
def test_fault_33_nobody_answers(pair: list[Guest]) -> None:
    """At the default timeout, so that it is the limits on connecting that end the waits."""
    client, server = pair
    lnet.up([client], lnet_options="lnet_retry_count=0")
    assert not lnet.ping(client, f"{checks.ABSENT}@o2ib")
    checks.assert_logged(client, LND, "address resolution got no answer in 5 s")

    assert not lnet.ping(client, server.nid)
    checks.assert_logged(client, LND, f"lost peer {server.nid}: nothing listens there")

    lnet.up([server])
    assert lnet.ping(client, server.nid)
    client.run(f"lctl --net o2ib disconnect {server.nid}")
    checks.await_disconnected(client, server)
    with qemu.frozen(server.name):
        assert not lnet.ping(client, server.nid)
        checks.assert_logged(client, LND, "the handshake got no answer in 12 s")
        driver.unload([client])


@pytest.mark.long
@pytest.mark.parametrize("drivers", ["rust-rust"])
@pytest.mark.parametrize("end", ["client", "server"])
def test_net_del_under_load(pair: list[Guest], end: str) -> None:
    client, server = pair
    guest = client if end == "client" else server
    checks.up_with_short_timeout(pair)
    lst.load(pair)
    session = checks.start_endless_lst(client, server)
    guest.run("lnetctl net del --net o2ib", checks.SHORT_TIMEOUT + 15)
    guest.run("lnetctl net add --net o2ib --if eth0")
    session.end()
    checks.assert_lst_is_clean(client, server)
