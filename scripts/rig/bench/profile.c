// SPDX-License-Identifier: GPL-2.0
/*
 * A QEMU plugin that charges each instruction of a one-CPU x86-64 guest's kernel to an account.
 * profile.py gives it ranges of addresses, and reads the counts, through a shared file.
 *
 * Code in a range is charged to that range's account, and so is all that it calls outside any
 * range. The stack pointer shows when it has returned. What is left, such as a worker's
 * scheduling, goes to the module that last ran on that stack.
 */

#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Version 4 of QEMU's interface, whose header Debian does not ship, and what that uses of GLib. */
int qemu_plugin_version = 4;
struct array { void *data; unsigned int len; };
struct reg { void *handle; const char *name, *feature; };
enum { READS_REGISTERS = 1 };
void qemu_plugin_register_vcpu_init_cb(uint64_t id, void (*)(uint64_t, unsigned int));
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t, void *));
void qemu_plugin_register_vcpu_tb_exec_cb(void *tb, void (*)(unsigned int, void *), int, void *);
uint64_t qemu_plugin_tb_vaddr(const void *tb);
size_t qemu_plugin_tb_n_insns(const void *tb);
struct array *qemu_plugin_get_registers(void);
int qemu_plugin_read_register(void *handle, struct array *bytes);
struct array *g_byte_array_new(void);

#define KERNEL_TEXT 0xffffffff80000000
#define THREAD_SIZE 16384
#define ACCOUNTS 3
#define RANGES 256
#define BLOCKS (1 << 20)
#define STACKS (1 << 16)
#define FRAMES 16

struct range { uint64_t start, end, account, is_module; };

/* profile.py has the same layout. */
static struct {
	/* 0 until there are ranges, and different whenever they have changed. */
	uint64_t generation;
	uint64_t blocks_used;
	struct range ranges[RANGES];
	struct { uint64_t address, counts[ACCOUNTS]; } blocks[BLOCKS];
} *shared;

/* The rest of what is known of each of those translated blocks. */
static struct block {
	uint64_t instructions, generation;
	const struct range *range;
} blocks[BLOCKS];

static struct stack {
	uint64_t account;
	unsigned int depth;
	struct frame { uint64_t pointer; const struct range *range; } frames[FRAMES];
} stacks[STACKS];

static void *stack_pointer;
static struct array *value;

static const struct range *range_of(uint64_t address)
{
	for (const struct range *range = shared->ranges; range < shared->ranges + RANGES; range++)
		if (range->start <= address && address < range->end)
			return range;
	return NULL;
}

static uint64_t account_of(const struct range *range, uint64_t pointer)
{
	struct stack *stack = &stacks[pointer / THREAD_SIZE % STACKS];

	while (stack->depth && pointer > stack->frames[stack->depth - 1].pointer)
		stack->depth--;
	if (range && !stack->depth && range->is_module)
		stack->account = range->account;
	if (range && stack->depth < FRAMES &&
	    (!stack->depth || stack->frames[stack->depth - 1].range->account != range->account))
		stack->frames[stack->depth++] = (struct frame){ pointer, range };
	return stack->depth ? stack->frames[stack->depth - 1].range->account : stack->account;
}

static void execute(unsigned int cpu, void *data)
{
	struct block *block = data;
	size_t index = block - blocks;
	uint64_t pointer;

	if (!shared->generation)
		return;
	if (block->generation != shared->generation) {
		block->generation = shared->generation;
		block->range = range_of(shared->blocks[index].address);
	}
	value->len = 0;
	qemu_plugin_read_register(stack_pointer, value);
	memcpy(&pointer, value->data, sizeof(pointer));
	shared->blocks[index].counts[account_of(block->range, pointer)] += block->instructions;
}

static void translate(uint64_t id, void *tb)
{
	uint64_t address = qemu_plugin_tb_vaddr(tb), index = shared->blocks_used;

	if (address < KERNEL_TEXT || index == BLOCKS)
		return;
	shared->blocks[index].address = address;
	shared->blocks_used++;
	blocks[index].instructions = qemu_plugin_tb_n_insns(tb);
	qemu_plugin_register_vcpu_tb_exec_cb(tb, execute, READS_REGISTERS, &blocks[index]);
}

static void find_stack_pointer(uint64_t id, unsigned int cpu)
{
	struct array *registers = qemu_plugin_get_registers();
	const struct reg *all = registers->data;

	for (unsigned int i = 0; i < registers->len; i++)
		if (!strcmp(all[i].name, "rsp"))
			stack_pointer = all[i].handle;
	value = g_byte_array_new();
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
	int file = argc ? open(argv[0] + strlen("shared="), O_RDWR | O_CREAT | O_TRUNC, 0600) : -1;

	if (file < 0 || ftruncate(file, sizeof(*shared)))
		return -1;
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	close(file);
	if (shared == MAP_FAILED)
		return -1;
	qemu_plugin_register_vcpu_init_cb(id, find_stack_pointer);
	qemu_plugin_register_vcpu_tb_trans_cb(id, translate);
	return 0;
}
