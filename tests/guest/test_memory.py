"""Unloading leaves no memory behind.

These guests record the stack of every kmalloc, and poison what is freed. An
object whose stack runs through code that is no longer loaded is an orphan.
"""

import re
from collections import Counter
from collections.abc import Callable

import pytest

import checks
from rig import driver, generator, lnet, lst
from rig.guest import Guest, run_each

pytestmark = pytest.mark.boot(kernel_arguments="slub_debug=FZPU,kmalloc-*")

# The kernel's own use of whole pages drifts, by less than this.
PAGE_DRIFT_KIB = 1024

# The slab allocator and the neighbour table keep what they allocate, whoever prompted it.
KERNEL_CACHES = re.compile(r"__pcs_|sheaf|neigh")

# Up to 2.17.0, lnet_selftest frees its workqueues' attributes without their masks. The driver never
# calls this function itself.
SELFTEST_LEAK = re.compile(r"alloc_workqueue_attrs\S*( \[libcfs\])?\s+0xffffffff")

# A frame that has no symbol is printed as a bare address.
ORPHANS = r"""awk -v RS= '/ 0xffffffff/' ORS='\n\n' /sys/kernel/debug/slab/kmalloc-*/alloc_traces"""
# Memory that is not free, not a process's or file's, and not a slab: vmalloc and bare pages.
PAGES_IN_USE = """awk '
    /^MemTotal:/ { kib += $2 }
    /^(MemFree|Active|Inactive|Unevictable|Slab|KernelStack|PageTables):/ { kib -= $2 }
    $1 == "count:" { kib -= 4 * $2 }
    END { print kib }' /proc/meminfo /proc/zoneinfo"""


def count(orphans: str) -> Counter[str]:
    """By the function that allocated them."""
    sites: Counter[str] = Counter()
    stacks = "\n".join(stack for stack in orphans.split("\n\n") if not SELFTEST_LEAK.search(stack))
    for number, site in re.findall(r"^ *(\d+) (0x|\w+)\S* .*age=", stacks, re.MULTILINE):
        if not KERNEL_CACHES.search(site):
            sites[site] += int(number)
    return sites


def assert_no_growth(guests: list[Guest], use: Callable[[], None]) -> None:
    """The first cycle is left out, since the kernel keeps some things that it causes."""
    if guests[0].attempt("test -d /sys/kernel/debug/slab").status:
        pytest.skip("this kernel does not show the stacks of its allocations")
    use()
    driver.unload(guests)
    first_orphans = run_each(guests, ORPHANS)
    first_pages = run_each(guests, PAGES_IN_USE)
    use()
    driver.unload(guests)
    for guest, orphans, pages in zip(guests, first_orphans, first_pages, strict=True):
        assert_settles(guest, count(orphans), int(pages) + PAGE_DRIFT_KIB)


def assert_settles(guest: Guest, most_orphans: Counter[str], most_kib: int) -> None:
    def few_orphans() -> bool:
        orphans = guest.run(ORPHANS)
        extra = count(orphans) - most_orphans
        print(extra, *(stack for stack in orphans.split("\n\n") if count(stack) & extra), sep="\n")
        return not extra

    # Some frees wait for a grace period.
    checks.eventually(f"guest {guest.number} has no new orphans", few_orphans)
    checks.eventually(
        f"guest {guest.number} has its pages back",
        lambda: int(guest.run(PAGES_IN_USE)) <= most_kib,
    )


def test_generator_leaves_no_memory(guests: list[Guest]) -> None:
    works = [
        generator.Work(operation, size, 4, 4, gaps=gaps)
        for operation in ("get", "put")
        for size, gaps in ((100, False), (262144, False), (262144, True))
    ]

    def use() -> None:
        generator.up(guests)
        generator.verify(guests[0], guests[1], *works)

    assert_no_growth(guests, use)


@pytest.mark.long
@pytest.mark.lnet
@pytest.mark.parametrize("drivers", ["rust-rust"])
def test_lnd_leaves_no_memory(pair: list[Guest]) -> None:
    def use() -> None:
        lnet.up(pair)
        lst.load(pair)
        with lst.session(*pair) as session:
            session.verify(*(lst.Work(operation, "256k", 4) for operation in ("read", "write")))

    assert_no_growth(pair, use)
