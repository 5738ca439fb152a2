"""What an administrator is told: log lines, live state and tracepoints."""

import re

import pytest

import checks
import doctor
from checks import start_tracing, stop_tracing
from rig import driver, generator, lnet, lst, qemu
from rig.driver import GENERATOR
from rig.generator import CONTROL, Work
from rig.guest import Guest
from scripted import stage

STATE = f"/sys/kernel/debug/{GENERATOR}"


@pytest.mark.roce
def test_remote_access_error(guests: list[Guest]) -> None:
    checks.need_access_errors(guests[0])
    with stage(guests) as it:
        start_tracing(it.target)
        it.play("wrong-key")
        (line,) = it.losses()
        found = re.fullmatch(
            r"RDMA write failed with REM_ACCESS_ERR \(status 10, vendor code 0x0\): the peer's"
            r" buffer was withdrawn, or its key is wrong; see .* \(rxe0, QP (\d+), (\d+) flushed\)",
            line,
        )
        assert found, line
        qp, flushed = map(int, found.groups())
        counters = driver.counters(it.target, GENERATOR)
        assert (counters["failed_requests"], counters["flushed_requests"]) == (1, flushed)
        assert flushed >= 18
        assert [each["last_error"] for each in it.state("peers")] == ["REM_ACCESS_ERR"]
        (finding,) = (each for each in doctor.explain(it.target) if each["peers"] == [it.peer.nid])
        assert (finding["status"], finding["queue_pairs"]) == ("REM_ACCESS_ERR", [qp])
        error = (
            f"error: peer={it.peer.nid}0 qp={qp} status=REM_ACCESS_ERR vendor=0x0 verb=RDMA write"
        )
        assert error in stop_tracing(it.target)


@pytest.mark.roce
def test_dead_peer(guests: list[Guest]) -> None:
    client, server = guests
    generator.up(guests, "retry_count=1")
    generator.verify(client, server, Work("ping"))
    with qemu.frozen(server.name):
        assert not generator.run(client, server.address, Work("ping")).succeeded
    (line,) = driver.log_lines(client, f"lost peer {server.nid}: ")
    assert re.search(
        r": send failed with RETRY_EXC_ERR \(status 12, vendor code 0x0\): the peer stopped"
        r" acknowledging; check .* \(rxe0, QP \d+, [1-9]\d* flushed\)$",
        line,
    )


@pytest.mark.roce
def test_the_peer_hears_of_a_close_although_the_first_dreq_is_lost(guests: list[Guest]) -> None:
    client, server = guests
    client.run("tc qdisc add dev eth0 root netem")
    generator.up(guests)
    generator.verify(client, server, Work("ping"))
    client.run(f"""
        tc qdisc change dev eth0 root netem loss 100%
        echo disconnect >{CONTROL}
        sleep 1
        tc qdisc change dev eth0 root netem loss 0%
    """)
    assert driver.connection_ids(server, client)
    checks.eventually("it closes", lambda: not driver.connection_ids(server, client), 15)
    driver.unload(guests)
    client.run("tc qdisc del dev eth0 root")


@pytest.mark.roce
def test_unequal_mtus(guests: list[Guest]) -> None:
    client, server = guests
    checks.skip_on_5_10(server, "leaves out the bytes that exceed the MTU, and reports success")
    with checks.changed([server], "ip link set eth0 mtu 1500", "ip link set eth0 mtu 9000"):
        generator.up(guests, f"retry_count=1 timeout={checks.SHORT_TIMEOUT}")
        generator.verify(client, server, Work("ping"))
        for operation in ("put", "get"):
            if not generator.run(client, server.address, Work(operation, 65536)).succeeded:
                break
        lines = driver.log_lines(client, "so compare the MTUs on the path")
        assert [server.nid in line for line in lines] == [True], client.run("dmesg")


def test_rejected_handshake(guests: list[Guest]) -> None:
    with stage(guests) as it:
        peer = it.listen("deeper", 63)
        assert not it.ping()
        peer.output()
        (line,) = it.losses()
        assert line.startswith(
            "it refused the connection: it wants depth 63, and 8 was offered; match peer_credits"
        )
        assert [each["kind"] for each in doctor.explain(it.target)] == ["rejection"]
        assert doctor.status(it.target) == ["peer-lost"]


