"""Drives the test build of the generator, which `tests/faults` describes."""

import functools
from pathlib import Path

from rig import target
from rig.driver import GENERATOR
from rig.generator import CONTROL
from rig.guest import Guest

PARAMETERS = f"/sys/module/{GENERATOR}/parameters"


@functools.cache
def module() -> Path:
    folder = target.in_use().build("faults") / "faults"
    stripped = folder / "stripped.ko"
    target.in_use().strip(folder / f"{GENERATOR}.ko", stripped)
    return stripped


def up(guest: Guest, options: str = "") -> None:
    guest.run(f"""
        insmod {module()} {options}
        echo up {guest.address} >{CONTROL}
        : >/run/generator-up
    """)


def setting(**parameters: object) -> str:
    """Shell text that sets the parameters, in this order."""
    return "".join(f"echo {value} >{PARAMETERS}/{name}\n" for name, value in parameters.items())


def arming(point: str, skip: object = 0, period: int = 0) -> str:
    return setting(fail="none") + setting(failures=0, skip=skip, period=period, fail=point)


def holding(point: str, skip: int = 0) -> str:
    """Shell text that makes one task sleep at the point, until `RELEASE`."""
    return setting(hold_skip=skip, hold=point)


RELEASE = setting(hold="none")


def read(guest: Guest, name: str) -> int:
    return int(guest.run(f"cat {PARAMETERS}/{name}"))
