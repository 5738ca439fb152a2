// SPDX-License-Identifier: GPL-2.0
/*
 * Checks that maps, syncs and unmaps pair up, which Soft-RoCE does not need. The device gets a
 * copy of each message buffer, as behind swiotlb, so a missing sync also gives wrong bytes.
 */

#include <linux/xarray.h>

#include "faults.h"

struct mapping {
	enum dma_data_direction direction;
	/* Bytes of a buffer, or entries of a list. */
	size_t size;
	/* Only for a buffer. */
	void *memory, *copy;
	bool device_owns;
};

/* By a buffer's DMA address, or a list's own. */
static DEFINE_XARRAY(mappings);

static atomic_t mapped, merged;
module_param_named(mapped, mapped.counter, int, 0400);
module_param_named(merged, merged.counter, int, 0400);

/* Whether to join adjacent pages, as an IOMMU does. */
static bool merge;
module_param(merge, bool, 0600);

static struct mapping *add(unsigned long key, size_t size, enum dma_data_direction direction)
{
	struct mapping *mapping = kzalloc(sizeof(*mapping), GFP_NOIO | __GFP_NOFAIL);

	*mapping = (struct mapping){ .direction = direction, .size = size, .device_owns = true };
	WARN(xa_insert(&mappings, key, mapping, GFP_NOIO | __GFP_NOFAIL), "mapped twice");
	atomic_inc(&mapped);
	return mapping;
}

static struct mapping *find(unsigned long key, size_t size, enum dma_data_direction direction)
{
	struct mapping *mapping = xa_load(&mappings, key);
	bool sound = mapping && mapping->direction == direction && size <= mapping->size;

	return WARN(!sound, "no mapping of that size and direction") ? NULL : mapping;
}

static void remove(unsigned long key, size_t size, enum dma_data_direction direction)
{
	struct mapping *mapping = find(key, size, direction);

	if (!mapping)
		return;
	WARN(size != mapping->size, "unmapped %zu of %zu", size, mapping->size);
	xa_erase(&mappings, key);
	kfree(mapping->copy);
	kfree(mapping);
	atomic_dec(&mapped);
}

void check_device_owns(u64 address)
{
	struct mapping *mapping = xa_load(&mappings, address);

	WARN(!mapping || !mapping->device_owns, "posted a buffer that the device does not own");
}

void check_cpu_address(u64 address)
{
	WARN(xa_load(&mappings, address), "gave a DMA address for inline data");
}

WRAP(u64, c_ib_dma_map_single, struct ib_device *device, void *memory, size_t len,
     enum dma_data_direction direction)
{
	struct mapping *mapping;
	void *copy;

	/* This is the last step in making a message buffer, and the only one that is just theirs. */
	if (fails("allocate") || fails("buffer"))
		return DMA_MAPPING_ERROR;
	copy = kmemdup(memory, len, GFP_NOIO | __GFP_NOFAIL);
	mapping = add((unsigned long)copy, len, direction);
	mapping->memory = memory;
	mapping->copy = copy;
	return ib_dma_map_single(device, copy, len, direction);
}

WRAP(int, c_ib_dma_mapping_error, struct ib_device *device, u64 address)
{
	return address == DMA_MAPPING_ERROR ? -ENOMEM : 0;
}

WRAP(void, c_ib_dma_unmap_single, struct ib_device *device, u64 address, size_t len,
     enum dma_data_direction direction)
{
	remove(address, len, direction);
}

WRAP(void, c_ib_dma_sync_single_for_cpu, struct ib_device *device, u64 address, size_t len,
     enum dma_data_direction direction)
{
	struct mapping *mapping = find(address, len, direction);

	if (!mapping)
		return;
	WARN(!mapping->device_owns, "synced for the CPU twice");
	mapping->device_owns = false;
	if (direction != DMA_TO_DEVICE)
		memcpy(mapping->memory, mapping->copy, len);
}

WRAP(void, c_ib_dma_sync_single_for_device, struct ib_device *device, u64 address, size_t len,
     enum dma_data_direction direction)
{
	struct mapping *mapping = find(address, len, direction);

	if (!mapping)
		return;
	mapping->device_owns = true;
	if (direction != DMA_FROM_DEVICE)
		memcpy(mapping->copy, mapping->memory, len);
}

static int join_adjacent(struct scatterlist *list, int count)
{
	struct scatterlist *last = list, *entry;
	int i, segments = 1;

	for_each_sg(sg_next(list), entry, count - 1, i) {
		if (sg_dma_address(last) + sg_dma_len(last) == sg_dma_address(entry)) {
			sg_dma_len(last) += sg_dma_len(entry);
			atomic_inc(&merged);
		} else {
			last = sg_next(last);
			sg_dma_address(last) = sg_dma_address(entry);
			sg_dma_len(last) = sg_dma_len(entry);
			segments++;
		}
	}
	return segments;
}

WRAP(int, c_ib_dma_map_sg, struct ib_device *device, struct scatterlist *list, int count,
     enum dma_data_direction direction)
{
	sleep_if_held("map");
	if (fails("map") || !__real_c_ib_dma_map_sg(device, list, count, direction))
		return 0;
	add((unsigned long)list, count, direction);
	return merge ? join_adjacent(list, count) : count;
}

WRAP(void, c_ib_dma_unmap_sg, struct ib_device *device, struct scatterlist *list, int count,
     enum dma_data_direction direction)
{
	sleep_if_held("unmap");
	remove((unsigned long)list, count, direction);
	__real_c_ib_dma_unmap_sg(device, list, count, direction);
}

WRAP(int, ib_map_mr_sg, struct ib_mr *mr, struct scatterlist *list, int count,
     unsigned int *offset, unsigned int page_size)
{
	/* A landing area's pages are mapped one by one. */
	WARN(!xa_load(&mappings, (unsigned long)list) && !xa_load(&mappings, sg_dma_address(list)),
	     "loaded a region from an unmapped list");
	return __real_ib_map_mr_sg(mr, list, count, offset, page_size) - fails("load");
}
