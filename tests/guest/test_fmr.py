"""The FMR pool."""

import pytest

import checks
from rig import driver, generator, lnet, lst
from rig.driver import GENERATOR, LND
from rig.generator import CONTROL
from rig.guest import Guest

# Without gathering, a source of four pages takes a region.
FMR = "use_fmr_pool=1 wrq_sge=1"
# The least that a flush trigger can be.
TRIGGER = 192


@pytest.mark.long
@pytest.mark.lnet
@pytest.mark.parametrize("drivers", checks.PAIRS)
def test_lst_and_cache_hits(pair: list[Guest]) -> None:
    for guest in checks.ours(pair):
        checks.watch_regions(guest)
    lnet.up(pair, [FMR if guest.driver == "rust" else "" for guest in pair])
    lst.load(pair)
    sizes = ("4k", "8k", "64k", "256k", "1M")
    source, operation = (pair[0], "write") if pair[0].driver == "rust" else (pair[1], "read")
    with lst.session(*pair) as session:
        for concurrency in (1, 8):
            session.verify(
                *(lst.Work(op, size, concurrency) for size in sizes for op in ("read", "write"))
            )
        before = driver.counters(source, LND)
        session.verify(lst.Work(operation, "64k", loops=40))
        after = driver.counters(source, LND)
    hits, registrations = (after[name] - before[name] for name in ("cache_hits", "registrations"))
    assert hits + registrations == 40
    # A client sends from the same pages each time, but a server allocates them anew.
    assert hits == 39 or source is pair[1]
    for guest in checks.ours(pair):
        history = checks.assert_regions_sound(guest, LND)
        assert not history or history.registrations == driver.counters(guest, LND)["registrations"]


def test_flush_at_the_trigger(guests: list[Guest]) -> None:
    client, server = guests
    checks.watch_regions(client)
    generator.up(guests, f"{FMR} fmr_cache=0 fmr_flush_trigger={TRIGGER}")
    generator.verify(client, server, generator.Work("put", 32768, TRIGGER - 8, 4))
    counters = driver.counters(client, GENERATOR)
    assert (counters["flushes"], counters["invalidations"]) == (0, 0)

    generator.verify(client, server, generator.Work("put", 32768, 100, 4))
    counters = driver.counters(client, GENERATOR)
    assert (counters["flushes"], counters["invalidations"]) == (1, TRIGGER)
    assert counters["cache_hits"] == 0
    # The flushed regions were used again.
    assert counters["regions"] < counters["registrations"]
    checks.assert_regions_sound(client, GENERATOR)


def test_flush_after_a_failed_transfer(guests: list[Guest]) -> None:
    """No queue pair is left to invalidate on, so the regions are destroyed."""
    client, server = guests
    checks.watch_regions(client)
    generator.up(guests, f"{FMR} fmr_cache=0")

    def dirty() -> int:
        return sum(int(pool["dirty_regions"]) for pool in driver.state(client, GENERATOR, "pools"))

    load = generator.start(client, server.address, generator.Work("put", checks.MIB, 100_000, 8))
    checks.eventually("regions pile up", lambda: dirty() > 24)
    before = driver.counters(client, GENERATOR)["regions_destroyed"]
    client.run(f"echo disconnect >{CONTROL}")
    assert not generator.collect(load)[0].succeeded
    checks.eventually(
        "they are destroyed",
        lambda: driver.counters(client, GENERATOR)["regions_destroyed"] > before + 24,
    )
    # The generator's last sends may have gone on a new connection.
    assert dirty() <= 8
    assert driver.counters(client, GENERATOR)["flushes"] > 0
    generator.verify(client, server, generator.Work("put", checks.MIB, 16, 8))
    checks.assert_regions_sound(client, GENERATOR)
