"""Drives the built-in traffic generator, which needs no Lustre."""

from collections.abc import Sequence
from dataclasses import dataclass

from rig import RigError
from rig.driver import GENERATOR, words
from rig.guest import Guest, Job, run_each

CONTROL = f"/sys/kernel/debug/{GENERATOR}/control"
RESULT = f"/sys/kernel/debug/{GENERATOR}/result"
RUN_TIMEOUT = 300.0


@dataclass(frozen=True)
class Work:
    operation: str  # ping, put or get
    size: int = 0
    count: int = 1
    concurrency: int = 1
    offset: int = 0
    gaps: bool = False
    skip: int = 0

    @property
    def arguments(self) -> str:
        text = f"{self.operation} count={self.count} concurrency={self.concurrency}"
        if self.operation != "ping":
            text += f" size={self.size} offset={self.offset} gaps={self.gaps:d} skip={self.skip}"
        return text


@dataclass(frozen=True)
class Outcome:
    succeeded: bool
    ops: int
    errors: int
    corrupt: int
    bytes: int
    usec: int

    def completes(self, work: Work) -> bool:
        return (
            self.succeeded
            and (self.ops, self.errors, self.corrupt) == (work.count, 0, 0)
            and (work.operation == "ping" or self.bytes == work.count * work.size)
        )


def up(guests: Sequence[Guest], options: str | Sequence[str] = "") -> None:
    """Loads and starts the generator. `options` are for all guests, or for each."""
    each = [options] * len(guests) if isinstance(options, str) else options
    chosen = dict(zip(guests, each, strict=True))
    run_each(
        guests,
        lambda guest: f"""
            modprobe {GENERATOR} {chosen[guest]}
            echo up {guest.address} >{CONTROL}
            : >/run/generator-up
        """,
    )


def start(guest: Guest, address: str, *works: Work) -> Job:
    return guest.start(
        "\n".join(
            f"if echo run {address} {work.arguments} >{CONTROL}; then ok=1; else ok=0; fi\n"
            f'read -r result <{RESULT} || [ "$result" ]\n'
            "echo succeeded=$ok $result"
            for work in works
        )
    )


def collect(job: Job, timeout: float = RUN_TIMEOUT) -> list[Outcome]:
    outcomes = []
    for line in job.output(timeout).splitlines():
        found = words(line)
        numbers = (int(found[key]) for key in ("ops", "errors", "corrupt", "bytes", "usec"))
        outcomes.append(Outcome(found["succeeded"] == "1", *numbers))
    return outcomes


def run(guest: Guest, address: str, work: Work) -> Outcome:
    return collect(start(guest, address, work))[0]


def verify(guest: Guest, peer: Guest, *works: Work, timeout: float = RUN_TIMEOUT) -> None:
    """Runs each piece of work, all of which has to be done without an error."""
    outcomes = collect(start(guest, peer.address, *works), timeout)
    for work, outcome in zip(works, outcomes, strict=True):
        if not outcome.completes(work):
            raise RigError(f"{work} gave {outcome}; {guest.console_tail()}")
