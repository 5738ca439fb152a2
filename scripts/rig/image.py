"""Builds the initramfs: what boots a guest, and the files laid over the host's root.

The modules and tools are copied, so a build does not disturb running guests.
"""

import hashlib
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from rig import RigError, host
from rig.target import KERNELS, Kernel, Target

BOOT_SCRIPTS = Path(__file__).parent / "boot"
BOOT_MODULES = {
    "CONFIG_VIRTIO_PCI": "virtio_pci",
    "CONFIG_VIRTIO_CONSOLE": "virtio_console",
    "CONFIG_VIRTIO_NET": "virtio_net",
    "CONFIG_NET_9P_VIRTIO": "9pnet_virtio",
    "CONFIG_9P_FS": "9p",
    "CONFIG_OVERLAY_FS": "overlay",
    "CONFIG_RDMA_RXE": "rdma_rxe",
    "CONFIG_INFINIBAND": "rdma_cm",
}
DECOMPRESSORS = {".ko": ["cat"], ".xz": ["xzcat"], ".gz": ["zcat"], ".zst": ["zstd", "-dc"]}
# Where a module can be in a Lustre tree, by its name. The places differ between releases.
LNET_MODULES = {
    "libcfs": ("lnet/libcfs", "libcfs/libcfs"),
    "lnet": ("lnet/lnet",),
    "lnet_selftest": ("lnet/selftest",),
    "ksocklnd": ("lnet/klnds/socklnd",),
}
C_DRIVER = (
    "in-kernel-o2iblnd/ko2iblnd",
    "o2iblnd/ko2iblnd",
    "in-kernel-o2iblnd/in-kernel-ko2iblnd",
)
LUSTRE_TOOLS = ("lustre/utils/lctl", "lnet/utils/lnetctl", "lnet/utils/lst")
FILE_SYSTEM_TOOLS = ("lustre/utils/lfs", "lustre/utils/mount.lustre")
LUSTRE_LIBRARIES = ("lustre/utils/.libs", "lnet/utils/lnetconfig/.libs")


def build(target: Target, drivers: Mapping[str, Path], archive: Path, *, file_system: bool) -> None:
    """`drivers` gives the build folder of `rust`, and of any other driver of ours."""
    kernel = target.kernel
    root = archive.with_suffix(".d")
    overlay = root / "overlay"
    rig = overlay / "opt/rig"
    modules = overlay / kernel.modules.relative_to("/")
    options = overlay / "etc/modprobe.d"
    folders = [rig / name for name in ("bin", "lib", "drivers", "generators", "jobs", "sessions")]
    for folder in (*folders, root / "bin", root / "modules", modules / "updates", options):
        folder.mkdir(parents=True)

    _add_busybox(target, root / "bin")
    _add_boot_modules(target, root / "modules")
    if host.PROVIDER == "siw":
        target.strip(KERNELS / f"siw-{target.series}/siw.ko", root / "modules/99-siw.ko")
    for script in BOOT_SCRIPTS.glob("*.sh"):
        copy = root / "init" if script.stem == "init" else rig / "bin" / script.stem
        shutil.copyfile(script, copy)
        copy.chmod(0o755)

    choices = {"o2ib_loadgen.ko": "generators"}
    for name, built in drivers.items():
        target.strip(built / "loadgen/o2ib_loadgen.ko", rig / f"generators/{name}.ko")
        if target.lustre:
            target.strip(built / "lnet/ko2iblnd.ko", rig / f"drivers/{name}.ko")
    if tree := target.lustre:
        choices["ko2iblnd.ko"] = "drivers"
        _add_lnet(target, tree, rig, modules / "updates")
        _add_tools(tree, rig, LUSTRE_TOOLS + FILE_SYSTEM_TOOLS * file_system)
        if file_system:
            _add_file_system(target, tree, modules / "updates")
    else:
        (options / "rig.conf").write_text("alias ko2iblnd o2ib_loadgen\n")

    # Ours stands in for whichever is chosen while the modules are indexed.
    for name, kind in choices.items():
        shutil.copy(rig / kind / "rust.ko", modules / "updates" / name)
    _index_modules(kernel, modules)
    for name, kind in choices.items():
        (modules / "updates" / name).unlink()
        (modules / "updates" / name).symlink_to(f"/opt/rig/{kind}/chosen.ko")

    names = "".join(f"{path.relative_to(root)}\n" for path in sorted(root.rglob("*")))
    host.call("cpio", "-o", "-H", "newc", "-R", "0:0", "-O", archive, cwd=root, stdin=names)
    shutil.rmtree(root)


