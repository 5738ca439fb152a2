"""The command line of scripts/cluster."""

import argparse
import math
import shutil
import sys

from rig import RigError, cluster, command
from rig.guest import DEFAULT_TIMEOUT, Guest, GuestTimeoutError, Job
from rig.spec import Spec

TIMED_OUT = 124


def guest_list(text: str) -> list[Spec]:
    words = text.split(",")
    if not 2 <= len(words) <= cluster.MAX_GUESTS:
        raise argparse.ArgumentTypeError(f"'{text}' is not two to four guests, joined by commas")
    try:
        return [Spec.parse(word) for word in words]
    except RigError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/cluster", description="QEMU guests on Soft-RoCE.")
    verbs = parser.add_subparsers(dest="verb", required=True)
    up = verbs.add_parser("up", help="build the modules and boot one guest per driver")
    up.add_argument(
        "drivers", type=guest_list, help="rust, c or base, each with or without @SERIES: rust@6.1,c"
    )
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
        version = guest.target.lustre_version
        lustre = f"Lustre {version}" if version else "the generator; no Lustre"
        system = f"Linux {guest.kernel.release}, {lustre}"
        print(f"guest {guest.number}: {guest.address}, {guest.driver} ({system})")
    return 0


if __name__ == "__main__":
    command.run("cluster", main)
