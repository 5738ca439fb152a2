#!/bin/busybox sh
# shellcheck shell=dash
# The initramfs: lays a tmpfs over the host's read-only root and enters it.
set -e
/bin/busybox --install -s /bin
export PATH=/bin
mkdir -p /host /scratch /guest
for module in /modules/*.ko; do insmod "$module"; done

mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 root /host
mount -t tmpfs tmpfs /scratch
mkdir /scratch/work
cp -a /overlay /scratch/upper
mount -t overlay -o lowerdir=/host,upperdir=/scratch/upper,workdir=/scratch/work overlay /guest

mount -t proc proc /guest/proc
mount -t sysfs sysfs /guest/sys
mount -t debugfs debugfs /guest/sys/kernel/debug
mount -t tracefs tracefs /guest/sys/kernel/tracing
mount -t devtmpfs devtmpfs /guest/dev
ln -s /proc/self/fd /guest/dev/fd
ln -s fd/0 /guest/dev/stdin
ln -s fd/1 /guest/dev/stdout
ln -s fd/2 /guest/dev/stderr
# The host's own module options must not reach the guest.
mount -t tmpfs tmpfs /guest/etc/modprobe.d
cp -a /overlay/etc/modprobe.d /guest/etc
mount -t 9p -o trans=virtio,msize=512000 jobs /guest/opt/rig/jobs
exec switch_root /guest /opt/rig/bin/start
