"""The bench's counts of work requests, which repeat exactly, and its reports."""

import json
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pytest

import checks
from rig import qemu
from rig.bench import chart, host_instructions, instructions, profile, requests
from rig.bench.plan import Case
from rig.bench.results import Results
from rig.guest import Guest
from rig.spec import Spec


@pytest.mark.lnet
@pytest.mark.parametrize(
    ("pair_name", "work_requests", "trips", "registrations"),
    [
        ("rust", 5, 1, 0),
        ("rust-c", 10, 3, 2),
        checks.long("rust-local", 8, 3, 1),
        checks.long("c", 14, 3, 4),
    ],
)
@pytest.mark.roce
def test_a_read_of_4k(
    guests: list[Guest], pair_name: str, work_requests: int, trips: int, registrations: int
) -> None:
    results, case = Results(), Case(pair_name, "read-4k", 1)
    results.add(requests.measure(guests, [case], 1))
    found = [results.mean(name, case) for name in ("requests", "trips", "registrations")]
    assert found == [work_requests, trips, registrations]


@pytest.fixture
def profiled(keeper: Any, specs: list[Spec]) -> list[Guest]:
    machine = qemu.Machine(count_instructions=True, plugin=profile.plugin())
    return list(keeper.provide(specs, machine).guests)


@pytest.mark.lnet
@pytest.mark.long
@pytest.mark.roce
def test_host_instructions_leave_out_the_provider(profiled: list[Guest], tmp_path: Path) -> None:
    results, case = Results(), Case("rust", "ping", 1)
    results.add(host_instructions.measure(tmp_path, profiled, [case], 1))
    results.add(instructions.measure(profiled, [case], 1))
    parts = [results.mean(f"{it}_instructions", case) or 0 for it in ("host", "device", "other")]
    assert sum(parts) == pytest.approx(results.mean("instructions", case), rel=0.05)
    lines = (tmp_path / "profiles/rust-ping-1x1.txt").read_text().splitlines()
    accounts = {name: account for _, account, _, name in map(str.split, reversed(lines))}
    # Soft-RoCE calls the first, and LNet the last.
    names = "crc32_le", "rxe_post_send", "LNetPut", "ktime_get_seconds"
    assert [accounts[name] for name in names] == ["device", "device", "host", "host"]


def test_reports(tmp_path: Path, capsys: pytest.CaptureFixture[str]) -> None:
    results = Results()
    for pair, samples in {
        "c": (90, 110),
        "rust": (79, 81),
        "rust-c": (90,),
        "c-rust": (95,),
        "base-c": (75,),
    }.items():
        results.add(("instructions", Case(pair, "ping", 8), sample) for sample in samples)

    results.print_tables()
    tables = capsys.readouterr().out
    assert "80 ±1.2% (0.800)" in tables
    assert "90 (0.900) [1.200]" in tables

    results.write_json(tmp_path / "results.json", {})
    figures = json.loads((tmp_path / "results.json").read_text())["figures"]
    assert figures[2]["ratio_to_base"] == 1.2
    assert figures[1] == {
        "measure": "instructions",
        "drivers": "rust",
        "row": "ping",
        "concurrency": 8,
        "mean": 80,
        "spread": 0.0125,
        "ratio_to_c": 0.8,
        "samples": [79, 81],
    }

    chart.write(results, tmp_path / "chart.svg")
    bars = ElementTree.parse(tmp_path / "chart.svg").findall(
        f"{{*}}rect[@height='{chart.BAR - 1}']"
    )
    # A mixed pair shows its worse direction.
    assert [float(bar.attrib["width"]) / chart.UNIT for bar in bars] == [0.8, 0.95]