def test_state_and_tracepoints(guests: list[Guest]) -> None:
    client, server = guests
    # With these, timing decides which end closes the sink, and where the NOOPs fall.
    generator.up(guests, "remote_invalidation=0 landing_areas=0")
    start_tracing(client)
    generator.verify(client, server, Work("get", 8192))

    def only(file: str, *keys: str) -> list[str]:
        (record,) = driver.state(client, GENERATOR, file)
        return [record[key] for key in keys]

    assert only("interfaces", "local", "link", "device") == [client.nid, "up", checks.DEVICE]
    assert only("peers", "peer", "state", "connections") == [server.nid, "connected", "1"]
    assert only("connections", "credits", "reply_slots", "free_requests") == ["8", "8", "32"]
    assert only("pools", "address", "failing") == [client.address, "0"]
    assert doctor.status(client) == []
    (qp,) = map(int, re.findall(r"lqpn (\d+)", client.run("rdma resource show cm_id")))
    client.run(f"echo disconnect >{CONTROL}")
    checks.eventually("it is forgotten", lambda: not driver.state(client, GENERATOR, "peers"))
    checks.eventually("its MR is idle", lambda: only("pools", "idle_regions") == ["1"])

    events = [re.sub(r"key=\w+ ", "", line) for line in stop_tracing(client)]
    peer = f"peer={server.nid}0"
    assert [
        event for event in events if "WR_FLUSH_ERR" not in event and "dialling" not in event
    ] == [
        f"connection: {peer} qp={qp} state=established cause=none",
        "region: action=register-sink len=8192",
        f"message: {peer} way=sent kind=GET_REQ credits=0 len=148",
        f"message: {peer} way=received kind=GET_DONE credits=1 len=60",
        "region: action=invalidate len=0",
        f"connection: {peer} qp={qp} state=closed cause=requested",
    ]


def test_state_is_read_under_load_and_unloading(guests: list[Guest]) -> None:
    client, server = guests
    generator.up(guests, f"timeout={checks.SHORT_TIMEOUT}")
    load = generator.start(client, server.address, Work("put", 65536, 1_000_000, 8))
    reader = server.start(f"""
        while [ -d {STATE} ]; do
            cat {STATE}/{{interfaces,peers,connections,pools,counters}} 2>/dev/null || true
        done
    """)
    checks.eventually("it runs", lambda: driver.counters(server, GENERATOR)["registrations"] > 50)
    # An open file keeps the module, so unloading may have to be tried again.
    server.run(f"rm /run/generator-up\nuntil rmmod {GENERATOR} 2>/dev/null; do :; done")
    assert "waiting_for=" in reader.output()
    assert generator.collect(load)[0].corrupt == 0


@pytest.mark.lnet
@pytest.mark.parametrize("drivers", ["rust-c"])
def test_doctor_beside_lnet(pair: list[Guest]) -> None:
    ours, theirs = pair
    lnet.up(pair, ["", "peer_credits=16"], lnet_options="lnet_retry_count=0")
    theirs.run("lctl set_param printk=+neterror")
    assert lnet.ping(theirs, ours.nid)
    assert doctor.status(ours) == []
    ours.run("test -d /sys/kernel/tracing/events/ko2iblnd/o2ib_error")
    driver.unload([ours])
    assert not lnet.ping(theirs, ours.nid)
    assert any(ours.nid in each["peers"] for each in doctor.explain(theirs))
    theirs.run("lctl set_param printk=-neterror")


@pytest.mark.lnet
@pytest.mark.parametrize("drivers", ["rust-rust"])
def test_lustres_debug_log_and_fail_loc(pair: list[Guest]) -> None:
    client, server = pair
    checks.up_with_short_timeout([client])
    client.run("lctl set_param debug=+net+neterror\nlctl clear")
    assert not lnet.ping(client, server.nid)
    lnet.up([server])
    assert lnet.ping(client, server.nid)
    log = client.run("lctl set_param debug=-net\nlctl dk")
    # The subsystem `lnd`, and the masks `neterror` and `net`.
    for mask, words in (
        (0x100, f"lost peer {server.nid}: nothing listens there; .* port 987 here"),
        (0x200, rf"connection event for {server.nid}, QP \d+: established"),
    ):
        assert re.search(f"(?m)^00000800:{mask:08x}:.* ko2iblnd: {words}", log), log

    lst.load(pair)
    with lst.session(client, server) as session:
        # It strikes once. The server then gives the RPC up without a reply.
        client.run(f"lctl set_param fail_loc=0x8000f201\necho 2 >{checks.RPC_TIMEOUT}")
        outcome = session.run(lst.Work("write", "64k"))
        assert (outcome.operations, outcome.errors > 0) == (1, True)
        client.run(f"lctl set_param fail_loc=0\necho 64 >{checks.RPC_TIMEOUT}")
        session.verify(lst.Work("write", "64k"))
    checks.assert_logged(client, driver.LND, "this node could not map or copy it (EINVAL)")
