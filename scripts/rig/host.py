"""Finds what the guests are made from: the kernel, the modules and Lustre's tools."""

import functools
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rig import RigError

PROJECT = Path(__file__).resolve().parents[2]
BUILD = PROJECT / "build"
STATE = BUILD / "cluster"
DEBUG_KERNEL = bool(os.environ.get("KO2IBLND_DEBUG"))
MODULES = BUILD / "debug" if DEBUG_KERNEL else BUILD


def call(
    *command: str | Path, cwd: Path | None = None, stdin: str = "", files: Sequence[int] = ()
) -> str:
    """Runs a host command, which inherits `files`, and returns its output."""
    program(str(command[0]))
    done = subprocess.run(
        command, cwd=cwd, input=stdin, capture_output=True, text=True, check=False, pass_fds=files
    )
    if done.returncode:
        raise RigError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout


def program(name: str) -> Path:
    found = shutil.which(name)
    if not found:
        raise RigError(f"the guests need the program '{name}', which is not on the path")
    return Path(found)


def first_of(what: str, *candidates: Path) -> Path:
    for path in candidates:
        if os.access(path, os.R_OK):
            return path
    raise RigError(f"cannot read {what}; looked for {', '.join(map(str, candidates))}")


@dataclass(frozen=True)
class Kernel:
    release: str
    image: Path
    modules: Path
    config: Path


def kernel() -> Kernel:
    if not os.environ.get("KDIR"):
        raise RigError("KDIR is not set; run this under scripts/buildroot run")
    tree = Path(os.environ["KDIR"]).resolve()
    header = first_of("the kernel's release", tree / "include/generated/utsrelease.h")
    release = re.findall(r'"(.*)"', header.read_text())[0]
    modules = first_of("the kernel's installed modules", Path("/lib/modules", release)).resolve()
    image = first_of(
        "the kernel's image",
        modules / "vmlinuz",
        tree / "arch/x86/boot/bzImage",
        Path(f"/boot/vmlinuz-{release}"),
    )
    return Kernel(release, image, modules, first_of("the kernel's options", tree / ".config"))


def lustre() -> Path | None:
    tree = os.environ.get("LUSTRE") or "none"
    return None if tree == "none" else Path(tree)


def build_modules(target: str = "modules") -> None:
    if subprocess.run(["make", "-s", target], cwd=PROJECT, check=False).returncode:
        raise RigError("the modules did not build")


@functools.cache
def built_program(name: str) -> Path:
    """Builds one of the workspace's programs. The guests see it under the same path."""
    call("cargo", "build", "--quiet", "--profile", "test", "--package", name, cwd=PROJECT)
    return PROJECT / "target/debug" / name
