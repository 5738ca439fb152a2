"""Shell text that puts the files of the built Lustre tree where Lustre's packages put them."""

import functools
import re
import shutil
from pathlib import Path

from node import WORK, remove, tree
from rig import host

MODULES = ("libcfs", "lnet", "lnet_selftest", "ksocklnd", "ko2iblnd")
HEADER_FOLDERS = ("include", "lnet/include", "libcfs/include", "lustre/include")
RESULTS = ("config.h", "config.log", "Module.symvers")
RPM_MODULES = "extra/lustre-client/net"
DEB_MODULES = "updates/kernel/net/lustre"


@functools.cache
def version() -> str:
    return str(re.findall(r'LUSTRE_VERSION_STRING "(.*)"', (tree() / "config.h").read_text())[0])


@functools.cache
def parts() -> Path:
    """A copy of what packages take from the tree, since a node does not see the tree."""
    folder = WORK / "lustre"
    remove(folder)
    (folder / "modules").mkdir(parents=True)
    for name in MODULES:
        built = min(
            path for top in ("lnet", "libcfs") for path in tree().glob(f"{top}/**/*{name}.ko")
        )
        host.call("strip", "--strip-debug", "-o", folder / f"modules/{name}.ko", built)
    for name in HEADER_FOLDERS:
        if (tree() / name).is_dir():
            shutil.copytree(tree() / name, folder / "source" / name)
    for name in (*RESULTS, "lustre-dkms_post-build.sh"):
        shutil.copy2(tree() / name, folder)
    return folder


def modules(place: str, root: str = "") -> str:
    return f"install -D -m 644 -t {root}/lib/modules/$RELEASE/{place} {parts()}/modules/*\n"


def kmod(place: str = RPM_MODULES) -> str:
    """A binary package, or `make install`."""
    return modules(place) + "depmod $RELEASE\n"


def devel(root: str = "") -> str:
    """kmod-lustre-client-devel."""
    folder = f"{root}/usr/src/lustre-{version()}"
    return f"""
        install -Dp -m 644 -t {folder}/$(uname -m)/default {parts()}/{{config.h,Module.symvers}}
        (
            cd {parts()}/source
            if [ -d lnet/include/lnet ]; then
                cp -a lnet/include/* libcfs/include/libcfs {folder}
            else
                cp -a include/{{linux,uapi}} {folder}
            fi
        )
    """


def devel_is_whole() -> bool:
    return not (tree() / "include/lustre_compat").exists()


def source(root: str = "") -> str:
    return f"cp -a {parts()}/source {root}/usr/src/lustre-source-{version()}\n"


def dkms_source(number: str, *, rpm: bool = True, root: str = "") -> str:
    """Its build step does nothing: it holds the modules already. Only the RPM has POST_BUILD."""
    folder = f"{root}/usr/src/lustre-client-{number}"
    settings = ["PACKAGE_NAME=lustre-client", f"PACKAGE_VERSION={number}", "AUTOINSTALL=yes"]
    settings += ["MAKE[0]=true"]
    for index, name in enumerate(MODULES):
        settings += [f"BUILT_MODULE_NAME[{index}]={name}", f"DEST_MODULE_LOCATION[{index}]=/extra"]
    if rpm:
        arguments = "$module $module_version $kernelver $kernel_source_dir $arch $source_tree"
        settings += [f'POST_BUILD="lustre-dkms_post-build.sh {arguments} $dkms_tree"']
    lines = " ".join(f"'{line}'" for line in settings)
    return f"""
        ln -sf true /usr/bin/alternatives
        mkdir -p {folder}
        cp -a {parts()}/{{source/*,modules/*,{",".join(RESULTS)},*.sh}} {folder}
        chmod +x {folder}/*.sh
        printf '%s\\n' {lines} >{folder}/dkms.conf
    """


def dkms(*, rpm: bool = True) -> str:
    return dkms_source(version(), rpm=rpm) + f"dkms install lustre-client/{version()} -k $RELEASE\n"


def change_lnet(path: str) -> str:
    """Gives an lnet.ko the srcversion of other sources."""
    return f"LC_ALL=C sed -i 's/srcversion=..../srcversion=0000/' {path}\n"
