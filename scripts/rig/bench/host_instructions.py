"""The instructions per operation that a node with an adapter would run too, and where they go."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from rig.bench import plan
from rig.bench.plan import Case, Load, Sample, Traffic
from rig.bench.profile import DRIVER_MODULE, LNET_MODULES, Account, Function, Profile
from rig.guest import Guest, run_each

Counts = Counter[tuple[Account, Function]]


def _cost(profiles: Sequence[Profile], load: Load) -> Counts:
    before = [profile.read() for profile in profiles]
    load.complete()
    return sum((it.read() - old for it, old in zip(profiles, before, strict=True)), Counts())


def _part(account: Account, module: str) -> str:
    if account != Account.HOST:
        return account.name.lower()
    return "driver" if module == DRIVER_MODULE else "lnet" if module in LNET_MODULES else "kernel"


def _in_lnet(counts: Counts) -> int:
    return sum(count for (_, (module, _name)), count in counts.items() if module in LNET_MODULES)


def _write(counts: Counts, operations: int, path: Path) -> None:
    lines = (
        f"{count / operations:9.0f} {account.name.lower():6} {module or 'vmlinux':13} {name}\n"
        for (account, (module, name)), count in counts.most_common()
        if count >= operations
    )
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(lines))


def measure(
    folder: Path,
    guests: Sequence[Guest],
    cases: Sequence[Case],
    repeats: int,
    traffic: Traffic = plan.traffic,
) -> Iterator[Sample]:
    """Takes a short batch from a long one. Each case's last repeat is listed under `folder`."""
    run_each(guests, plan.SEED_RANDOM)
    profiled, profiles = None, []
    for case, prepare in traffic(guests, cases):
        if profiled != case.network:
            profiled, profiles = case.network, list(map(Profile, guests))
        short, long = prepare(0), prepare(1)
        # LNet's periodic work would show in the spread if it fell in a long batch, but not here.
        fixed = min((_cost(profiles, short) for _ in range(2)), key=_in_lnet)
        operations = long.count - short.count
        for _ in range(repeats):
            counts, parts = _cost(profiles, long), Counter[str]()
            counts.subtract(fixed)
            for (account, (module, _name)), count in counts.items():
                parts[_part(account, module)] += count
            parts["host"] = parts["driver"] + parts["lnet"] + parts["kernel"]
            for part in sorted(parts):
                yield f"{part}_instructions", case, parts[part] / operations
        name = f"{case.drivers}-{case.row}-{case.concurrency}x{case.connections or 1}.txt"
        _write(counts, operations, folder / "profiles" / name)
