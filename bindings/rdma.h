/* SPDX-License-Identifier: GPL-2.0 */

/* Definitions for src/rdma. Only helpers.c includes this file. */

#include <linux/scatterlist.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_cm.h>
#include <rdma/ib_verbs.h>
#include <rdma/rdma_cm.h>

enum { C_DEVICE_MEM_MGT_EXTENSIONS = IB_DEVICE_MEM_MGT_EXTENSIONS };

#ifdef O2IB_HAVE_kernel_cap_flags
bool c_ib_can_register_gaps(const struct ib_device_attr *attr) { return attr->kernel_cap_flags & IBK_SG_GAPS_REG; }
#else
bool c_ib_can_register_gaps(const struct ib_device_attr *attr) { return attr->device_cap_flags & IB_DEVICE_SG_GAPS_REG; }
#endif

enum rdma_driver_id c_ib_driver_id(const struct ib_device *device) { return device->ops.driver_id; }
bool c_rdma_protocol_iwarp(const struct ib_device *device, u32 port) { return rdma_protocol_iwarp(device, port); }

/* A port's number is a u8 on older kernels. */
u32 c_rdma_port_num(const struct rdma_cm_id *id) { return id->port_num; }

int c_ib_get_cached_port_state(struct ib_device *device, u32 port, enum ib_port_state *state)
{
	return ib_get_cached_port_state(device, port, state);
}

struct rdma_cm_id *c_rdma_create_id(struct net *net, rdma_cm_event_handler handler, void *context)
{
	return rdma_create_id(net, handler, context, RDMA_PS_TCP, IB_QPT_RC);
}

struct ib_pd *c_ib_alloc_pd(struct ib_device *device) { return ib_alloc_pd(device, 0); }
void c_ib_dealloc_pd(struct ib_pd *pd) { ib_dealloc_pd(pd); }
int c_ib_dereg_mr(struct ib_mr *mr) { return ib_dereg_mr(mr); }
void c_ib_update_fast_reg_key(struct ib_mr *mr, u8 key) { ib_update_fast_reg_key(mr, key); }
int c_ib_mtu_enum_to_int(enum ib_mtu mtu) { return ib_mtu_enum_to_int(mtu); }
enum ib_mtu c_ib_mtu_int_to_enum(int mtu) { return ib_mtu_int_to_enum(mtu); }

struct ib_cq *c_ib_create_cq(struct ib_device *device, ib_comp_handler handler, void *context,
			     int entries, int vector)
{
	struct ib_cq_init_attr attr = { .cqe = entries, .comp_vector = vector };

	return ib_create_cq(device, handler, NULL, context, &attr);
}

void c_ib_destroy_cq(struct ib_cq *cq) { ib_destroy_cq(cq); }
int c_ib_poll_cq(struct ib_cq *cq, int count, struct ib_wc *wc) { return ib_poll_cq(cq, count, wc); }
int c_ib_req_notify_cq(struct ib_cq *cq) { return ib_req_notify_cq(cq, IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS); }

int c_ib_post_send(struct ib_qp *qp, const struct ib_send_wr *wr) { return ib_post_send(qp, wr, NULL); }
int c_ib_post_recv(struct ib_qp *qp, const struct ib_recv_wr *wr) { return ib_post_recv(qp, wr, NULL); }

u64 c_ib_dma_map_single(struct ib_device *device, void *memory, size_t len, enum dma_data_direction dir)
{
	return ib_dma_map_single(device, memory, len, dir);
}

int c_ib_dma_mapping_error(struct ib_device *device, u64 address)
{
	return ib_dma_mapping_error(device, address);
}

void c_ib_dma_unmap_single(struct ib_device *device, u64 address, size_t len, enum dma_data_direction dir)
{
	ib_dma_unmap_single(device, address, len, dir);
}

void c_ib_dma_sync_single_for_cpu(struct ib_device *device, u64 address, size_t len,
				  enum dma_data_direction dir)
{
	ib_dma_sync_single_for_cpu(device, address, len, dir);
}

void c_ib_dma_sync_single_for_device(struct ib_device *device, u64 address, size_t len,
				     enum dma_data_direction dir)
{
	ib_dma_sync_single_for_device(device, address, len, dir);
}

int c_ib_dma_map_sg(struct ib_device *device, struct scatterlist *sg, int count, enum dma_data_direction dir)
{
	return ib_dma_map_sg(device, sg, count, dir);
}

void c_ib_dma_unmap_sg(struct ib_device *device, struct scatterlist *sg, int count,
		       enum dma_data_direction dir)
{
	ib_dma_unmap_sg(device, sg, count, dir);
}

void c_sg_set_page(struct scatterlist *sg, struct page *page, unsigned int len, unsigned int offset)
{
	sg_set_page(sg, page, len, offset);
}

void c_sg_set_dma(struct scatterlist *sg, u64 address, unsigned int len)
{
	sg_dma_address(sg) = address;
	sg_dma_len(sg) = len;
}

void c_sg_chain(struct scatterlist *sg, unsigned int count, struct scatterlist *next) { sg_chain(sg, count, next); }
void c_sg_init_marker(struct scatterlist *sg, unsigned int count) { sg_init_marker(sg, count); }
void *c_sg_virt(const struct scatterlist *sg) { return sg_virt((struct scatterlist *)sg); }
u64 c_sg_dma_address(const struct scatterlist *sg) { return sg_dma_address(sg); }
unsigned int c_sg_dma_len(const struct scatterlist *sg) { return sg_dma_len(sg); }
