"""Builds the initramfs: what boots a guest, and the files laid over the host's root.

The modules and tools are copied, so a build does not disturb running guests.
"""

import re
import shutil
import subprocess
from pathlib import Path

from rig import RigError, host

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
LNET_MODULES = ("libcfs/libcfs", "lnet/lnet", "selftest/lnet_selftest", "klnds/socklnd/ksocklnd")
LUSTRE_TOOLS = ("lustre/utils/lctl", "lnet/utils/lnetctl", "lnet/utils/lst")
LUSTRE_LIBRARIES = ("lustre/utils/.libs", "lnet/utils/lnetconfig/.libs")


def build(kernel: host.Kernel, archive: Path) -> None:
    root = archive.with_suffix(".d")
    overlay = root / "overlay"
    rig = overlay / "opt/rig"
    modules = overlay / kernel.modules.relative_to("/")
    options = overlay / "etc/modprobe.d"
    folders = [rig / name for name in ("bin", "lib", "drivers", "jobs", "sessions")]
    for folder in (*folders, root / "bin", root / "modules", modules / "updates", options):
        folder.mkdir(parents=True)

    _add_busybox(root / "bin")
    _add_boot_modules(kernel, root / "modules")
    for script in BOOT_SCRIPTS.glob("*.sh"):
        target = root / "init" if script.stem == "init" else rig / "bin" / script.stem
        shutil.copyfile(script, target)
        target.chmod(0o755)

    add_module(host.MODULES / "loadgen/o2ib_loadgen.ko", modules / "updates/o2ib_loadgen.ko")
    if tree := host.lustre():
        _add_lnet(tree, rig, modules / "updates")
        _add_tools(tree, rig)
    else:
        (options / "rig.conf").write_text("alias ko2iblnd o2ib_loadgen\n")
    _index_modules(kernel, modules)
    if tree:
        (modules / "updates/ko2iblnd.ko").unlink()
        (modules / "updates/ko2iblnd.ko").symlink_to("/opt/rig/drivers/chosen.ko")

    names = "".join(f"{path.relative_to(root)}\n" for path in sorted(root.rglob("*")))
    host.call("cpio", "-o", "-H", "newc", "-R", "0:0", "-O", archive, cwd=root, stdin=names)
    shutil.rmtree(root)


def _add_busybox(folder: Path) -> None:
    busybox = host.program("busybox")
    if subprocess.run(["ldd", busybox], capture_output=True, check=False).returncode == 0:
        raise RigError(f"{busybox} is linked dynamically; the guests need a static busybox")
    shutil.copy(busybox, folder)


def _add_boot_modules(kernel: host.Kernel, folder: Path) -> None:
    """Numbers them in load order, and unpacks them, which is slow in an emulated guest."""
    config = dict(re.findall(r"^(\w+)=([ym])$", kernel.config.read_text(), re.MULTILINE))
    if missing := [option for option in BOOT_MODULES if option not in config]:
        raise RigError(f"the guests need a kernel with {', '.join(missing)}")
    names = [name for option, name in BOOT_MODULES.items() if config[option] == "m"]
    if not names:
        return
    plan = host.call("modprobe", "-S", kernel.release, "--show-depends", "-a", *names)
    paths = (Path(line.split()[1]) for line in plan.splitlines() if line.startswith("insmod"))
    for position, path in enumerate(dict.fromkeys(paths)):
        with (folder / f"{position:02}-{path.name.split('.')[0]}.ko").open("wb") as target:
            subprocess.run([*DECOMPRESSORS[path.suffix], path], stdout=target, check=True)


def add_module(source: Path, target: Path) -> None:
    host.call("strip", "--strip-debug", "-o", target, host.first_of("a built module", source))


def _add_lnet(tree: Path, rig: Path, updates: Path) -> None:
    for name in LNET_MODULES:
        source = tree / f"lnet/{name}.ko"
        add_module(source, updates / source.name)
    places = (tree / f"lnet/klnds/{name}/ko2iblnd.ko" for name in ("in-kernel-o2iblnd", "o2iblnd"))
    add_module(host.first_of("the C driver", *places), rig / "drivers/c.ko")
    add_module(host.MODULES / "lnet/ko2iblnd.ko", rig / "drivers/rust.ko")
    # Stands in for either driver while the modules are indexed.
    shutil.copy(rig / "drivers/rust.ko", updates / "ko2iblnd.ko")


def _add_tools(tree: Path, rig: Path) -> None:
    for tool in (tree / name for name in LUSTRE_TOOLS):
        # Where there is a .libs folder, the file beside it is a slow libtool wrapper.
        shutil.copy(host.first_of(tool.name, tool.parent / ".libs" / tool.name, tool), rig / "bin")
    for folder in LUSTRE_LIBRARIES:
        for library in (tree / folder).glob("*.so.*"):
            shutil.copy(library, rig / "lib", follow_symlinks=False)


def _index_modules(kernel: host.Kernel, modules: Path) -> None:
    """Indexes our modules with the kernel's. That is slow, so the result is kept."""
    ours = sorted((modules / "updates").iterdir())
    inputs = f"{kernel.release} {kernel.image.stat().st_mtime}\n" + "".join(
        f"{path.name} {host.call('modinfo', '-F', 'depends', path)}" for path in ours
    )
    base = host.MODULES / "module-index"
    index, stamp = base / "lib/modules" / kernel.release, base / "inputs"
    if not stamp.exists() or stamp.read_text() != inputs:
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
