"""While a client writes, something breaks. No byte is lost or wrong, and the job ends."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import pytest

import checks
from fs.site import CLIENT_MEBIBYTES, PATIENCE, Site
from rig import driver
from rig.driver import LND
from rig.filesystem import MOUNT
from rig.guest import Guest

BOTH_OURS = pytest.mark.parametrize("layout", ["direct:rust-rust"])


def await_progress(site: Site) -> None:
    """Fails early if the writer has gone."""
    site.client.run(
        """
        written() { echo $((0$(cat /run/written 2>/dev/null | sed 's/^/+/'))); }
        goal=$(($(written) + 4))
        until (($(written) >= goal)); do
            ((SECONDS < 30)) || pgrep -f workload.py >/dev/null
            sleep 0.2
        done
        """,
        PATIENCE,
    )


@contextmanager
def writing(site: Site) -> Iterator[None]:
    site.client.run(f"rm -f /run/written /run/stop-writing\nlfs setstripe -c 2 {MOUNT}/file")
    job = site.start("blocks", "file", "direct,buffered", 2000)
    await_progress(site)
    yield
    await_progress(site)
    site.client.run(": >/run/stop-writing")
    site.conclude(job)
    site.client.run("rm /run/stop-writing")


@contextmanager
def cut(guest: Guest, interface: str) -> Iterator[None]:
    """Nothing arrives. Soft-RoCE would not survive sending on a link that is down."""
    guest.run(f"tc filter add dev {interface} ingress matchall action drop")
    yield
    guest.run(f"tc filter del dev {interface} ingress")


def await_logged(guest: Guest, text: str) -> None:
    checks.eventually(f"the log has: {text}", lambda: driver.log_lines(guest, text), 200)


@BOTH_OURS
def test_the_link_is_cut(site: Site) -> None:
    with writing(site):
        with cut(site.server, "eth0"):
            await_logged(site.client, f"{LND}: lost peer {site.server.nid}: ")
        await_logged(site.client, f"{LND}: peer {site.server.nid} is back")


@BOTH_OURS
def test_after_a_brief_outage_the_driver_explains_whatever_lustre_reports(site: Site) -> None:
    with writing(site), cut(site.server, "eth0"):
        time.sleep(3)
    for log in site.check_logs():
        assert "Connection to" not in log or f"{LND}: " in log, log


@BOTH_OURS
def test_the_server_restarts_its_network(site: Site) -> None:
    with writing(site):
        site.restart(site.server, "rust")


@BOTH_OURS
@pytest.mark.parametrize("end", [0, 1], ids=["client", "server"])
def test_the_device_is_removed(site: Site, end: int) -> None:
    with writing(site):
        site.guests[end].run(f"rdma link delete {checks.DEVICE}\nsleep 2\n{checks.ADD_DEVICE}")


@pytest.mark.parametrize("layout", ["rails:rust-rust"])
def test_one_of_two_rails_is_lost(site: Site) -> None:
    def received() -> list[int]:
        return list(map(int, site.server.run("cat /sys/class/net/eth[01]/*/rx_bytes").split()))

    with writing(site):
        checks.eventually("both rails carry data", lambda: min(received()) > checks.MIB, 200)
        with cut(site.server, "eth1"):
            await_logged(site.client, f"{LND}: lost peer {site.nid(site.server, 1)}: ")
            await_progress(site)


@pytest.mark.parametrize("layout", ["direct:c-rust"])
def test_a_mounted_client_is_switched_to_this_driver(site: Site) -> None:
    with writing(site):
        site.restart(site.client, "rust")
    assert driver.counters(site.client, LND)["registrations"] > 0


@BOTH_OURS
def test_writing_more_than_the_client_has_memory_for(site: Site) -> None:
    """Nearly all that is free is taken first, so that the pages to write come from reclaim."""
    client = site.client

    def reclaimed() -> int:
        return int(client.run("awk '/^pgsteal_file/ { print $2 }' /proc/vmstat"))

    spare = "awk '/^MemAvailable/ { n = int($2 / 1024) - 96; print n * (n > 0) }' /proc/meminfo"
    reserve = "/proc/sys/vm/min_free_kbytes"
    usual = int(client.run(f"cat {reserve}"))
    client.run(f"""
        # Unlike an adapter, the NIC under Soft-RoCE needs free pages for all that is in flight.
        echo 24576 >{reserve}
        mkdir /run/taken
        mount -t ramfs none /run/taken
        dd if=/dev/zero of=/run/taken/file bs=1M count=$({spare})
    """)
    before = reclaimed()
    site.verify("blocks", "file", "buffered", CLIENT_MEBIBYTES + 8)
    assert (reclaimed() - before) * 4096 > CLIENT_MEBIBYTES * checks.MIB // 2
    client.run(f"umount /run/taken\nrmdir /run/taken\necho {usual} >{reserve}")
