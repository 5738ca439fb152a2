"""Starts, finds and stops the QEMU processes.

They run in the state folder and name their sockets relative to it, because a
socket's path is limited to 108 bytes. Unix sockets are their only network.
"""

import contextlib
import fcntl
import json
import os
import select
import signal
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rig import host
from rig.target import Target

NETWORKS = (0, 1)
KVM_CREATE_VM = 0xAE01
# An oops ends QEMU, so that whoever waits for the guest learns of it at once.
KERNEL_ARGUMENTS = "quiet oops=panic panic=-1 mitigations=off no_timer_check norandmaps"
# Soft-RoCE frees packets with interrupts off, which lockdep reports if their pages are from a page
# pool. Without mergeable buffers, virtio-net uses none.
NIC = "romfile=" + (",mrg_rxbuf=off,host_mtu=9000" if host.DEBUG_KERNEL else "")
READ_ONLY = "security_model=none,readonly=on,multidevs=remap"
# This one has 16 KiB pages, and no pointer authentication, which is slow to emulate.
ARM64_PROCESSOR = ("-machine virt -accel tcg -cpu neoverse-n1", "-smp 2")


@dataclass(frozen=True)
class Machine:
    """How a cluster's guests differ from the usual."""

    count_instructions: bool = False
    # A TCG plugin. It is given the file `guestN.plugin` to share with the rig.
    plugin: Path | None = None
    kernel_arguments: str = ""
    mebibytes: int = 1024
    # Two NUMA nodes. Node N has CPU N, and the Nth half of the memory.
    numa: bool = False
    # Without the hub, guest 1 holds a pair's listening sockets, and so cannot restart alone.
    hub: bool = False

    def has_hub(self, size: int) -> bool:
        return self.hub or size > 2


def has_kvm() -> bool:
    if os.environ.get("KO2IBLND_KVM") == "0":
        return False
    # A paravirtual KVM has the device without the hardware, and cannot run a stock kernel.
    if not {"vmx", "svm"} & set(Path("/proc/cpuinfo").read_text().split()):
        return False
    try:
        with open("/dev/kvm", "r+b", buffering=0) as kvm:
            os.close(fcntl.ioctl(kvm, KVM_CREATE_VM))
    except OSError:
        return False
    return True


def start_guest(number: int, size: int, driver: str, target: Target, machine: Machine) -> None:
    """Starts one guest of `size`. Two are joined directly, unless there is a hub."""
    name = f"guest{number}"
    arm64 = target.kernel.is_arm64
    words = (
        f"console={'ttyAMA0' if arm64 else 'ttyS0'} {KERNEL_ARGUMENTS} {machine.kernel_arguments}"
        f" RIG_GUEST={number} RIG_DRIVER={driver} RIG_PROVIDER={host.PROVIDER}"
    )
    options = [
        *(ARM64_PROCESSOR if arm64 else _processor(machine)),
        f"-m {machine.mebibytes} -no-reboot -initrd {name}.cpio",
        f"-chardev file,id=console,path={name}.log,append=on -serial chardev:console",
        f"-chardev pipe,id=agent,path={name}.pipe",
        f"-qmp unix:{name}.qmp,server=on,wait=off",
        "-device virtio-serial-pci,max_ports=2 -device virtserialport,chardev=agent",
        f"-virtfs local,path={target.userland},mount_tag=root,{READ_ONLY}",
        "-virtfs local,path=jobs,mount_tag=jobs,security_model=none",
    ]
    if machine.plugin:
        plugin = os.path.relpath(machine.plugin, host.STATE)
        options.append(f"-plugin {plugin},shared={name}.plugin")
    if machine.numa:
        # Linux warns if the cores of one socket are on different nodes.
        options.append("-smp sockets=2")
    for node in range(2) if machine.numa else ():
        options += [
            f"-object memory-backend-ram,id=node{node},size={machine.mebibytes // 2}M",
            f"-numa node,nodeid={node},cpus={node},memdev=node{node}",
        ]
    listens = number == 1 and not machine.has_hub(size)
    plugs = {f"net{net}": _plug(net, 2 if listens else number, listens=listens) for net in NETWORKS}
    for net in NETWORKS:
        options += [
            f"-device virtio-net-pci,netdev=net{net},mac=52:54:00:00:0{net}:0{number},{NIC}"
        ]
    program = "qemu-system-aarch64" if arm64 else "qemu-system-x86_64"
    _start(program, name, plugs, options, "-kernel", str(target.kernel.image), "-append", words)


