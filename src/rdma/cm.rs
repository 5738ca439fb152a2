// SPDX-License-Identifier: GPL-2.0

//! The connection manager's id for one connection.

use core::{net::SocketAddrV4, ptr::NonNull};

use bindings::ffi::{c_int, c_ulong, c_void};
use sys::{box_dyn, error::to_result, prelude::*, with_noio, AtomicU64};

use super::{created, Completion};
use crate::os::net::Namespace;

/// The owner of a connection. Both calls come in process context, and may sleep.
pub(crate) trait ConnHandler: Send + Sync + 'static {
    /// The last [`CmId`] must not be dropped here, nor under a lock that this takes.
    fn cm_event(&self, event: CmEvent<'_>, handler: &LockedId<'_>);

    /// The queues must not be destroyed here, nor under a lock that this takes.
    fn completion(&self, completion: Completion);
}

/// An event on a connection. Errors are negative error numbers.
#[derive(Clone, Copy)]
pub(crate) enum CmEvent<'a> {
    AddressResolved,
    AddressError(i32),
    RouteResolved,
    RouteError(i32),
    ConnectError(i32),
    Unreachable(i32),
    /// The transport's reason, and the private data if the peer's driver gave any.
    Rejected(i32, &'a [u8]),
    Established(&'a [u8]),
    Disconnected,
    DeviceRemoval,
    /// `TIMEWAIT_EXIT`, or a bond's failover, which is a matter for the whole address.
    Routine,
    Other(u32),
}

/// Retransmission limits, each from 0 to 7.
#[derive(Clone, Copy)]
pub(crate) struct Retries {
    pub(crate) unacknowledged: u8,
    pub(crate) receiver_not_ready: u8,
}

/// What an id is good for. It only moves forward, except when making a queue pair fails.
mod state {
    pub(super) const UNRESOLVED: u64 = 0;
    /// Its device and route are fixed.
    pub(super) const RESOLVED: u64 = 1;
    pub(super) const CREATING: u64 = 2;
    pub(super) const HAS_QUEUE_PAIR: u64 = 3;
    /// It has connected or accepted.
    pub(super) const CALLED: u64 = 4;
    pub(super) const DISCONNECTED: u64 = 5;
}

/// What the id's context points to.
pub(super) struct Context {
    pub(super) handler: Box<dyn ConnHandler>,
    state: AtomicU64,
    passive: bool,
}

impl Context {
    fn new(handler: impl ConnHandler, passive: bool) -> Result<Box<Self>> {
        let state = AtomicU64::new(if passive { state::RESOLVED } else { state::UNRESOLVED });
        Box::new(Self { handler: box_dyn!(handler => dyn ConnHandler)?, state, passive })
    }

    fn advance(&self, from: u64, to: u64) -> Result {
        self.state.replace_if(from, to).then_some(()).ok_or(EINVAL)
    }
}

/// # Invariants
///
/// `raw` is a live id whose context is `context`. Its handler always returns 0, so that only
/// `drop` destroys it.
struct Owned {
    raw: NonNull<bindings::rdma_cm_id>,
    context: Box<Context>,
}

// SAFETY: Any thread may use an id. `Context::state` keeps apart the calls that must not overlap.
unsafe impl Send for Owned {}
// SAFETY: As for `Send`.
unsafe impl Sync for Owned {}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: The queue pair holds a `CmId`, so it is gone. This waits for the handler.
        unsafe { bindings::rdma_destroy_id(self.raw.as_ptr()) }
    }
}

/// A connection's id. Dropping the last clone destroys it, and sleeps.
#[derive(Clone)]
pub(crate) struct CmId(Arc<Owned>);

/// The sole right to start a [`CmId`] on its way.
pub(crate) struct Dialler(CmId);

impl CmId {
    /// An id to dial with.
    pub(crate) fn new(namespace: &Namespace, handler: impl ConnHandler) -> Result<(Self, Dialler)> {
        let context = Context::new(handler, false)?;
        let pointer = core::ptr::from_ref(&*context).cast_mut().cast();
        // SAFETY: The namespace is alive, and `Owned` keeps the context for as long as the id.
        let raw = created(unsafe {
            bindings::c_rdma_create_id(namespace.as_raw(), Some(handle), pointer)
        })?;
        let id = Self(Arc::new(Owned { raw, context })?);
        Ok((id.clone(), Dialler(id)))
    }

