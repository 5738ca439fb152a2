"""The DKMS packages on a node, as kernels and Lustre come and go."""

from collections.abc import Iterator

import pytest

import layouts
import node as nodes
from node import Node
from rig import host

pytestmark = pytest.mark.skipif(not host.lustre(), reason="needs a built Lustre tree (LUSTRE=)")

INSTALL_DEB = "make deb KDIR=$HEADERS LUSTRE=none\ndpkg --install build/ko2iblnd-rust-dkms_*.deb"
# The build root's packages are not in rpm's database.
INSTALL_RPM = "make rpm\nrpm --install --nodeps build/ko2iblnd-rust-dkms-*.rpm"
KERNEL_HOOK = "/etc/kernel/postinst.d/dkms $RELEASE"
FALLBACK = "will use Lustre's C driver"


@pytest.fixture
def node() -> Iterator[Node]:
    with nodes.temporary() as made:
        yield made


def lustre_deb(number: str) -> str:
    """Installs a DKMS package of Lustre with another LNet, in place of the node's."""
    return f"""
        {layouts.dkms_source(number, root="/run/deb")}
        {layouts.change_lnet(f"/run/deb/usr/src/lustre-client-{number}/lnet.ko")}
        mkdir /run/deb/DEBIAN
        printf '%s\\n' 'Package: lustre' 'Version: {number}' 'Architecture: all' \
            'Maintainer: test' 'Description: test' >/run/deb/DEBIAN/control
        printf '%s\\n' '#!/bin/sh -e' 'dkms remove lustre-client/{layouts.version()} --all' \
            'dkms install lustre-client/{number}' >/run/deb/DEBIAN/postinst
        chmod 755 /run/deb/DEBIAN/postinst
        dpkg-deb -Znone --build /run/deb /run/lustre.deb
        dpkg --install /run/lustre.deb
    """


def lustre_rpm() -> str:
    """Installs a package with the files of Lustre's binary and devel RPMs."""
    return f"""
        {layouts.modules(layouts.RPM_MODULES, root="/run/rpm")}
        {layouts.devel(root="/run/rpm")}
        {"" if layouts.devel_is_whole() else layouts.source(root="/run/rpm")}
        printf '%s\\n' '%global __os_install_post %{{nil}}' 'Name: lustre' 'Version: 1' \
            'Release: 1' 'Summary: test' 'License: GPL' 'AutoReqProv: no' %description \
            %install 'cp -a /run/rpm/. %{{buildroot}}' %post "/sbin/depmod $RELEASE" \
            %files '/lib/modules/*/extra' '/usr/src/*' >/run/lustre.spec
        rpmbuild --quiet -bb --define '_topdir /run/top' /run/lustre.spec
        rpm --install --nodeps /run/top/RPMS/*/lustre-1*.rpm
    """


def test_deb_follows_a_new_kernel_and_a_new_lustre(node: Node) -> None:
    assert "which has no Lustre" in node.run(INSTALL_DEB)
    node.run(f"{layouts.dkms_source(layouts.version())}dkms add lustre-client/{layouts.version()}")

    node.run(KERNEL_HOOK)
    assert node.uses_ours()
    assert "DKMS" in node.driver("signer")
    before = node.driver("lnet")

    node.run(lustre_deb("99"))
    assert node.uses_ours()
    assert node.driver("lnet") != before

    node.run("dpkg --remove ko2iblnd-rust-dkms")
    assert not node.uses_ours()
    assert node.leftovers() == ""


def test_a_failed_build_leaves_the_kernel_installed_with_c(node: Node) -> None:
    node.run(INSTALL_DEB)
    node.run(f"""
        {layouts.dkms_source(layouts.version())}
        echo '#error unlike any Lustre' >>/usr/src/lustre-client-{layouts.version()}/config.h
        dkms add lustre-client/{layouts.version()}
    """)
    assert "skipped for module(s) ko2iblnd-rust" in node.run(KERNEL_HOOK)
    assert not node.uses_ours()
    assert FALLBACK in node.run("cat /var/log/messages")

    output = node.run("dpkg-trigger --no-await /lib/modules\ndpkg --triggers-only --pending")
    assert FALLBACK in output
    assert "make.log" in output.partition(FALLBACK)[2]
    assert not node.uses_ours()


def test_a_failed_rebuild_after_a_lustre_upgrade_leaves_c(node: Node) -> None:
    node.run(layouts.dkms() + INSTALL_DEB)
    assert node.uses_ours()
    output = node.run("rm /usr/bin/bindgen\n" + lustre_deb("99"))
    assert "bindgen" in output.partition(FALLBACK)[2]
    assert not node.uses_ours()


def test_rpm_follows_lustre(node: Node) -> None:
    assert "which has no Lustre" in node.run(INSTALL_RPM)
    assert "dkms" in node.run("rpm --query --requires ko2iblnd-rust-dkms").split()
    output = node.run(lustre_rpm())
    assert node.uses_ours(), output

    node.run("rpm --erase ko2iblnd-rust-dkms")
    assert not node.uses_ours()
    assert node.leftovers() == ""
