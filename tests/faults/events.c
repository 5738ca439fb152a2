// SPDX-License-Identifier: GPL-2.0
/* Stray events from the connection manager and from the device. */

#include "faults.h"

/* After each real event `stray_after`, its id gets `stray` so many times. */
static int stray_after = -1;
static unsigned int stray, stray_times, strays;
module_param(stray_after, int, 0600);
module_param(stray, uint, 0600);
module_param(stray_times, uint, 0600);
module_param(strays, uint, 0600);

static rdma_cm_event_handler listener_handler, connection_handler;

static void deliver(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
	struct rdma_cm_event event = { .event = type, .status = -EHOSTUNREACH };

	WARN(connection_handler(id, &event), "a handler gave up an id that the driver also destroys");
}

static void add_strays(struct rdma_cm_id *id, enum rdma_cm_event_type real)
{
	for (unsigned int i = 0; real == stray_after && i < stray_times; i++) {
		strays++;
		deliver(id, stray);
	}
}

static int on_connection(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	int status = connection_handler(id, event);

	add_strays(id, event->event);
	return status;
}

static void intercept(struct rdma_cm_id *id)
{
	if (id->event_handler != on_connection) {
		connection_handler = id->event_handler;
		id->event_handler = on_connection;
	}
}

static int on_listener(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	int status = listener_handler(id, event);

	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST && !status) {
		intercept(id);
		add_strays(id, event->event);
	}
	return status;
}

WRAP(int, rdma_listen, struct rdma_cm_id *id, int backlog)
{
	listener_handler = id->event_handler;
	id->event_handler = on_listener;
	return __real_rdma_listen(id, backlog);
}

/* The driver has begun to close the connection, and has not yet destroyed its id. */
#define CLOSING 100

WRAP(void, rdma_destroy_qp, struct rdma_cm_id *id)
{
	__real_rdma_destroy_qp(id);
	rdma_lock_handler(id);
	add_strays(id, CLOSING);
	rdma_unlock_handler(id);
}

static int fail_address(void *id)
{
	rdma_lock_handler(id);
	deliver(id, RDMA_CM_EVENT_ADDR_ERROR);
	rdma_unlock_handler(id);
	return 0;
}

WRAP(int, rdma_resolve_addr, struct rdma_cm_id *id, struct sockaddr *from,
     const struct sockaddr *to, unsigned long millis)
{
	intercept(id);
	if (!fails("address-early"))
		return __real_rdma_resolve_addr(id, from, to, millis);
	return smp_call_on_cpu(cpumask_any_but(cpu_online_mask, raw_smp_processor_id()),
			       fail_address, id, false);
}

static DEFINE_MUTEX(device_handler_lock);
static struct ib_event_handler *device_handler;

WRAP(void, ib_register_event_handler, struct ib_event_handler *handler)
{
	mutex_lock(&device_handler_lock);
	device_handler = handler;
	__real_ib_register_event_handler(handler);
	mutex_unlock(&device_handler_lock);
}

WRAP(void, ib_unregister_event_handler, struct ib_event_handler *handler)
{
	mutex_lock(&device_handler_lock);
	device_handler = NULL;
	__real_ib_unregister_event_handler(handler);
	mutex_unlock(&device_handler_lock);
}

/* Writing an ib_event_type to `device_event` delivers it. */
static int send_device_event(const char *text, const struct kernel_param *parameter)
{
	struct ib_event event = { .element.port_num = 1 };
	int status = -EINVAL;

	mutex_lock(&device_handler_lock);
	if (device_handler && !kstrtouint(text, 0, &event.event)) {
		event.device = device_handler->device;
		device_handler->handler(device_handler, &event);
		status = 0;
	}
	mutex_unlock(&device_handler_lock);
	return status;
}
module_param_call(device_event, send_device_event, NULL, NULL, 0200);
