# shellcheck shell=bash disable=SC2034,SC2154 # scripts/package/build says what these names mean.
# The package of the built module, for one kernel release and one build of Lustre.

scripts/node/build
module=build/node/ko2iblnd.ko
release=$(module_release "$module")
files=/usr/lib/$name/$release

package=$name-modules-$(tr 'A-Z_' 'a-z-' <<<"$release")
machine=${CROSS_COMPILE:+${ARCH:-}}
summary="LNet over InfiniBand, RoCE and Omni-Path, in Rust (Linux $release)"
description="A replacement for Lustre's ko2iblnd module, for LNet $(modinfo -F lnet "$module").
The C module stays in place, and is used again once this is removed."
deb_fields=("Section: kernel" "Depends: kmod" "Recommends: o2ib-doctor" "Conflicts: $name-dkms")
rpm_tags=("Requires: kmod" "Recommends: o2ib-doctor" "Conflicts: $name-dkms" "AutoReqProv: no")
after_install="$files/install add $files/ko2iblnd.ko"
before_remove="$files/install remove $release"
own_folders=("${files%/*}")

stage() {
    install -D -m 644 "$module" "$root$files/ko2iblnd.ko"
    (cd scripts && cp --parents install node/{common.sh,load} "$root$files")
    cp Documentation/switching.md "$docs"
    cp COPYING "$docs/copyright"
}
