"""`o2ib-doctor selftest` and `compare` with real LNet, on sound nodes and with planted failures."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

import checks
import doctor
from rig import host, lnet, lst
from rig.guest import Guest, run_each

pytestmark = pytest.mark.lnet

REPORT = "/tmp/report.json"
PROGRESS = "/tmp/progress"
LOAD = "modprobe lnet_selftest"
# What a run must leave as it was. Peers and counters are not configuration.
CONFIGURATION = """
cut -d' ' -f1 /proc/modules | sort
grep -r . /sys/module/{lnet,*ko2iblnd}/parameters
lnetctl net show
"""
ours = pytest.mark.parametrize("drivers", ["rust-rust"])


@dataclass(frozen=True)
class Run:
    status: int
    text: str
    progress: str
    report: Any


def command(peer: Guest, flags: str) -> str:
    return f"{host.built_program('o2ib-doctor')} selftest -o {REPORT} {flags} {peer.nid}"


def execute(guest: Guest, text: str, timeout: float = 200) -> Run:
    done = guest.attempt(f"rm -f {REPORT}\n{text}", timeout)
    report = json.loads(guest.run(f"cat {REPORT} || echo null"))
    print(done.stderr, done.stdout)
    return Run(done.status, done.stdout, done.stderr, report)


def selftest(guest: Guest, peer: Guest, flags: str = "--quick", timeout: float = 200) -> Run:
    return execute(guest, command(peer, flags), timeout)


def during(step: str, peer: Guest, flags: str, action: str) -> str:
    """Shell text that starts a selftest as $!, and acts once its progress shows the step."""
    return f"""
        : >{PROGRESS}
        {command(peer, flags)} 2>{PROGRESS} &
        until grep -q '{step}' {PROGRESS}; do kill -0 $!; sleep 0.2; done
        {action}
        trap 'cat {PROGRESS} >&2' EXIT
        wait $!
    """


def prepare(pair: list[Guest]) -> None:
    lnet.up(pair)
    pair[1].run(LOAD)


def is_loaded(guest: Guest) -> bool:
    return guest.attempt("test -d /sys/module/lnet_selftest").status == 0


def assert_passed(run: Run, guest: Guest, cases: int) -> None:
    report = run.report
    assert (run.status, report["verdict"], report["failures"]) == (0, "pass", [])
    assert [check["passed"] for check in report["checks"]] == [True] * cases
    node = report["node"]
    assert (node["driver"], node["kernel"]) == (guest.driver, guest.kernel.release)
    assert node["lustre"].startswith(str(guest.target.lustre_version))
    assert [(each["device"], each["used"], each["mtu"]) for each in node["adapters"]] == [
        (checks.DEVICE, True, 9000)
    ]
    assert node["options"]["ko2iblnd.peer_credits"] == node["options"]["net.peer_credits"]
    risen = {(each["source"], each["name"]) for each in report["counters"] if each["change"] > 0}
    assert ("LNet", "recv_length") in risen
    assert (("rxe0 port 1", "sent_pkts") in risen) == (host.PROVIDER == "rxe")
    assert (("ko2iblnd", "registrations") in risen) == (guest.driver == "rust")
    assert_masked(run, guest)


def assert_masked(run: Run, guest: Guest) -> None:
    name, guid = guest.run(f"uname -n; cat /sys/class/infiniband/{checks.DEVICE}/node_guid").split()
    for secret in ("192.0.2.", "198.51.100.", name, guid):
        assert secret not in json.dumps(run.report) + run.text


@ours
def test_a_sound_pair_passes(pair: list[Guest]) -> None:
    guest, peer = pair
    prepare(pair)
    before = guest.run(CONFIGURATION)
    sound = selftest(guest, peer, "--quick --concurrency 2")
    assert_passed(sound, guest, 8)
    assert all(each["busy_cpus"] > 0 for each in sound.report["measurements"])
    assert "Loading lnet_selftest" in sound.progress
    assert guest.run(CONFIGURATION) == before


@pytest.mark.long
@ours
def test_wrong_bytes_fail(pair: list[Guest]) -> None:
    guest, peer = pair
    prepare(pair)
    peer.run("echo 100000 >/sys/module/lnet_selftest/parameters/brw_inject_errors")
    broken = selftest(guest, peer)
    assert (broken.status, broken.report["verdict"]) == (1, "fail")
    # Only what the peer sends is wrong.
    failed = {check["name"] for check in broken.report["checks"] if not check["passed"]}
    assert {"read 1 MiB", "write 1 MiB, by the peer"} <= failed
    assert not {"write 1 MiB", "read 1 MiB, by the peer"} & failed
    assert "read 1 MiB: 8 of 8 operations failed or had wrong bytes" in broken.text
    assert_masked(broken, guest)
    assert not is_loaded(guest)


@pytest.mark.long
@pytest.mark.parametrize("drivers", ["rust-c"])
def test_every_case(pair: list[Guest]) -> None:
    guest, peer = pair
    prepare(pair)
    run = selftest(guest, peer, "--seconds 1 --concurrency 4 --reconnect", 500)
    assert_passed(run, guest, 52)
    # The operations come from LNet's count of messages, and the throughput from its bytes.
    large = [each for each in run.report["measurements"] if "64 KiB" in each["name"]]
    assert len(large) == 2
    for each in large:
        assert each["mib_per_second"] == pytest.approx(each["operations_per_second"] / 16, rel=0.2)


@pytest.mark.long
@pytest.mark.parametrize("drivers", ["c-rust"])
def test_the_c_driver_is_compared_with_ours(pair: list[Guest], tmp_path: Path) -> None:
    guest, peer = pair
    lnet.up(pair)
    run = selftest(guest, peer)
    assert (run.status, run.report) == (2, None)
    assert "run `modprobe lnet_selftest` there" in run.progress
    assert not is_loaded(guest)

    run_each(pair, LOAD)
    run = selftest(guest, peer, "--quick --concurrency 2")
    assert_passed(run, guest, 8)
    other = selftest(peer, guest, "--quick --concurrency 2")
    assert_passed(other, peer, 8)
    first = tmp_path / "first.json"
    first.write_text(json.dumps(run.report))
    compared = doctor.read(json.dumps(other.report), "compare", str(first))
    (row,) = (row for row in compared["node"] if row["name"] == "Driver")
    assert [value.split()[0] for value in row["values"]] == [guest.driver, peer.driver]
    assert any(each["ratio"] for each in compared["measurements"])


@pytest.mark.long
@ours
def test_other_sessions_are_left_alone(pair: list[Guest]) -> None:
    guest, peer = pair
    lnet.up(pair)
    lst.load(pair)
    for console, member, cause in (
        (guest, peer, 'the lst session "rig" is open on this node'),
        (peer, guest, "this node is in another node's lst session"),
        (peer, peer, "the peer is in another node's lst session"),
    ):
        with lst.session(console, member) as session:
            run = selftest(guest, peer)
            assert (run.status, run.report) == (2, None)
            assert cause in run.progress
            session.verify(lst.Work("read", "4k", loops=4))


@pytest.mark.long
@ours
def test_signals(pair: list[Guest]) -> None:
    guest, peer = pair
    prepare(pair)
    flags = "--quick --seconds 600"
    run = execute(guest, during("Measuring", peer, flags, "sleep 3; kill -INT $!"))
    assert (run.status, run.report["verdict"], run.report["failures"]) == (2, "interrupted", [])
    assert not is_loaded(guest)

    # This shows too that the peer was released.
    run = execute(guest, during("Measuring", peer, flags, "sleep 3; kill -KILL $!"))
    assert (run.status, run.report) == (128 + 9, None)
    run = selftest(guest, peer, "--quick --concurrency 2")
    assert "a selftest that was killed" in run.progress
    assert_passed(run, guest, 8)


@pytest.mark.long
@ours
def test_dropped_messages_fail(pair: list[Guest]) -> None:
    guest, peer = pair
    prepare(pair)
    # Portal 50 has the tests' requests, so the session itself goes on working.
    guest.run(f"lctl net_drop_add -s {peer.nid} -d {guest.nid} -r 1 -p 50")
    run = selftest(guest, peer, "--quick --timeout 5")
    guest.run("lctl net_drop_del -a")
    assert run.status == 1
    assert re.search(r"by the peer: it did not end within 5 s", run.report["failures"][0])
    assert not is_loaded(guest)


@pytest.mark.long
@ours
def test_an_unreachable_peer_is_explained(pair: list[Guest]) -> None:
    guest, peer = pair
    checks.up_with_short_timeout([guest])
    run = selftest(guest, peer)
    assert run.status == 1
    assert "does not answer LNet's ping" in run.report["failures"][0]
    assert any("peer@o2ib" in finding["example"] for finding in run.report["log"]["findings"])
    assert_masked(run, guest)


@pytest.mark.long
@ours
def test_nodes_whose_primary_nid_is_on_tcp(pair: list[Guest]) -> None:
    guest, peer = pair
    networks = "lnetctl net add --net tcp --if eth1\nlnetctl net add --net o2ib --if eth0"
    run_each(pair, f"{lnet.load_text()}lnetctl lnet configure\n{networks}\n{LOAD}")
    run = selftest(guest, peer, "--quick --concurrency 2")
    assert_passed(run, guest, 8)
    assert any("include other networks" in note for note in run.report["notes"])
    assert is_loaded(guest)
