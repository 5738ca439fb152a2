"""The build names what it cannot work with, before a compiler does. No guest is needed."""

import subprocess
from pathlib import Path

import pytest

from rig import host, target

PROBE = host.PROJECT / "scripts/kbuild/probe"


def refusal(**settings: str) -> str:
    environment = target.in_use().changed(LUSTRE="none").changed(**settings).environment
    done = subprocess.run(
        ["make", "-s", "loadgen"],
        cwd=host.PROJECT,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode != 0
    (message,) = (line for line in done.stderr.splitlines() if line.startswith("error: "))
    return message


def kernel_with(folder: Path, *settings: str) -> str:
    """As much of a kernel without Rust as is read before anything is compiled."""
    (folder / "include/generated").mkdir(parents=True)
    (folder / "include/generated/utsrelease.h").write_text('#define UTS_RELEASE "refused"\n')
    (folder / "Makefile").touch()
    (folder / "Module.symvers").write_text("0x0\trdma_listen\n")
    (folder / ".config").write_text("".join(f"CONFIG_{name}=y\n" for name in settings))
    return str(folder)


@pytest.mark.parametrize("setting", ["RANDSTRUCT", "CPU_BIG_ENDIAN", "CFI_CLANG", "DYNAMIC_SCS"])
def test_a_setting_that_changes_the_abi(tmp_path: Path, setting: str) -> None:
    assert f"CONFIG_{setting} " in refusal(KDIR=kernel_with(tmp_path, "X86_64", setting))


def test_another_architecture(tmp_path: Path) -> None:
    assert "neither x86-64 nor arm64" in refusal(KDIR=kernel_with(tmp_path, "PPC64"))


def test_a_back_end_that_cannot_be_had(tmp_path: Path) -> None:
    assert "CONFIG_RUST" in refusal(KDIR=kernel_with(tmp_path, "X86_64"), BACKEND="rfl")
    assert "neither rfl nor standalone" in refusal(BACKEND="c")


def test_a_stack_needs_symbol_versions(tmp_path: Path) -> None:
    kernel = kernel_with(tmp_path, "X86_64")
    (tmp_path / "include/rdma").mkdir()
    (tmp_path / "include/rdma/ib_verbs.h").touch()
    assert "CONFIG_MODVERSIONS" in refusal(KDIR=kernel, OFED=kernel)


@pytest.mark.parametrize(
    ("variable", "named"),
    [
        ("KDIR", "kernel-devel"),
        ("RUSTC", "install rustc"),
        ("RUST_LIB_SRC", "install rust-src"),
        ("BINDGEN", "install bindgen"),
        ("OFED", "mlnx-ofa_kernel-devel"),
    ],
)
def test_what_is_missing_has_a_package(tmp_path: Path, variable: str, named: str) -> None:
    assert named in refusal(**{variable: str(tmp_path / "missing")})


def test_an_old_rustc(tmp_path: Path) -> None:
    rustc = tmp_path / "rustc"
    rustc.write_text("#!/bin/sh\necho rustc 1.84.1\n")
    rustc.chmod(0o755)
    assert "older than 1.85" in refusal(RUSTC=str(rustc))


def probe(folder: Path, header: str) -> str | None:
    (folder / "header.h").write_text(header)
    source = folder / "probes.c"
    lines = (f'#line 1 "have_{name}"\nvoid *have_{name} = {name};\n' for name in ("ab", "a", "b"))
    source.write_text('#include "header.h"\n' + "".join(lines))
    done = subprocess.run([PROBE, folder / "out", source, "--", "gcc"], check=False)
    return None if done.returncode else (folder / "out.cfg").read_text()


def test_each_probe_is_judged_alone(tmp_path: Path) -> None:
    assert probe(tmp_path, "void a(void);") == "--cfg=have_a\n"
    assert probe(tmp_path, "void ab(void), b(void);") == "--cfg=have_ab\n--cfg=have_b\n"


@pytest.mark.parametrize("header", ['#include "absent.h"', "unknown_type a;"])
def test_a_broken_header_is_not_an_answer(tmp_path: Path, header: str) -> None:
    assert probe(tmp_path, header) is None
