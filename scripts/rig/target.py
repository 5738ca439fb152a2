"""What a guest's modules are built for: a kernel, a Lustre tree and an RDMA stack."""

import functools
import os
import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from rig import RigError, host

BUILDROOT = host.PROJECT / "scripts/buildroot"
SERIES = re.compile(r"\d+\.\d+(-[a-z0-9-]+)?")
KERNELS = Path("/usr/src/kernels")
# These describe the series in use, and must not reach another.
SETTINGS = ("KDIR", "LUSTRE", "OFED", "BACKEND", "ARCH", "CROSS_COMPILE", "LLVM", "KERNEL_SERIES")
# An outer make passes its command line on in these, which would override the settings.
OUTER_MAKE = ("MAKEFLAGS", "MAKEOVERRIDES", "MAKELEVEL", "MFLAGS")


@dataclass(frozen=True)
class Kernel:
    release: str
    image: Path
    modules: Path
    # The options that are `y` or `m`.
    config: Mapping[str, str]

    @property
    def is_arm64(self) -> bool:
        return "CONFIG_ARM64" in self.config


@dataclass(frozen=True)
class Target:
    """The settings that `make` takes from its environment."""

    settings: frozenset[tuple[str, str]]

    def __getitem__(self, name: str) -> str:
        return dict(self.settings).get(name, "")

    def changed(self, **settings: str) -> "Target":
        return replace(self, settings=frozenset((dict(self.settings) | settings).items()))

    @property
    def environment(self) -> dict[str, str]:
        hidden = (*SETTINGS, *OUTER_MAKE, "KO2IBLND_DEBUG")
        kept = {name: value for name, value in os.environ.items() if name not in hidden}
        return kept | dict(self.settings)

    @property
    def series(self) -> str:
        return self["KERNEL_SERIES"]

    @functools.cached_property
    def kernel(self) -> Kernel:
        tree = Path(self["KDIR"]).resolve()
        header = host.first_of("the kernel's release", tree / "include/generated/utsrelease.h")
        release = re.findall(r'"(.*)"', header.read_text())[0]
        installed = Path("/lib/modules", release)
        modules = host.first_of("the kernel's installed modules", installed).resolve()
        image = host.first_of(
            "the kernel's image",
            modules / "vmlinuz",
            tree / "arch/x86/boot/bzImage",
            Path(f"/boot/vmlinuz-{release}"),
        )
        config = host.first_of("the kernel's options", tree / ".config").read_text()
        return Kernel(release, image, modules, dict(re.findall(r"(?m)^(\w+)=([ym])$", config)))

    @property
    def lustre(self) -> Path | None:
        return self._folder("LUSTRE")

    @property
    def lustre_version(self) -> str | None:
        if not self.lustre:
            return None
        config = host.first_of("the Lustre tree's configuration", self.lustre / "config.h")
        if found := re.search(r'#define PACKAGE_VERSION "([\d.]*\d)', config.read_text()):
            return found[1]
        raise RigError(f"{config} does not give Lustre's version")

    @property
    def stack(self) -> Path | None:
        """The out-of-tree RDMA stack, if there is one."""
        return self._folder("OFED")

    @property
    def userland(self) -> Path:
        """The guests' root folder."""
        return Path("/usr/src/userland-arm64" if self.kernel.is_arm64 else "/")

    def build(self, *goals: str) -> Path:
        """Returns the folder that holds a folder for each host, such as `loadgen`."""
        if not self.make(host.PROJECT, *goals):
            raise RigError(f"the modules did not build for Linux {self.kernel.release}")
        return self.output(host.PROJECT)

    def output(self, checkout: Path) -> Path:
        try:
            folder = host.call("make", "-s", "print-out", cwd=checkout, env=self.environment)
        except RigError:
            # Early commits have no such goal, and one folder.
            folder = "build/debug" if self["KO2IBLND_DEBUG"] else "build"
        return checkout / folder.strip()

    def make(self, checkout: Path, *goals: str) -> bool:
        command = ["make", "-s", *goals]
        done = subprocess.run(command, cwd=checkout, env=self.environment, check=False)
        return done.returncode == 0

    def strip(self, module: Path, copy: Path) -> None:
        source = host.first_of("a built module", module)
        host.call(f"{self['CROSS_COMPILE']}strip", "--strip-debug", "-o", copy, source)

    def on_test_stack(self) -> "Target":
        """With the kernel's own RDMA stack built out of tree, which is done on first use."""
        return self.changed(OFED=_buildroot(self.series, "stack").strip())

    def _folder(self, name: str) -> Path | None:
        return None if self[name] in ("", "none") else Path(self[name])


@functools.cache
def in_use() -> Target:
    if not os.environ.get("KDIR"):
        raise RigError("KDIR is not set; run this under scripts/buildroot run")
    return _from_environment(os.environ)


@functools.cache
def of_series(series: str) -> Target:
    """Sets the series up on first use. An empty one is the one in use."""
    if not series or (host.IN_BUILD_ROOT and series == in_use().series):
        return in_use()
    if not SERIES.fullmatch(series):
        raise RigError(f"'{series}' is not a kernel series such as 6.1")
    entries = _buildroot(series, "run", "env", "-0").split("\0")[:-1]
    return _from_environment(dict(entry.split("=", 1) for entry in entries))


def available_series() -> list[str]:
    return _buildroot("", "series").split()


def installed_series() -> list[str]:
    """Those for x86-64, oldest first."""
    names = (path.name for path in KERNELS.glob("*") if re.fullmatch(r"\d+\.\d+", path.name))
    return sorted(names, key=lambda name: tuple(map(int, name.split("."))))


def default_series() -> str:
    return _buildroot("", "run", "printenv", "KERNEL_SERIES").strip()


def _from_environment(environment: Mapping[str, str]) -> Target:
    names = (*SETTINGS, "KO2IBLND_DEBUG")
    return Target(frozenset((name, environment[name]) for name in names if environment.get(name)))


def _buildroot(series: str, *arguments: str) -> str:
    """Its progress and its errors go straight to the user."""
    if not host.IN_BUILD_ROOT:
        raise RigError("other kernels than KDIR's need the build root; leave KDIR unset")
    environment = Target(frozenset({("KERNEL_SERIES", series)})).environment
    command = [str(BUILDROOT), *arguments]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        raise RigError(f"the build root cannot provide {f'Linux {series}' if series else 'that'}")
    return done.stdout
