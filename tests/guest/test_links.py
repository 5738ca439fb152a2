"""Links, addresses and RDMA devices that come and go."""

import re

import pytest

import checks
from checks import ADD_DEVICE, DEVICE, SECOND_DEVICE
from rig import driver, generator, lnet, lst
from rig.driver import GENERATOR, LND
from rig.guest import Guest

RUST_RUST = pytest.mark.parametrize("drivers", ["rust-rust"])
REMOVE_DEVICE = f"timeout 20 rdma link delete {DEVICE}"


def await_status(guest: Guest, status: str) -> None:
    show = "lnetctl net show --net o2ib"
    checks.eventually(f"the interface is {status}", lambda: f"status: {status}" in guest.run(show))


def listening_devices(guest: Guest) -> list[str]:
    listing = guest.run("rdma resource show cm_id")
    return re.findall(r"link (\w+)/\S+ .*state LISTEN", listing)


@pytest.mark.lnet
@pytest.mark.parametrize("drivers", ["rust-c"])
def test_link_and_address_changes(pair: list[Guest]) -> None:
    client, server = pair
    lnet.up(pair)
    address = f"{client.address}/24 dev eth0"
    for down, up in (
        ("link set eth0 down", "link set eth0 up"),
        (f"address del {address}", f"address add {address}"),
    ):
        client.run(f"ip {down}")
        await_status(client, "down")
        # Within a second LNet copies the status to its ping buffer, where it could stick.
        client.run(f"sleep 2\nip {up}")
        await_status(client, "up")
    assert lnet.ping(server, client.nid)
    news = [line.split()[-1] for line in driver.log_lines(client, f"{LND}: the link of")]
    assert news == ["down", "up"] * 2


@pytest.mark.long
@pytest.mark.lnet
@RUST_RUST
def test_fault_31_device_removed_under_lst(pair: list[Guest]) -> None:
    client, server = pair
    checks.up_with_short_timeout(pair)
    lst.load(pair)
    session = checks.start_endless_lst(client, server)
    server.run(REMOVE_DEVICE)
    await_status(server, "down")
    assert driver.counters(server, LND)["regions"] == 0
    assert not lnet.ping(client, server.nid)
    server.run(ADD_DEVICE)
    await_status(server, "up")
    checks.eventually("the peer answers", lambda: lnet.ping(client, server.nid))
    session.end()
    checks.assert_lst_is_clean(client, server)


def test_fault_31_device_removed_idle_and_busy(guests: list[Guest]) -> None:
    client, server = guests
    generator.up(guests, f"timeout={checks.SHORT_TIMEOUT}")
    client.run(f"{REMOVE_DEVICE}\n{ADD_DEVICE}")
    checks.eventually("it listens again", lambda: listening_devices(client) == [DEVICE])
    load = generator.start(client, server.address, generator.Work("get", checks.MIB, 100_000, 8))
    checks.eventually("it runs", lambda: driver.counters(client, GENERATOR)["registrations"] > 8)
    client.run(REMOVE_DEVICE)
    (outcome,) = generator.collect(load)
    assert (outcome.succeeded, outcome.corrupt) == (False, 0)
    assert not generator.run(client, server.address, generator.Work("ping")).succeeded
    client.run(ADD_DEVICE)
    checks.eventually("it listens again", lambda: listening_devices(client) == [DEVICE])
    generator.verify(client, server, generator.Work("get", checks.MIB, 8, 8))


@pytest.mark.long
@pytest.mark.lnet
@RUST_RUST
def test_fault_32_failover_follows_the_address(pair: list[Guest]) -> None:
    client, server = pair
    move = "ip address del 192.0.2.$N/24 dev eth{}\nip address add 192.0.2.$N/24 dev eth{}"
    with checks.second_rail(pair):
        checks.up_with_short_timeout(pair, "dev_failover=1")
        lst.load(pair)
        session = checks.start_endless_lst(client, server)
        with checks.changed(pair, move.format(0, 1), move.format(1, 0)):
            checks.eventually(
                "both listen on the other device",
                lambda: [listening_devices(guest) for guest in pair] == [[SECOND_DEVICE]] * 2,
            )
            checks.eventually("the peer answers", lambda: lnet.ping(client, server.nid))
            session.end()
            checks.assert_lst_is_clean(client, server)
            assert {each["device"] for each in driver.connections(client, LND, server)} == {
                SECOND_DEVICE
            }


@pytest.mark.roce
def test_failover_follows_a_bond(guests: list[Guest]) -> None:
    """Soft-RoCE cannot receive through a bond's slave, so this moves no data."""
    guest = guests[0]
    bond = """
        ip address flush eth0
        ip address flush eth1
        ip link add pair0 mtu 9000 type bond mode active-backup
        for slave in eth0 eth1; do
            ip link set $slave down
            ip link set $slave master pair0
        done
        ip address add 192.0.2.$N/24 dev pair0
        ip link set pair0 up
    """
    # Soft-RoCE's management queue pair fails for good if it sends while the link is down, as it may
    # for an earlier test's connection. So the device is made anew.
    unbond = f"""
        ip link delete pair0
        ip address add 192.0.2.$N/24 dev eth0
        ip address add 198.51.100.$N/24 dev eth1
        ip link set eth0 up
        ip link set eth1 up
        {REMOVE_DEVICE}
        {ADD_DEVICE}
    """
    with checks.second_rail([guest]), checks.changed([guest], bond, unbond):
        generator.up([guest], "dev_failover=1")
        assert listening_devices(guest) == [DEVICE]
        guest.run("ip link set pair0 type bond active_slave eth1")
        checks.eventually("it has moved", lambda: listening_devices(guest) == [SECOND_DEVICE])
