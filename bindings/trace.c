// SPDX-License-Identifier: GPL-2.0
/* Tracepoints can be defined only in C. */

#include "trace.h"

#define CREATE_TRACE_POINTS
#include "events.h"

void c_trace_connection(u64 peer, u32 qp, const struct o2ib_text *state, const struct o2ib_text *cause)
{
	trace_o2ib_connection(peer, qp, state, cause);
}

void c_trace_message(u64 peer, bool sent, const struct o2ib_text *kind, u8 credits, u32 len)
{
	trace_o2ib_message(peer, sent, kind, credits, len);
}

void c_trace_region(const struct o2ib_text *action, u32 key, u32 len)
{
	trace_o2ib_region(action, key, len);
}

void c_trace_error(u64 peer, u32 qp, const struct o2ib_text *verb, const struct o2ib_text *status, u32 vendor)
{
	trace_o2ib_error(peer, qp, verb, status, vendor);
}
