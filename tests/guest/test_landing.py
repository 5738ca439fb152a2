"""Small transfers through landing areas, judged by the device's account and by the driver's."""

import pytest

import checks
from rig import driver, faults, generator
from rig.driver import GENERATOR
from rig.generator import Work
from rig.guest import Guest
from scripted import stage

BULK = ("put", "get")
SMALL = [
    Work(operation, size, 16, 8, offset, gaps=gaps)
    for operation in BULK
    for size, offset, gaps in ((3977, 0, False), (20480, 4095, False), (9000, 777, True))
]


def areas(guests: list[Guest]) -> list[int]:
    return [driver.counters(guest, GENERATOR)["landing_areas"] for guest in guests]


def open_areas(guests: list[Guest]) -> None:
    def are_open() -> bool:
        generator.verify(guests[0], guests[1], *(Work(operation, 8192, 2) for operation in BULK))
        return areas(guests) == [1, 1]

    checks.eventually("the areas are open", are_open)


def test_small_sinks_need_no_registration(guests: list[Guest]) -> None:
    """The test build gives the device a copy of each page, so a missing sync gives wrong bytes."""
    for guest in guests:
        faults.up(guest, "busy_poll=50")
    open_areas(guests)

    def counted() -> list[int]:
        found = [driver.counters(guest, GENERATOR) for guest in guests]
        return [each[name] for each in found for name in ("registrations", "landings")]

    def all_land() -> bool:
        before = counted()
        generator.verify(guests[0], guests[1], *SMALL)
        return [new - old for new, old in zip(counted(), before, strict=True)] == [0, 48] * 2

    # A source that finds no scatterlist takes the long way, until that pool has grown.
    checks.eventually("every sink is filled from an area", all_land, 120)


def test_a_peer_that_names_a_slot_beyond_the_area(guests: list[Guest]) -> None:
    with stage(guests) as it:
        it.play("each-slot")
        (line,) = it.losses()
        assert line.startswith("it sent a payload for slot 8, which could not take it")


@pytest.mark.long
def test_an_idle_node_has_no_region_open(guests: list[Guest]) -> None:
    for guest in guests:
        checks.watch_regions(guest)
    generator.up(guests)
    open_areas(guests)
    connection = driver.connection_ids(*guests)
    checks.eventually("the areas are closed", lambda: areas(guests) == [0, 0], 45)
    for guest in guests:
        history = checks.assert_regions_sound(guest, GENERATOR)
        assert not history or history.open == set()
    open_areas(guests)
    generator.verify(guests[0], guests[1], *SMALL)
    assert driver.connection_ids(*guests) == connection


@pytest.mark.long
def test_the_option_turns_it_off(guests: list[Guest]) -> None:
    """The other end has no way to keep this one from invalidating a sink."""
    generator.up(guests, ["", "landing_areas=0"])
    generator.verify(guests[0], guests[1], *SMALL)
    for guest in guests:
        counters = driver.counters(guest, GENERATOR)
        assert (counters["landings"], counters["registrations"]) == (0, 48)
