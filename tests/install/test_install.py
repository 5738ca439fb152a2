"""`make test-install`: the package and a git clone, each built and installed in a guest.

The guests compile the module themselves, which is too slow for `make test`.
"""

from collections.abc import Iterator

import pytest

from rig import cluster, driver, host, lnet, lst, qemu
from rig.guest import Guest, run_each

BUILD_TIMEOUT = 3600
# Debug information would only lengthen an emulated build.
QUICKER = "export KRUSTFLAGS=-Cdebuginfo=0"
DKMS_LOG = "/var/lib/dkms/*/*/build/make.log"
SHARED = "/opt/rig/jobs"
pytestmark = pytest.mark.skipif(not host.lustre(), reason="needs a built Lustre tree (LUSTRE=)")

# A node as an administrator has it: the C driver installed, and no checkout. Only the modules in
# use are kept, or depmod would read thousands of them.
AS_DELIVERED = f"""
    busybox mount -t tmpfs tmpfs {host.PROJECT}
    modules=/lib/modules/$(uname -r)
    mkdir /run/modules
    modprobe --show-depends -a ko2iblnd lnet_selftest | awk '/^insmod/ {{ print $2 }}' | sort -u |
        while read -r path; do install -D "$path" "/run/modules/${{path#*"$(uname -r)"/}}"; done
    cp -P $modules/build $modules/source /run/modules
    busybox mount --bind /run/modules $modules
    depmod
"""


@pytest.fixture(scope="module")
def guests() -> Iterator[list[Guest]]:
    with cluster.temporary(["c", "c"], qemu.Machine(mebibytes=4096)) as booted:
        run_each(booted.guests, AS_DELIVERED)
        yield booted.guests


def run_lst(guests: list[Guest]) -> list[bool]:
    """Says in which guests the driver that loaded was ours."""
    lnet.up(guests)
    lst.load(guests)
    with lst.session(*guests) as session:
        session.verify(*(lst.Work(operation, "1M", 4) for operation in ("read", "write")))
    ours = [guest.attempt("test -d /sys/kernel/debug/ko2iblnd").status == 0 for guest in guests]
    driver.finish(guests)
    return ours


def test_install_and_roll_back(guests: list[Guest]) -> None:
    packaged, cloned = guests
    host.call("make", "deb", cwd=host.PROJECT)
    (package,) = host.BUILD.glob("ko2iblnd-rust-dkms_*_all.deb")
    (doctor,) = host.BUILD.glob("o2ib-doctor_*.deb")
    host.call("cp", package, doctor, host.STATE / "jobs")
    host.call("git", "clone", "--bare", host.PROJECT, host.STATE / "jobs/ko2iblnd.git")
    assert run_lst(guests) == [False, False]

    builds = [
        packaged.start(f"""
            {QUICKER}
            echo LUSTRE={host.lustre()} >/etc/default/ko2iblnd-rust
            dpkg --install {SHARED}/{package.name} || {{ cat {DKMS_LOG}; false; }}
        """),
        cloned.start(f"""
            {QUICKER}
            git clone file://{SHARED}/ko2iblnd.git /root/ko2iblnd
            cd /root/ko2iblnd
            make install KDIR=/lib/modules/$(uname -r)/build LUSTRE={host.lustre()}
        """),
    ]
    for build in builds:
        build.output(BUILD_TIMEOUT)
    assert run_lst(guests) == [True, True]
    packaged.run(f"dpkg --install {SHARED}/{doctor.name}\no2ib-doctor --help")
    run_each(guests, "cmp /opt/rig/drivers/c.ko /lib/modules/$(uname -r)/updates/ko2iblnd.ko")

    packaged.run("dpkg --remove ko2iblnd-rust-dkms", BUILD_TIMEOUT)
    cloned.run("make -C /root/ko2iblnd uninstall")
    assert run_each(guests, "find /lib/modules/ /etc/depmod.d -name '*ko2iblnd-rust*'") == ["", ""]
    assert run_lst(guests) == [False, False]
