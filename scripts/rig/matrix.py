"""`make test-matrix`: the guest tests on every kernel series, then those that span several."""

import argparse
import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.etree import ElementTree

from rig import RigError, command, host, target

REPORTS = host.BUILD / "matrix"
SPANNING = ("releases", "arm64", "stack", "rustc")
PARTS = ("guest", *SPANNING)
EACH_SERIES = "not long and not debug and not other_kernels"
NOTHING_SELECTED = 5
COLUMNS = (
    *(("Tests", "<8"), ("Series", "<6"), ("Lustre", "<8")),
    *(("Passed", ">6"), ("Failed", ">6"), ("Skipped", ">7")),
)


@dataclass
class Run:
    """One run of pytest, and what came of it."""

    part: str
    # Empty for the tests that choose their own kernels.
    series: str = ""
    lustre: str = ""
    passed: int = 0
    failures: list[str] = field(default_factory=list)
    skips: Counter[str] = field(default_factory=Counter)

    @property
    def name(self) -> str:
        return f"{self.part}-{self.series}" if self.series else self.part

    def execute(self, options: list[str]) -> None:
        chosen = target.of_series(self.series)
        if self.series:
            self.lustre = chosen.lustre_version or "none"
            tests = ["tests/guest", "-m", EACH_SERIES]
        else:
            tests = [f"tests/guest/test_{self.part}.py"]
        report = REPORTS / f"{self.name}.xml"
        report.unlink(missing_ok=True)
        pytest = [sys.executable, "-m", "pytest", "-v", f"--junitxml={report}", *tests, *options]
        try:
            status = _run(pytest, chosen.environment)
        finally:
            if report.exists():
                self._count(ElementTree.parse(report).getroot())
        if status not in (0, NOTHING_SELECTED) and not self.failures:
            self.failures.append(f"pytest ended with status {status}")

    def _count(self, report: ElementTree.Element) -> None:
        for case in report.iter("testcase"):
            # An interrupted test has an empty entry.
            if "name" not in case.attrib:
                continue
            if case.find("failure") is not None or case.find("error") is not None:
                self.failures.append(case.attrib["name"])
            elif (skip := case.find("skipped")) is not None:
                self.skips[skip.attrib["message"]] += 1
            else:
                self.passed += 1


def _run(words: list[str], environment: dict[str, str]) -> int:
    """In a session of its own, pytest is interrupted only once, and so can stop its guests."""
    pytest = subprocess.Popen(words, cwd=host.PROJECT, env=environment, start_new_session=True)
    try:
        return pytest.wait()
    except KeyboardInterrupt:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        pytest.terminate()
        pytest.wait()
        raise


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        "rig.matrix",
        description="The guest tests on every kernel series.",
        epilog="Other options, such as -k, go to pytest.",
        allow_abbrev=False,
    )
    parser.add_argument("--series", nargs="+", help="for guest and releases (default: all)")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments, options = parser.parse_known_args()
    available = target.available_series()
    if unknown := [name for name in arguments.series or [] if name not in available]:
        parser.error(f"no series {', '.join(unknown)}; there are {', '.join(available)}")
    arguments.series = list(dict.fromkeys(arguments.series or available))
    return arguments, options


def plan(parts: list[str], series: list[str]) -> Iterator[Run]:
    if "guest" in parts:
        yield from (Run("guest", name) for name in series)
    yield from (Run(part) for part in SPANNING if part in parts)


def report(runs: list[Run]) -> None:
    print()
    table = command.Table(COLUMNS)
    for run in runs:
        figures = run.passed, len(run.failures), run.skips.total()
        table.row(run.part, run.series, run.lustre, *figures)
    print()
    for run in runs:
        for reason, count in run.skips.items():
            print(f"{run.name}: skipped {count}: {reason}")
        for failure in run.failures:
            print(f"{run.name}: FAILED: {failure}")


def main() -> int:
    arguments, options = parse_arguments()
    options += [f"--series={name}" for name in arguments.series]
    REPORTS.mkdir(parents=True, exist_ok=True)
    runs = []
    try:
        for run in plan(arguments.only, arguments.series):
            print(f"\nRunning {run.name}", flush=True)
            runs.append(run)
            try:
                run.execute(options)
            except RigError as error:
                run.failures.append(str(error))
    finally:
        report(runs)
    if any(run.failures for run in runs):
        return 1
    if not any(run.passed for run in runs):
        raise RigError("no test ran")
    return 0


if __name__ == "__main__":
    command.run("test-matrix", main)
