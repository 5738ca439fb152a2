"""Runs LNet's selftest from one guest to another.

`lst` has no count of finished operations, so kprobes on the client keep one.
"""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from rig import RigError
from rig.guest import Guest, run_each

RUN_TIMEOUT = 300.0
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
    check: str = "full"

    @property
    def count(self) -> int:
        return self.loops * self.concurrency

    @property
    def test(self) -> str:
        return "ping" if self.operation == "ping" else "brw"

    @property
    def arguments(self) -> str:
        bulk = f" {self.operation} size={self.size} check={self.check}" if self.size else ""
        return f"--loop {self.loops} --concurrency {self.concurrency} {self.test}{bulk}"


@dataclass(frozen=True)
class Batch:
    name: str
    work: Work


@dataclass(frozen=True)
class Outcome:
    operations: int
    errors: int
    seconds: float


def load(guests: Sequence[Guest], options: str = "") -> None:
    """Loads the selftest module. The network must be up."""
    run_each(guests, f"modprobe lnet_selftest {options}\n{ADD_PROBES}")


class Session:
    """A session whose console is the client."""

    def __init__(self, client: Guest, server: Guest) -> None:
        self.client = client
        self.batches = 0
        self.errors_seen = 0
        self._run(f"""
            lst new_session --force --timeout 3600 rig
            lst add_group client {client.nid}
            lst add_group server {server.nid}
        """)

    def add(self, work: Work) -> Batch:
        self.batches += 1
        name = f"batch{self.batches}"
        self._run(f"""
            lst add_batch {name}
            lst add_test --batch {name} --from client --to server {work.arguments}
        """)
        return Batch(name, work)

    def start(self, batch: Batch, operations: int, poll_seconds: float = 0.05) -> int:
        """Starts a batch, waits for that many operations or a stall, and says how many ended."""
        probe = batch.work.test
        output = self._run(f"""
            before=$(await-hits {probe} 0)
            lst run {batch.name} >&2
            echo $(($(await-hits {probe} $((before + {operations})) {poll_seconds}) - before))
        """)
        return int(output)

    def new_errors(self) -> int:
        """Failed and corrupt operations at both ends, since the last call."""
        report = self._run("lst show_error client server")
        if "failure" in report or report.count("Total") != 2:
            raise RigError(f"lst cannot read the nodes' errors:\n{report}")
        total = sum(map(int, re.findall(r"(\d+) (?:brw |ping )?errors", report)))
        fresh, self.errors_seen = total - self.errors_seen, total
        return fresh

    def run(self, work: Work) -> Outcome:
        batch = self.add(work)
        began = time.monotonic()
        operations = self.start(batch, work.count)
        seconds = time.monotonic() - began
        return Outcome(operations, self.new_errors(), seconds)

    def verify(self, work: Work) -> Outcome:
        """Runs work, all of which has to be done without an error."""
        outcome = self.run(work)
        if (outcome.operations, outcome.errors) != (work.count, 0):
            raise RigError(f"{work} gave {outcome}; {self.client.console_tail()}")
        return outcome

    def end(self) -> None:
        self._run("lst end_session")

    def _run(self, text: str) -> str:
        return self.client.run(f"{ENVIRONMENT}\n{text}", RUN_TIMEOUT)


@contextmanager
def session(client: Guest, server: Guest) -> Iterator[Session]:
    """After an exception the session stays, for unloading the module to end."""
    opened = Session(client, server)
    yield opened
    opened.end()
