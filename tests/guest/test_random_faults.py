"""Mixed traffic, with a random fault every few seconds."""

import random
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import pytest

import checks
from rig import driver, host, lnet, lst, qemu
from rig.bench.memory import KIB_IN_USE
from rig.driver import LND
from rig.guest import Guest, run_each

pytestmark = [pytest.mark.long, pytest.mark.lnet]

# In a message, in a landing area, in a region, and the largest, at an offset.
TRAFFIC = [lst.Work("ping", "", 2, 40)] + [
    lst.Work(operation, size, concurrency, loops, offset=offset)
    for operation in ("read", "write")
    for size, concurrency, loops, offset in (
        ("1k", 1, 40, 0),
        ("16k", 2, 40, 0),
        ("64k", 2, 20, 0),
        (str(checks.MIB - 2048), 1, 2, 2048),
    )
]
ONLINE = "/sys/devices/system/cpu/cpu1/online"
# Shell text, in which $PEER is the other guest's NID. A pause is made from outside.
FAULTS = {
    "disconnect": "lctl --net o2ib disconnect $PEER || true",
    "delete-peer": "lctl --net o2ib del_peer $PEER || true",
    "restart-network": "lnetctl net del --net o2ib\nlnetctl net add --net o2ib --if eth0",
    "replace-device": checks.REPLACE_DEVICE,
    "flap-link": checks.FLAP_LINK,
    "lose-packets": """
        tc qdisc change dev eth0 root netem loss 20%
        sleep 1
        tc qdisc change dev eth0 root netem loss 0%
    """,
    "offline-cpu": f"echo 0 >{ONLINE}\nsleep 1\necho 1 >{ONLINE}",
    "fail-mapping": "lctl set_param fail_loc=0x8000f201",
    "pause": "",
}
# When a push loses its ACK, LNet holds back that peer's messages, and can hold its configuration
# mutex, until the response times out.
PATIENCE = 600
# The console runs no batch on a node that has once failed to answer, until that answers a ping.
REVIVE = "lst ping --group client &>/dev/null || true"
FAULTS_PER_ROUND = 20
# The kernel's own use drifts by up to 2 MiB. KASAN also keeps each page of shadow that a freed
# vmalloc area covered only in part, and Soft-RoCE's queues are such areas.
DRIFT_KIB = 6144 if host.DEBUG_KERNEL else 2048
# Slabs that a few objects keep from being freed. kmemleak's own are the most.
SLAB_SLACK = "awk 'NR > 2 { free += ($3 - $2) * $4 } END { print int(free / 1024) }' /proc/slabinfo"
# The debug kernel keeps each new stack that it sees, in pools of 16 KiB.
STACK_POOLS = (
    "awk '$1 == \"pools:\" { print $2 }' /sys/kernel/debug/stackdepot/stats"
    if host.DEBUG_KERNEL
    else "echo 0"
)


def received(guest: Guest) -> int:
    return int(guest.run("lnetctl stats show | awk '/recv_length/ { print $2 }'", PATIENCE))


def await_traffic(guests: Sequence[Guest]) -> None:
    goals = {guest: received(guest) + checks.MIB for guest in guests}
    checks.eventually(
        "data moves both ways", lambda: all(received(it) >= goals[it] for it in guests), 300
    )


def check_logs(guests: Sequence[Guest]) -> None:
    for log in driver.check_logs(guests):
        checks.assert_no_wrong_bytes(log)


def inject(name: str, guest: Guest, peer: Guest) -> None:
    if name == "pause":
        with qemu.frozen(guest.name):
            time.sleep(2)
    else:
        guest.run(f"PEER={peer.nid}\n{FAULTS[name]}", PATIENCE)


def random_rounds(chance: random.Random, seconds: float) -> Iterator[list[str]]:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        yield chance.choices(list(FAULTS), k=FAULTS_PER_ROUND)


def endure(pair: Sequence[Guest], chance: random.Random, rounds: Iterable[list[str]]) -> None:
    """Leaves the driver loaded, with no network."""
    client, server = pair
    run_each(pair, lnet.LNETCTL_UP)
    lst.load(pair, "session_timeout=7200")
    run_each(pair, f"echo 10 >{checks.RPC_TIMEOUT}\nlnetctl set transaction_timeout 45")
    session = lst.Session(client, server)
    session.unfinished += map(session.add, TRAFFIC)
    again = " ".join(f"lst run {batch.name} &>/dev/null &" for batch in session.unfinished)
    faults, began = Counter[str](), time.monotonic()
    with checks.repeating(client, f"{lst.ENVIRONMENT}\n{again}\nwait\n{REVIVE}\nsleep 4"):
        await_traffic(pair)
        for names in rounds:
            for name in names:
                time.sleep(chance.uniform(0, 2))
                inject(name, *chance.sample(pair, 2))
                faults[name] += 1
            await_traffic(pair)
            check_logs(pair)
            mebibytes = sum(map(received, pair)) // checks.MIB
            print(f"{faults.total()} faults, {mebibytes} MiB, {time.monotonic() - began:.0f} s")
    print(dict(faults))
    run_each(pair, "lctl set_param fail_loc=0")
    session.end(PATIENCE)
    checks.assert_lst_is_clean(client, server)
    run_each(pair, "rmmod lnet_selftest\nlnetctl lnet unconfigure")
    check_logs(pair)


def kibibytes(guest: Guest) -> tuple[int, int]:
    """What is in use, and how much more is free in slabs."""
    # Lustre's debug log is a ring that takes its pages as it fills. Each job leaves a file.
    tidy = "lctl clear\nrm /opt/rig/sessions/*\necho 3 >/proc/sys/vm/drop_caches"
    output = guest.run("\n".join([tidy, KIB_IN_USE, SLAB_SLACK, STACK_POOLS]), PATIENCE)
    in_use, slack, pools = map(int, output.split())
    return in_use - slack - 16 * pools, slack


@pytest.mark.parametrize("drivers", ["rust-rust"])
def test_mixed_traffic(pair: list[Guest], request: pytest.FixtureRequest) -> None:
    chance = random.Random(request.config.getoption("seed"))
    # Adding a discipline stops the device for a moment, which Soft-RoCE does not survive in use.
    load = lnet.load_text(f"timeout={checks.SHORT_TIMEOUT} conns_per_peer=2")
    run_each(pair, f"tc qdisc add dev eth0 root netem\n{load}modprobe {LND}")
    # The kernel keeps some of what the first use causes.
    endure(pair, chance, [list(FAULTS)])
    before = list(map(kibibytes, pair))
    print(f"KiB in use, and free in slabs: {before}")
    endure(pair, chance, random_rounds(chance, 60 * request.config.getoption("minutes")))
    after = list(map(kibibytes, pair))
    print(f"KiB in use, and free in slabs: {after}")
    driver.unload(pair)
    if host.DEBUG_KERNEL:
        driver.check_leaks(pair)
    assert max(end[0] - start[0] for start, end in zip(before, after, strict=True)) < DRIFT_KIB
    run_each(pair, "tc qdisc del dev eth0 root")
