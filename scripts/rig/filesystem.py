"""Mounts a Lustre file system whose targets are in a guest's memory."""

from rig import RigError
from rig.guest import Guest

NAME = "lustre"
MOUNT = f"/mnt/{NAME}"
# A server loses its objects if it drops its own caches, so only clients may.
TARGETS = (("MDT", 0), ("OST", 0), ("OST", 1))
MOUNT_TIMEOUT = 300
# With Lustre's own figures, each lost request would take minutes to be sent again.
SHORT_WAITS = "at_max=40 bulk_timeout=20"


def folder(guest: Guest) -> str:
    """That of the file system in the guest's Lustre tree, which the guest sees too."""
    if not guest.lustre:
        raise RigError("a file system needs a built Lustre tree; name one with LUSTRE=")
    return f"{guest.lustre}/lustre"


def serve(server: Guest, nid: str) -> None:
    """LNet must be up. The first target is also the MGS."""
    mounts = "".join(
        f"""
        mkdir -p /mnt/{kind}{index}
        OSD_WBC_TGT_TYPE={kind} OSD_WBC_INDEX={index} mount.lustre lustre-wbcfs /mnt/{kind}{index}
        """
        for kind, index in TARGETS
    )
    server.run(
        f"""
        modprobe -a lustre osd_wbcfs mgs mdt mdd lod osp ofd
        export LUSTRE={folder(server)} OSD_WBC_FSNAME={NAME} OSD_WBC_MGS_NID={nid}
        export OSD_WBC_PRIMARY_MDT=1
        {mounts}
        lctl set_param mdt.*.identity_upcall=NONE obdfilter.*.brw_size=16 {SHORT_WAITS}
        """,
        MOUNT_TIMEOUT,
    )


def mount(client: Guest, server_nid: str) -> None:
    """LNet must be up. Returns once a file can have a stripe on each OST."""
    client.run(
        f"""
        modprobe lustre
        lctl set_param {SHORT_WAITS}
        mkdir -p {MOUNT}
        mount.lustre -o user_xattr,flock {server_nid}:/{NAME} {MOUNT}
        cd {MOUNT}
        until lfs setstripe -c 2 first && [ $(lfs getstripe -c first) = 2 ]; do
            rm -f first
            sleep 1
        done
        rm first
        """,
        MOUNT_TIMEOUT,
    )


def unmount(client: Guest) -> None:
    client.run(f"umount {MOUNT}", MOUNT_TIMEOUT)
