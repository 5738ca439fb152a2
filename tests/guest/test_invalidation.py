"""Remote invalidation, judged by the device's account and by the driver's."""

import pytest

import checks
from rig import driver, generator, lnet, lst, regions
from rig.driver import GENERATOR, LND
from rig.generator import Work
from rig.guest import Guest
from scripted import stage

TRANSFERS = 20
SIZE = checks.REGISTERED
OFF = "remote_invalidation=0"


def closings(guest: Guest, module: str) -> tuple[int, int]:
    """The sinks that it closed itself, and those that the peer closed."""
    counters = driver.counters(guest, module)
    return counters["invalidations"], counters["remote_invalidations"]


@pytest.mark.parametrize("options", [("", ""), ("", OFF), checks.long((OFF, ""))], ids=repr)
def test_both_ends_must_want_it(guests: list[Guest], options: tuple[str, str]) -> None:
    agreed = not any(options)
    for guest in guests:
        checks.watch_regions(guest)
    generator.up(guests, options)
    generator.verify(guests[0], guests[1], *(Work(op, SIZE, TRANSFERS) for op in ("put", "get")))
    for guest in guests:
        checks.assert_regions_sound(guest, GENERATOR)
        (connection,) = driver.state(guest, GENERATOR, "connections")
        assert connection["remote_invalidation"] == f"{agreed:d}"
        own, remote = closings(guest, GENERATOR)
        # A DONE that overtakes the completion of the registration is not trusted.
        assert (own + remote, remote > 0) == (TRANSFERS, agreed)


@pytest.mark.roce
def test_only_the_expected_key_counts(guests: list[Guest]) -> None:
    checks.need_access_errors(guests[1])
    with stage(guests) as it:
        checks.start_tracing(it.target)
        it.play("invalidating", 0)
        assert sum("action=invalidated-by-peer" in e for e in checks.stop_tracing(it.target)) == 1
        assert closings(it.target, GENERATOR) == (0, 1)
        it.play("invalidating", 1)
        assert closings(it.target, GENERATOR) == (1, 1)
        it.play("flag-byte", 255)


@pytest.mark.lnet
@checks.one_pair_in_ci("rust-c")
@pytest.mark.roce
def test_only_a_rust_peer_is_sent_an_invalidation(pair: list[Guest]) -> None:
    agreed = checks.ours(pair) == pair
    for guest in pair:
        checks.watch_regions(guest)
    lnet.up(pair)
    lst.load(pair)
    with lst.session(*pair) as session:
        session.verify(*(lst.Work(op, str(SIZE), loops=TRANSFERS) for op in ("read", "write")))
    for guest in pair:
        history = regions.history(guest)
        if guest.driver == "c":
            # It invalidates once before each registration, so any more came from the peer.
            assert history.invalidations == history.registrations > 0
        else:
            checks.assert_regions_sound(guest, LND)
            assert (closings(guest, LND)[1] > 0) == agreed
