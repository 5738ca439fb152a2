"""`make install` on a node, with no variable unless the test is about one."""

import os
from collections.abc import Iterator

import pytest

import layouts
import node as nodes
from node import SETTINGS, Node
from rig import host, target

pytestmark = pytest.mark.skipif(not host.lustre(), reason="needs a built Lustre tree (LUSTRE=)")

FIND = "scripts/node/find-lustre $RELEASE /run/found"
SECURE_BOOT = """
    mkdir /sys/kernel/security
    echo 'none [integrity] confidentiality' >/sys/kernel/security/lockdown
"""


@pytest.fixture
def bare() -> Iterator[Node]:
    with nodes.temporary() as made:
        yield made


@pytest.fixture
def node(bare: Node) -> Node:
    """A node with Lustre's binary and devel RPMs."""
    bare.run(layouts.kmod() + layouts.devel())
    if not layouts.devel_is_whole():
        bare.run(layouts.source())
    return bare


def make_key(key: str, certificate: str, signer: str) -> str:
    return f"""
        mkdir -p $(dirname {key})
        openssl req -x509 -newkey rsa:2048 -nodes -subj '/CN={signer}' \
            -keyout {key} -outform DER -out {certificate} 2>/dev/null
    """


def test_install_and_uninstall(node: Node) -> None:
    c_driver = node.driver("filename")
    node.run("make install")
    assert node.uses_ours()
    assert node.driver("vermagic").split()[0] == nodes.release()
    node.run(f"cmp {c_driver} {layouts.parts()}/modules/ko2iblnd.ko")

    node.run("make uninstall")
    assert node.driver("filename") == c_driver
    assert node.leftovers() == ""


def test_ours_comes_before_every_folder_that_rhel_searches(node: Node) -> None:
    node.run("mkdir -p /etc/depmod.d")
    node.run("echo search updates extra built-in weak-updates >/etc/depmod.d/dist.conf")
    node.run(layouts.modules("weak-updates/net") + layouts.kmod(layouts.DEB_MODULES))
    node.run("make install")
    assert node.uses_ours()


def test_destdir_leaves_the_node_alone(node: Node) -> None:
    node.run("make install DESTDIR=/var/staged")
    node.run("modinfo /var/staged/lib/modules/$RELEASE/ko2iblnd-rust/ko2iblnd.ko")
    assert node.leftovers() == ""
    node.run("make uninstall DESTDIR=/var/staged")
    assert node.run("find /var/staged ! -type d") == ""


def test_signs_with_the_key_that_the_node_has(node: Node) -> None:
    assert "is not signed" in node.run("make install")
    assert node.driver("signer") == ""
    # Each takes precedence over those before it.
    for key, certificate, signer in [
        ("$HEADERS/certs/signing_key.pem", "$HEADERS/certs/signing_key.x509", "kernel"),
        ("/var/lib/dkms/mok.key", "/var/lib/dkms/mok.pub", "dkms"),
        ("/var/lib/shim-signed/mok/MOK.priv", "/var/lib/shim-signed/mok/MOK.der", "shim"),
    ]:
        node.run(make_key(key, certificate, signer) + "make install")
        assert node.driver("signer") == signer
    node.run(f"""
        {make_key("/etc/dkms/$RELEASE.key", "/etc/dkms/$RELEASE.der", "configured")}
        echo 'mok_signing_key=/etc/dkms/$kernelver.key mok_certificate=/etc/dkms/$kernelver.der' \
            >/etc/dkms/framework.conf.d/site.conf
        make install
    """)
    assert node.driver("signer") == "configured"
    node.run(make_key("/etc/site/key", "/etc/site/certificate", "site"))
    node.run("make install SIGN_KEY=/etc/site/key SIGN_CERT=/etc/site/certificate")
    assert node.driver("signer") == "site"
    assert "/etc/site/lost" in node.error("make install SIGN_KEY=/etc/site/lost")


