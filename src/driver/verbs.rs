// SPDX-License-Identifier: GPL-2.0

//! What the driver uses of verbs, the connection manager (CM) and network interfaces.
//!
//! `rdma` implements these traits on Linux, and the simulator on its devices. A method waits for
//! memory, firmware or other work only if it says that it sleeps.

use core::{
    fmt::Display,
    net::{Ipv4Addr, SocketAddrV4},
};

use proto::{
    wire::{Fragment, RemoteBuf},
    Area, BufferId, CmEvent, Completed, CreateError, DeviceLimits, MrState, QueueSizes, Role,
    SgOffset,
};
use sys::{prelude::*, Linked, NumaNode};

/// A value that threads can pass on.
pub trait Resource: Send + Unpin + Sized + 'static {}

impl<T: Send + Unpin + 'static> Resource for T {}

/// One implementation of the traits in this module.
pub trait Verbs: Sized + 'static {
    /// A network namespace.
    type Namespace: PartialEq + Resource + Sync;
    /// Keeps a [`NetdevHandler`] informed. Dropping it takes RTNL.
    type Watch: Resource;
    /// See the trait.
    type Listener: Listener<Self>;
    /// See the trait.
    type Pd: Pd<Self>;
    /// See the trait.
    type Mr: Mr;
    /// A scatterlist that is long enough for any message.
    type SgTable: Resource;
    /// Zeroed pages without gaps, for any message.
    type Bounce: Resource;
    /// [`LANDING_AREA`](proto::limits::LANDING_AREA) zeroed bytes that are mapped, and a free MR for
    /// them. Dropping it sleeps.
    type LandingArea: Resource;
    /// See the trait.
    type CmId: CmId<Self>;
    /// See the trait.
    type Qp: Qp<Self>;
    /// See the trait.
    type Queues: Queues<Self>;
    /// Proof that a QP is destroyed. [`Qp::detach`] moves its CQ here. Dropping it sleeps, and on
    /// hfi1 waits for ordinary work, so a workqueue that serves memory reclaim must not.
    type Destroyed: Resource;

    /// Sleeps.
    fn alloc_sg_table(node: NumaNode) -> Result<Self::SgTable>;
    /// Sleeps.
    fn alloc_bounce(node: NumaNode) -> Result<Self::Bounce>;
    /// Runs `work` with the right to bind ports below 1024. Sleeps.
    fn with_privileged_ports<R>(work: impl FnOnce() -> Result<R>) -> Result<R>;
    /// Takes RTNL.
    fn watch(handler: impl NetdevHandler) -> Result<Self::Watch>;
    /// Whether `address` is on an interface that is up and has carrier. Takes no RTNL.
    fn is_live(namespace: &Self::Namespace, address: Ipv4Addr) -> bool;
}

/// Hears that some interface or IPv4 address, in some namespace, has changed.
pub trait NetdevHandler: Clone + Resource + Sync {
    /// Context: under RTNL.
    fn netdev_changed(&self);
}

/// An event on a listener's device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceEvent {
    /// The device's removal waits until the listener is dropped.
    Removal,
    /// `IB_EVENT_DEVICE_FATAL`.
    Fatal,
    /// Some port of the device has gone up or down.
    PortChanged,
}

/// The owner of a listener. It must not drop the listener in these calls, nor under a lock that
/// they take.
pub trait ListenHandler<V: Verbs>: Resource + Sync {
    /// Handles `RDMA_CM_EVENT_CONNECT_REQUEST`. The request is rejected unless this adopts it.
    ///
    /// Context: the CM's handler, with its mutex held. May sleep.
    fn connect_request(&self, request: &mut dyn ConnectRequest<V>);
    /// Must not sleep.
    fn device_event(&self, event: DeviceEvent);
}

/// A CM id that is bound to an address, and so pins its device. Every method but `is_on_device_of`
/// sleeps. Dropping it waits until every [`Pd`] of it has been dropped.
pub trait Listener<V: Verbs>: Resource {
    /// Fails with `ENODEV` if `address` is on no RDMA device. Port 0 is any.
    fn bind(
        namespace: &V::Namespace,
        address: SocketAddrV4,
        handler: impl ListenHandler<V>,
    ) -> Result<Self>;
    /// Fails with `EOPNOTSUPP` if the device cannot fast-register 1 MiB, or invalidate that.
    fn alloc_pd(&self) -> Result<V::Pd>;
    /// Starts to take connection requests.
    fn listen(&mut self) -> Result;
    /// Whether both are on one port of one device.
    fn is_on_device_of(&self, other: &Self) -> bool;
}

