#!/bin/sh
# Chooses the driver that `modprobe ko2iblnd` loads, and the generator that goes with it.
die() {
    echo "use-driver: $*" >&2
    exit 1
}

cd /opt/rig || exit
case $#:$1 in
1:chosen | [!1]*) die "usage: use-driver rust|c|base" ;;
esac
# Lustre 2.16 gives its module a prefix.
! grep -qE '^(in_kernel_)?ko2iblnd ' /proc/modules || die "unload ko2iblnd first"
if [ ! -f "drivers/$1.ko" ] && [ ! -f "generators/$1.ko" ]; then
    case $1 in
    c) die "the C driver needs a Lustre tree" ;;
    base) die "only a guest that was booted as base has that driver" ;;
    *) die "usage: use-driver rust|c|base" ;;
    esac
fi
ln -sf "$1.ko" drivers/chosen.ko
if [ -f "generators/$1.ko" ]; then generator=$1; else generator=rust; fi
ln -sf "$generator.ko" generators/chosen.ko
