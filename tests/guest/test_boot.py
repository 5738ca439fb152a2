"""The rig gets over a boot that hangs."""

import os
import signal
from typing import Any

import pytest

from rig import cluster as clusters
from rig import generator, host, qemu
from rig.cluster import Cluster
from rig.guest import Guest

pytestmark = pytest.mark.long


def test_a_hung_boot_is_tried_again(
    cluster: Cluster, guests: list[Guest], monkeypatch: pytest.MonkeyPatch
) -> None:
    start_guest = qemu.start_guest

    def start_and_hang(number: int, *rest: Any) -> None:
        start_guest(number, *rest)
        os.kill(int((host.STATE / f"guest{number}.pid").read_text()), signal.SIGSTOP)
        monkeypatch.undo()

    monkeypatch.setattr(qemu, "start_guest", start_and_hang)
    monkeypatch.setattr(clusters, "FIRST_BOOT_TIMEOUT", 1)
    for guest in guests:
        cluster.power_off(guest)
    with pytest.warns(UserWarning, match="booting again after: guest 1: timed out"):
        cluster.power_on(*guests)

    generator.up(guests)
    generator.verify(guests[0], guests[1], generator.Work("put", 262144, 4, 4))
