"""A Lustre node without a network, made of throwaway layers over this machine.

It compiles at native speed, which a guest cannot, but it loads no module.
"""

import functools
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rig import host, target

WORK = host.BUILD / "install"
CHECKOUT = WORK / "checkout"
SETTINGS = "/etc/default/ko2iblnd-rust"
TIMEOUT = 1200
UNSHARE = ("unshare", "--map-root-user", "--mount", "--net")

ENTER = """
    mount() { busybox mount "$@"; }
    layer() {
        mount -t overlay -o userxattr,lowerdir=$1,upperdir=$NODE/$2,workdir=$NODE/.tmp/$2 overlay $1
    }
    [[ $HEADERS == /usr/* ]] || layer $HEADERS headers
    layer /usr usr
    layer /var var
    mount --bind $NODE/etc /etc
    mount --bind $NODE/modules /lib/modules
    for folder in /run /sys/kernel /sys/module; do mount -t tmpfs tmpfs $folder; done
"""

# The node runs the kernel under test, and its system log is a file.
DISGUISE = r"""
    mv /usr/bin/uname /usr/bin/uname.real
    printf '#!/bin/sh\n[ "$*" = -r ] || exec uname.real "$@"\necho %s\n' $RELEASE >/usr/bin/uname
    printf '#!/bin/sh\necho "$*" >>/var/log/messages\n' >/usr/bin/logger
    chmod +x /usr/bin/uname /usr/bin/logger
    echo 'Acquire::Retries "0";' >/etc/apt/apt.conf.d/99-offline
    mkdir -p /lib/modules/$RELEASE/kernel
    ln -s $HEADERS /lib/modules/$RELEASE/build
    touch /lib/modules/$RELEASE/modules.{order,builtin,builtin.modinfo}
    depmod $RELEASE
"""


def tree() -> Path:
    found = host.lustre()
    assert found
    return found


def release() -> str:
    return target.in_use().kernel.release


def remove(folder: Path) -> None:
    # Overlayfs leaves a folder that only the namespace's root can enter.
    host.call(*UNSHARE, "rm", "-rf", folder)


@functools.cache
def checkout() -> Path:
    """A copy of the project's files. All nodes share it, so that they rarely compile."""
    remove(CHECKOUT)
    listing = ("git", "ls-files", "--cached", "--others", "--exclude-standard")
    for name in host.call(*listing, cwd=host.PROJECT).splitlines():
        (CHECKOUT / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(host.PROJECT / name, CHECKOUT / name)
    return CHECKOUT


@dataclass
class Node:
    folder: Path
    keeps_tree: bool = False

    def attempt(self, text: str) -> subprocess.CompletedProcess[str]:
        """Runs shell text as root in the checkout, with standard error in `stdout`."""
        hide = "" if self.keeps_tree else f"mount -t tmpfs tmpfs {tree()}"
        environment = {
            "PATH": "/usr/local/bin:/usr/sbin:/usr/bin",
            "HOME": str(self.folder / "home"),
            "LC_ALL": "C.UTF-8",
            "CARGO_NET_RETRY": "0",
            "NODE": str(self.folder),
            "RELEASE": release(),
            "HEADERS": str(Path(os.environ["KDIR"]).resolve()),
        }
        return subprocess.run(
            [*UNSHARE, "bash", "-eo", "pipefail", "-c", f"{ENTER}\n{hide}\n{text}"],
            cwd=checkout(),
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=TIMEOUT,
            check=False,
        )

    def run(self, text: str) -> str:
        done = self.attempt(text)
        assert done.returncode == 0, done.stdout
        return done.stdout

    def error(self, text: str) -> str:
        """The one error with which shell text has to fail."""
        done = self.attempt(text)
        errors = [line for line in done.stdout.splitlines() if line.startswith("error: ")]
        assert done.returncode, done.stdout
        assert len(errors) == 1, done.stdout
        return errors[0]

    def write_settings(self, content: bytes) -> None:
        (self.folder / SETTINGS.lstrip("/")).write_bytes(content)

    def driver(self, field: str) -> str:
        """A field of the module that modprobe would load."""
        return self.run(f"modinfo -k $RELEASE -F {field} ko2iblnd").strip()

    def uses_ours(self) -> bool:
        return "/ko2iblnd-rust/" in self.driver("filename")

    def leftovers(self) -> str:
        places = "/lib/modules/ /etc /usr/lib /usr/src /usr/share/doc /var/lib/dkms"
        return self.run(f"find {places} -maxdepth 4 -name '*ko2iblnd-rust*'")


@contextmanager
def temporary() -> Iterator[Node]:
    """A node with kernel headers, and no Lustre yet."""
    node = Node(WORK / "node")
    remove(node.folder)
    for name in ("usr", "var", "headers", "modules", "home"):
        (node.folder / ".tmp" / name).mkdir(parents=True)
        (node.folder / name).mkdir()
    shutil.copytree("/etc", node.folder / "etc", symlinks=True)
    try:
        node.run(DISGUISE)
        yield node
    finally:
        remove(node.folder)
