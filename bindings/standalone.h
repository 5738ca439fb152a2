/* SPDX-License-Identifier: GPL-2.0 */

/* Definitions for src/sys's standalone back end. Only helpers.c includes this file. */

#include <linux/bug.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/rbtree.h>
#include <linux/refcount.h>
#include <linux/slab.h>

enum {
	C_GFP_KERNEL = (__force unsigned int)GFP_KERNEL,
	C_GFP_NOWAIT = (__force unsigned int)(GFP_NOWAIT | __GFP_NOWARN),
};

enum { C_NUMA_NO_NODE = NUMA_NO_NODE };

void *c_kmalloc_node(size_t size, gfp_t flags, int node) { return kmalloc_node(size, flags, node); }
void *c_kvmalloc_node(size_t size, gfp_t flags, int node) { return kvmalloc_node(size, flags, node); }

void c_refcount_inc(refcount_t *count) { refcount_inc(count); }
bool c_refcount_dec_and_test(refcount_t *count) { return refcount_dec_and_test(count); }

void c_mutex_init(struct mutex *lock, const char *name, struct lock_class_key *key) { __mutex_init(lock, name, key); }
void c_mutex_lock(struct mutex *lock) { mutex_lock(lock); }
bool c_mutex_trylock(struct mutex *lock) { return mutex_trylock(lock); }
void c_mutex_unlock(struct mutex *lock) { mutex_unlock(lock); }

struct rb_node *c_rb_first(const struct rb_root *root) { return rb_first(root); }
void c_rb_link_node(struct rb_node *node, struct rb_node *parent, struct rb_node **link) { rb_link_node(node, parent, link); }

/* printk reads the level from the line as formatted. */
void c_printk(int level, const char *line, int len) { printk(KERN_SOH "%d" KBUILD_MODNAME ": %.*s\n", level, len, line); }

void c_bug_on(bool condition) { BUG_ON(condition); }

/* In src/sys/linux/standalone/module.rs. */
int o2ib_init(void);
void o2ib_exit(void);

static int __init load(void) { return o2ib_init(); }
static void __exit unload(void) { o2ib_exit(); }

module_init(load);
module_exit(unload);
