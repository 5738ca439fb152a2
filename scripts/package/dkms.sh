# shellcheck shell=bash disable=SC2034,SC2154 # scripts/package/build says what these names mean.
# The package that DKMS builds for each kernel.

sources=/usr/src/$name-$version

package=$name-dkms
portable=yes
summary="LNet over InfiniBand, RoCE and Omni-Path, in Rust (DKMS source)"
description="A replacement for Lustre's ko2iblnd module, built for each kernel and its Lustre.
The C module stays in place, and is used again once this is removed."
deb_fields=("Section: kernel" "Depends: dkms, make, kmod, rustc, rust-src, bindgen" "Recommends: o2ib-doctor")
# The Rust tools are not under the same names in every distribution, and often come from rustup.
rpm_tags=("Requires: dkms, gcc, make, kmod" "Recommends: rust, rust-src, bindgen-cli, o2ib-doctor")
watched=(/lib/modules /usr/lib/modules /usr/src)
after_install="$sources/scripts/package/dkms/refresh"
before_remove="[ -z \"\$(dkms status $name/$version)\" ] || dkms remove $name/$version --all"
own_folders=("$sources")

stage() {
    mkdir -p "$root$sources"
    cp -r --parents Kbuild Makefile bindings src \
        scripts/{buildroot,check-trees,find-ofed,install,kbuild,node,package/dkms,packaging.mk} "$root$sources"
    rm -r "$root$sources/"{src/doctor,scripts/package/dkms/dkms.conf}
    sed "s/@VERSION@/$version/" scripts/package/dkms/dkms.conf >"$root$sources/dkms.conf"
    cp -r README.md Documentation "$docs"
    cp COPYING "$docs/copyright"
}
