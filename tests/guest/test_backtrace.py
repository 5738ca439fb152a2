"""The kernel's unwinder gets through the driver's Rust frames."""

import re

import checks
from checks import TRACE
from rig import generator
from rig.guest import Guest

# Where a worker's stack begins, and a system call's.
BOTTOMS = ("ret_from_fork", "entry_SYSCALL_64")


def test_stack_traces_are_whole(guests: list[Guest]) -> None:
    client, server = guests
    generator.up(guests)
    checks.start_tracing(client)
    client.run(f"echo 1 >{TRACE}/options/stacktrace")
    generator.verify(client, server, generator.Work("put", 65536, count=2))
    trace = client.run(f"cat {TRACE}/trace\nrmdir {TRACE}")

    stacks = [re.findall(r"=> (\S+)", text) for text in trace.split("<stack trace>")[1:]]
    for stack in stacks:
        assert any(frame.startswith("_R") and "ko2iblnd" in frame for frame in stack), stack
        assert stack[-1].startswith(BOTTOMS), stack
    # A completion, and a send from the write that starts the run.
    assert {bottom for bottom in BOTTOMS for stack in stacks if bottom in stack[-1]} == set(BOTTOMS)
