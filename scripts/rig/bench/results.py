"""The bench's figures, as tables and as JSON."""

import json
import statistics
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path

from rig import command
from rig.bench.plan import BASE_OF, Case, Sample

# A table's title, and the title and decimal places of each of its measures.
TABLES = {
    "Host instructions per operation, both ends": {
        "host_instructions": ("All", 0),
        "driver_instructions": ("In the driver", 0),
        "lnet_instructions": ("In LNet and lst", 0),
        "kernel_instructions": ("In the kernel, for those", 0),
    },
    "Guest instructions per operation": {
        "client_instructions": ("Client", 0),
        "server_instructions": ("Server", 0),
        "instructions": ("Both", 0),
        "context_switches": ("Context switches", 1),
    },
    "Guest instructions per operation, by back end": {
        "rfl_instructions": ("Rust for Linux", 0),
        "standalone_instructions": ("Standalone", 0),
        "backend_ratio": ("Ratio", 3),
    },
    "Per operation, both ends": {
        "requests": ("Work requests", 2),
        "noops": ("NOOPs", 2),
        "completions": ("Completions", 2),
        "sink_closing_us": ("Closing a sink, µs", 0),
    },
    "Calls per operation, both ends": {
        "post_sends": ("post_send", 2),
        "post_recvs": ("post_recv", 2),
        "arms": ("Arming a CQ", 2),
    },
    "Per bulk transfer": {
        "trips": ("Trips", 2),
        "registrations": ("Registrations", 2),
        "dma_maps": ("DMA maps", 2),
    },
    "By the wall clock": {
        "operations_per_second": ("Ops/s", 1),
        "mebibytes_per_second": ("MiB/s", 1),
        "latency_us": ("Median latency, µs", 0),
        "latency_p95_us": ("95th percentile", 0),
    },
    "KiB at one end": {
        "interface_kib": ("Idle interface", 0),
        "connection_idle_kib": ("Idle connection", 0),
        "connection_peak_kib": ("Connection at peak", 0),
    },
    "After the server restarts": {
        "reconnect_seconds": ("Seconds until all are back", 1),
        "reconnect_peak_mib": ("Server's MiB at peak", 0),
    },
    "In the simulator": {
        "nanoseconds_per_operation": ("ns per operation", 0),
        "events_per_operation": ("Events", 2),
        "allocations_per_operation": ("Allocations", 2),
        "core_bytes_per_connection": ("Bytes per connection", 0),
        "idle_wakes_per_hour": ("Idle wakes per hour", 0),
    },
}


def _conditions(case: Case) -> dict[str, object]:
    return {name: value for name, value in asdict(case).items() if value is not None}


class Results:
    def __init__(self) -> None:
        self.samples: dict[tuple[str, Case], list[float]] = {}

    def add(self, samples: Iterable[Sample]) -> None:
        for measure, case, figure in samples:
            self.samples.setdefault((measure, case), []).append(figure)

    def mean(self, measure: str, case: Case) -> float | None:
        samples = self.samples.get((measure, case))
        return statistics.mean(samples) if samples else None

    def spread(self, measure: str, case: Case) -> float | None:
        """Half the range, as a share of the mean. A single sample has none."""
        samples, mean = self.samples[measure, case], self.mean(measure, case)
        return (max(samples) - min(samples)) / 2 / abs(mean) if mean and samples[1:] else None

    def ratio_to_c(self, measure: str, case: Case) -> float | None:
        return self._ratio(measure, case, "c")

    def ratio_to_base(self, measure: str, case: Case) -> float | None:
        return self._ratio(measure, case, BASE_OF.get(case.drivers, ""))

    def _ratio(self, measure: str, case: Case, drivers: str) -> float | None:
        ours, theirs = self.mean(measure, case), self.mean(measure, replace(case, drivers=drivers))
        return ours / theirs if ours is not None and theirs else None

    def write_json(self, path: Path, platform: dict[str, object]) -> None:
        figures = [
            {
                "measure": measure,
                **_conditions(case),
                "mean": self.mean(measure, case),
                "spread": self.spread(measure, case),
                "ratio_to_c": self.ratio_to_c(measure, case),
                "samples": samples,
            }
            | ({"ratio_to_base": ratio} if (ratio := self.ratio_to_base(measure, case)) else {})
            for (measure, case), samples in self.samples.items()
        ]
        path.write_text(json.dumps({"platform": platform, "figures": figures}, indent=1) + "\n")

    def print_tables(self) -> None:
        for title, measures in TABLES.items():
            if cases := dict.fromkeys(
                case for measure, case in self.samples if measure in measures
            ):
                print(f"\n{title}: mean ±spread (ratio to C) [ratio to BASE]")
                self._print_table(measures, list(cases))

    def _print_table(self, measures: dict[str, tuple[str, int]], cases: list[Case]) -> None:
        names = [name for name in asdict(cases[0]) if any(name in _conditions(c) for c in cases)]
        columns = [(name.capitalize(), "<11") for name in names]
        table = command.Table(columns + [(title, ">33") for title, _ in measures.values()])
        for group in dict.fromkeys(replace(case, drivers="") for case in cases):
            for case in (case for case in cases if replace(case, drivers="") == group):
                cells = (self._cell(name, case, places) for name, (_, places) in measures.items())
                table.row(*(_conditions(case).get(name, "") for name in names), *cells)

    def _cell(self, measure: str, case: Case, places: int) -> str:
        mean, ratio = self.mean(measure, case), self.ratio_to_c(measure, case)
        if mean is None:
            return ""
        spread = self.spread(measure, case)
        text = f"{mean:,.{places}f}" + ("" if spread is None else f" ±{spread:.1%}")
        if ratio is not None and case.drivers != "c":
            text += f" ({ratio:.3f})"
        to_base = self.ratio_to_base(measure, case)
        return text if to_base is None else f"{text} [{to_base:.3f}]"
