# SPDX-License-Identifier: GPL-2.0
#
# Turns the list in src/proto/options/list.rs into calls of C macros. For sed -nE.

s/^ +(\w+): (\w+) = (-?[0-9]+), 0o([0-7]+), (".*");$/O2IB_OPTION(\1, \2, \3, 0\4, \5)/
s/^O2IB_OPTION\(tos,/O2IB_TOS(tos,/
s/^(O2IB_OPTION\(timeout, int, )[0-9]+/\1O2IB_TIMEOUT/
/^O2IB_/p
