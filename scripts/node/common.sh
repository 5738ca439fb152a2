# shellcheck shell=bash
# What the scripts that look at a node share.

PATH=$PATH:/usr/sbin:/sbin
name=ko2iblnd-rust

die() { echo "error: $*" >&2; exit 1; }
say() { echo "$name: $*" >&2; }

# Takes a program, and the Debian and RPM packages that have it.
need() {
    command -v "$1" >/dev/null || die "$1 is missing; install $2 (Debian) or $3 (RPM)"
}

is_node() { [[ -e /etc/default/$name ]] || grep -qs '/lnet\.ko' /dev/null /lib/modules/*/modules.dep; }

# The file that modprobe loads for the module $2 on kernel $1.
module_path() { modinfo -k "$1" -n "$2" 2>/dev/null; }

module_release() { modinfo -F vermagic "$1" 2>/dev/null | cut -d' ' -f1 | grep .; }

# What the driver compares when it loads.
lnet_identity() { echo "$(modinfo -F version "$1") $(modinfo -F srcversion "$1")"; }

# Lustre puts its C driver beside the lnet.ko in $1.
c_driver() { compgen -G "${1%/*}/ko2iblnd.ko*"; }
