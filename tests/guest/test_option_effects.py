"""Each option does what the manual says."""

import time

import pytest

import capture
import checks
from capture import Request
from rig import driver, generator, host, lnet, lst
from rig.driver import GENERATOR, LND
from rig.guest import Guest, run_each

RUST_RUST = pytest.mark.parametrize("drivers", ["rust-rust"])
RUST_C = pytest.mark.parametrize("drivers", ["rust-c"])


def set_options(guest: Guest, **values: int) -> None:
    folder = f"/sys/module/{LND}/parameters"
    guest.run("\n".join(f"echo {value} >{folder}/{name}" for name, value in values.items()))


def disconnect(client: Guest, server: Guest) -> None:
    client.run("lctl --net o2ib disconnect")
    checks.await_disconnected(client, server)


@pytest.mark.lnet
@RUST_C
@pytest.mark.roce
def test_options_on_the_wire(pair: list[Guest]) -> None:
    client, server = pair
    ours = "service=900 cksum=1 retry_count=3 rnr_retry_count=4 ib_mtu=1024 tos=106 wrq_sge=1"
    lnet.up(pair, [ours, "service=900"])
    lst.load(pair)
    with capture.sent_by(client) as first, lst.session(client, server) as session:
        # C verifies every checksum, and closes the connection at a wrong one.
        session.verify(*(lst.Work(op, size) for op in ("read", "write") for size in ("12k", "64k")))
    assert first.requests == [Request(900, True, 3, 4, 1024, 106, checksummed=True)]
    assert {(message.checksummed, message.tos) for message in first.messages} == {(True, 106)}
    (connection,) = driver.connections(client, LND, server)
    assert (connection["gather"], connection["mtu"]) == ("1", "1024")

    set_options(client, cksum=0, retry_count=6, rnr_retry_count=2, use_privileged_port=0)
    set_options(client, keepalive=1)
    disconnect(client, server)
    with capture.sent_by(client) as second:
        assert lnet.ping(client, server.nid)
        time.sleep(4)
    assert second.requests == [Request(900, False, 6, 2, 1024, 106, checksummed=False)]
    assert not any(message.checksummed for message in second.messages)
    assert sum(message.kind == capture.NOOP for message in second.messages) >= 2


@pytest.mark.lnet
@RUST_RUST
def test_checksums_privileged_ports_and_timeout(pair: list[Guest]) -> None:
    client, server = pair
    lnet.up(pair, "cksum=1 wrq_sge=1 require_privileged_port=1")
    lst.load(pair)
    with lst.session(client, server) as session:
        session.verify(lst.Work("write", "2k"), *checks.MIB_EACH_WAY)

    set_options(client, use_privileged_port=0, timeout=2)
    disconnect(client, server)
    assert not lnet.ping(client, server.nid)
    checks.assert_logged(server, LND, "require_privileged_port")
    set_options(server, require_privileged_port=0)
    assert lnet.ping(client, server.nid)

    assert not lnet.ping(client, f"{checks.ABSENT}@o2ib")
    checks.assert_logged(client, LND, "no answer in 2 s")
    shown = client.run("lnetctl net show -v --net o2ib")
    assert (" timeout: 2\n" in shown) == lnet.runs_lustre(client, (2, 16))


@pytest.mark.lnet
@RUST_RUST
@pytest.mark.roce
def test_high_water_mark(pair: list[Guest]) -> None:
    """The server drops what it gets, so only NOOPs can return the client's credits."""
    client, server = pair
    lnet.up(pair, "peer_credits_hiw=6")
    assert lnet.ping(client, server.nid)
    server.run(f"lctl net_drop_add -s {client.nid} -d {server.nid} -r 1")
    with capture.sent_by(server) as sent:
        # A NOOP returns all that has come in a batch, so the seventh comes later.
        ping = checks.brief_ping(client, server.nid)
        client.run(f"for _ in $(seq 6); do {ping} & done; wait\nsleep 1\n{ping} || true")
    server.run("lctl net_drop_del -a")
    assert [each.credits for each in sent.messages if each.kind == capture.NOOP] == [6]


@pytest.mark.lnet
@RUST_RUST
def test_per_network_values_and_clamps(pair: list[Guest]) -> None:
    client, server = pair
    options = "ipif_name=eth0 peer_credits=300 credits=1024 peer_credits_hiw=3 wrq_sge=99 nscheds=3"
    start = f"{lnet.load_text(options, 'networks=o2ib,o2ib1')}{lnet.LCTL_UP}"
    third = "lnetctl net add --net o2ib2 --if eth0 --peer-credits 16 --conns-per-peer 3"
    run_each(pair, f"{start}\n{third}")
    for text in (
        "peer_credits=300 is out of range; using 255",
        "peer_credits_hiw=3 is out of range; using 127",
        f"wrq_sge=99 is out of range; using {32 if host.PROVIDER == 'rxe' else 6}",
        "nscheds=3 has no effect",
    ):
        assert len(driver.log_lines(client, text)) == 1, text

    def depths(net: str) -> list[str]:
        lines = client.run(f"cat /sys/kernel/debug/{LND}/connections").splitlines()
        found = map(driver.words, lines)
        return [each.get("depth", "") for each in found if each["local"].endswith(f"@{net}")]

    run_each(pair, "lnetctl set discovery 0")
    for net in ("o2ib", "o2ib2"):
        assert lnet.ping(client, f"{server.address}@{net}")
    checks.eventually("all are up", lambda: depths("o2ib2") == ["16"] * 3)
    assert depths("o2ib") == ["255"]

    client.run(lnet.set_conns_per_peer_text(client, "o2ib2", 2))
    client.run("lctl --net o2ib2 disconnect")
    checks.eventually("all are closed", lambda: not depths("o2ib2"))
    assert lnet.ping(client, f"{server.address}@o2ib2")
    checks.eventually("both are up", lambda: depths("o2ib2") == ["16"] * 2)


def test_deep_queues_and_few_sends(guests: list[Guest]) -> None:
    client, server = guests
    options = "peer_credits=128 use_fastreg_gaps=1 wrq_sge=1 concurrent_sends="
    generator.up(guests, [f"{options}256", f"{options}64"])
    works = [generator.Work(op, 65536, 256, 128, gaps=True) for op in ("get", "put")]
    generator.verify(client, server, *works)
    for guest, peer, sends in ((client, server, "256"), (server, client, "64")):
        (connection,) = driver.connections(guest, GENERATOR, peer)
        assert (connection["depth"], connection["sends"]) == ("128", sends)
        checks.assert_logged(guest, GENERATOR, "use_fastreg_gaps has no effect")
        assert driver.counters(guest, GENERATOR)["bounces"] == 256