def test_secure_boot(node: Node) -> None:
    assert "only signed modules" in node.error(SECURE_BOOT + "make install")
    assert not node.uses_ours()
    node.run(make_key("/var/lib/dkms/mok.key", "/var/lib/dkms/mok.pub", "not enrolled"))
    assert "mokutil --import" in node.run(SECURE_BOOT + "make install")
    assert node.uses_ours()


def test_a_module_for_another_lnet_is_not_installed(node: Node) -> None:
    node.run("scripts/node/build")
    node.run(layouts.change_lnet(f"/lib/modules/$RELEASE/{layouts.RPM_MODULES}/lnet.ko"))
    assert "is built for LNet" in node.error("scripts/install add build/node/ko2iblnd.ko")
    assert not node.uses_ours()


@pytest.mark.parametrize(
    ("program", "package"), [("rustc", "rustc"), ("bindgen", "bindgen"), ("modinfo", "kmod")]
)
def test_a_missing_tool_is_named(node: Node, program: str, package: str) -> None:
    error = node.error(f"rm $(command -v {program})\nmake install")
    assert program in error
    assert package in error.partition("install")[2]


def test_missing_headers_are_named(node: Node) -> None:
    error = node.error("rm /lib/modules/$RELEASE/build\nmake install")
    assert f"linux-headers-{nodes.release()}" in error
    assert f"kernel-devel-{nodes.release()}" in error


def test_missing_lustre_is_named(bare: Node) -> None:
    assert "Lustre is not installed" in bare.error("make install")
    assert "kmod-lustre-client-devel" in bare.error(layouts.kmod() + "make install")


def test_a_devel_package_of_another_build_is_passed_over(node: Node) -> None:
    if "CONFIG_MODVERSIONS" not in target.in_use().kernel.config:
        pytest.skip("this kernel has no symbol versions")
    node.run(r"sed -i 's/^0x[0-9a-f]*/0x00000001/' /usr/src/lustre-*/*/default/Module.symvers")
    assert "cannot find" in node.error("make install")


def test_a_devel_package_that_lacks_headers(bare: Node) -> None:
    if layouts.devel_is_whole():
        pytest.skip("the devel package lacks headers only from Lustre 2.17")
    assert "lustre_compat" in bare.error(layouts.kmod() + layouts.devel() + "make install")


def test_lustre_from_dkms_on_debian_keeps_too_little(bare: Node) -> None:
    bare.run(layouts.dkms(rpm=False))
    assert "kept no config.h" in bare.error("make install")


def test_a_kept_tree_is_found(bare: Node) -> None:
    bare.keeps_tree = True
    bare.run(layouts.kmod(layouts.DEB_MODULES) + f"ln -s {nodes.tree()} /usr/src/lustre-release")
    bare.run(f"{FIND}\ntest /run/found/config.h -ef {nodes.tree()}/config.h")
    bare.run(layouts.change_lnet(f"/lib/modules/$RELEASE/{layouts.DEB_MODULES}/lnet.ko"))
    assert "cannot find" in bare.error(FIND)


def test_a_tree_of_another_user_is_passed_over(bare: Node) -> None:
    bare.run(f"""
        {layouts.kmod()}
        cp -a {layouts.parts()} ~/lustre
        install -D ~/lustre/modules/lnet.ko ~/lustre/lnet/lnet/lnet.ko
        {FIND}
    """)
    try:
        os.chown(bare.folder / "home/lustre", 1, -1)
    except OSError:
        pytest.skip("only root can give a folder away")
    error = bare.error(FIND)
    os.chown(bare.folder / "home/lustre", 0, -1)
    assert "belongs to another user" in error


def test_the_stack_follows_the_c_driver_that_is_installed(node: Node) -> None:
    # A make that only says what it was asked for.
    arguments = """
        printf '#!/bin/sh\\necho "error: $*"; exit 1\\n' >/usr/local/bin/make
        chmod +x /usr/local/bin/make
        scripts/node/build
    """
    assert "OFED=" not in node.error(arguments)
    node.run(f"""
        cd /lib/modules/$RELEASE/{layouts.RPM_MODULES}
        mv ko2iblnd.ko in-kernel-ko2iblnd.ko
        ln -s in-kernel-ko2iblnd.ko ko2iblnd.ko
    """)
    assert "OFED=none" in node.error(arguments)


