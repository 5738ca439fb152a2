/* SPDX-License-Identifier: GPL-2.0 */
/* What src/os/trace.rs calls, and trace.c defines. */

#include <linux/types.h>

/* A Rust string, which has no terminator. */
struct o2ib_text {
	const char *bytes;
	size_t len;
};

void c_trace_connection(u64 peer, u32 qp, const struct o2ib_text *state, const struct o2ib_text *cause);
void c_trace_message(u64 peer, bool sent, const struct o2ib_text *kind, u8 credits, u32 len);
void c_trace_region(const struct o2ib_text *action, u32 key, u32 len);
void c_trace_error(u64 peer, u32 qp, const struct o2ib_text *verb, const struct o2ib_text *status, u32 vendor);
