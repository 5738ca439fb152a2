"""Upheaval under checked bulk load, on the debug kernel."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import pytest

import checks
from rig import driver, generator, lst
from rig.driver import GENERATOR, LND
from rig.generator import CONTROL, RESULT, Work
from rig.guest import Guest, run_each

pytestmark = pytest.mark.debug

RUST_RUST = pytest.mark.parametrize("drivers", ["rust-rust"])
HOUR = 3600
ALLOCATORS = ("/sys/kernel/debug/failslab", "/sys/kernel/debug/fail_page_alloc")


def await_traffic(module: str) -> str:
    """Shell text that returns once some more transfers have been made."""
    count = f"awk '/^registrations/ {{ print $2 }}' /sys/kernel/debug/{module}/counters"
    return f"""
        goal=$(($({count}) + 8)) limit=$((SECONDS + 120))
        until (($({count}) >= goal)); do ((SECONDS < limit)); sleep 0.2; done
    """


def repeat(guest: Guest, module: str, rounds: int, upheaval: str) -> None:
    traffic = await_traffic(module)
    guest.run(f"for _ in {{1..{rounds}}}; do\n{traffic}\n{upheaval}\ndone\n{traffic}", HOUR)


@contextmanager
def lst_load(client: Guest, server: Guest) -> Iterator[None]:
    checks.up_with_short_timeout([client, server])
    lst.load([client, server])
    session = checks.start_endless_lst(client, server, "64k")
    # A slot of a batch stops at its first error.
    again = " ".join(f"lst run {batch.name} >/dev/null || true;" for batch in session.unfinished)
    with checks.repeating(client, f"{lst.ENVIRONMENT}; {again} sleep 1"):
        yield
    session.end()
    # The load that follows is heavier.
    run_each([client, server], f"echo 50 >/sys/module/{LND}/parameters/timeout")
    checks.assert_lst_is_clean(client, server)
    for guest in (client, server):
        checks.assert_no_wrong_bytes(guest.run("dmesg"))
    driver.unload([client, server])
    driver.check_leaks([client, server])


@contextmanager
def generator_load(client: Guest, server: Guest) -> Iterator[None]:
    generator.up([client, server], f"timeout={checks.SHORT_TIMEOUT}")
    runs = f"""
        for task in put get; do
            echo run {server.address} $task size=65536 count=16 concurrency=8 >{CONTROL} ||
                sleep 0.2
            cat {RESULT} >>/run/results
        done
    """
    with checks.repeating(client, runs):
        yield
    results = map(driver.words, client.run("cat /run/results\nrm /run/results").splitlines())
    corrupt, errors = zip(*((each["corrupt"], each["errors"]) for each in results), strict=True)
    assert set(corrupt) == {"0"}
    assert set(errors) != {"0"}
    checks.eventually("it answers", lambda: generator.run(client, server.address, Work("ping")).ops)
    generator.verify(client, server, *(Work(op, 65536, 16, 8) for op in ("put", "get")))
    driver.unload([client, server])
    driver.check_leaks([client, server])


@contextmanager
def failing_allocations(guests: list[Guest], module: str, percent: int) -> Iterator[None]:
    """Fails those that have the module's code on their stack, the RDMA core's included."""

    def setting(**values: object) -> str:
        lines = (
            f"echo {value} >$folder/{name.replace('_', '-')}" for name, value in values.items()
        )
        return f"for folder in {' '.join(ALLOCATORS)}; do\n" + "\n".join(lines) + "\ndone\n"

    most = 1_000_000
    run_each(
        guests,
        f"""
        mapfile -t code < <(awk '$2 ~ /[tT]/ && $4 == "[{module}]" {{ print "0x" $1 }}' \\
            /proc/kallsyms | sort)
        echo 0 >{ALLOCATORS[1]}/min-order
        """
        + setting(require_start="${code[0]}", require_end="${code[-1]}", stacktrace_depth=16)
        + setting(verbose=0, ignore_gfp_wait=0, times=most, probability=percent),
    )
    yield
    for left in run_each(guests, f"{setting(probability=0)}cat {ALLOCATORS[0]}/times"):
        assert int(left) < most


@pytest.mark.lnet
@RUST_RUST
def test_fault_29_network_removed_and_driver_unloaded(pair: list[Guest]) -> None:
    restart = f"""
        lnetctl net del --net o2ib
        grep -qx 'dropped 0' /sys/kernel/debug/{LND}/counters
        rmmod {LND}
        lnetctl net add --net o2ib --if eth0
    """
    with lst_load(*pair):
        repeat(pair[1], LND, 50, restart)


def test_fault_23_peer_restarts_under_load(guests: list[Guest]) -> None:
    server = guests[1]
    with generator_load(*guests):
        repeat(server, GENERATOR, 50, f"echo down >{CONTROL}\necho up {server.address} >{CONTROL}")


def test_fault_31_device_removals(guests: list[Guest]) -> None:
    with generator_load(*guests):
        for guest in guests:
            repeat(guest, GENERATOR, 10, checks.REPLACE_DEVICE)


@pytest.mark.lnet
@RUST_RUST
def test_fault_30_link_flaps(pair: list[Guest]) -> None:
    with lst_load(*pair):
        for guest in pair:
            repeat(guest, LND, 5, checks.FLAP_LINK)
            assert len(driver.log_lines(guest, f"{LND}: the link of {guest.address} is down")) >= 5


@pytest.mark.lnet
@RUST_RUST
def test_packet_loss(pair: list[Guest]) -> None:
    # Adding a discipline stops the device for a moment, which Soft-RoCE does not survive in use.
    run_each(pair, "tc qdisc add dev eth0 root netem")
    with lst_load(*pair):
        run_each(pair, "tc qdisc change dev eth0 root netem loss 1%")
        repeat(pair[0], LND, 12, "")
        run_each(pair, "tc qdisc change dev eth0 root netem loss 0%")
    for report in run_each(pair, "tc -s qdisc show dev eth0\ntc qdisc del dev eth0 root"):
        assert re.search(r"dropped [1-9]", report)


def test_failing_allocations(guests: list[Guest]) -> None:
    with generator_load(*guests), failing_allocations(guests, GENERATOR, 1):
        repeat(guests[1], GENERATOR, 10, f"echo disconnect >{CONTROL}")
    # vmalloc prints the stack of each failure, the injected ones too.
    for guest in guests:
        log = guest.run("dmesg --read-clear")
        driver.check_log(guest, re.sub(r"vmalloc error(?:.*\n){1,8}?.*Call Trace:", "", log))
