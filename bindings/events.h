/* SPDX-License-Identifier: GPL-2.0 */
/* The trace events. The tracing core reads this file many times over. */

#undef TRACE_SYSTEM
#ifdef O2IB_LNET
#define TRACE_SYSTEM ko2iblnd
#else
#define TRACE_SYSTEM o2ib_loadgen
#endif

#if !defined(O2IB_EVENTS_H) || defined(TRACE_HEADER_MULTI_READ)
#define O2IB_EVENTS_H

#include <linux/tracepoint.h>

/* The kernel's macros for a string with a length differ from release to release. */
#define O2IB_TEXT(name) __dynamic_array(char, name, name->len + 1)
#define O2IB_ASSIGN_TEXT(name) (memcpy(__get_str(name), name->bytes, name->len), __get_str(name)[name->len] = 0)
#define O2IB_PEER __field(u32, address) __field(u16, network)
#define O2IB_ASSIGN_PEER (__entry->address = peer, __entry->network = peer >> 32)

TRACE_EVENT(o2ib_connection,
	TP_PROTO(u64 peer, u32 qp, const struct o2ib_text *state, const struct o2ib_text *cause),
	TP_ARGS(peer, qp, state, cause),
	TP_STRUCT__entry(O2IB_PEER __field(u32, qp) O2IB_TEXT(state) O2IB_TEXT(cause)),
	TP_fast_assign(
		O2IB_ASSIGN_PEER;
		__entry->qp = qp;
		O2IB_ASSIGN_TEXT(state);
		O2IB_ASSIGN_TEXT(cause);
	),
	TP_printk("peer=%pI4h@o2ib%u qp=%u state=%s cause=%s", &__entry->address, __entry->network,
		  __entry->qp, __get_str(state), __get_str(cause))
);

TRACE_EVENT(o2ib_message,
	TP_PROTO(u64 peer, bool sent, const struct o2ib_text *kind, u8 credits, u32 len),
	TP_ARGS(peer, sent, kind, credits, len),
	TP_STRUCT__entry(O2IB_PEER __field(bool, sent) __field(u8, credits) __field(u32, len) O2IB_TEXT(kind)),
	TP_fast_assign(
		O2IB_ASSIGN_PEER;
		__entry->sent = sent;
		__entry->credits = credits;
		__entry->len = len;
		O2IB_ASSIGN_TEXT(kind);
	),
	TP_printk("peer=%pI4h@o2ib%u way=%s kind=%s credits=%u len=%u", &__entry->address,
		  __entry->network, __entry->sent ? "sent" : "received", __get_str(kind),
		  __entry->credits, __entry->len)
);

TRACE_EVENT(o2ib_region,
	TP_PROTO(const struct o2ib_text *action, u32 key, u32 len),
	TP_ARGS(action, key, len),
	TP_STRUCT__entry(__field(u32, key) __field(u32, len) O2IB_TEXT(action)),
	TP_fast_assign(
		__entry->key = key;
		__entry->len = len;
		O2IB_ASSIGN_TEXT(action);
	),
	TP_printk("action=%s key=%#x len=%u", __get_str(action), __entry->key, __entry->len)
);

TRACE_EVENT(o2ib_error,
	TP_PROTO(u64 peer, u32 qp, const struct o2ib_text *verb, const struct o2ib_text *status, u32 vendor),
	TP_ARGS(peer, qp, verb, status, vendor),
	TP_STRUCT__entry(O2IB_PEER __field(u32, qp) __field(u32, vendor) O2IB_TEXT(verb) O2IB_TEXT(status)),
	TP_fast_assign(
		O2IB_ASSIGN_PEER;
		__entry->qp = qp;
		__entry->vendor = vendor;
		O2IB_ASSIGN_TEXT(verb);
		O2IB_ASSIGN_TEXT(status);
	),
	TP_printk("peer=%pI4h@o2ib%u qp=%u status=%s vendor=%#x verb=%s", &__entry->address,
		  __entry->network, __entry->qp, __get_str(status), __entry->vendor, __get_str(verb))
);

#endif

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#define TRACE_INCLUDE_FILE events
#include <trace/define_trace.h>
