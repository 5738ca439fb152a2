// SPDX-License-Identifier: GPL-2.0
/* Posts that fail, and completions that make no sense. */

#include "faults.h"

/* No work request has this id. */
#define UNKNOWN_WR_ID 0x7ff00

WRAP(int, c_ib_poll_cq, struct ib_cq *cq, int room, struct ib_wc *wc)
{
	int count = __real_c_ib_poll_cq(cq, room, wc);

	for (int i = 0; i < count; i++) {
		bool sent = wc[i].opcode != IB_WC_RECV;

		if (wc[i].status != IB_WC_SUCCESS)
			continue;
		if (fails("poll"))
			return -EIO;
		if (fails("completion-nameless"))
			wc[i].wr_id = UNKNOWN_WR_ID;
		if (sent && fails("completion-lost")) {
			memmove(&wc[i], &wc[i + 1], (--count - i) * sizeof(*wc));
			i--;
		} else if (count < room && fails(sent ? "send-completes-twice" : "receive-completes-twice")) {
			memmove(&wc[i + 1], &wc[i], (count++ - i) * sizeof(*wc));
			i++;
		}
	}
	return count;
}

WRAP(int, c_ib_req_notify_cq, struct ib_cq *cq)
{
	return fails("arm") ? -EIO : __real_c_ib_req_notify_cq(cq);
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
		if ((*wr)->send_flags & IB_SEND_INLINE)
			check_cpu_address((*wr)->sg_list->addr);
		else if ((*wr)->opcode == IB_WR_SEND || (*wr)->opcode == IB_WR_SEND_WITH_INV)
			check_device_owns((*wr)->sg_list->addr);
	}
	if (first)
		status = __real_c_ib_post_send(qp, first) ?: status;
	return fails("post-runs-anyway") ? -EIO : status;
}

WRAP(int, c_ib_post_recv, struct ib_qp *qp, struct ib_recv_wr *wr)
{
	for (struct ib_recv_wr *each = wr; each && each->num_sge; each = each->next)
		check_device_owns(each->sg_list->addr);
	return fails("post-receive") ? -EIO : __real_c_ib_post_recv(qp, wr);
}
