"""The command line of scripts/cluster."""

import argparse
import math
import shutil
import sys

from rig import cluster, command, host
from rig.guest import DEFAULT_TIMEOUT, Guest, GuestTimeoutError, Job

TIMED_OUT = 124


def driver_list(text: str) -> list[str]:
    drivers = text.split(",")
    if not 2 <= len(drivers) <= cluster.MAX_GUESTS or not set(drivers) <= set(cluster.DRIVERS):
        raise argparse.ArgumentTypeError(
            f"'{text}' is not two to four of 'rust' and 'c', joined by commas"
        )
    return drivers


def seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/cluster", description="QEMU guests on Soft-RoCE.")
    verbs = parser.add_subparsers(dest="verb", required=True)
    up = verbs.add_parser("up", help="build the modules and boot one guest per driver")
    up.add_argument("drivers", type=driver_list, help="for example rust,c")
    run = verbs.add_parser("exec", help="run shell text as root in a guest")
    run.add_argument("guest", type=int, choices=range(1, cluster.MAX_GUESTS + 1))
    run.add_argument("text")
    run.add_argument(
        "--timeout",
        type=seconds,
        default=DEFAULT_TIMEOUT,
        help=f"seconds until it is killed, with status {TIMED_OUT} (default %(default)g)",
    )
    verbs.add_parser("down", help="stop the guests")
    return parser.parse_args()


def execute(guest: Guest, text: str, timeout: float) -> int:
    job = Job(guest, text)
    with (job.folder / "stdout").open("rb") as out, (job.folder / "stderr").open("rb") as err:

        def pass_on() -> None:
            for source, target in ((out, sys.stdout.buffer), (err, sys.stderr.buffer)):
                shutil.copyfileobj(source, target)
                target.flush()

        try:
            status = job.wait(timeout, pass_on).status
        except GuestTimeoutError as error:
            print(f"cluster: {error}; --timeout allows more", file=sys.stderr)
            return TIMED_OUT
        pass_on()
    return status


def main() -> int:
    arguments = parse_arguments()
    if arguments.verb == "exec":
        return execute(Guest(arguments.guest), arguments.text, arguments.timeout)
    if arguments.verb == "down":
        cluster.down()
        return 0
    for guest in cluster.up(arguments.drivers).guests:
        driver = guest.driver if host.lustre() else "rust (the generator; no Lustre)"
        print(f"guest {guest.number}: {guest.address}, {driver}")
    return 0


if __name__ == "__main__":
    command.run("cluster", main)
