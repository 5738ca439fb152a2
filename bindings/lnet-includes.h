/* SPDX-License-Identifier: GPL-2.0 */
/* LNet's headers, wherever the release keeps them. */

#if __has_include(<linux/libcfs/libcfs.h>)
#include <linux/libcfs/libcfs.h>
#else
#include <libcfs/libcfs.h>
#endif

#if __has_include(<linux/lnet/lib-lnet.h>)
#include <linux/lnet/lib-lnet.h>
#include <linux/lnet/lnet_rdma.h>
#else
#include <lnet/lib-lnet.h>
#include <lnet/lnet_rdma.h>
#endif
