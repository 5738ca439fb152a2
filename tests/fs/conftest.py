"""A file system stays mounted from test to test. A failure brings a reboot."""

from collections.abc import Generator, Iterator

import pytest

from fs.site import Site
from rig import cluster, filesystem

MOUNTED: list[Site] = []


def retire() -> None:
    try:
        if MOUNTED:
            MOUNTED.pop().shut_down()
    finally:
        cluster.down()


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Tests of one layout go together."""
    layouts = [getattr(item, "callspec").params["layout"] for item in items]  # noqa: B009
    order = {item: layouts.index(layout) for item, layout in zip(items, layouts, strict=True)}
    items.sort(key=order.__getitem__)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    try:
        yield
        for site in MOUNTED:
            site.client.run(f"rm -rf {filesystem.MOUNT}/*", 600)
            site.check_logs()
    except pytest.skip.Exception:
        raise
    except BaseException:
        for guest in MOUNTED.pop().guests if MOUNTED else []:
            item.add_report_section("call", guest.name, guest.console_tail())
        raise


@pytest.fixture(scope="session", autouse=True)
def _retire_at_the_end() -> Iterator[None]:
    cluster.interrupt_on_termination()
    yield
    retire()


@pytest.fixture
def site(layout: str) -> Site:
    """A layout is a topology, and the drivers of the client, the server and any router."""
    topology, names = layout.split(":")
    drivers = names.split("-")
    if [(it.topology, [guest.driver for guest in it.guests]) for it in MOUNTED] != [
        (topology, drivers)
    ]:
        retire()
        MOUNTED.append(Site.boot(topology, drivers))
    return MOUNTED[0]
