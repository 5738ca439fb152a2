/* SPDX-License-Identifier: GPL-2.0 */
/* Input for bindgen. */

#include <poll.h>
#include <rdma/rdma_cma.h>