    /// Takes over the id of a connection request.
    ///
    /// # Safety
    ///
    /// Must be called once, from that request's handler, which must return 0 if this succeeds.
    pub(super) unsafe fn adopt(
        raw: NonNull<bindings::rdma_cm_id>,
        handler: impl ConnHandler,
    ) -> Result<Self> {
        let context = Context::new(handler, true)?;
        // Nothing may fail once `Owned` exists: dropping it here would wait for this handler.
        let owned = Arc::new_with(|| {
            // SAFETY: The handler's mutex is held, so no event reads these fields.
            unsafe {
                (*raw.as_ptr()).context = core::ptr::from_ref(&*context).cast_mut().cast();
                (*raw.as_ptr()).event_handler = Some(handle);
            }
            Owned { raw, context }
        });
        owned.map(Self)
    }

    pub(super) fn as_raw(&self) -> *mut bindings::rdma_cm_id {
        self.0.raw.as_ptr()
    }

    pub(super) fn context(&self) -> &Context {
        &self.0.context
    }

    /// Runs `create` if the id is resolved and has no queue pair. Success gives it one.
    pub(super) fn create_queue_pair(&self, create: impl FnOnce() -> Result) -> Result {
        self.context().advance(state::RESOLVED, state::CREATING)?;
        let result = create();
        let next = if result.is_ok() { state::HAS_QUEUE_PAIR } else { state::RESOLVED };
        self.context().state.swap(next);
        result
    }

    /// Tells the peer, if there is one. No handler can connect or accept afterwards.
    pub(super) fn disconnect(&self) {
        // SAFETY: The id is alive. Passing through the mutex waits for a connect in progress; it
        // is not held longer because an iWARP disconnect waits for the handler.
        unsafe {
            bindings::rdma_lock_handler(self.as_raw());
            self.context().state.swap(state::DISCONNECTED);
            bindings::rdma_unlock_handler(self.as_raw());
            bindings::rdma_disconnect(self.as_raw());
        }
    }

    /// Reports data on an accepted connection, in case the handshake's last message was lost.
    /// Usable in any context.
    pub(crate) fn notify_established(&self) {
        if self.context().passive {
            // SAFETY: An accepted id keeps its transport's id until it is destroyed.
            unsafe { bindings::rdma_notify(self.as_raw(), bindings::IB_EVENT_COMM_EST) };
        }
    }
}

pub(super) fn socket_address(address: SocketAddrV4) -> bindings::sockaddr_in {
    bindings::sockaddr_in {
        sin_family: bindings::AF_INET as u16,
        sin_port: address.port().to_be(),
        sin_addr: bindings::in_addr { s_addr: address.ip().to_bits().to_be() },
        ..Default::default()
    }
}

impl Dialler {
    /// Starts resolving `to`. Other connections may share the port of `from`. If this fails, it
    /// can be tried again; if not, the dialler is used up.
    pub(crate) fn resolve(
        self,
        from: SocketAddrV4,
        to: SocketAddrV4,
        millis: u32,
    ) -> Result<(), (Self, Error)> {
        let id = self.0.as_raw();
        let (mut from, to) = (socket_address(from), socket_address(to));
        // SAFETY: The id is alive, has no call in progress, and copies the addresses.
        let status = unsafe {
            bindings::rdma_set_reuseaddr(id, 1);
            bindings::rdma_resolve_addr(
                id,
                (&raw mut from).cast(),
                (&raw const to).cast(),
                millis as c_ulong,
            )
        };
        to_result(status).map_err(|error| (self, error))
    }
}

/// Proof of being inside an id's handler, with its mutex held.
pub(crate) struct LockedId<'a> {
    raw: *mut bindings::rdma_cm_id,
    context: &'a Context,
}

