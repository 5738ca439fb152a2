"""The bench's counts of work requests, which repeat exactly, and its reports."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

import checks
from rig.bench import chart, requests
from rig.bench.plan import Case
from rig.bench.results import Results
from rig.guest import Guest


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
def test_a_read_of_4k(
    guests: list[Guest], pair_name: str, work_requests: int, trips: int, registrations: int
) -> None:
    results, case = Results(), Case(pair_name, "read-4k", 1)
    results.add(requests.measure(guests, [case], 1))
    found = [results.mean(name, case) for name in ("requests", "trips", "registrations")]
    assert found == [work_requests, trips, registrations]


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
