// SPDX-License-Identifier: GPL-2.0

/*
 * What bindgen cannot reach: inline functions, macros and static declarations.
 * Each c_NAME stands for NAME. This file is also bindgen's input.
 */

#include <linux/types.h>

#include "options.h"
#include "sys.h"
#include "os.h"
#include "rdma.h"
#include "trace.h"
#ifdef O2IB_LNET
#include "lnet.h"
#endif
#ifdef O2IB_STANDALONE
#include "standalone.h"
#endif

MODULE_INFO(backend, O2IB_BACKEND);
#ifdef O2IB_LNET
MODULE_INFO(lnet, O2IB_LNET_BUILD);
#endif
