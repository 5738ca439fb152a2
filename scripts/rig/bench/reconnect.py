"""A node's LNet restarts, and 1,000 connections from 20 addresses come back to it at once."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rig import driver, lnet
from rig.bench.plan import PAIRS, Case, Sample, await_connections
from rig.guest import Guest, run_each

ADDRESSES, CONNECTIONS = 20, 1000
PATIENCE = 600
ALIASES = {f"eth0:{n}": f"192.0.2.{100 + n}" for n in range(ADDRESSES)}
STOP = f"lnetctl lnet unconfigure\nrmmod {driver.LND}"
# Prints the KiB available at the start, and then each new low. It forks nothing.
WATCH_MEMORY = """
    exec {silent}<> <(:)
    until [ -e /run/stop ]; do
        { read -r _; read -r _; read -r _ now _; } </proc/meminfo
        ((now >= ${least:-now + 1})) || echo $((least = now))
        read -r -t 0.2 -u $silent || true
    done
    rm /run/stop
"""


def _round(client: Guest, server: Guest) -> tuple[float, float]:
    """The seconds from the start of the server's network until all are back, and its peak MiB."""
    watcher = server.start(WATCH_MEMORY)
    while not watcher.has_printed():
        time.sleep(0.1)
    began = time.monotonic()
    server.run(lnet.LNETCTL_UP)
    client.run(
        f"""
        for address in {" ".join(ALIASES.values())}; do
            until lnetctl ping --source $address@o2ib {server.nid}; do sleep 1; done &
        done
        wait
        """,
        PATIENCE,
    )
    await_connections(server, CONNECTIONS, PATIENCE)
    seconds = time.monotonic() - began
    server.run(": >/run/stop")
    first, *_, least = map(int, watcher.output().split())
    server.run(STOP, PATIENCE)
    await_connections(client, 0, PATIENCE)
    return seconds, (first - least) / 1024


def measure(guests: Sequence[Guest], cases: Sequence[Case], repeats: int) -> Iterator[Sample]:
    """The first round is left out: it is no restart, and the emulator translates the code."""
    client, server = guests
    for name, address in ALIASES.items():
        client.run(f"ip address add {address}/24 dev eth0 label {name}")
    # Without discovery, the server takes each address for a node of its own.
    load = lnet.load_text(
        f"conns_per_peer={CONNECTIONS // ADDRESSES}", "lnet_peer_discovery_disabled=1"
    )
    for case in cases:
        driver.use(guests, [PAIRS[case.drivers].client, PAIRS[case.drivers].server])
        run_each(guests, load)
        client.run(f"lnetctl lnet configure\nlnetctl net add --net o2ib --if {','.join(ALIASES)}")
        _round(client, server)
        measured = replace(case, connections=CONNECTIONS)
        for _ in range(repeats):
            seconds, mebibytes = _round(client, server)
            yield "reconnect_seconds", measured, seconds
            yield "reconnect_peak_mib", measured, mebibytes
        driver.finish(guests)
