// SPDX-License-Identifier: GPL-2.0

/* Options declared in Rust can be neither strings, nor writable, nor seen in sysfs. */

#include <linux/module.h>

#include "options.h"

struct o2ib_options o2ib_options = {
#define O2IB_OPTION(name, type, value, mode, text) .name = value,
#define O2IB_TOS O2IB_OPTION
#include "option-list.h"
#undef O2IB_OPTION
#undef O2IB_TOS
	.ipif_name = "ib0",
};

/* In src/os/options.rs. */
int o2ib_set_tos(const char *text, const struct kernel_param *parameter);

static const struct kernel_param_ops tos_ops = {
	.set = o2ib_set_tos,
	.get = param_get_int,
};

#define O2IB_OPTION(name, type, value, mode, text)		\
	module_param_named(name, o2ib_options.name, type, mode);	\
	MODULE_PARM_DESC(name, text);
#define O2IB_TOS(name, type, value, mode, text)			\
	module_param_cb(name, &tos_ops, &o2ib_options.name, mode);	\
	__MODULE_PARM_TYPE(name, "int");				\
	MODULE_PARM_DESC(name, text);
#include "option-list.h"

O2IB_OPTION(ipif_name, charp, , 0444, "interface for a network that names none")
