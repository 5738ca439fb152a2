"""Runs Lustre's own test scripts, from its tree, in the guests."""

import re
from collections.abc import Sequence

from rig import filesystem
from rig.guest import Guest, run_each

# The scripts' own copies of these are slow wrappers.
TOOLS = {"LCTL": "lctl", "LFS": "lfs", "LNETCTL": "lnetctl", "LST": "lst"}


def run(client: Guest, server: Guest, script: str, cases: Sequence[str], **settings: str) -> str:
    """Returns the script's output."""
    lustre = filesystem.folder(client)
    hosts = "".join(f"{guest.address} {guest.name}\\n" for guest in (client, server))
    run_each(
        [client, server],
        f"""
        printf '{hosts}' >/run/hosts
        mount --bind /run/hosts /etc/hosts
        pgrep -f 'nc -ll' || setsid -f remote-shell --serve &>/dev/null
        """,
    )
    settings |= {name: f"/opt/rig/bin/{tool}" for name, tool in TOOLS.items()} | {
        "PDSH": "remote-shell",
        "NETTYPE": "o2ib",
        "FSTYPE": "wbcfs",
        "mds_HOST": server.name,
        "ost_HOST": server.name,
        "MGSNID": server.nid,
        "RUNAS_ID": "65534",
        "ONLY": " ".join(cases),
        # Otherwise the script puts that folder first.
        "PATH": f"$PATH:{lustre}/utils",
    }
    words = " ".join(f'{name}="{value}"' for name, value in settings.items())
    result = client.attempt(
        f"cd {lustre}/tests\n{words} bash {script} 2>&1", 600 + 120 * len(cases)
    )
    return result.stdout


def verdicts(output: str) -> dict[str, str]:
    """`PASS`, `FAIL` or `SKIP`, for each case that has run."""
    return {
        case: verdict for verdict, case in re.findall(r"(?m)^(PASS|FAIL|SKIP) (\w+) \(", output)
    }
