"""`make selftest`: checked bulk reads and writes between two guests."""

from rig import cluster, command, driver, generator, host, lnet, lst
from rig.guest import Guest

SIZES = {"1M": 1 << 20, "64k": 64 << 10, "4k": 4 << 10}
CONCURRENCY = 8
LOOPS = {"1M": 2, "64k": 8, "4k": 16}
COLUMNS = (
    *(("From", "<4"), ("To", "<4"), ("Test", "<9"), ("Size", ">4")),
    *(("Operations", ">10"), ("Errors", ">6"), ("Result", "<")),
)


def over_lnet(guests: list[Guest]) -> list[bool]:
    print(f"lst over LNet on Soft-RoCE, check=full, concurrency {CONCURRENCY}\n")
    table = command.Table(COLUMNS)
    works = [
        lst.Work(operation, size, CONCURRENCY, LOOPS[size])
        for size in SIZES
        for operation in ("read", "write")
    ]
    works.append(lst.Work("ping", concurrency=CONCURRENCY, loops=16))
    verdicts = []
    for pair in (("rust", "rust"), ("rust", "c"), ("c", "rust")):
        driver.use(guests, pair)
        lnet.up(guests)
        lst.load(guests)
        with lst.session(*guests) as session:
            for work in works:
                got = session.run(work)
                verdicts.append((got.operations, got.errors) == (work.count, 0))
                name = f"brw {work.operation}" if work.size else "ping"
                table.row(*pair, name, work.size, got.operations, got.errors, _word(verdicts[-1]))
        driver.finish(guests)
    return verdicts


def with_generator(guests: list[Guest]) -> list[bool]:
    print("No Lustre tree: the driver's built-in generator on Soft-RoCE.")
    print(f"Every byte is checked, concurrency {CONCURRENCY}\n")
    table = command.Table(COLUMNS)
    works = [
        (size, generator.Work(operation, SIZES[size], LOOPS[size] * CONCURRENCY, CONCURRENCY))
        for size in SIZES
        for operation in ("get", "put")
    ]
    works.append(("", generator.Work("ping", count=16 * CONCURRENCY, concurrency=CONCURRENCY)))
    verdicts = []
    generator.up(guests)
    for source, target in (guests, guests[::-1]):
        for size, work in works:
            got = generator.run(source, target.address, work)
            verdicts.append(got.completes(work))
            figures = (got.ops, got.errors + got.corrupt, _word(verdicts[-1]))
            table.row(source.number, target.number, work.operation, size, *figures)
    driver.finish(guests)
    return verdicts


def _word(passed: bool) -> str:
    return "ok" if passed else "FAILED"


def main() -> int:
    print("Booting two guests", flush=True)
    with cluster.temporary(["rust", "rust"]) as booted:
        verdicts = (over_lnet if host.lustre() else with_generator)(booted.guests)
    print(f"\n{sum(verdicts)} of {len(verdicts)} passed; the modules unloaded cleanly")
    if not all(verdicts):
        print(f"The guests' console logs are in {host.STATE}")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    command.run("selftest", main)
