"""Each kind of I/O reads back rightly, with this driver as client, server, both, and router."""

import re

import pytest

from checks import MIB
from fs.site import PATIENCE, Site
from rig import filesystem
from rig.filesystem import MOUNT

DIRECT = ["direct:rust-rust", "direct:rust-c", "direct:c-rust"]
EVERYWHERE = pytest.mark.parametrize(
    "layout", [*DIRECT, "o2ib-router:c-c-rust", "tcp-router:c-c-rust"]
)
WITHOUT_ROUTERS = pytest.mark.parametrize("layout", DIRECT)
PAGE = 4096


def end_to_end(*lengths: int, gap: int = 0) -> list[str]:
    starts = (sum(lengths[:at]) + at * gap for at in range(len(lengths)))
    return [f"{start}+{length}" for start, length in zip(starts, lengths, strict=True)]


# Up to 16 KiB travel inside an RPC, and an LNet message has at most 1 MiB.
ANY_SIZE = (1, 511, 3500, 3977, PAGE, 16_384, 16_385, 20_481, 65_537, MIB - 1, MIB + 1)
WHOLE_PAGES = (PAGE, 2 * PAGE, 16_384, 20_480, 65_536, MIB, MIB + PAGE)
ONE_STRIPE, TWO_STRIPES = "-c 1", "-c 2 -S 64k"
# A file's layout, the mode, and the extents.
CASES = {
    "buffered": (ONE_STRIPE, "buffered", end_to_end(*ANY_SIZE)),
    "synchronous": (ONE_STRIPE, "sync", end_to_end(*ANY_SIZE)),
    "direct": (ONE_STRIPE, "direct", end_to_end(*WHOLE_PAGES)),
    "unaligned-direct": (ONE_STRIPE, "unaligned", end_to_end(*ANY_SIZE)),
    "vectored-direct": (ONE_STRIPE, "vectored", end_to_end(*ANY_SIZE[1:])),
    "mmap": (TWO_STRIPES, "mmap", end_to_end(*ANY_SIZE)),
    "sparse": (ONE_STRIPE, "buffered", end_to_end(1, PAGE, 70_000, 1, gap=MIB + 13)),
    "fragmented-pages": (ONE_STRIPE, "buffered", end_to_end(*[PAGE] * 128, gap=PAGE)),
    "fragmented-bytes": (TWO_STRIPES, "buffered", end_to_end(*[1000] * 100, gap=5000)),
    "striped": (TWO_STRIPES, "unaligned", end_to_end(3 * MIB + 5)),
    "data-on-mdt": ("-E 1M -L mdt -E -1 -c 2", "sync", end_to_end(*ANY_SIZE)),
}


@EVERYWHERE
@pytest.mark.parametrize("case", CASES)
def test_every_byte_reads_back(site: Site, case: str) -> None:
    stripes, mode, extents = CASES[case]
    site.client.run(f"lfs setstripe {stripes} {MOUNT}/file")
    site.verify("extents", "file", mode, *extents)


@EVERYWHERE
def test_an_rpc_of_16_mib(site: Site) -> None:
    site.client.run(f"""
        lctl set_param osc.*.max_pages_per_rpc=16M osc.*.rpc_stats=0
        lfs setstripe -c 1 -S 16M {MOUNT}/file
    """)
    site.verify("extents", "file", "direct", f"0+{16 * MIB}")
    stats = site.client.run("lctl get_param -n osc.*.rpc_stats")
    sizes = "\n".join(part for part in stats.split("\n\n") if "pages per rpc" in part)
    assert re.findall(r"(?m)^4096:\s+[1-9].*\|\s+(\d+)", sizes) == ["1"], sizes


@EVERYWHERE
def test_a_large_directory(site: Site) -> None:
    site.verify("directory", "names", 500)


@pytest.mark.parametrize("layout", DIRECT[:1])
def test_a_large_attribute(site: Site) -> None:
    result = site.start("attribute", "file", 60_000).wait(PATIENCE)
    if "No data available" in result.stderr:
        pytest.skip("this back end keeps no extended attributes of users")
    site.verify("attribute", "file", 60_000)


@pytest.mark.parametrize("layout", DIRECT[:1])
def test_a_wrong_byte_would_be_seen(site: Site) -> None:
    site.verify("blocks", "file", "direct", 2)
    site.client.run(f"printf xy | dd of={MOUNT}/file bs=1 seek={MIB + 5} conv=notrunc")
    result = site.start("check_blocks", "file", 2).wait(PATIENCE)
    assert (result.status, result.stderr) == (1, f"wrong bytes in block 1, from 5 of {MIB}\n")


@WITHOUT_ROUTERS
def test_fsx(site: Site) -> None:
    """The back end can neither truncate a file nor allocate its space."""
    fsx = f"{filesystem.folder(site.client)}/tests/fsx"
    report = site.client.run(
        f"""
        lfs setstripe {TWO_STRIPES} {MOUNT}/file
        dd if=/dev/zero of={MOUNT}/file bs=1M count=1
        {fsx} -L -f -F -H -z -c 5 -N 500 -S 1 -P /tmp {MOUNT}/file
        """,
        PATIENCE,
    )
    assert "All operations completed A-OK" in report


@WITHOUT_ROUTERS
def test_fio(site: Site) -> None:
    jobs = "--name=direct --direct=1 --ioengine=libaio --iodepth=8 --name=buffered"
    report = site.client.run(
        f"""
        cd /tmp
        fio --directory={MOUNT} --rw=randwrite --bsrange=4k-256k --size=8M --fallocate=none \\
            --verify=crc32c --verify_fatal=1 --end_fsync=1 --minimal {jobs}
        """,
        PATIENCE,
    )
    # A line for each job, with its error and the KiB that it has read.
    assert [line.split(";")[4:6] for line in report.splitlines()] == [["0", "8192"]] * 2
