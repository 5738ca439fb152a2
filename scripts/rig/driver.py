"""Reads a driver's state in a guest, unloads it, and checks what it left behind."""

import re
from collections.abc import Sequence

from rig import RigError, host, lnet
from rig.guest import Guest, run_each

LND = "ko2iblnd"
GENERATOR = "o2ib_loadgen"

KERNEL_FAULT = re.compile(
    r"WARNING:|\bBUG\b|LBUG|Oops|Call Trace:|blocked for more than|rcu: INFO|memory leaked"
)
# Lustre 2.15's own lnet_selftest draws this from a fortified kernel, under any driver.
SELFTEST_WARNING = re.compile(
    r"field-spanning write[^\n]*/lnet/selftest/.*?---\[ end trace", re.DOTALL
)
# An idle device has only the objects of its management queue pair, which iWARP lacks.
IDLE_RESOURCES = {"pd": "1", "cq": "1", "qp": "1"} if host.PROVIDER == "rxe" else {}

# The counters are read after the network has stopped, which is when things get dropped.
# Lustre 2.16 gives its driver a prefix.
# LNet itself is slow to load, so it stays, unconfigured, unless it was given options.
UNLOAD = f"""
if [ -d /sys/module/lnet_selftest ]; then rmmod lnet_selftest; fi
if [ -d /sys/module/lnet ]; then lnetctl lnet unconfigure >&2; fi
if [ -e /run/generator-up ]; then
    rm /run/generator-up
    echo down >/sys/kernel/debug/{GENERATOR}/control
fi
for module in {LND} in_kernel_{LND} {GENERATOR} ksocklnd; do
    [ -d /sys/module/$module ] || continue
    state=/sys/kernel/debug/$module
    if [ -d $state ]; then grep '^dropped ' $state/counters; fi
    # Only the test build counts its DMA mappings.
    sed 's/^/mapped /' /sys/module/$module/parameters/mapped 2>/dev/null || true
    rmmod $module
done
if grep -qsE '^options (lnet|libcfs)' {lnet.OPTIONS_FILE}; then rmmod lnet; fi
if grep -qs '^options libcfs' {lnet.OPTIONS_FILE}; then rmmod libcfs; fi
rm -f {lnet.OPTIONS_FILE}
rdma resource show
"""


def words(line: str) -> dict[str, str]:
    """Parses `key=value` words."""
    return dict(word.split("=", 1) for word in line.split())


def state(guest: Guest, module: str, file: str) -> list[dict[str, str]]:
    return list(map(words, guest.run(f"cat /sys/kernel/debug/{module}/{file}").splitlines()))


def connections(guest: Guest, module: str, peer: Guest) -> list[dict[str, str]]:
    return [found for found in state(guest, module, "connections") if found["peer"] == peer.nid]


def connection_ids(guest: Guest, peer: Guest) -> set[int]:
    """The connections to a peer as the RDMA core sees them, so for any driver.

    Each is the index of its id, since siw gives a new QP the number of the last.
    """
    lines = guest.run("rdma resource show cm_id").splitlines()
    to_peer = "\n".join(line for line in lines if f"dst-addr {peer.address}:" in line)
    return set(map(int, re.findall(r"cm-idn (\d+) .*lqpn", to_peer)))


def counters(guest: Guest, module: str) -> dict[str, int]:
    lines = guest.run(f"cat /sys/kernel/debug/{module}/counters").splitlines()
    return {name: int(value) for name, value in map(str.split, lines)}


def log_lines(guest: Guest, text: str) -> list[str]:
    """The kernel's lines that contain the text, since the last `finish`."""
    return [line for line in guest.run("dmesg").splitlines() if text in line]


def use(guests: Sequence[Guest], drivers: Sequence[str]) -> None:
    """Chooses each guest's driver. None may be loaded."""
    changes = {
        guest: name for guest, name in zip(guests, drivers, strict=True) if guest.driver != name
    }
    run_each(changes, lambda guest: f"use-driver {changes[guest]}")
    for guest, name in changes.items():
        guest.driver = name


def unload(guests: Sequence[Guest]) -> None:
    """Unloads whatever is loaded, and fails if anything was dropped or left behind."""
    for guest, output in zip(guests, run_each(guests, UNLOAD), strict=True):
        _check_unloaded(guest, output)


def finish(guests: Sequence[Guest]) -> None:
    """Unloads, and also fails on any kernel fault since the last call."""
    outputs = run_each(guests, f"{UNLOAD}\necho @log\ndmesg --read-clear")
    for guest, output in zip(guests, outputs, strict=True):
        report, log = output.split("@log\n", 1)
        check_log(guest, log)
        _check_unloaded(guest, report)


def check_leaks(guests: Sequence[Guest]) -> None:
    """Asks kmemleak, which reports an object only once two scans have missed it."""
    kmemleak = "/sys/kernel/debug/kmemleak"
    scan = f"sleep 6\necho scan >{kmemleak}\necho scan >{kmemleak}\ncat {kmemleak}"
    for guest, job in [(guest, guest.start(scan)) for guest in guests]:
        if report := job.output(600):
            raise RigError(f"guest {guest.number}: memory has leaked:\n{report[:6000]}")


def check_logs(guests: Sequence[Guest]) -> list[str]:
    """Checks and returns each guest's lines since the last call."""
    logs = run_each(guests, "dmesg --read-clear")
    for guest, log in zip(guests, logs, strict=True):
        check_log(guest, log)
    return logs


def check_log(guest: Guest, log: str) -> None:
    log = SELFTEST_WARNING.sub("", log)
    if fault := KERNEL_FAULT.search(log):
        start = log.rfind("\n", 0, fault.start()) + 1
        raise RigError(f"guest {guest.number}: kernel fault:\n{log[start : start + 6000]}")


def _check_unloaded(guest: Guest, report: str) -> None:
    for line in report.strip().splitlines():
        if line.startswith(("dropped ", "mapped ")):
            if not line.endswith(" 0"):
                raise RigError(f"guest {guest.number}: the driver's counters say {line}")
        elif dict(re.findall(r"([a-z_]+) ([1-9]\d*)\b", line)) != IDLE_RESOURCES:
            raise RigError(f"guest {guest.number}: RDMA objects are left behind: {line}")
