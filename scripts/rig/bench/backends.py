"""Instructions of the standalone back end as a ratio to those of Rust for Linux, on one kernel."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rig import RigError, host, target
from rig.bench import instructions
from rig.bench.plan import BACKENDS, Case, Sample
from rig.guest import Guest, run_each


def _build(backend: str) -> Path:
    chosen = target.in_use().changed(BACKEND=backend)
    folder = chosen.build("lnet") / "lnet"
    module = folder / "stripped.ko"
    chosen.strip(folder / "ko2iblnd.ko", module)
    if (found := host.call("modinfo", "-F", "backend", module).strip()) != backend:
        raise RigError(f"BACKEND={backend} gave a module with the back end '{found}'")
    return module


def _total(guests: Sequence[Guest], case: Case) -> float:
    samples = list(instructions.measure(guests, [case], 1))
    return next(figure for measure, _, figure in samples if measure == "instructions")


def measure(guests: Sequence[Guest], cases: Sequence[Case], repeats: int) -> Iterator[Sample]:
    """The back ends take turns in the same guests, so that a drift weighs on both alike."""
    for backend in BACKENDS:
        run_each(guests, f"cp {_build(backend)} /opt/rig/drivers/{backend}.ko")
    for case in cases:
        for _ in range(repeats):
            totals = {name: _total(guests, replace(case, drivers=name)) for name in BACKENDS}
            yield from ((f"{name}_instructions", case, total) for name, total in totals.items())
            yield "backend_ratio", case, totals["standalone"] / totals["rfl"]
