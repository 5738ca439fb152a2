"""Runs LNet's selftest from one guest to another.

`lst` has no count of finished operations, so kprobes on the client keep one.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from rig import RigError
from rig.guest import DEFAULT_TIMEOUT, Guest, run_each

POLL_SECONDS = 0.05
ENVIRONMENT = "export LST_SESSION=1"

# The probes outlive the module, and attach again whenever it is loaded.
ADD_PROBES = """
cd /sys/kernel/tracing
if [ ! -d events/lst ]; then
    echo 0 >tracing_on
    echo p:lst/brw lnet_selftest:brw_client_done_rpc >>kprobe_events
    echo p:lst/ping lnet_selftest:ping_client_done_rpc >>kprobe_events
    echo 1 >events/lst/enable
fi
"""


@dataclass(frozen=True)
class Work:
    """`loops` operations in each of `concurrency` slots."""

    operation: str  # read, write or ping
    size: str = ""
    concurrency: int = 1
    loops: int = 1
    checked: bool = True
    offset: int = 0  # lnet_selftest panics if this takes the buffer into one more page.

    @property
    def count(self) -> int:
        return self.loops * self.concurrency

    @property
    def test(self) -> str:
        return "ping" if self.operation == "ping" else "brw"

    @property
    def arguments(self) -> str:
        check = " check=full" if self.checked else ""
        offset = f" off={self.offset}" if self.offset else ""
        bulk = f" {self.operation} size={self.size}{offset}{check}" if self.size else ""
        return f"--loop {self.loops} --concurrency {self.concurrency} {self.test}{bulk}"


@dataclass(frozen=True)
class Batch:
    name: str
    work: Work

    def add_text(self) -> str:
        return f"""
            lst add_batch {self.name} >&2
            lst add_test --batch {self.name} --from client --to server {self.work.arguments} >&2
        """

    def start_text(self, operations: int, poll_seconds: float = POLL_SECONDS) -> str:
        return f"count-hits {self.work.test} {operations} {poll_seconds} lst run {self.name}\n"


@dataclass(frozen=True)
class Outcome:
    operations: int
    errors: int


def load(guests: Sequence[Guest], options: str = "") -> None:
    """Loads the selftest module. The network must be up."""
    run_each(guests, f"modprobe lnet_selftest {options}\n{ADD_PROBES}")


class Session:
    """A session whose console is the client."""

    def __init__(
        self, client: Guest, server: Guest, *, nids: tuple[str, str] | None = None
    ) -> None:
        client_nid, server_nid = nids or (client.nid, server.nid)
        self.client = client
        self.batches = 0
        self.errors_seen = 0
        self.unfinished: list[Batch] = []
        self._run(f"""
            lst new_session --force --timeout 3600 rig
            lst add_group client {client_nid}
            lst add_group server {server_nid}
        """)
        # The nodes' counts of failed RPCs outlive a session.
        self.new_errors()

    def add(self, work: Work) -> Batch:
        batch = self._name(work)
        self._run(batch.add_text())
        return batch

    def start(self, batch: Batch, operations: int, poll_seconds: float = POLL_SECONDS) -> int:
        """Starts a batch, waits for that many operations or a stall, and says how many ended."""
        if operations < batch.work.count:
            self.unfinished.append(batch)
        return int(self._run(batch.start_text(operations, poll_seconds)))

    def start_together(self, *batches: Batch) -> int:
        """Like `start`, for whole batches of bulk work."""
        runs = " && ".join(f"lst run {batch.name}" for batch in batches)
        total = sum(batch.work.count for batch in batches)
        return int(self._run(f"count-hits brw {total} {POLL_SECONDS} sh -c '{runs}'"))

    def new_errors(self) -> int:
        """Failed and corrupt operations at both ends, since the last call."""
        report = self._run("lst show_error client server 2>&1")
        if "failure" in report or report.count("Total") != 2:
            raise RigError(f"lst cannot read the nodes' errors:\n{report}")
        total = sum(map(int, re.findall(r"(\d+) (?:brw |ping )?errors", report)))
        fresh, self.errors_seen = total - self.errors_seen, total
        return fresh

    def run(self, *works: Work) -> Outcome:
        """Runs each piece of work in turn, and adds up the results."""
        batches = map(self._name, works)
        counts = self._run("".join(b.add_text() + b.start_text(b.work.count) for b in batches))
        return Outcome(sum(map(int, counts.split())), self.new_errors())

    def verify(self, *works: Work) -> None:
        """Runs work, all of which has to be done without an error."""
        outcome = self.run(*works)
        if outcome != Outcome(sum(work.count for work in works), errors=0):
            raise RigError(f"{works} gave {outcome}; {self.client.console_tail()}")

    def end(self, timeout: float = DEFAULT_TIMEOUT) -> None:
        # lnet_selftest can deadlock if a session ends while one of its batches is running.
        stops = "".join(f"lst stop --force {batch.name}\n" for batch in self.unfinished)
        self._run(f"{stops}lst end_session", timeout)

    def _name(self, work: Work) -> Batch:
        self.batches += 1
        return Batch(f"batch{self.batches}", work)

    def _run(self, text: str, timeout: float = DEFAULT_TIMEOUT) -> str:
        return self.client.run(f"{ENVIRONMENT}\n{text}", timeout)


@contextmanager
def session(
    client: Guest, server: Guest, *, nids: tuple[str, str] | None = None
) -> Iterator[Session]:
    """After an exception the session stays, for unloading the module to end."""
    opened = Session(client, server, nids=nids)
    yield opened
    opened.end()
