// SPDX-License-Identifier: GPL-2.0
/* When to fail or to sleep, and the allocations that can. */

#include <linux/delay.h>

#include "faults.h"

static DEFINE_SPINLOCK(lock);

/* After `skip` passes, `fail` fails once; then every `period` passes, unless that is 0. */
static char fail[32];
static unsigned int skip, period, failures;
module_param_string(fail, fail, sizeof(fail), 0600);
module_param(skip, uint, 0600);
module_param(period, uint, 0600);
module_param(failures, uint, 0600);

/* After `hold_skip` passes, one task sleeps at `hold` until that changes. Others go on. */
static char hold[32];
static unsigned int hold_skip, held;
module_param_string(hold, hold, sizeof(hold), 0600);
module_param(hold_skip, uint, 0600);
module_param(held, uint, 0400);

/* The longest queue that the device makes, whatever it advertises. */
static unsigned int longest_queue = UINT_MAX;
module_param(longest_queue, uint, 0600);

/* Whether the device passes for one of HiSilicon's. */
static bool is_hns;
module_param(is_hns, bool, 0600);

bool fails(const char *point)
{
	unsigned long flags;
	bool now;

	spin_lock_irqsave(&lock, flags);
	now = sysfs_streq(fail, point) && !skip--;
	if (now) {
		/* With no period, this wraps to never. */
		skip = period - 1;
		failures++;
	}
	spin_unlock_irqrestore(&lock, flags);
	return now;
}

void sleep_if_held(const char *point)
{
	might_sleep();
	spin_lock_irq(&lock);
	if (sysfs_streq(hold, point) && !hold_skip--) {
		held++;
		while (sysfs_streq(hold, point)) {
			spin_unlock_irq(&lock);
			msleep(20);
			spin_lock_irq(&lock);
		}
		held--;
	}
	spin_unlock_irq(&lock);
}

#ifdef O2IB_STANDALONE
WRAP(void *, c_kmalloc_node, size_t size, gfp_t flags, int node)
{
	return size && fails("allocate") ? NULL : __real_c_kmalloc_node(size, flags, node);
}

WRAP(void *, c_kvmalloc_node, size_t size, gfp_t flags, int node)
{
	return size && fails("allocate") ? NULL : __real_c_kvmalloc_node(size, flags, node);
}
#else
WRAP(void *, rust_helper_krealloc_node_align, const void *old, size_t size, unsigned long align,
     gfp_t flags, int node)
{
	if (size && fails("allocate"))
		return NULL;
	return __real_rust_helper_krealloc_node_align(old, size, align, flags, node);
}

WRAP(void *, rust_helper_kvrealloc_node_align, const void *old, size_t size, unsigned long align,
     gfp_t flags, int node)
{
	if (size && fails("allocate"))
		return NULL;
	return __real_rust_helper_kvrealloc_node_align(old, size, align, flags, node);
}
#endif

WRAP(struct page *, c_alloc_zeroed_page, int node)
{
	sleep_if_held("page");
	return __real_c_alloc_zeroed_page(node);
}

WRAP(struct workqueue_struct *, c_alloc_workqueue, const char *name, unsigned int flags)
{
	return fails("allocate") ? NULL : __real_c_alloc_workqueue(name, flags);
}

WRAP(struct cred *, c_prepare_creds, void)
{
	return fails("allocate") ? NULL : __real_c_prepare_creds();
}

WRAP(struct rdma_cm_id *, c_rdma_create_id, struct net *net, rdma_cm_event_handler handler,
     void *context)
{
	return fails("allocate") ? ERR_PTR(-ENOMEM) : __real_c_rdma_create_id(net, handler, context);
}

WRAP(enum rdma_driver_id, c_ib_driver_id, const struct ib_device *device)
{
	return is_hns ? RDMA_DRIVER_HNS : __real_c_ib_driver_id(device);
}

WRAP(struct ib_pd *, c_ib_alloc_pd, struct ib_device *device)
{
	return fails("allocate") ? ERR_PTR(-ENOMEM) : __real_c_ib_alloc_pd(device);
}

WRAP(struct ib_cq *, c_ib_create_cq, struct ib_device *device, ib_comp_handler handler,
     void *context, int entries, int vector)
{
	if (fails("allocate"))
		return ERR_PTR(-ENOMEM);
	return __real_c_ib_create_cq(device, handler, context, entries, vector);
}

WRAP(int, rdma_create_qp, struct rdma_cm_id *id, struct ib_pd *pd, struct ib_qp_init_attr *attr)
{
	if (fails("allocate") || max(attr->cap.max_send_wr, attr->cap.max_recv_wr) > longest_queue)
		return -ENOMEM;
	return __real_rdma_create_qp(id, pd, attr);
}

WRAP(struct ib_mr *, ib_alloc_mr, struct ib_pd *pd, enum ib_mr_type type, u32 pages)
{
	sleep_if_held("region");
	if (fails("allocate") || fails("region"))
		return ERR_PTR(-ENOMEM);
	return __real_ib_alloc_mr(pd, type, pages);
}

WRAP(int, rdma_disconnect, struct rdma_cm_id *id)
{
	sleep_if_held("disconnect");
	return __real_rdma_disconnect(id);
}

/* The region goes anyway, so that the test leaves nothing on the device. */
WRAP(int, c_ib_dereg_mr, struct ib_mr *mr)
{
	sleep_if_held("destroy-region");
	return __real_c_ib_dereg_mr(mr) ?: fails("destroy-region") ? -ENOMEM : 0;
}
