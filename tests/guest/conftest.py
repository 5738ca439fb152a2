"""One cluster serves all tests. Each test ends by unloading; a failure brings a reboot."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from typing import Any

import pytest

from rig import RigError, driver, host, qemu, target
from rig import cluster as clusters
from rig.cluster import Cluster
from rig.guest import Guest
from rig.spec import Spec

pytest.register_assert_rewrite("checks")

from checks import PAIRS  # noqa: E402

# Says whether a message that never ended is in the device, the driver or LNet.
STATE = """
    rdma resource show qp | tail -n 50
    tail -v -n 50 /sys/kernel/debug/{*/connections,*/peers,lnet/nis,lnet/stats}
"""


class Keeper:
    """Boots a cluster only when the last one will not do."""

    def __init__(self) -> None:
        self.cluster: Cluster | None = None

    def provide(self, specs: Sequence[Spec], machine: qemu.Machine) -> Cluster:
        booted = [guest.spec for guest in self.cluster.guests] if self.cluster else []
        if not self.cluster or (booted, self.cluster.machine) != (list(specs), machine):
            self.retire()
            self.cluster = clusters.up(specs, machine)
        return self.cluster

    def retire(self) -> None:
        try:
            if self.cluster and host.DEBUG_KERNEL:
                driver.check_leaks(self.cluster.guests)
        finally:
            self.discard()

    def discard(self) -> None:
        if self.cluster:
            self.cluster = None
            clusters.down()


KEEPER = Keeper()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--pair",
        action="append",
        choices=(*PAIRS, "c-c"),
        help="the drivers of client and server (default: the three pairs with rust)",
    )
    parser.addoption(
        "--series",
        action="append",
        help="where ours runs in the tests across releases (default: each installed series)",
    )
    parser.addoption("--minutes", type=float, default=10, help="of random faults (default: 10)")
    parser.addoption("--seed", type=int, default=0, help="of random faults (default: 0)")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "drivers" in metafunc.fixturenames and not any(
        "drivers" in mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")
    ):
        metafunc.parametrize("drivers", metafunc.config.getoption("pair") or PAIRS)
    if "lustre_series" in metafunc.fixturenames:
        series = metafunc.config.getoption("series") or target.installed_series()
        metafunc.parametrize("lustre_series", series)


def boot_needs(item: pytest.Item) -> dict[str, Any]:
    mark = item.get_closest_marker("boot")
    return dict(mark.kwargs) if mark else {}


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    items.sort(key=lambda item: not item.get_closest_marker("before_lnet"))
    # The tests that need a boot of their own go last, together.
    items.sort(key=lambda item: repr(sorted(boot_needs(item).items())).strip("[]"))
    items.sort(key=lambda item: bool(item.get_closest_marker("other_kernels")))
    for item in items:
        if item.get_closest_marker("lnet") and not host.lustre():
            item.add_marker(pytest.mark.skip("the LNet tier needs a built Lustre tree (LUSTRE=)"))
        if item.get_closest_marker("other_kernels") and (
            host.DEBUG_KERNEL or not host.IN_BUILD_ROOT
        ):
            item.add_marker(pytest.mark.skip("this needs the build root and its stock kernels"))
        if item.get_closest_marker("roce") and host.PROVIDER != "rxe":
            item.add_marker(pytest.mark.skip("this needs Soft-RoCE"))
        drivers = item.callspec.params.get("drivers", "") if hasattr(item, "callspec") else ""
        if host.PROVIDER == "siw" and "c" in str(drivers).split("-"):
            item.add_marker(pytest.mark.skip("the C driver needs longer MRs than siw has"))
        if item.get_closest_marker("debug") and not host.DEBUG_KERNEL:
            item.add_marker(pytest.mark.skip("this needs the debug kernel (make test-debug)"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Unloads as part of the test, so that what it left behind is its own failure."""
    booted = KEEPER.cluster
    try:
        yield
        if booted:
            driver.finish(booted.guests)
    except BaseException as error:
        try:
            for guest in booted.guests if booted else []:
                item.add_report_section("call", guest.name, guest.console_tail())
                # Not after a skip or an interrupt.
                if isinstance(error, Exception):
                    with suppress(RigError):
                        blocked = guest.blocked_tasks()
                        item.add_report_section("call", f"{guest.name} blocked tasks", blocked)
                        state = guest.attempt(STATE, 20).stdout
                        item.add_report_section("call", f"{guest.name} state", state)
        finally:
            KEEPER.discard()
        raise


@pytest.fixture(scope="session")
def keeper() -> Iterator[Keeper]:
    clusters.interrupt_on_termination()
    yield KEEPER
    KEEPER.retire()


@pytest.fixture
def specs(request: pytest.FixtureRequest) -> list[Spec]:
    """What the guests run. A file that needs other kernels has its own."""
    size: int = boot_needs(request.node).get("guests", 2)
    return [Spec()] * size


@pytest.fixture
def cluster(keeper: Keeper, specs: list[Spec], request: pytest.FixtureRequest) -> Cluster:
    needs = boot_needs(request.node)
    needs.pop("guests", None)
    return keeper.provide(specs, qemu.Machine(**needs))


@pytest.fixture
def guests(cluster: Cluster) -> list[Guest]:
    """Two guests, unless the test asks for more, with nothing loaded."""
    return cluster.guests


@pytest.fixture
def pair(guests: list[Guest], drivers: str) -> list[Guest]:
    """The guests, once for each list of drivers. The first is the client."""
    driver.use(guests, drivers.split("-"))
    return guests