/// A protection domain. Whatever is made in it keeps it. Dropping the last of them sleeps.
pub trait Pd<V: Verbs>: Resource + Sync {
    /// A device's name.
    type Name: Display;

    /// The device's name, as of now.
    fn device_name(&self) -> Self::Name;
    /// What the device allows.
    fn limits(&self) -> DeviceLimits;
    /// How many completion vectors the device has.
    fn vectors(&self) -> u32;
    /// Whether one MR can cover a buffer with gaps.
    fn can_register_gaps(&self) -> bool;
    /// Whether its connections run over TCP.
    fn is_iwarp(&self) -> bool;
    /// Whether it sends a lone request at once, and leaves a chain to a thread.
    fn delays_chains(&self) -> bool;
    /// Whether a chain may end in a registration or an invalidation, as those of landing areas and
    /// of the FMR pool do.
    fn signals_local_requests(&self) -> bool;
    /// From the RDMA core's cache.
    fn is_port_active(&self) -> bool;
    /// A free MR for any message, with or without `gaps`. Only a `cached` one can be
    /// [reattached](Mapping::reattach_mr). Sleeps.
    fn alloc_mr(&self, gaps: bool, cached: bool, node: NumaNode) -> Result<V::Mr>;
    /// Sleeps.
    fn alloc_landing_area(&self, node: NumaNode) -> Result<V::LandingArea>;
}

/// A fast-registration MR that no message has. It allows no remote access. Dropping it sleeps.
pub trait Mr: Resource {
    /// What the device knows of it.
    fn state(&self) -> MrState;
    /// The [fingerprint](Mapping::fingerprint) of the source that it is still registered for.
    fn fingerprint(&self) -> u64;
}

/// The owner of a connection's CM id and CQ.
pub trait ConnHandler: Send + Sync + 'static {
    /// Context: the CM's handler, with its mutex held. May sleep. The id must not be dropped here,
    /// nor under a lock that this takes.
    fn cm_event(&self, event: CmEvent<'_>, id: &dyn LockedId);
    /// The same, for an event that has no meaning for a connection.
    fn unknown_cm_event(&self, code: u32);
    /// The armed CQ has a completion.
    ///
    /// Context: any, hard interrupts too. Soft-RoCE holds the CQ's lock.
    fn cq_event(&self);
}

/// A connection request, inside its handler.
pub trait ConnectRequest<V: Verbs> {
    /// What the peer's driver sent.
    fn private_data(&self) -> &[u8];
    /// Where it comes from.
    fn remote_address(&self) -> SocketAddrV4;
    /// Refuses, with a reason for the peer's driver.
    fn reject(&self, private_data: &[u8]);
    /// Gives the request's id to `handler`, which must keep it beyond this call. Sleeps.
    fn adopt(&mut self, handler: Box<dyn ConnHandler>) -> Result<(V::CmId, &dyn LockedId)>;
}

/// Retransmission limits, each from 0 to 7.
#[derive(Clone, Copy, Debug)]
pub struct Retries {
    /// When nothing is acknowledged.
    pub retry_count: u8,
    /// When the receiver is not ready.
    pub rnr_retry_count: u8,
}

/// A CM id whose handler mutex is held. These calls sleep; on siw, `connect` for up to two minutes.
pub trait LockedId {
    /// Starts to resolve the route.
    fn resolve_route(&self, type_of_service: Option<u8>, millis: u32) -> Result;
    /// The path MTU in bytes, or 0 if there is none.
    fn mtu(&self) -> u32;
    /// Overrides it.
    fn set_mtu(&self, bytes: u16);
    /// For an active id that has its QP.
    fn connect(&self, private_data: &[u8], retries: Retries) -> Result;
    /// For an adopted id that has its QP.
    fn accept(&self, private_data: &[u8], retries: Retries) -> Result;
}

