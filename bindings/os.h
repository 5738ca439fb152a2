/* SPDX-License-Identifier: GPL-2.0 */

/* Definitions for src/os. Only helpers.c includes this file. */

#include <linux/cred.h>
#include <linux/debugfs.h>
#include <linux/inetdevice.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/netdevice.h>
#include <linux/random.h>
#include <linux/ratelimit.h>
#include <linux/sched/mm.h>
#include <linux/seq_file.h>
#include <linux/uio.h>
#include <linux/workqueue.h>

enum { C_COUNTERS = 16, C_LOG_LIMITS = 3 };

static DEFINE_PER_CPU(long, counters[C_COUNTERS]);
static struct ratelimit_state log_limits[C_LOG_LIMITS] = {
	RATELIMIT_STATE_INIT(log_limits[0], 5 * HZ, 20),
	RATELIMIT_STATE_INIT(log_limits[1], 5 * HZ, 5),
	RATELIMIT_STATE_INIT(log_limits[2], 5 * HZ, 20),
};

void c_counter_add(unsigned int counter, long delta) { this_cpu_add(counters[counter], delta); }
long c_counter_read(unsigned int counter, int cpu) { return READ_ONCE(per_cpu(counters[counter], cpu)); }
bool c_cpu_possible(unsigned int cpu) { return cpu_possible(cpu); }
bool c_ratelimit(unsigned int topic) { return ___ratelimit(&log_limits[topic], KBUILD_MODNAME); }

u64 c_jiffies_in_msecs(void) { return jiffies64_to_msecs(get_jiffies_64()); }
u64 c_ktime_get_real_ns(void) { return ktime_get_real_ns(); }

unsigned long c_totalram_pages(void) { return totalram_pages(); }
unsigned int c_memalloc_noio_save(void) { return memalloc_noio_save(); }
void c_memalloc_noio_restore(unsigned int flags) { memalloc_noio_restore(flags); }

struct workqueue_struct *c_alloc_workqueue(unsigned int flags)
{
	return alloc_workqueue(KBUILD_MODNAME, WQ_UNBOUND | flags, 0);
}

void c_init_delayed_work(struct delayed_work *work, work_func_t run) { INIT_DELAYED_WORK(work, run); }

bool c_mod_delayed_work(struct workqueue_struct *queue, struct delayed_work *work, unsigned int ms)
{
	return mod_delayed_work(queue, work, msecs_to_jiffies(ms));
}

bool c_queue_delayed_work(struct workqueue_struct *queue, struct delayed_work *work, unsigned int ms)
{
	return queue_delayed_work(queue, work, msecs_to_jiffies(ms));
}

struct net *c_get_net(struct net *net) { return get_net(net); }
void c_put_net(struct net *net) { put_net(net); }
struct net *c_current_net(void) { return current->nsproxy->net_ns; }
struct net_device *c_ip_dev_find(struct net *net, __be32 address) { return ip_dev_find(net, address); }
void c_dev_put(struct net_device *dev) { dev_put(dev); }
bool c_netif_running(const struct net_device *dev) { return netif_running(dev); }
bool c_netif_oper_up(const struct net_device *dev) { return netif_oper_up(dev); }
bool c_netif_carrier_ok(const struct net_device *dev) { return netif_carrier_ok(dev); }

struct cred *c_prepare_creds(void) { return prepare_creds(); }
void c_cap_raise_net_bind_service(struct cred *cred) { cap_raise(cred->cap_effective, CAP_NET_BIND_SERVICE); }
const struct cred *c_override_creds(const struct cred *cred) { return override_creds(cred); }
void c_revert_creds(const struct cred *cred) { revert_creds(cred); }

/* In src/os/debugfs.rs. */
int o2ib_debugfs_open(struct inode *inode, struct file *file);
ssize_t o2ib_debugfs_write(struct file *file, const char __user *text, size_t len, loff_t *position);

static const struct file_operations debugfs_operations __maybe_unused = {
	.owner = THIS_MODULE,
	.open = o2ib_debugfs_open,
	.read = seq_read,
	.write = o2ib_debugfs_write,
	.llseek = seq_lseek,
	.release = single_release,
};

void c_debugfs_create_file(const char *name, umode_t mode, struct dentry *parent, void *data)
{
	debugfs_create_file(name, mode, parent, data, &debugfs_operations);
}

void *c_file_inode_private(const struct file *file) { return file_inode(file)->i_private; }
