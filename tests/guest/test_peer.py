"""The real module against the scripted peer, which makes checks of its own."""

import re
import time

import pytest

import checks
import doctor
from checks import MIB, SHORT_TIMEOUT
from rig import driver, generator, host
from rig.driver import GENERATOR
from rig.generator import Work
from rig.guest import Guest
from scripted import Stage, stage

SHORT = f"timeout={SHORT_TIMEOUT}"


def move_a_mebibyte(it: Stage, scenario: str, number: int = 0) -> dict[str, str]:
    """The driver dials. Returns what it says of the connection."""
    peer = it.listen(scenario, number)
    generator.verify(it.target, it.peer, Work("put", MIB), Work("get", MIB))
    (connection,) = it.state("connections")
    it.disconnect()
    peer.output()
    return connection


@pytest.mark.roce
def test_fault_05_late_write_is_refused(guests: list[Guest]) -> None:
    checks.need_access_errors(guests[1])
    with stage(guests) as it:
        it.play("late-write")


@pytest.mark.parametrize("gather", [1, checks.long(2)])
def test_fault_07_fragments_whose_edges_never_match(guests: list[Guest], gather: int) -> None:
    # Four sends leave 16 work requests for 256 writes.
    with stage(guests, f"wrq_sge={gather} concurrent_sends=4") as it:
        it.play("fragments", 256)
        used = int(move_a_mebibyte(it, "fewer-fragments", 257)["gather"])
        assert used == 1 if gather == 1 else used >= gather


def test_fault_10_peer_with_64k_pages(guests: list[Guest]) -> None:
    with stage(guests) as it:
        it.play("fragments", 16)
        it.play("fragments", 17)


def test_fault_13_unequal_fragment_limits(guests: list[Guest]) -> None:
    with stage(guests) as it:
        for offer in (32, 257):
            it.play("fragments", offer)
        it.play("excessive-offers")
        assert it.log("it asked for 258 fragments, and 257 is the most here")
        assert it.log("it asked for depth 9, and peer_credits is 8 here")
        for limit in (32, 16):
            checks.eventually("it has closed", lambda: not it.state("connections"))
            assert move_a_mebibyte(it, "fewer-fragments", limit)["frags"] == str(limit)


def test_fault_14_bad_handshakes(guests: list[Guest]) -> None:
    with stage(guests) as it:
        it.play("bad-requests")
        assert driver.counters(it.target, GENERATOR)["refused_connections"] == 7
        assert it.log("refused a connection from 192.0.2.1: it sent a message with magic")
        assert it.state("peers") == []

        peer = it.listen("bad-answers")
        # iWARP does not pad a short rejection.
        for error in ("rejected" if host.PROVIDER == "rxe" else "declined", "declined", "protocol"):
            assert not it.ping()
            assert [each["last_error"] for each in it.state("peers")] == [error]
        peer.output()

        assert move_a_mebibyte(it, "version-1")["version"] == "0x11"
        it.play("foreign-requests")


def test_fault_15_bad_messages_close_only_their_connection(guests: list[Guest]) -> None:
    causes = [
        "a message of unknown type 0xdf",
        "a truncated message",
        "a descriptor of 258 fragments",
        "a GET_DONE that answers nothing",
        "a PUT_DONE that answers nothing",
        "a message with another NID or incarnation",
        "back 1 credits, more than it held",
        "a request without a credit",
    ]
    with stage(guests) as it:
        it.play("bad-messages", 1)
        for cause, line in zip(causes, it.losses(len(causes)), strict=True):
            assert line.startswith(f"it sent {cause}")
        assert [each["flaps"] for each in it.state("peers")] == [str(len(causes))]
        assert "reconnecting" in doctor.status(it.target)


def test_fault_18_both_ends_run_out_of_credits(guests: list[Guest]) -> None:
    with stage(guests) as it:
        for version in (1, 2):
            it.play("scarce-credits", version)


def test_fault_19_high_water_mark_scales(guests: list[Guest]) -> None:
    with stage(guests, "peer_credits=128 peer_credits_hiw=64") as it:
        it.play("one-way-traffic", 4)


@pytest.mark.roce
def test_fault_20_receiver_not_ready(guests: list[Guest]) -> None:
    with stage(guests, "rnr_retry_count=0") as it:
        it.play("bursts")
        it.play("no-receives")
        (line,) = it.losses()
        assert re.fullmatch(
            r"send failed with RNR_RETRY_EXC_ERR \(status 13, vendor code 0x0\): the peer had no"
            r" receive buffer posted; check .* \(rxe0, QP \d+, 18 flushed\)",
            line,
        )


