"""The rig's guests come back from a boot that hangs or dies, and from a restart."""

import os
import signal
from typing import Any

import pytest

from rig import RigError, generator, qemu
from rig import cluster as clusters
from rig.cluster import Cluster
from rig.guest import Guest

pytestmark = pytest.mark.long


@pytest.mark.parametrize("fault", ["SIGSTOP", "SIGKILL"])
def test_a_failed_boot_is_tried_again(
    cluster: Cluster, guests: list[Guest], monkeypatch: pytest.MonkeyPatch, fault: str
) -> None:
    start_guest = qemu.start_guest

    def start_and_fail(number: int, *rest: Any) -> None:
        start_guest(number, *rest)
        if number == 2:
            os.kill(qemu.pid("guest2"), signal.Signals[fault])
            monkeypatch.undo()

    monkeypatch.setattr(qemu, "start_guest", start_and_fail)
    monkeypatch.setattr(clusters, "FIRST_BOOT_TIMEOUT", 40)
    for guest in guests:
        cluster.power_off(guest)
    with pytest.warns(UserWarning, match="booting again after: guest 2"):
        cluster.power_on(*guests)

    generator.up(guests)
    generator.verify(guests[0], guests[1], generator.Work("put", 262144, 4, 4))


@pytest.mark.boot(hub=True)
def test_either_guest_restarts_alone(cluster: Cluster, guests: list[Guest]) -> None:
    for guest in guests[::-1]:
        cluster.power_off(guest)
        cluster.power_on(guest)
    generator.up(guests)
    generator.verify(guests[0], guests[1], generator.Work("put", 262144, 4, 4))


def test_a_restart_that_would_cut_the_link_is_refused(cluster: Cluster) -> None:
    with pytest.raises(RigError, match="has a hub"):
        cluster.power_on(cluster.guests[0])
