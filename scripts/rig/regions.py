"""Follows every memory region from outside the driver, with kprobes on Soft-RoCE."""

from collections import Counter
from dataclasses import dataclass, field

from rig.guest import Guest
from rig.probes import Probes

REMOTE_ACCESS = 0x2 | 0x4 | 0x8  # IB_ACCESS_REMOTE_WRITE, _READ and _ATOMIC
# The debug kernel has no BTF. A request is a struct rxe_send_wr, whose layout is user ABI.
# Before Linux 6.9 a return probe cannot read arguments, so a refusal is an event of its own.
PROBES = Probes(
    "regions",
    (
        "p:regions/register rxe_reg_fast_mr"
        " mr=+24($arg2):u64 key=+32($arg2):u32 access=+36($arg2):u32",
        "r64:regions/registered rxe_reg_fast_mr status=$retval:s32",
        "p:regions/invalidate rxe_invalidate_mr key=$arg2:u32",
        "r64:regions/invalidated rxe_invalidate_mr status=$retval:s32",
        "p:regions/destroy rxe_dereg_mr mr=$arg1:u64",
    ),
)
RETURNS = ("registered", "invalidated")


@dataclass
class History:
    """What the device did with the regions. A region is its key without the low 8 bits."""

    registrations: int = 0
    invalidations: int = 0
    refused: list[str] = field(default_factory=list)
    repeated_keys: int = 0
    wraps: int = 0
    open: set[int] = field(default_factory=set)
    _keys: dict[int, int] = field(default_factory=dict)
    _uses: Counter[int] = field(default_factory=Counter)
    _addresses: dict[int, int] = field(default_factory=dict)

    def add(self, event: str, key: int = 0, access: int = 0, status: int = 0, mr: int = 0) -> None:
        if event in RETURNS:
            if status:
                self.refused.append(f"not {event}: error {status}")
            return
        if event == "register":
            self._addresses[mr] = key
        elif event == "destroy":
            key = self._addresses.pop(mr, 0)
        region = key >> 8
        self.open.discard(region)
        self.invalidations += event == "invalidate"
        if event == "destroy":
            self._keys.pop(region, None)
            self._uses.pop(region, None)
        elif event == "register":
            self.registrations += 1
            self.repeated_keys += self._keys.get(region) == key
            self._keys[region] = key
            self._uses[region] += 1
            # The 257th use has to take a key that the region has had before.
            self.wraps += self._uses[region] == 257
            if access & REMOTE_ACCESS:
                self.open.add(region)


def watch(guest: Guest) -> bool:
    """Starts a new history, unless Soft-RoCE lacks the functions, as on Linux 5.10."""
    if PROBES.missed(guest):
        guest.run(PROBES.stop_text())
    missing = f"[ -d {PROBES.instance} ] || grep -qw rxe_reg_fast_mr /proc/kallsyms || exec echo no"
    return not guest.run(missing + PROBES.start_text())


def history(guest: Guest) -> History:
    found = History()
    for event in PROBES.events(guest):
        found.add(event.name, **event.values)
    return found
