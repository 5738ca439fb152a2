// SPDX-License-Identifier: GPL-2.0
/* Posts that fail, and completions that make no sense. */

#include "faults.h"

static void (*real_done)(struct ib_cq *cq, struct ib_wc *wc);

static void done(struct ib_cq *cq, struct ib_wc *wc)
{
	struct ib_wc odd = *wc;
	bool sent = wc->opcode != IB_WC_RECV;

	if (wc->status != IB_WC_SUCCESS)
		return real_done(cq, wc);
	/* All that a driver sees of a poll that fails. */
	if (sent && fails("completion-lost"))
		return;
	if (fails("completion-nameless"))
		odd.wr_cqe = NULL;
	real_done(cq, &odd);
	if (fails(sent ? "send-completes-twice" : "receive-completes-twice"))
		real_done(cq, wc);
}

static void intercept(struct ib_cqe *entry)
{
	if (entry->done != done) {
		real_done = entry->done;
		entry->done = done;
	}
}

static const char *point_of(const struct ib_send_wr *wr)
{
	switch (wr->opcode) {
	case IB_WR_LOCAL_INV:
		return "post-invalidate";
	case IB_WR_REG_MR:
		return "post-register";
	case IB_WR_RDMA_WRITE:
		return "post-write";
	default:
		return "post-send";
	}
}

/* As on a real device, the requests before the one that fails still run. */
WRAP(int, c_ib_post_send, struct ib_qp *qp, struct ib_send_wr *first)
{
	int status = 0;

	for (struct ib_send_wr **wr = &first; *wr; wr = &(*wr)->next) {
		if (fails(point_of(*wr))) {
			*wr = NULL;
			status = -EIO;
			break;
		}
		intercept((*wr)->wr_cqe);
		if ((*wr)->opcode == IB_WR_SEND || (*wr)->opcode == IB_WR_SEND_WITH_INV)
			check_device_owns((*wr)->sg_list->addr);
	}
	if (first)
		status = __real_c_ib_post_send(qp, first) ?: status;
	return fails("post-runs-anyway") ? -EIO : status;
}

WRAP(int, c_ib_post_recv, struct ib_qp *qp, struct ib_recv_wr *wr)
{
	intercept(wr->wr_cqe);
	check_device_owns(wr->sg_list->addr);
	return fails("post-receive") ? -EIO : __real_c_ib_post_recv(qp, wr);
}
