"""Runs the bench's passes, each in freshly booted guests."""

import argparse
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from rig import RigError, cluster, command, host, qemu, target
from rig.bench import (
    backends,
    chart,
    files,
    host_instructions,
    instructions,
    memory,
    profile,
    reconnect,
    requests,
    simulated,
    throughput,
)
from rig.bench.plan import BASE_OF, LOADED, PAIRS, ROWS, Case, Sample
from rig.bench.results import Results
from rig.guest import Guest
from rig.spec import Spec

BASE = os.environ.get("BASE")
PASSES = ("throughput", "host", "instructions", "requests", "memory", "scale", "delay")
ON_REQUEST = ("backends", "reconnect", "files")
WITH_OPTIONS = [name for name, pair in PAIRS.items() if pair.options]
DEPTHS = (8, 32)
CONNECTIONS = (10, 100)
SCALE_ROWS = ("ping", "write-4k")
DELAY_MS = 20
SMALL_KIBIBYTES = 16
# The C driver needs this for 100 connections to the server and 100 to its own node.
TIMED = qemu.Machine(mebibytes=2048)
LARGE = qemu.Machine(mebibytes=4096)
COUNTED = replace(TIMED, count_instructions=True)

Measure = Callable[[Sequence[Guest], Sequence[Case], int], Iterator[Sample]]
Pass = tuple[str, Measure, qemu.Machine, list[Case]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("rig.bench", description="This driver beside the C driver.")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--concurrency", nargs="+", type=int, choices=(1, 8), default=[1, 8])
    parser.add_argument("--connections", nargs="+", type=int, choices=(1, 10), default=[1, 10])
    parser.add_argument("--drivers", nargs="+", choices=PAIRS, default=list(PAIRS))
    parser.add_argument("--only", nargs="+", choices=PASSES + ON_REQUEST, default=PASSES)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--output", type=Path, default=host.BUILD / "bench", metavar="FOLDER")
    arguments = parser.parse_args()
    if arguments.repeats < 2:
        parser.error("a spread needs at least 2 repeats")
    return arguments


def _profiled() -> qemu.Machine:
    return replace(COUNTED, plugin=profile.plugin())


def passes(
    arguments: argparse.Namespace,
) -> Iterator[Pass]:
    pairs = list(dict.fromkeys(arguments.drivers))
    if BASE:
        pairs += [BASE_OF[pair] for pair in pairs if pair in BASE_OF]
    alike = [pair for pair in pairs if pair in ("c", "rust", "base")]
    traffic = [
        Case(pair, row, concurrency)
        for pair in pairs
        for row in arguments.rows
        for concurrency in arguments.concurrency
        # What the options change costs the same at any size, and shows best at the smallest.
        if pair not in WITH_OPTIONS or row.endswith("-4k")
    ]
    many = [Case(pair, connections=count) for pair in alike for count in CONNECTIONS]
    spread_out = [replace(case, row=row, concurrency=LOADED) for case in many for row in SCALE_ROWS]
    depths = [Case(pair, depth=depth) for pair in alike for depth in DEPTHS]

    def chosen(name: str, cases: list[Case], at_scale: list[Case]) -> list[Case]:
        return cases * (name in arguments.only) + at_scale * ("scale" in arguments.only)

    yield "throughput", throughput.measure, TIMED, chosen("throughput", traffic, spread_out)
    distant = [
        Case(pair, "read-4k", 1, delay_ms=DELAY_MS) for pair in pairs if pair not in WITH_OPTIONS
    ]
    yield "delay", throughput.measure, TIMED, chosen("delay", distant, [])
    on_host = partial(host_instructions.measure, arguments.output)
    if "host" in arguments.only:
        shared = [
            replace(case, connections=count if count > 1 else None)
            for count in arguments.connections
            for case in traffic
            if count == 1 or ROWS[case.row or "ping"].kibibytes <= SMALL_KIBIBYTES
        ]
        yield "host instructions", on_host, _profiled(), shared
    yield "instructions", instructions.measure, COUNTED, chosen("instructions", traffic, spread_out)
    yield "requests", requests.measure, TIMED, chosen("requests", traffic, [])
    yield "memory", memory.measure, TIMED, chosen("memory", depths, many)
    pings = [Case("rust", "ping", concurrency) for concurrency in arguments.concurrency]
    yield "back ends", backends.measure, COUNTED, chosen("backends", pings, [])
    plain = [Case(pair) for pair in pairs if pair in PAIRS and pair not in WITH_OPTIONS]
    yield "reconnecting", reconnect.measure, LARGE, chosen("reconnect", plain, [])
    if "files" in arguments.only:
        mounted = [
            replace(case, row=row, concurrency=concurrency)
            for case in plain
            for row in files.ROWS
            for concurrency in arguments.concurrency
        ]
        yield "requests of files", partial(requests.measure, traffic=files.traffic), TIMED, mounted
        yield (
            "host instructions of files",
            partial(on_host, traffic=files.traffic),
            _profiled(),
            mounted,
        )


def run(arguments: argparse.Namespace, results: Results) -> None:
    for name, measure, machine, cases in passes(arguments):
        if cases:
            print(f"Measuring {name}: {len(cases)} cases", flush=True)
            spec = Spec.parse("base" if BASE else "rust")
            spec = replace(spec, file_system=cases[0].row in files.ROWS)
            with cluster.temporary([spec] * 2, machine) as booted:
                results.add(measure(booted.guests, cases, arguments.repeats))
    if "scale" in arguments.only:
        results.add(simulated.measure(arguments.repeats))


def report(results: Results, folder: Path) -> None:
    platform = {"kernel": target.in_use().kernel.release, "provider": "rxe", "kvm": qemu.has_kvm()}
    results.write_json(folder / "results.json", platform)
    chart.write(results, folder / "chart.svg")
    results.print_tables()
    print(f"\nWrote results.json and chart.svg in {folder}")


def main() -> int:
    arguments = parse_arguments()
    if not host.lustre():
        raise RigError("this needs a built Lustre tree; name one with LUSTRE=")
    if "backends" in arguments.only and "CONFIG_RUST" not in target.in_use().kernel.config:
        raise RigError("only a kernel with CONFIG_RUST can run both back ends")
    try:
        arguments.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RigError(f"cannot make the folder {arguments.output}: {error.strerror}") from None
    results = Results()
    try:
        run(arguments, results)
    finally:
        # A run is long, so one that is cut short still reports what it has.
        if results.samples:
            report(results, arguments.output)
    return 0


if __name__ == "__main__":
    command.run("bench", main)
