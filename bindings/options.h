/* SPDX-License-Identifier: GPL-2.0 */

#ifndef O2IB_OPTIONS_H
#define O2IB_OPTIONS_H

/* As in this release's C driver: LNet's choice, until LNet came to ask the driver instead. */
#if defined(O2IB_LNET) && !defined(O2IB_HAVE_lnd_get_timeout)
#define O2IB_TIMEOUT 0
#else
#define O2IB_TIMEOUT 50
#endif

/* Name, type, default, mode and description of each plain module option. */
#define O2IB_OPTIONS(X)								\
	X(service, int, 987, 0444, "RDMA CM port to listen on and to dial")	\
	X(cksum, int, 0, 0644, "non-zero: checksum the messages sent")		\
	X(timeout, int, O2IB_TIMEOUT, 0644, "seconds that a message may take; 0: LNet's choice") \
	X(nscheds, int, 0, 0444, "no effect")		\
	X(conns_per_peer, uint, 1, 0444, "connections dialled to each peer")	\
	X(ntx, int, 512, 0444, "no effect")					\
	X(credits, int, 256, 0444, "sends in flight on an interface")		\
	X(peer_credits, int, 8, 0444, "sends in flight to one peer")		\
	X(peer_credits_hiw, int, 0, 0444, "credits owed before a NOOP returns them") \
	X(peer_buffer_credits, int, 0, 0444, "router buffers for one peer")	\
	X(peer_timeout, int, 180, 0444, "seconds of silence before LNet takes a peer for dead") \
	X(ipif_name, charp, "ib0", 0444, "interface for a network that names none") \
	X(retry_count, int, 5, 0644, "retransmissions when nothing is acknowledged") \
	X(rnr_retry_count, int, 6, 0644, "retransmissions when the receiver is not ready") \
	X(keepalive, int, 100, 0644, "idle seconds before a NOOP; 0: never")	\
	X(ib_mtu, int, 0, 0444, "path MTU: 256, 512, 1024, 2048 or 4096; 0: the path's own") \
	X(concurrent_sends, int, 0, 0444, "uncompleted sends on a connection")	\
	X(use_fastreg_gaps, int, 0, 0444, "non-zero: register buffers with gaps, if the device can") \
	X(map_on_demand, int, 1, 0444, "2 to 256: fragments offered when dialling") \
	X(fmr_pool_size, int, 512, 0444, "dirty regions that the FMR pool keeps")	\
	X(fmr_flush_trigger, int, 384, 0444, "dirty regions that make the FMR pool flush") \
	X(fmr_cache, int, 1, 0444, "non-zero: the FMR pool reuses registrations")			\
	X(dev_failover, int, 0, 0444, "non-zero: follow a bond to another RDMA device") \
	X(require_privileged_port, int, 0, 0644, "non-zero: refuse peers that dial from port 1024 or above") \
	X(use_privileged_port, int, 1, 0644, "non-zero: dial from a port below 1024") \
	X(wrq_sge, uint, 2, 0444, "gather elements in one RDMA write")	\
	X(use_fmr_pool, int, 0, 0444, "non-zero: cache source regions, and invalidate them in batches") \
	X(remote_invalidation, int, 1, 0444, "non-zero: the message that ends a transfer closes its sink, if the peer agrees")

#include <linux/types.h>

typedef char *charp;

struct o2ib_options {
#define O2IB_FIELD(name, type, value, mode, text) type name;
	O2IB_OPTIONS(O2IB_FIELD)
	int tos;
};

extern struct o2ib_options o2ib_options;

#endif
