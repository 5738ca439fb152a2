"""Runs Lustre's own test scripts, from its tree, in the guests."""

import re
from collections.abc import Sequence
from pathlib import Path

from rig import filesystem, host
from rig.guest import Guest, run_each

# With no modules here, the scripts use modprobe, and so load the guest's driver.
HOME = "/run/lustre"
# The scripts find remote nodes by the targets that they are said to hold.
REMOTE_NODES = ("mds_HOST", "ost_HOST", "ost2_HOST")
# The scripts start thousands of these, which takes twice as long from the host's files.
PROGRAMS = (
    "awk basename bash cat cut date dirname getconf grep head hostname kmod ls rm sed sh sort"
    " tail tee touch tr uname wc xargs"
)
# The first saves starting a program. The guests have no udev. `lst.sh` ignores $PDSH.
FUNCTIONS = """
    which() { command -v "$@"; }
    udevadm() { :; }
    pdsh() { remote-shell "${@: -2}"; }
    ssh() { pdsh "$@" | cut -d' ' -f2-; }
    export -f which udevadm pdsh ssh
"""


def log() -> Path:
    """The output of the last script, which outlasts its guests."""
    return host.STATE / "jobs/suite.log"


def run(guests: Sequence[Guest], script: str, cases: Sequence[str], **settings: str) -> None:
    """The first guest runs the script, and the second has the MGS."""
    client, *remotes = guests
    lustre = filesystem.folder(client)
    hosts = "".join(f"{guest.address} {guest.name}\\n" for guest in guests)
    run_each(
        guests,
        f"""
        [ ! -d {HOME} ] || exit 0
        mkdir -p {HOME} /etc/udev/rules.d
        ln -s {lustre}/{{tests,scripts}} {HOME}
        # Without this, the scripts take the node for a mere client.
        install -D /dev/null {client.kernel.modules}/extra/kernel/fs/lustre/mdt.ko
        printf '{hosts}' >/run/hosts
        mount --bind /run/hosts /etc/hosts
        # Touching a file copies it into the overlay.
        programs=$(type -P {PROGRAMS} lctl lnetctl)
        touch -c $programs {HOME}/tests/{{test-framework,functions,rpc,cfg/local}}.sh \\
            $({{ ldd $programs || true; }} | grep -oE '/\\S+[.]so\\S*' | sort -u) /etc/ld.so.cache
        {FUNCTIONS}
        setsid -f taskset 1 remote-shell --serve &>/dev/null
        """,
    )
    last = len(remotes) - 1
    settings |= {name: remotes[min(at, last)].name for at, name in enumerate(REMOTE_NODES)} | {
        "LUSTRE": HOME,
        "PDSH": "remote-shell",
        "LSTSH": f"{lustre}/../lustre-iokit/lst-survey/lst.sh",
        "NETTYPE": "o2ib",
        "FSTYPE": "wbcfs",
        "MGSNID": remotes[0].nid,
        "RUNAS_ID": "65534",
        "FAIL_ON_ERROR": "false",
        "VERBOSE": "false",
        "ONLY": " ".join(cases),
        # The tree's lctl and lfs are slow wrappers, so the guest's copies go first.
        "PATH": f"$PATH:{lustre}/utils",
    }
    words = " ".join(f'{name}="{value}"' for name, value in settings.items())
    # An emulated guest starts a program sooner if it need not wake another CPU.
    client.attempt(
        f"{FUNCTIONS}\ncd {HOME}/tests\n"
        f"{words} taskset 1 bash {script} &>/opt/rig/jobs/{log().name}",
        900 + 180 * len(cases),
    )


def verdicts() -> dict[str, str]:
    """`PASS`, `FAIL` or `SKIP`, for each case that the last script has finished."""
    found = re.findall(r"(?m)^(PASS|FAIL|SKIP) (\w+) \(", log().read_text(errors="replace"))
    return {case: verdict for verdict, case in found}
