"""Boots and stops a checkout's one cluster."""

import fcntl
import os
import shutil
import signal
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from rig import RigError, base, host, image, qemu
from rig.guest import Guest
from rig.spec import Spec

MAX_GUESTS = 4
FIRST_BOOT_TIMEOUT = 120.0
BOOT_TIMEOUT = 300.0
USUAL_MACHINE = qemu.Machine()


@dataclass(frozen=True)
class Cluster:
    guests: list[Guest]
    machine: qemu.Machine

    def power_on(self, *guests: Guest) -> None:
        """Tries twice, since a boot can hang or die. It loads no driver, so none is at fault."""
        if guests == (self.guests[0],) and not self.machine.has_hub(len(self.guests)):
            raise RigError("guest 1 can restart alone only in a cluster that has a hub")
        try:
            self._boot(guests, FIRST_BOOT_TIMEOUT)
        except RigError as error:
            warnings.warn(f"booting again after: {error}", stacklevel=2)
            for guest in guests:
                self.power_off(guest)
            self._boot(guests, BOOT_TIMEOUT)

    def power_off(self, guest: Guest) -> None:
        qemu.stop(guest.name)

    def _boot(self, guests: Sequence[Guest], timeout: float) -> None:
        for guest in guests:
            for end in ("in", "out"):
                pipe = host.STATE / f"{guest.name}.pipe.{end}"
                pipe.unlink(missing_ok=True)
                os.mkfifo(pipe)
            machine = replace(
                self.machine, mebibytes=guest.spec.mebibytes or self.machine.mebibytes
            )
            qemu.start_guest(guest.number, len(self.guests), guest.driver, guest.target, machine)
        for guest in guests:
            guest.run("true", timeout)


def up(wanted: Sequence[Spec | str], machine: qemu.Machine = USUAL_MACHINE) -> Cluster:
    """Builds the modules, and boots the guests. A word is as for `Spec.parse`."""
    specs = [Spec.parse(spec) if isinstance(spec, str) else spec for spec in wanted]
    # Bad input is refused before anything is built, and before the last logs are lost.
    if host.PROVIDER not in ("rxe", "siw"):
        raise RigError(f"PROVIDER is '{host.PROVIDER}'; it can be rxe or siw")
    for spec in specs:
        if spec.base:
            base.find(spec.base)
    targets = [spec.target for spec in specs]
    host.BUILD.mkdir(exist_ok=True)
    with (host.BUILD / "cluster.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if any(name != "hub" for name in qemu.running()):
            raise RigError("a cluster is up already; stop it with scripts/cluster down")
        down()
        built = {target: target.build("modules") for target in dict.fromkeys(targets)}
        shutil.rmtree(host.STATE, ignore_errors=True)
        (host.STATE / "jobs").mkdir(parents=True)
        cluster = Cluster([Guest(n, spec.driver, spec) for n, spec in enumerate(specs, 1)], machine)
        for guest in cluster.guests:
            drivers = {"rust": built[guest.target]}
            if guest.spec.base:
                drivers["base"] = base.build(guest.spec.base, guest.target)
            archive = host.STATE / f"{guest.name}.cpio"
            image.build(guest.target, drivers, archive, file_system=guest.spec.file_system)
        try:
            if machine.has_hub(len(specs)):
                qemu.start_hub(len(specs))
            cluster.power_on(*cluster.guests)
        except BaseException:
            down()
            raise
    return cluster


def down() -> None:
    """Stops the guests. Their console logs stay until the next `up`."""
    for name in qemu.running():
        qemu.stop(name)


@contextmanager
def temporary(
    wanted: Sequence[Spec | str], machine: qemu.Machine = USUAL_MACHINE
) -> Iterator[Cluster]:
    """A cluster that is stopped at the end of the block, however that comes."""
    interrupt_on_termination()
    cluster = up(wanted, machine)
    try:
        yield cluster
    finally:
        down()


def interrupt_on_termination() -> None:
    """Makes other signals unwind as Ctrl-C does, so that jobs and guests are stopped."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