def start_hub(size: int) -> None:
    options, plugs = ["-machine none"], {}
    for net in NETWORKS:
        for number in range(1, size + 1):
            port = f"net{net}-{number}"
            plugs[port] = _plug(net, number, listens=True)
            options += [f"-netdev hubport,id=hub-{port},hubid={net},netdev={port}"]
    _start("qemu-system-x86_64", "hub", plugs, options)


def is_running(name: str) -> bool:
    """QEMU locks its pid file while it lives, so a stale file misleads nobody."""
    try:
        with (host.STATE / f"{name}.pid").open() as file:
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except (BlockingIOError, PermissionError):
        return True
    return False


def pid(name: str) -> int:
    return int((host.STATE / f"{name}.pid").read_text())


def running() -> list[str]:
    return sorted(path.stem for path in host.STATE.glob("*.pid") if is_running(path.stem))


def stop(name: str) -> None:
    """Pulls the plug, and waits until the process has gone."""
    if not is_running(name):
        return
    process = os.pidfd_open(pid(name))
    try:
        signal.pidfd_send_signal(process, signal.SIGKILL)
        select.select([process], [], [])
    finally:
        os.close(process)


@contextlib.contextmanager
def frozen(name: str) -> Iterator[None]:
    process = pid(name)
    os.kill(process, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(process, signal.SIGCONT)


def instructions(name: str) -> int:
    """How many a guest that counts them has executed since it was started."""
    with socket.socket(socket.AF_UNIX) as monitor, contextlib.chdir(host.STATE):
        monitor.settimeout(30)
        monitor.connect(f"{name}.qmp")
        monitor.sendall(b'{"execute": "qmp_capabilities"} {"execute": "query-replay"}')
        replies = (json.loads(line).get("return") for line in monitor.makefile())
        return int(next(reply for reply in replies if reply)["icount"])


def _processor(machine: Machine) -> list[str]:
    if machine.count_instructions:
        # Counted CPUs take turns, so a second would spin on locks that the first holds.
        return ["-accel tcg -cpu qemu64 -smp 1 -icount shift=0"]
    return ["-accel kvm -cpu host" if has_kvm() else "-accel tcg -cpu qemu64", "-smp 2"]


def _plug(net: int, number: int, *, listens: bool) -> socket.socket:
    """One end of a guest's cable. QEMU would open it late, perhaps after leaving its folder."""
    plug, path = socket.socket(socket.AF_UNIX), Path(f"net{net}-{number}.sock")
    with contextlib.chdir(host.STATE):
        if listens:
            path.unlink(missing_ok=True)
            plug.bind(str(path))
            plug.listen()
        else:
            plug.connect(str(path))
    return plug


def _start(
    program: str, name: str, plugs: dict[str, socket.socket], options: list[str], *arguments: str
) -> None:
    words = [f"-nodefaults -no-user-config -display none -daemonize -pidfile {name}.pid"]
    with contextlib.ExitStack() as closing:
        for netdev, plug in plugs.items():
            closing.enter_context(plug)
            server = "on" if plug.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN) else "off"
            words += [
                f"-netdev stream,id={netdev},server={server},addr.type=fd,addr.str={plug.fileno()}"
            ]
        command = program, *" ".join(words + options).split(), *arguments
        host.call(*command, cwd=host.STATE, files=[plug.fileno() for plug in plugs.values()])
