"""Runs shell text in a guest.

A job is a folder that both sides see. Its name goes down a pipe to the guest's
agent, so the guest never polls.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from rig import RigError, host, qemu
from rig.spec import Spec
from rig.target import Kernel, Target

DEFAULT_TIMEOUT = 120.0
BLOCKED_TASKS = """
for task in $(ps -eo pid=,state= | awk '$2 == "D" { print $1 }'); do
    cat /proc/$task/{comm,stack} || true
done
"""


class GuestTimeoutError(RigError):
    """A command did not finish in time, and was killed."""


@dataclass(frozen=True)
class Result:
    status: int
    stdout: str
    stderr: str


@dataclass(eq=False)
class Guest:
    number: int
    driver: str = "rust"
    spec: Spec = field(default_factory=Spec)

    @property
    def target(self) -> Target:
        return self.spec.target

    @property
    def kernel(self) -> Kernel:
        return self.target.kernel

    @property
    def lustre(self) -> Path | None:
        return self.target.lustre

    @property
    def name(self) -> str:
        return f"guest{self.number}"

    @property
    def address(self) -> str:
        return f"192.0.2.{self.number}"

    @property
    def second_address(self) -> str:
        return f"198.51.100.{self.number}"

    @property
    def nid(self) -> str:
        return f"{self.address}@o2ib"

    def start(self, text: str) -> "Job":
        """Starts shell text that stops at its first failing command."""
        return Job(self, f"set -eo pipefail\n{text}")

    def run(self, text: str, timeout: float = DEFAULT_TIMEOUT) -> str:
        """Returns the output of shell text that has to succeed."""
        return self.start(text).output(timeout)

    def attempt(self, text: str, timeout: float = DEFAULT_TIMEOUT) -> Result:
        """Runs shell text that may fail."""
        return self.start(text).wait(timeout)

    def blocked_tasks(self) -> str:
        """The name and kernel stack of each task that is in uninterruptible sleep."""
        return self.run(BLOCKED_TASKS, 20)

    @property
    def console(self) -> Path:
        """All that the guest has printed, which outlasts it."""
        return host.STATE / f"{self.name}.log"

    def console_tail(self) -> str:
        lines = self.console.read_text(errors="replace").splitlines()[-30:]
        return "\n".join([f"the end of {self.console}:", *lines])


def run_each(guests: Iterable[Guest], text: str | Callable[[Guest], str]) -> list[str]:
    """Like `Guest.run`, in several guests at once."""
    jobs = [guest.start(text if isinstance(text, str) else text(guest)) for guest in guests]
    return [job.output() for job in jobs]


class Job:
    """Shell text that is running in a guest."""

    def __init__(self, guest: Guest, text: str) -> None:
        if not qemu.is_running(guest.name):
            raise RigError(f"guest {guest.number} is not running")
        self.guest = guest
        self.text = text
        self.folder = Path(tempfile.mkdtemp(dir=host.STATE / "jobs"))
        (self.folder / "command").write_bytes(os.fsencode(text + "\n"))
        (self.folder / "stdout").touch()
        (self.folder / "stderr").touch()
        self._tell_agent("run")

    def wait(self, timeout: float, meanwhile: Callable[[], None] = lambda: None) -> Result:
        """Waits for the end. A timeout or an interrupt kills the job."""
        try:
            status = self._await_status(timeout, meanwhile)
            return Result(status, self._read("stdout"), self._read("stderr"))
        except BaseException:
            # Without its folder, a job that has not started yet never will.
            shutil.rmtree(self.folder, ignore_errors=True)
            self._tell_agent("kill")
            raise
        finally:
            shutil.rmtree(self.folder, ignore_errors=True)

    def output(self, timeout: float = DEFAULT_TIMEOUT) -> str:
        """Waits for the end, which has to be a success."""
        try:
            result = self.wait(timeout)
        except GuestTimeoutError as error:
            raise GuestTimeoutError(f"{error}:\n{self.text}\n{self.guest.console_tail()}") from None
        if result.status:
            raise RigError(
                f"guest {self.guest.number}: exit status {result.status} from:\n{self.text}\n"
                f"{result.stdout}{result.stderr}{self.guest.console_tail()}"
            )
        return result.stdout

    def has_printed(self) -> bool:
        return bool(self._read("stdout"))

    def _await_status(self, timeout: float, meanwhile: Callable[[], None]) -> int:
        deadline = time.monotonic() + timeout
        while not (status := self._read("status")).endswith("\n"):
            meanwhile()
            if not qemu.is_running(self.guest.name):
                raise RigError(f"guest {self.guest.number} died; {self.guest.console_tail()}")
            if time.monotonic() > deadline:
                raise GuestTimeoutError(f"guest {self.guest.number}: timed out after {timeout:g} s")
            time.sleep(0.02)
        return int(status)

    def _read(self, name: str) -> str:
        path = self.folder / name
        return path.read_text(errors="replace") if path.exists() else ""

    def _tell_agent(self, verb: str) -> None:
        # Opened for reading too, so that it never blocks, even if QEMU has gone.
        pipe = os.open(host.STATE / f"{self.guest.name}.pipe.in", os.O_RDWR | os.O_NONBLOCK)
        try:
            os.write(pipe, f"{verb} {self.folder.name}\n".encode())
        finally:
            os.close(pipe)
