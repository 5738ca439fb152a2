"""A guest's kernel instructions, by function and by whom they were run for. See `profile.c`."""

import bisect
import enum
import functools
import struct
from collections import Counter
from pathlib import Path

from rig import RigError, host
from rig.guest import Guest


class Account(enum.IntEnum):
    # The bench's own programs and probes, the idle loop and the timer tick.
    OTHER = 0
    # What a node with an adapter runs too.
    HOST = 1
    # Soft-RoCE, the network stack and the NIC.
    DEVICE = 2


LNET_MODULES = ("lnet", "libcfs", "lnet_selftest")
DRIVER_MODULE = "ko2iblnd"
MODULES = dict.fromkeys((DRIVER_MODULE, *LNET_MODULES), Account.HOST) | {
    "rdma_rxe": Account.DEVICE,
    "virtio_net": Account.DEVICE,
}
FUNCTIONS = {
    "delayed_work_timer_fn": Account.HOST,
    "asm_common_interrupt": Account.DEVICE,
    "__common_interrupt": Account.DEVICE,
    "net_rx_action": Account.DEVICE,
    "asm_sysvec_apic_timer_interrupt": Account.OTHER,
    "do_syscall_64": Account.OTHER,
    "asm_exc_page_fault": Account.OTHER,
    "ftrace_trampoline": Account.OTHER,
    "kprobe_ftrace_handler": Account.OTHER,
}

RANGES, BLOCKS = 256, 1 << 20
HEADER = struct.Struct("QQ")
RANGE = struct.Struct("QQQQ")
BLOCK = struct.Struct(f"Q{len(Account)}Q")

# A module, or "" for the kernel itself, and a function of it.
Function = tuple[str, str]


@functools.cache
def plugin() -> Path:
    built = host.BUILD / "profile.so"
    host.BUILD.mkdir(exist_ok=True)
    source = Path(__file__).with_suffix(".c")
    host.call("cc", "-O2", "-Wall", "-Werror", "-shared", "-fPIC", source, "-o", built)
    return built


class Profile:
    """It holds for the modules that are loaded when it is made."""

    def __init__(self, guest: Guest) -> None:
        self.file = host.STATE / f"{guest.name}.plugin"
        lines = (line.split() for line in guest.run("cat /proc/kallsyms").splitlines())
        symbols = {
            int(address, 16): ("".join(module).strip("[]"), name)
            for address, _, name, *module in lines
        }
        self.addresses = sorted(symbols)
        self.functions = [symbols[address] for address in self.addresses]
        ranges = self._ranges()
        with self.file.open("r+b") as file:
            generation, _ = HEADER.unpack(file.read(HEADER.size))
            file.write(b"".join(RANGE.pack(*it) for it in ranges).ljust(RANGES * RANGE.size, b"\0"))
            file.seek(0)
            file.write(struct.pack("Q", generation + 1))

    def _ranges(self) -> list[tuple[int, int, Account, bool]]:
        ranges: list[tuple[int, int, Account, bool]] = []
        spans = zip(self.addresses, self.addresses[1:], self.functions, strict=False)
        for start, end, (module, name) in spans:
            account = MODULES.get(module, FUNCTIONS.get(name))
            if account is not None:
                kind = account, module in MODULES
                if ranges and ranges[-1][1:] == (start, *kind):
                    start = ranges.pop()[0]
                ranges.append((start, end, *kind))
        if len(ranges) > RANGES:
            raise RigError(f"the plugin takes {RANGES} ranges of addresses, not {len(ranges)}")
        return ranges

    def read(self) -> Counter[tuple[Account, Function]]:
        """The counts so far."""
        with self.file.open("rb") as file:
            _, used = HEADER.unpack(file.read(HEADER.size))
            file.seek(HEADER.size + RANGES * RANGE.size)
            blocks = file.read(used * BLOCK.size)
        if used == BLOCKS:
            raise RigError("the plugin has no room for more code; measure fewer drivers at once")
        totals: Counter[tuple[Account, Function]] = Counter()
        for address, *counts in BLOCK.iter_unpack(blocks):
            if any(counts):
                function = self.functions[bisect.bisect(self.addresses, address) - 1]
                for account, count in zip(Account, counts, strict=True):
                    totals[account, function] += count
        return totals
