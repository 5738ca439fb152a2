"""Records calls in a guest's kernel with kprobes, and so judges any driver from outside."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rig import RigError
from rig.driver import words
from rig.guest import Guest

EVENT = re.compile(r"\[(\d+)\] \S+ +(\d+\.\d+): (\w+): \(.*\) ?(.*)")


@dataclass(frozen=True)
class Event:
    name: str
    cpu: int
    seconds: float
    values: dict[str, int]


@dataclass(frozen=True)
class Probes:
    """Lines for `kprobe_events`, whose events are all of one `group`."""

    group: str
    lines: Sequence[str]

    @property
    def instance(self) -> str:
        return f"/sys/kernel/tracing/instances/{self.group}"

    def start_text(self) -> str:
        """Shell text that starts a new record. The probes stay until `stop_text`."""
        quoted = " ".join(f"'{line}'" for line in self.lines)
        return f"""
            if [ ! -d {self.instance} ]; then
                printf '%s\\n' {quoted} >>/sys/kernel/tracing/kprobe_events
                mkdir {self.instance}
                echo mono >{self.instance}/trace_clock
                echo 1 >{self.instance}/events/{self.group}/enable
            fi
            : >{self.instance}/trace
        """

    def stop_text(self) -> str:
        names = " ".join(line.split()[0].partition(":")[2] for line in self.lines)
        return f"""
            rmdir {self.instance}
            printf -- '-:%s\\n' {names} >>/sys/kernel/tracing/kprobe_events
        """

    def missed(self, guest: Guest) -> int:
        """Since the probes were made. One cannot fire in an interrupt of another's handler."""
        names = {line.split()[0].partition("/")[2] for line in self.lines}
        rows = map(str.split, guest.run("cat /sys/kernel/tracing/kprobe_profile").splitlines())
        return sum(int(misses) for name, _, misses in rows if name in names)

    def events(self, guest: Guest) -> list[Event]:
        trace = guest.run(f"cat {self.instance}/trace")
        kept, written = re.findall(r"entries-written: (\d+)/(\d+)", trace)[0]
        if kept != written:
            raise RigError(f"guest {guest.number}: the trace kept {kept} of {written} events")
        return [
            Event(name, int(cpu), float(seconds), {k: int(v) for k, v in words(fields).items()})
            for cpu, seconds, name, fields in EVENT.findall(trace)
        ]
