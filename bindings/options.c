// SPDX-License-Identifier: GPL-2.0

/* Options declared in Rust can be neither strings, nor writable, nor seen in sysfs. */

#include <linux/module.h>

#include "options.h"

struct o2ib_options o2ib_options = {
#define O2IB_DEFAULT(name, type, value, mode, text) .name = value,
	O2IB_OPTIONS(O2IB_DEFAULT)
	.tos = -1,
};

#define O2IB_PARAMETER(name, type, value, mode, text)		\
	module_param_named(name, o2ib_options.name, type, mode);	\
	MODULE_PARM_DESC(name, text);
O2IB_OPTIONS(O2IB_PARAMETER)

/* In src/os/options.rs. */
int o2ib_set_tos(const char *text, const struct kernel_param *parameter);

static const struct kernel_param_ops tos_ops = {
	.set = o2ib_set_tos,
	.get = param_get_int,
};

module_param_cb(tos, &tos_ops, &o2ib_options.tos, 0444);
__MODULE_PARM_TYPE(tos, "int");
MODULE_PARM_DESC(tos, "type of service when dialling, 0 to 255; -1: the port's own");
