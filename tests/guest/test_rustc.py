"""The top of the range of compilers. Every other test uses the bottom, Debian 13's own."""

from pathlib import Path

import pytest

from rig import generator, host, target
from rig.driver import GENERATOR
from rig.generator import CONTROL
from rig.guest import Guest

pytestmark = [pytest.mark.matrix, pytest.mark.other_kernels]


def build(upper_layer: str, name: str) -> Path:
    """No kernel here has Rust from that compiler, so this must choose the standalone back end."""
    rustc = host.call(host.PROJECT / "scripts/newest-rustc").strip()
    built = target.in_use().changed(RUSTC=rustc, STRICT="1").build(upper_layer)
    module = built / f"{upper_layer}/{name}.ko"
    version = host.call(rustc, "--version").split()[1]
    assert f"rustc version {version}".encode() in module.read_bytes()
    assert host.call("modinfo", "-F", "backend", module) == "standalone\n"
    return module


@pytest.mark.lnet
def test_newest_rustc_builds_the_lnd() -> None:
    build("lnet", "ko2iblnd")


def test_newest_rustc(guests: list[Guest]) -> None:
    host.call("cp", build("loadgen", GENERATOR), host.STATE / "jobs/newest.ko")
    client, server = guests
    start = f"echo up {client.address} >{CONTROL}\n: >/run/generator-up"
    client.run(f"insmod /opt/rig/jobs/newest.ko\n{start}")
    generator.up([server])
    generator.verify(client, server, *(generator.Work(op, 1 << 20, 4, 2) for op in ("put", "get")))
