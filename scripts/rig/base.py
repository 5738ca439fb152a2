"""Builds the driver as of an earlier commit, with that commit's own Makefile."""

import shutil
from pathlib import Path

from rig import RigError, host
from rig.target import Target


def find(name: str) -> str:
    """The full name of a commit."""
    try:
        return _git("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}").strip()
    except RigError:
        raise RigError(f"BASE={name} is not a commit of this checkout") from None


def build(name: str, target: Target) -> Path:
    """Like `Target.build`."""
    commit = find(name)
    checkout = host.BUILD / "base" / f"{commit[:12]}-{target.kernel.release}"
    if not checkout.exists():
        _export(commit, checkout)
    if not target.make(checkout, "modules"):
        raise RigError(
            f"commit {name} did not build for Linux {target.kernel.release} and "
            f"{target.lustre or 'no Lustre tree'}; base@SERIES puts it on another kernel"
        )
    return target.output(checkout)


def _export(commit: str, checkout: Path) -> None:
    partial, archive = checkout.parent / "partial", checkout.parent / "partial.tar"
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    _git("archive", "--output", archive, commit)
    host.call("tar", "-x", "-f", archive, "-C", partial)
    archive.unlink()
    partial.rename(checkout)


def _git(*arguments: str | Path) -> str:
    return host.call("git", *arguments, cwd=host.PROJECT)
