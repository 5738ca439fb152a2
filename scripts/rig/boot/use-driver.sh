#!/bin/sh
# Chooses the driver that `modprobe ko2iblnd` loads.
die() {
    echo "use-driver: $*" >&2
    exit 1
}

[ "$*" = rust ] || [ "$*" = c ] || die "usage: use-driver rust|c"
[ ! -d /sys/module/ko2iblnd ] || die "unload ko2iblnd first"
if [ -f "/opt/rig/drivers/$1.ko" ]; then
    ln -sf "$1.ko" /opt/rig/drivers/chosen.ko
elif [ "$1" = c ]; then
    die "the C driver needs a Lustre tree"
fi
