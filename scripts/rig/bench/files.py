"""The rows that a mounted file system runs: random 4 KiB reads and writes, and file creation."""

import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from rig import RigError, driver, filesystem, lnet
from rig.bench import plan
from rig.bench.plan import Case, Load, Prepare
from rig.filesystem import MOUNT
from rig.guest import Guest, run_each

ROWS = {"fs-read-4k": "read", "fs-write-4k": "write", "fs-create": "create"}
OPERATIONS = 160
PROGRAM = Path(__file__).with_name("file_io.py")
PATIENCE = 900


def _prepare(client: Guest, case: Case, share: float) -> Load:
    threads = case.concurrency or 1
    # Lustre's own pings and statistics would weigh on fewer.
    loops = 1 + (OPERATIONS // threads if share else 0)
    text = f"cd {MOUNT}\n{sys.executable} -S {PROGRAM} {ROWS[case.row or '']} {threads} {loops}"
    return Load(threads * loops, partial(client.run, text, PATIENCE))


def traffic(guests: Sequence[Guest], cases: Sequence[Case]) -> Iterator[tuple[Case, Prepare]]:
    """The file system stays mounted while the drivers change."""
    client, server = guests
    for index, network in enumerate(dict.fromkeys(case.network for case in cases)):
        if index == 0:
            plan.start_network(guests, network)
            filesystem.serve(server, server.nid)
            filesystem.mount(client, server.nid)
            client.run(f"dd if=/dev/zero of={MOUNT}/data bs=1M count=4 oflag=direct", PATIENCE)
        else:
            run_each(guests, plan.UNLOAD)
            plan.start_network(guests, network)
        if not lnet.ping(client, server.nid):
            raise RigError(f"{network}: the server does not answer")
        for case in (case for case in cases if case.network == network):
            # Takes Lustre's locks, and opens the landing areas.
            _prepare(client, case, 0).complete()
            yield case, partial(_prepare, client, case)
    driver.check_logs(guests)
