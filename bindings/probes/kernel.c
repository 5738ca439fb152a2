// SPDX-License-Identifier: GPL-2.0
/* What the kernel and its RDMA stack have. scripts/kbuild/probe says how this is read. */

#include <rdma/ib_verbs.h>

#line 1 "have_kernel_cap_flags"
size_t have_kernel_cap_flags = __builtin_offsetof(struct ib_device_attr, kernel_cap_flags);
#line 1 "have_wq_percpu"
int have_wq_percpu = WQ_PERCPU;
#line 1 "have_signed_char"
_Static_assert((char)-1 < 0, "");
