/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The test build. Its Rust is the same as in the normal build; the linker sends the calls that
 * the wrappers make to the kernel through this folder. Module parameters are its controls.
 */

#include <linux/module.h>
#include <rdma/ib_verbs.h>
#include <rdma/rdma_cm.h>

/* Defines what stands in for NAME. Kbuild looks for this macro; __real_NAME is the original. */
#define WRAP(type, name, ...)			\
	type __real_##name(__VA_ARGS__);	\
	type __wrap_##name(__VA_ARGS__);	\
	type __wrap_##name(__VA_ARGS__)

/* Whether this pass through the named point is to fail. */
bool fails(const char *point);

/* Sleeps while this pass through the named point is held. */
void sleep_if_held(const char *point);

/* Warns unless the device owns the message buffer at this address. */
void check_device_owns(u64 address);
void check_cpu_address(u64 address);