/// A connection's CM id. Dropping the last clone destroys it, and waits for its handler.
pub trait CmId<V: Verbs>: Clone + Resource {
    /// An active one. Sleeps.
    fn new(namespace: &V::Namespace, handler: Box<dyn ConnHandler>) -> Result<Self>;
    /// Starts to resolve `to`. Other ids may share the port of `from`. It can be called again only
    /// after a failure. Sleeps.
    fn resolve_address(&self, from: SocketAddrV4, to: SocketAddrV4, millis: u32) -> Result;
    /// `rdma_notify`: data has come on an accepted id, whose last handshake message may be lost.
    fn notify_established(&self);
}

/// A QP, its CQ and its message buffers.
///
/// Send requests are added one by one, here and through a [`Mapping`], and then posted as a chain.
/// Only its last request is signalled.
pub trait Qp<V: Verbs>: Resource {
    /// Creates the CQ, armed and on `vector`, and the QP of a resolved `id`. Sleeps.
    fn new(id: &V::CmId, pd: &V::Pd, sizes: &QueueSizes, vector: u32) -> Result<Self, CreateError>;
    /// Allocates and maps its buffers, once. Sleeps.
    fn alloc_buffers(&mut self, sizes: &QueueSizes, node: NumaNode) -> Result;
    /// The number that the device gave it.
    fn number(&self) -> u32;
    /// The gather elements that the device granted it.
    fn max_sge(&self) -> u32;

    /// The next completion. `None` means that the CQ was empty.
    fn poll(&mut self) -> Option<Completed>;
    /// Asks for a [`cq_event`](ConnHandler::cq_event). Returns whether a completion may have been
    /// missed, so that the CQ must be polled again.
    fn arm(&mut self) -> bool;

    /// Adds a buffer to the next chain of receives.
    fn add_recv_wr(&mut self, buffer: BufferId) -> Result;
    /// Posts that chain.
    fn post_recv(&mut self) -> Result;
    /// What arrived in a buffer; nothing once it is added. This outlives the queues.
    fn received(&self, buffer: BufferId) -> &[u8];
    /// The key that the device invalidated when that arrived.
    fn invalidated_with(&self, buffer: BufferId) -> Option<u32>;

    /// The next send buffer, unless the device still has it.
    fn send_buffer(&mut self) -> Result<&mut [u8]>;
    /// Adds the send of its first `len` bytes, which `invalidates` a key of the peer's.
    fn add_send_wr(&mut self, len: usize, invalidates: Option<u32>) -> Result;
    /// Adds the invalidation of an idle MR, and keeps the MR even if that fails.
    fn add_idle_inv_wr(&mut self, mr: Linked<V::Mr>) -> Result;
    /// Gives back one such MR, once the last of those invalidations has completed.
    fn take_invalidated(&mut self) -> Option<Linked<V::Mr>>;
    /// Adds the registration of `pages` as an area that it does not have yet. It keeps them even if
    /// that fails, unless it is stopped or they are of another PD.
    fn add_area_reg_wr(&mut self, area: Area, pages: Linked<V::LandingArea>) -> Result<RemoteBuf>;
    /// Adds the invalidation of that.
    fn add_area_inv_wr(&mut self, area: Area) -> Result;
    /// Gives the pages back, zeroed again, once that has completed.
    fn take_area(&mut self, area: Area) -> Option<Linked<V::LandingArea>>;
    /// Posts what has been added. Unless that is `signalled`, the chain goes on with the next post.
    /// After a failure its start may run, and nothing else will.
    fn post_send(&mut self, signalled: bool) -> Result;

    /// Refuses all further posts, and hands out the queues. Polling goes on.
    fn stop(&mut self) -> Option<V::Queues>;
    /// Unmaps the buffers, and moves everything whose release sleeps into `destroyed`.
    fn detach(&mut self, destroyed: &mut V::Destroyed);
}

/// A stopped QP. Both calls sleep, and wait for the CM's handler, so no lock may be held.
pub trait Queues<V: Verbs>: Resource {
    /// Disconnects, moves the QP to the error state, and posts a marker on each queue. Returns
    /// whether [`Completed::Drained`] can follow. On iWARP it waits until an attempt to connect has
    /// ended, which can take minutes.
    fn flush(&mut self) -> bool;
    /// Destroys the QP.
    fn destroy(self) -> V::Destroyed;
}

