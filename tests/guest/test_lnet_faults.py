"""Lost connections and lost peers, under LNet."""

import pytest

import checks
from rig import driver, lnet, lst, regions
from rig.cluster import Cluster
from rig.driver import LND
from rig.guest import Guest

pytestmark = pytest.mark.lnet


def restart_c(guests: list[Guest]) -> None:
    """After losing a connection under load, C has regions with stale keys."""
    theirs = [guest for guest in guests if guest.driver == "c"]
    driver.unload(theirs)
    checks.up_with_short_timeout(theirs)
    lst.load(theirs)


def test_disconnect_under_load(pair: list[Guest]) -> None:
    client, server = pair
    closer, other = (client, server) if client.driver == "rust" else (server, client)
    for guest in checks.ours(pair):
        regions.watch(guest)
    checks.up_with_short_timeout(pair)
    lst.load(pair)
    session = checks.start_endless_lst(client, server)

    old = driver.queue_pairs(closer, other)
    assert old
    closer.run(f"lctl --net o2ib disconnect {other.nid}")
    checks.eventually("the connection closes", lambda: not old & driver.queue_pairs(closer, other))
    session.end()

    restart_c(pair)
    checks.assert_lst_is_clean(client, server)
    for guest in checks.ours(pair):
        checks.assert_regions_sound(guest, LND)


@pytest.mark.parametrize("drivers", ["rust-c", checks.long("rust-rust"), checks.long("c-rust")])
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


@pytest.mark.parametrize("drivers", ["rust-rust", checks.long("rust-c"), checks.long("c-rust")])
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
    restart_c([client])
    checks.assert_lst_is_clean(client, server)
    if client.driver == "rust":
        checks.assert_peer_news(client, LND, server.address, lost=1, back=1)