def test_the_rdma_stack_is_lustres(bare: Node) -> None:
    stack = "/usr/src/ofa_kernel/default"
    find = f"{FIND} 2>/dev/null\nscripts/find-ofed /run/found"
    bare.run(layouts.dkms())
    assert bare.run(find) == "none\n"
    bare.run(f"""
        sed -i -E "s|^((EXT_)?O2IBPATH)=.*|\\1='{stack}'|; /^EXTERNAL_KO2IBLND_TRUE/s/#//" \
            /var/lib/dkms/lustre-client/kernel-*/log/config.log
    """)
    assert "mlnx-ofa_kernel-devel" in bare.error(find)
    bare.run(f"mkdir -p {stack}/include/rdma")
    bare.run(f"touch {stack}/Module.symvers {stack}/include/rdma/ib_verbs.h")
    assert bare.run(find) == f"{stack}\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"LUSTRE=/srv/$kernelver\n", "'/srv/{release}' is not a folder"),
        (b"\xef\xbb\xbfLUSTRE=/srv/tree\r\n# note\r\n", "'/srv/tree' is not a folder"),
        (b"# note\rLUSTRE=/srv/tree\r", "'/srv/tree' is not a folder"),
        ("LUSTRE=/srv/tree\n".encode("utf-16"), "save it as UTF-8"),
        (b"LUSTRE = /srv/tree\n", f"{SETTINGS} is not valid shell text"),
        (b'LUSTRE="/srv/tree\n', f"{SETTINGS} is not valid shell text"),
        (b"KDIR=/srv/linux\n", "/srv/linux has no kernel headers"),
        (b"RUSTC=/srv/rustc\n", "there is no /srv/rustc"),
        (b"RUSTC='$(shell false)'\n", "special to the shell"),
    ],
    ids=["kernelver", "windows", "cr", "utf-16", "spaces", "quote", "kdir", "rustc", "dollar"],
)
def test_settings(node: Node, content: bytes, cause: str) -> None:
    node.write_settings(content)
    assert cause.format(release=nodes.release()) in node.error("make install")


def test_a_variable_overrides_the_settings(node: Node) -> None:
    node.write_settings(b"LUSTRE=/srv/settings\n")
    assert "'/srv/argument'" in node.error("make install LUSTRE=/srv/argument")


def test_packages_need_no_network(node: Node) -> None:
    output = node.run("make deb rpm")
    assert output.count("o2ib-doctor is not packaged") == 2
    for package in ("dkms_*.deb", "dkms-*.rpm", "modules-*.deb", "modules-*.rpm"):
        assert len(list(nodes.checkout().glob(f"build/ko2iblnd-rust-{package}"))) == 1


@pytest.mark.parametrize(
    ("kind", "install"), [("deb", "dpkg --install"), ("rpm", "rpm --install --nodeps")]
)
def test_a_binary_package_keeps_its_signature(node: Node, kind: str, install: str) -> None:
    node.run(make_key("/var/lib/dkms/mok.key", "/var/lib/dkms/mok.pub", "builder"))
    node.run(f"make {kind}\n{install} build/ko2iblnd-rust-modules-*.{kind}")
    assert node.uses_ours()
    assert node.driver("signer") == "builder"


def test_lustre_of_an_earlier_kernel_under_weak_updates(node: Node) -> None:
    earlier = "0" + nodes.release()[1:]
    node.run(f"""
        mkdir -p /lib/modules/{earlier} /lib/modules/$RELEASE/weak-updates
        mv /lib/modules/$RELEASE/extra /lib/modules/{earlier}
        LC_ALL=C sed -i 's/vermagic=./vermagic=0/' /lib/modules/{earlier}/{layouts.RPM_MODULES}/*
        ln -s /lib/modules/{earlier}/{layouts.RPM_MODULES}/* /lib/modules/$RELEASE/weak-updates
        depmod $RELEASE
        make install
    """)
    assert node.uses_ours()
