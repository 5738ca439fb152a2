"""A network that is bound to one of LNet's CPU partitions keeps to its CPUs and its memory."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import pytest

import checks
from checks import MIB, TRACE
from rig import lnet, lst, qemu
from rig.driver import LND
from rig.guest import Guest
from rig.probes import Probes

pytestmark = [pytest.mark.lnet, pytest.mark.parametrize("drivers", ["rust-rust"])]

UNBOUND_CPUS = "/sys/devices/virtual/workqueue/cpumask"
WORK = [lst.Work(op, size, 8) for op in ("read", "write") for size in ("2k", "16k")]
CALLS = Probes("calls", [f"p:calls/{name} lnet:lnet_{name}" for name in ("parse", "finalize")])

PAGE = 4096
DEPTH = 128
# Where x86-64 maps its memory, with four levels of page tables and no randomisation.
DIRECT_MAP = 0xFFFF888000000000
NODE_SIZE = qemu.Machine().mebibytes * MIB // 2
ALLOCATOR = re.compile(r"trace|kv?(m|re)alloc", re.IGNORECASE)
TRACE_ALLOCATIONS = f"""
    mkdir {TRACE}
    cd {TRACE}
    echo 0 >options/hash-ptr
    echo 1 | tee options/{{stacktrace,sym-offset}}
    for event in events/kmem/kmalloc*; do
        echo 'bytes_req >= {PAGE}' >$event/filter
        echo 1 >$event/enable
    done
"""


@contextmanager
def bound(pair: list[Guest], cpt: int, options: str = "") -> Iterator[None]:
    """The server's network is bound to the partition of CPU `cpt`.

    Its unbound work is kept to the other CPU. Soft-RoCE and the connection manager then call the
    driver from there, so that nothing is in the right place by chance.
    """
    client, server = pair
    with checks.changed([server], f"echo {2 >> cpt} >{UNBOUND_CPUS}", f"echo 3 >{UNBOUND_CPUS}"):
        start = server.start(f"""
            {lnet.load_text(options, libcfs_options="cpu_npartitions=2")}
            lnetctl lnet configure
            lnetctl net add --net o2ib --if eth0 --cpt '[{cpt}]'
            cat /sys/kernel/debug/lnet/cpu_partition_table
        """)
        lnet.up([client], options)
        assert re.findall(r"(\d+)\s*:\s*(.*\S)", start.output()) == [("0", "0"), ("1", "1")]
        lst.load(pair)
        yield


@pytest.mark.parametrize("cpt", [1, checks.long(0)])
def test_lnet_is_called_within_the_partition(pair: list[Guest], cpt: int) -> None:
    """The server sends nothing to itself, so each of these calls is the driver's."""
    server = pair[1]
    with bound(pair, cpt):
        server.run(CALLS.start_text())
        with lst.session(*pair) as session:
            session.verify(*WORK)
        calls = Counter((event.name, event.cpu) for event in CALLS.events(server))
        server.run(CALLS.stop_text())
        assert set(calls) == {("parse", cpt), ("finalize", cpt)}, calls
        assert calls["parse", cpt] >= sum(work.count for work in WORK)


def driver_allocations(trace: str) -> Counter[tuple[int, int]]:
    """How many the driver itself has made, by node and size."""
    found: Counter[tuple[int, int]] = Counter()
    # Each CPU's stack follows its event, but the CPUs' records can alternate.
    events: dict[str, tuple[int, int]] = {}
    for cpu, record in re.findall(r"\[(\d{3})\] (.*(?:\n => .*)*)", trace):
        if event := re.search(r"ptr=(\w+) bytes_req=(\d+)", record):
            events[cpu] = ((int(event[1], 16) - DIRECT_MAP) // NODE_SIZE, int(event[2]))
            continue
        frames = re.findall(r"=> (.*)", record)
        callers = [frame for frame in frames if "[" in frame or not ALLOCATOR.search(frame)]
        if callers and f"[{LND}]" in callers[0]:
            found[events[cpu]] += 1
    return found


@pytest.mark.long
@pytest.mark.boot(numa=True, kernel_arguments="nokaslr no5lvl")
@pytest.mark.parametrize("cpt", [0, 1])
def test_memory_is_from_the_node_of_the_partition(pair: list[Guest], cpt: int) -> None:
    """At this depth the queues take a page or more, as message buffers and scatterlists do."""
    server = pair[1]
    if server.attempt("test -e /sys/kernel/tracing/options/hash-ptr").status:
        pytest.skip("this kernel's tracepoints show no addresses")
    with bound(pair, cpt, f"peer_credits={DEPTH}"):
        server.run(TRACE_ALLOCATIONS)
        with lst.session(*pair) as session:
            session.verify(*WORK)
        trace = server.run(f"echo 0 >{TRACE}/tracing_on\ncat {TRACE}/trace\nrmdir {TRACE}")
        assert re.search(r"entries-written: (\d+)/\1 ", trace), "the trace has lost events"
        allocations = driver_allocations(trace)
        assert {node for node, _ in allocations} == {cpt}, allocations
        assert allocations[cpt, PAGE] >= 2 * DEPTH
        assert any(size > PAGE for _, size in allocations)
