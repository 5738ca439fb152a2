"""Runs o2ib-doctor on what real drivers print."""

import json
import subprocess
from typing import Any

from rig import host
from rig.guest import Guest


def read(text: str, *arguments: str) -> Any:
    """The JSON that a command gives for this input."""
    command = [str(host.built_program("o2ib-doctor")), *arguments, "--json", "-"]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert done.returncode in (0, 1), done.stderr
    return json.loads(done.stdout)


def explain(guest: Guest) -> list[dict[str, Any]]:
    return list(read(guest.run("dmesg"), "explain")["findings"])


def status(guest: Guest) -> list[str]:
    """The kinds of its findings, which must agree with its exit status."""
    done = guest.attempt(f"{host.built_program('o2ib-doctor')} status --json")
    kinds = [finding["kind"] for finding in json.loads(done.stdout)["findings"]]
    assert done.status == bool(kinds), done.stderr
    return kinds
