"""Cases and assertions that the generator tier and the LNet tier share."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import pytest

from rig import driver, host, lnet, lst, regions
from rig.guest import Guest, run_each

MIB = 1 << 20
PAIRS = ("rust-rust", "rust-c", "c-rust")
# Too large for a landing area, so that each sink is registered.
REGISTERED = 24 << 10
# An address on the guests' network that no guest has.
ABSENT = "192.0.2.9"
# The debug kernel needs more than 5 s for eight transfers of 1 MiB.
SHORT_TIMEOUT = 20 if host.DEBUG_KERNEL else 5
# The RDMA devices of eth0 and eth1.
DEVICE, SECOND_DEVICE = (f"{host.PROVIDER}{number}" for number in (0, 1))
ADD_DEVICE = f"rdma link add {DEVICE} type {host.PROVIDER} netdev eth0"
ADD_SECOND_DEVICE = f"rdma link add {SECOND_DEVICE} type {host.PROVIDER} netdev eth1"
REPLACE_DEVICE = f"rdma link delete {DEVICE}; {ADD_DEVICE}"
# Soft-RoCE's management queue pair dies for good if it sends while the link is down, and from
# Linux 7.3 on whenever the link is taken down.
RESTORE_LINK = f"""
    ip link set eth0 up
    if [[ $(rdma resource show qp) == *"GSI state ERR"* ]]; then {REPLACE_DEVICE}; fi
"""
FLAP_LINK = f"ip link set eth0 down\nsleep 1\n{RESTORE_LINK}"
RPC_TIMEOUT = "/sys/module/lnet_selftest/parameters/rpc_timeout"
TRACE = "/sys/kernel/tracing/instances/driver"
MIB_EACH_WAY = [lst.Work(operation, "1M") for operation in ("read", "write")]
# Each ends with its last page, since lnet_selftest panics if an offset adds one.
UNALIGNED = [
    lst.Work(operation, str(MIB - offset), offset=offset)
    for operation in ("read", "write")
    for offset in (8, 2048, 4088)
]


@dataclass(frozen=True)
class Tuning:
    """An option line, and what a Rust dialler with it offers."""

    name: str
    options: str
    depth: int
    frags: int

    def __str__(self) -> str:
        return self.name


DEFAULT = Tuning("default", "", 8, 256)
SITE = Tuning(
    "site",
    "timeout=150 retry_count=7 peer_timeout=0 map_on_demand=32 peer_credits=63 concurrent_sends=63",
    63,
    32,
)
WIDE = Tuning("wide", "map_on_demand=256 peer_credits=63 concurrent_sends=63", 63, 256)
SHALLOW = Tuning("shallow", "map_on_demand=0 peer_credits=16 concurrent_sends=16", 16, 256)
DEEP = Tuning("deep", "peer_credits=128", 128, 256)
TUNED_PAIRS = [(SITE, SITE), (SITE, WIDE), (SITE, SHALLOW), (DEEP, DEFAULT), (DEEP, DEEP)]


def long(*values: object, name: str | None = None) -> Any:
    """A case for `make test-long`."""
    return pytest.param(*values, marks=pytest.mark.long, id=name)


def brief_ping(guest: Guest, nid: str) -> str:
    """Shell text that waits at most a second. From 2.16, LNet takes the limit for milliseconds."""
    return f"lctl ping {nid} {120 if lnet.runs_lustre(guest, (2, 16)) else 1}"


def ours(guests: Sequence[Guest]) -> list[Guest]:
    return [guest for guest in guests if guest.driver == "rust"]


def same_output(pair: Sequence[Guest], text: str) -> str:
    """Runs text in both guests, with $PEER set, and requires one output but for their addresses."""
    peers = dict(zip(pair, reversed(pair), strict=True))
    outputs = run_each(pair, lambda guest: f"PEER={peers[guest].nid}\n{text}")
    # Columns are padded to the address's length, which is the same in both.
    first, second = (
        output.replace(guest.address, "SELF").replace(peers[guest].address, "PEER")
        for guest, output in zip(pair, outputs, strict=True)
    )
    assert first == second
    return first


@contextmanager
def changed(guests: Sequence[Guest], change: str, undo: str) -> Iterator[None]:
    """Changes the guests' networks for a block. $N is the guest's number."""
    run_each(guests, lambda guest: f"N={guest.number}\n{change}")
    yield
    driver.unload(guests)
    run_each(guests, lambda guest: f"N={guest.number}\n{undo}")


def second_rail(guests: Sequence[Guest]) -> AbstractContextManager[None]:
    return changed(guests, ADD_SECOND_DEVICE, f"rdma link delete {SECOND_DEVICE}")


def eventually(what: str, condition: Callable[[], object], seconds: float = 30) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"not within {seconds} s: {what}"
        time.sleep(0.2)


@contextmanager
def within_short_timeout() -> Iterator[None]:
    """The margin allows for a slow guest, and is well below the default timeout of 50 s."""
    began = time.monotonic()
    yield
    assert time.monotonic() - began < SHORT_TIMEOUT + 15


def await_disconnected(first: Guest, second: Guest) -> None:
    eventually(
        "both ends close the connection",
        lambda: not driver.connection_ids(first, second)
        and not driver.connection_ids(second, first),
    )


def up_with_short_timeout(guests: Sequence[Guest], options: str = "") -> None:
    # Without LNet's resends, the time to a failure is the driver's alone.
    lnet.up(guests, f"timeout={SHORT_TIMEOUT} {options}", lnet_options="lnet_retry_count=0")


def start_endless_lst(client: Guest, server: Guest, size: str = "256k") -> lst.Session:
    """Reads and writes, so that both ends have regions in use. Lost RPCs expire soon."""
    run_each([client, server], f"echo {SHORT_TIMEOUT} >{RPC_TIMEOUT}")
    session = lst.Session(client, server)
    for batch in [session.add(lst.Work(op, size, 4, 1_000_000)) for op in ("read", "write")]:
        assert session.start(batch, 16) >= 16
    return session


def assert_lst_is_clean(client: Guest, server: Guest) -> None:
    run_each([client, server], f"echo 64 >{RPC_TIMEOUT}")
    eventually("the peer answers", lambda: lnet.ping(client, server.nid))
    with lst.session(client, server) as session:
        connection = driver.connection_ids(client, server)
        # More at once than before the fault, to reach every region that was in use.
        session.verify(*(lst.Work(operation, "256k", 16) for operation in ("read", "write")))
        assert driver.connection_ids(client, server) == connection


def assert_no_wrong_bytes(log: str) -> None:
    """`lst` counts lost RPCs as errors too, but logs wrong bytes."""
    assert not re.search("Bad data|corrupted", log), log


def assert_agreed(
    module: str, dialler: Guest, listener: Guest, *, depth: int, frags: int, readers: list[Guest]
) -> None:
    for guest in readers:
        peer, role = (listener, "dialled") if guest is dialler else (dialler, "accepted")
        found = [
            (each["state"], each["role"], int(each["depth"]), int(each["frags"]))
            for each in driver.connections(guest, module, peer)
        ]
        assert found == [("established", role, depth, frags)], f"in guest {guest.number}"


def skip_on_5_10(guest: Guest, defect: str) -> None:
    if guest.kernel.release.startswith("5.10."):
        pytest.skip(f"this kernel's Soft-RoCE {defect}")


def need_access_errors(responder: Guest) -> None:
    skip_on_5_10(responder, "sends no NAK for a write that it refuses")


def watch_regions(guest: Guest) -> None:
    if host.PROVIDER == "rxe" and not regions.watch(guest):
        pytest.skip("this kernel's Soft-RoCE has nowhere to probe its regions")


def assert_regions_sound(guest: Guest, module: str) -> regions.History | None:
    """By the driver's account, and on Soft-RoCE by the device's. Traffic must have stopped."""
    eventually("no region is open", lambda: driver.counters(guest, module)["regions_open"] == 0)
    if host.PROVIDER != "rxe":
        return None
    history = regions.history(guest)
    if missed := regions.PROBES.missed(guest):
        pytest.skip(f"the probes on Soft-RoCE missed {missed} calls")
    assert history.registrations > 0
    assert history.refused == []
    assert history.repeated_keys == 0
    eventually(
        "only landing areas are open",
        lambda: len(regions.history(guest).open) == driver.counters(guest, module)["landing_areas"],
    )
    return history


def last_error(guest: Guest) -> str:
    """Of the generator's only peer."""
    return driver.state(guest, driver.GENERATOR, "peers")[0].get("last_error", "")


