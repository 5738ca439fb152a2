/* SPDX-License-Identifier: GPL-2.0 */

#ifndef O2IB_OPTIONS_H
#define O2IB_OPTIONS_H

/* As in this release's C driver: LNet's choice, until LNet came to ask the driver instead. */
#if defined(O2IB_LNET) && !defined(O2IB_HAVE_lnd_get_timeout)
#define O2IB_TIMEOUT 0
#else
#define O2IB_TIMEOUT 50
#endif

#include <linux/types.h>

/* option-list.h is made from src/proto/options/list.rs. */
struct o2ib_options {
#define O2IB_OPTION(name, type, value, mode, text) type name;
#define O2IB_TOS(name, type, value, mode, text) int name;
#include "option-list.h"
#undef O2IB_OPTION
#undef O2IB_TOS
	char *ipif_name;
};

extern struct o2ib_options o2ib_options;

#endif