def _add_busybox(target: Target, folder: Path) -> None:
    if target.kernel.is_arm64:
        shutil.copy(target.userland / "usr/bin/busybox", folder)
        return
    busybox = host.program("busybox")
    if subprocess.run(["ldd", busybox], capture_output=True, check=False).returncode == 0:
        raise RigError(f"{busybox} is linked dynamically; the guests need a static busybox")
    shutil.copy(busybox, folder)


def _add_boot_modules(target: Target, folder: Path) -> None:
    """Numbers them in load order, and unpacks them, which is slow in an emulated guest."""
    kernel, config = target.kernel, target.kernel.config
    if missing := [option for option in BOOT_MODULES if option not in config]:
        raise RigError(f"the guests need a kernel with {', '.join(missing)}")
    names = [name for option, name in BOOT_MODULES.items() if config[option] == "m"]
    if not names:
        return
    plan = host.call("modprobe", "-S", kernel.release, "--show-depends", "-a", *names)
    paths = (Path(line.split()[1]) for line in plan.splitlines() if line.startswith("insmod"))
    replacements = {path.stem: path for path in target.stack.rglob("*.ko")} if target.stack else {}
    for position, stock in enumerate(dict.fromkeys(paths)):
        name = stock.name.split(".")[0]
        path = replacements.get(name, stock)
        with (folder / f"{position:02}-{name}.ko").open("wb") as copy:
            subprocess.run([*DECOMPRESSORS[path.suffix], path], stdout=copy, check=True)


def _add_lnet(target: Target, tree: Path, rig: Path, updates: Path) -> None:
    for name, folders in LNET_MODULES.items():
        places = (tree / folder / f"{name}.ko" for folder in folders)
        target.strip(host.first_of(f"Lustre's {name}", *places), updates / f"{name}.ko")
    places = (tree / f"lnet/klnds/{name}.ko" for name in C_DRIVER)
    target.strip(host.first_of("the C driver", *places), rig / "drivers/c.ko")


def _add_file_system(target: Target, tree: Path, updates: Path) -> None:
    back_end = tree / "lustre/osd-wbcfs/osd_wbcfs.ko"
    host.first_of("the in-memory back end of a Lustre 2.17 built with server support", back_end)
    for module in tree.glob("lustre/*/*.ko"):
        target.strip(module, updates / module.name)


def _add_tools(tree: Path, rig: Path, names: Sequence[str]) -> None:
    for tool in (tree / name for name in names):
        # Where there is a .libs folder, the file beside it is a slow libtool wrapper.
        shutil.copy(host.first_of(tool.name, tool.parent / ".libs" / tool.name, tool), rig / "bin")
    for folder in LUSTRE_LIBRARIES:
        for library in (tree / folder).glob("*.so.*"):
            shutil.copy(library, rig / "lib", follow_symlinks=False)


def _index_modules(kernel: Kernel, modules: Path) -> None:
    """Indexes our modules with the kernel's. That is slow, so the result is kept."""
    ours = sorted((modules / "updates").iterdir())
    inputs = f"{kernel.release} {kernel.image.stat().st_mtime}\n" + "".join(
        f"{path.name} {host.call('modinfo', '-F', 'depends', path)}" for path in ours
    )
    base = host.BUILD / "module-index" / hashlib.sha256(inputs.encode()).hexdigest()[:16]
    index, stamp = base / "lib/modules" / kernel.release, base / "inputs"
    if not stamp.exists():
        shutil.rmtree(base, ignore_errors=True)
        index.mkdir(parents=True)
        (index / "kernel").symlink_to(kernel.modules / "kernel")
        (index / "updates").symlink_to(modules / "updates")
        host.call("depmod", "-b", base, kernel.release)
        (index / "kernel").unlink()
        (index / "updates").unlink()
        stamp.write_text(inputs)
    for name in ("modules.dep", "modules.dep.bin"):
        shutil.copy(index / name, modules)