/// Owns a message, and keeps it for as long as a device can reach its pages.
pub trait Mapping<V: Verbs>: Resource {
    /// The upper layer's message.
    type Message;

    /// One that is not mapped.
    fn new(message: Self::Message) -> Self;
    /// The message.
    fn message(&self) -> &Self::Message;
    /// The message, unless it is still mapped: then it is kept for ever.
    fn into_message(self) -> Option<Self::Message>;
    /// The length of its buffer.
    fn size(&self) -> u32;
    /// Copies all of that out.
    fn read(&self, to: &mut [u8]) -> Result;
    /// Overwrites all of it.
    fn write(&mut self, from: &[u8]) -> Result;
    /// Overwrites its first `len` bytes with those at `offset` in a landing area of `qp`. It must not
    /// be mapped or bounced.
    fn write_landed(&mut self, qp: &V::Qp, area: Area, offset: u32, len: u32) -> Result;

    /// Whether the CPU cannot reach it, as with a GPU's.
    fn is_device_memory(&self) -> bool;
    /// Whether its pieces meet elsewhere than between the pages that an MR of `pd` is loaded in.
    fn has_gaps(&self, pd: &V::Pd) -> bool;
    /// Whether it has a bounce buffer.
    fn is_bounced(&self) -> bool;
    /// Has the device use whole pages of `bounce` in place of its own. Hands it back if those are mapped.
    fn set_bounce(&mut self, bounce: Linked<V::Bounce>) -> Result<(), Linked<V::Bounce>>;
    /// If it is unmapped and has a bounce buffer: copies the first `received` bytes into place,
    /// and returns the buffer, zeroed again, with the result of the copy.
    fn copy_back(&mut self, received: u32) -> Option<(Linked<V::Bounce>, Result)>;

    /// What it is mapped as.
    fn role(&self) -> Option<Role>;
    /// Maps it for the device of `pd`, which it keeps until it is unmapped. A failure gives the table
    /// back. The first call below that names a QP binds it to that one.
    fn map(
        &mut self,
        pd: &V::Pd,
        table: Linked<V::SgTable>,
        role: Role,
    ) -> Result<(), (Linked<V::SgTable>, Error)>;
    /// One of its DMA segments. An MR makes one of them all.
    fn segment(&self, index: usize) -> Option<Fragment>;
    /// A hash of its DMA addresses.
    fn fingerprint(&self) -> u64;
    /// Loads `mr` with its pages, or gives that back if it cannot cover them.
    fn attach_mr(&mut self, qp: &V::Qp, mr: Linked<V::Mr>) -> Result<(), Linked<V::Mr>>;
    /// Attaches an `mr` that is still registered for exactly this source, or gives it back.
    fn reattach_mr(&mut self, qp: &V::Qp, mr: Linked<V::Mr>) -> Result<(), Linked<V::Mr>>;
    /// Adds the invalidation of its MR's `key`.
    fn add_inv_wr(&mut self, qp: &mut V::Qp, key: u32) -> Result;
    /// Invalidates a sink's MR without a completion, if the device runs that inside the post.
    /// Returns whether it did.
    fn invalidate_at_once(&mut self, qp: &mut V::Qp) -> Result<bool>;
    /// Adds the one registration of its MR. Only a sink is opened to the peer.
    fn add_reg_wr(&mut self, qp: &mut V::Qp, key: u32) -> Result;
    /// Adds a write that fills `to`.
    fn add_write_wr(&mut self, qp: &mut V::Qp, from: SgOffset, to: RemoteBuf) -> Result;
    /// Counts a sink as closed, if the message in `buffer` invalidated its key after the
    /// registration had completed.
    fn closed_by_peer(&mut self, qp: &V::Qp, buffer: BufferId) -> bool;
    /// Frees it from `qp`, and returns its MR, if its chains have completed and that is closed to the peer.
    fn unbind(&mut self, qp: &V::Qp) -> Option<Linked<V::Mr>>;
    /// Unmaps it, unless it is bound. Sleeps if nobody else has the PD.
    fn unmap(&mut self) -> Option<Linked<V::SgTable>>;
    /// Destroys its MR, whose state nobody knows, and unmaps it. If the device refuses to destroy an
    /// open MR, it stays mapped for ever. Sleeps.
    fn unmap_after(&mut self, destroyed: &V::Destroyed);
}