def assert_logged(guest: Guest, module: str, word: str) -> None:
    lines = driver.log_lines(guest, f"{module}: ")
    assert any(word in line for line in lines), f"no line names {word}: {lines}"


def assert_peer_news(guest: Guest, module: str, address: str, *, lost: int, back: int) -> None:
    losses = driver.log_lines(guest, f"{module}: lost peer {address}@o2ib: ")
    returns = driver.log_lines(guest, f"{module}: peer {address}@o2ib is back")
    assert (len(losses), len(returns)) == (lost, back), [*losses, *returns]


def one_pair_in_ci(first: str) -> pytest.MarkDecorator:
    """Runs a test with all three pairs of drivers, two of them only in `make test-long`."""
    others = (long(pair) for pair in PAIRS if pair != first)
    return pytest.mark.parametrize("drivers", [first, *others])


@contextmanager
def repeating(guest: Guest, text: str) -> Iterator[None]:
    """Runs shell text over and over during a block."""
    job = guest.start(f"until [ -e /run/stop ]; do\n{text}\ndone\nrm /run/stop")
    yield
    guest.run(": >/run/stop")
    job.output()


def start_tracing(guest: Guest) -> None:
    guest.run(f"mkdir {TRACE}\necho 1 >{TRACE}/events/{driver.GENERATOR}/enable")


def stop_tracing(guest: Guest) -> list[str]:
    trace = guest.run(f"cat {TRACE}/trace\nrmdir {TRACE}")
    return re.findall(r": o2ib_(.*)", trace)