impl LockedId<'_> {
    /// # Safety
    ///
    /// `raw` must be the id of an `Owned`, and the caller in its handler while the result lives.
    pub(super) unsafe fn of(raw: *mut bindings::rdma_cm_id) -> Self {
        // SAFETY: The context is freed after the id, whose destruction waits for the handler.
        Self { raw, context: unsafe { &*(*raw).context.cast() } }
    }

    pub(crate) fn resolve_route(&self, type_of_service: Option<u8>, millis: u32) -> Result {
        // SAFETY: The id is alive. It refuses to resolve a route in any state but the right one.
        to_result(unsafe {
            if let Some(tos) = type_of_service {
                bindings::rdma_set_service_type(self.raw, tos.into());
            }
            bindings::rdma_resolve_route(self.raw, millis as c_ulong)
        })
    }

    /// The path record, once it is fixed. iWARP has none.
    fn path(&self) -> Option<NonNull<bindings::sa_path_rec>> {
        let resolved = self.context.state.load() != state::UNRESOLVED;
        // SAFETY: The id is alive.
        let path = resolved.then(|| unsafe { (*self.raw).route.path_rec })?;
        NonNull::new(path)
    }

    /// The path MTU in bytes, or 0 if there is none.
    pub(crate) fn mtu(&self) -> u32 {
        // SAFETY: The record lives as long as the id, and the mutex is held.
        self.path().map_or(0, |path| unsafe {
            bindings::c_ib_mtu_enum_to_int((*path.as_ptr()).mtu.into()).max(0) as u32
        })
    }

    pub(crate) fn set_mtu(&self, bytes: u16) {
        if let Some(path) = self.path() {
            // SAFETY: As for `mtu`.
            unsafe { (*path.as_ptr()).mtu = bindings::c_ib_mtu_int_to_enum(bytes.into()) as u8 };
        }
    }

    /// Connects a dialling id, or accepts on an adopted one. It must have its queue pair.
    pub(crate) fn request(&self, private_data: &[u8], retries: Retries) -> Result {
        // With no responder resources, the peer can write to us but not read.
        let mut parameters = bindings::rdma_conn_param {
            private_data: private_data.as_ptr().cast(),
            private_data_len: private_data.len().try_into()?,
            flow_control: 1,
            retry_count: retries.unacknowledged,
            rnr_retry_count: retries.receiver_not_ready,
            ..Default::default()
        };
        self.context.advance(state::HAS_QUEUE_PAIR, state::CALLED)?;
        let request = if self.context.passive {
            bindings::rdma_accept
        } else {
            bindings::rdma_connect_locked
        };
        // SAFETY: The mutex is held, which also keeps the queue pair. The data is copied.
        to_result(unsafe { request(self.raw, &mut parameters) })
    }
}

/// # Safety
///
/// `data` must be null or valid for `len` bytes during `'a`.
pub(super) unsafe fn private_data<'a>(data: *const c_void, len: u8) -> &'a [u8] {
    if data.is_null() {
        return &[];
    }
    // SAFETY: The caller's promise.
    unsafe { core::slice::from_raw_parts(data.cast(), len.into()) }
}

/// # Safety
///
/// The connection manager must be calling this for the id of an `Owned`.
unsafe extern "C" fn handle(
    id: *mut bindings::rdma_cm_id,
    event: *mut bindings::rdma_cm_event,
) -> c_int {
    // SAFETY: The caller's promise. The event outlives this call.
    let (handler, kind, status) = unsafe { (LockedId::of(id), (*event).event, (*event).status) };
    let context = handler.context;
    let event = match kind {
        bindings::RDMA_CM_EVENT_ADDR_RESOLVED => CmEvent::AddressResolved,
        bindings::RDMA_CM_EVENT_ADDR_ERROR => CmEvent::AddressError(status),
        bindings::RDMA_CM_EVENT_ROUTE_RESOLVED => {
            let _ = context.advance(state::UNRESOLVED, state::RESOLVED);
            CmEvent::RouteResolved
        }
        bindings::RDMA_CM_EVENT_ROUTE_ERROR => CmEvent::RouteError(status),
        bindings::RDMA_CM_EVENT_CONNECT_ERROR => CmEvent::ConnectError(status),
        bindings::RDMA_CM_EVENT_UNREACHABLE => CmEvent::Unreachable(status),
        bindings::RDMA_CM_EVENT_REJECTED => {
            let mut len = 0;
            // SAFETY: The data lives as long as the event.
            CmEvent::Rejected(status, unsafe {
                private_data(bindings::rdma_consumer_reject_data(id, event, &mut len), len)
            })
        }
        // SAFETY: A reliable connection's events use `conn`, whose data lives as long as they do.
        bindings::RDMA_CM_EVENT_ESTABLISHED => CmEvent::Established(unsafe {
            private_data((*event).param.conn.private_data, (*event).param.conn.private_data_len)
        }),
        bindings::RDMA_CM_EVENT_DISCONNECTED => CmEvent::Disconnected,
        bindings::RDMA_CM_EVENT_DEVICE_REMOVAL => CmEvent::DeviceRemoval,
        bindings::RDMA_CM_EVENT_ADDR_CHANGE | bindings::RDMA_CM_EVENT_TIMEWAIT_EXIT => {
            CmEvent::Routine
        }
        other => CmEvent::Other(other),
    };

    with_noio(|| context.handler.cm_event(event, &handler));
    0
}