def test_fault_21_peer_dials_instead_of_answering(guests: list[Guest]) -> None:
    with stage(guests) as it:
        peer = it.listen("race", 20)
        assert it.ping()
        peer.output()
        checks.eventually("no connection is kept", lambda: not it.state("connections"))


@pytest.mark.parametrize("seconds", [1, checks.long(300)])
def test_fault_22_endless_rejection(guests: list[Guest], seconds: int) -> None:
    with stage(guests, SHORT) as it:
        peer = it.listen("endless-rejection", 3)
        began, pings = time.monotonic(), 0
        while time.monotonic() - began < seconds:
            with checks.within_short_timeout():
                assert not it.ping()
            pings += 1
        assert 4 <= int(peer.output()) <= pings * (12 + SHORT_TIMEOUT)
        assert it.state("connections") == []
        assert [each["state"] for each in it.state("peers")] == ["lost"]
        (line,) = it.losses()
        assert line.startswith("it refused the connection: it keeps")


def test_fault_34_deadlines(guests: list[Guest]) -> None:
    with stage(guests, SHORT) as it:
        peer = it.listen("slow-then-silent", 1)
        assert it.ping()
        with checks.within_short_timeout():
            assert not generator.run(it.target, it.peer.address, Work("put", 8192)).succeeded
        peer.output()
        (line,) = it.losses()
        expected = (
            rf"timed out after ({SHORT_TIMEOUT}|{SHORT_TIMEOUT + 1}) s waiting for its PUT_ACK"
            r" \(credits: 7 ours, 8 its, 0 owed\)"
        )
        assert re.match(expected, line)


@pytest.mark.roce
def test_connection_flood(guests: list[Guest]) -> None:
    with stage(guests) as it:
        began = time.monotonic()
        peer = it.start("connection-flood", 1)
        checks.eventually(
            "the rest are refused",
            lambda: driver.counters(it.target, GENERATOR)["refused_connections"] == 300 - 256,
            seconds=300,
        )
        periods = (time.monotonic() - began) // 5 + 1
        assert 1 <= len(it.log("it has 256 connections already")) <= 5 * periods
        assert driver.state(it.target, GENERATOR, "interfaces")[0]["accepted"] == "256"
        it.assert_bystander_is_served()
        it.disconnect()
        assert int(peer.output()) == 256
        checks.eventually(
            "none is counted as accepted",
            lambda: driver.state(it.target, GENERATOR, "interfaces")[0]["accepted"] == "0",
        )


@pytest.mark.long
def test_flood_of_deep_connections_takes_at_most_half_the_memory(guests: list[Guest]) -> None:
    with stage(guests, "peer_credits=255 keepalive=0") as it:
        peer = it.start("connection-flood", 255)
        checks.eventually("the flood is over", peer.has_printed, seconds=600)
        kib = int(it.target.run("awk '/^MemTotal/ { print $2 }' /proc/meminfo"))
        it.disconnect()
        assert int(peer.output()) == kib // 2 // (4 * (4 * 255 + 2))


def test_message_flood(guests: list[Guest]) -> None:
    with stage(guests, "peer_credits=128 timeout=600") as it:
        peer = it.start("message-flood", 4500)

        def backlog_is_full() -> bool:
            found = [(each["transfers"], each["waiting_for"]) for each in waiting()]
            return found == [("4096", "credit")]

        def waiting() -> list[dict[str, str]]:
            return [each for each in it.state("connections") if "waiting_for" in each]

        checks.eventually("the backlog is at its limit", backlog_is_full, seconds=300)
        it.assert_bystander_is_served()
        checks.eventually("the flood is over", peer.has_printed)
        assert backlog_is_full()
        checks.eventually("it is seen", lambda: doctor.status(it.target) == ["stalled-credits"])
        # Hundreds of answers have failed, of which the log's limit lets only a few through.
        lines = it.log(it.peer.address)
        assert 1 <= len(lines) < 100
        assert all("too many messages are waiting for that peer" in line for line in lines)
        it.disconnect()
        peer.output()


def test_a_failing_peer_cannot_flood_the_log(guests: list[Guest]) -> None:
    with stage(guests) as it:
        began = time.monotonic()
        it.play("bad-messages", 3)
        assert len(it.losses()) <= 10 * ((time.monotonic() - began) // 60 + 1)
        checks.eventually("all are counted", lambda: it.state("peers")[0]["flaps"] == "24")
