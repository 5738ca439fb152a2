// SPDX-License-Identifier: GPL-2.0

//! What a connection needs from its queue pair, its pools and its messages.

use crate::{
    wire::{Fragment, Header, RemoteBuf},
    BufferId, DeviceLimits, Errno, MrState, QueueSizes, Storage,
};

/// Which way a message's bytes flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The device reads them. The peer never has access.
    Source,
    /// The peer writes them.
    Sink,
}

/// One of a connection's two landing areas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    /// This end names its slots in the descriptors of small sinks.
    Own,
    /// The peer chooses its slots, for the payloads of small PUTs.
    Lent,
}

/// A place in a sequence of fragments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SgOffset {
    /// The fragment.
    pub index: usize,
    /// Bytes into it.
    pub offset: u32,
}

/// Why a message could not be mapped, or given a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    /// A pool is empty, and is being refilled.
    Later,
    /// Trying again would not help.
    Never(Errno),
}

/// Why the CQ or the QP could not be created.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CreateError {
    /// The device refused, and may accept smaller sizes.
    TooLarge(Errno),
    /// The sizes are not the cause.
    Failed(Errno),
}

/// One QP, its buffers and its pools. It chooses which MR or table a message gets.
///
/// Only `create_queues` and `alloc_buffers` may wait for memory or for the device's firmware.
///
/// Work requests are *staged* one by one, and then posted as a chain. Of a chain on the send queue
/// only the last is signalled, and those chains complete in order.
pub trait ConnOps {
    /// An LNet message and its pages.
    type Message;
    /// Where the connection keeps its data.
    type Storage: Storage;

    /// What the device allows.
    fn limits(&self) -> DeviceLimits;
    /// Whether it runs over TCP.
    fn is_iwarp(&self) -> bool;
    /// Whether the device sends a lone request at once, and leaves a chain to a thread.
    fn delays_chains(&self) -> bool;
    /// Whether it may have landing areas.
    fn allows_landing(&self) -> bool;
    /// Where its tables should lie.
    fn node(&self) -> <Self::Storage as Storage>::Node;
    /// Creates the CQ and the QP. Returns the gather elements that the device has granted. After a
    /// failure it may be called again.
    fn create_queues(&mut self, sizes: &QueueSizes) -> Result<u32, CreateError>;
    /// Allocates their message buffers, and the connection's reserve.
    fn alloc_buffers(&mut self, sizes: &QueueSizes) -> Result<(), Errno>;

    /// Stages a receive.
    fn add_recv_wr(&mut self, buffer: BufferId) -> Result<(), Errno>;
    /// Posts the receives that are staged.
    fn post_recv(&mut self) -> Result<(), Errno>;
    /// The bytes that arrived in a buffer which has not been staged since. They outlive the queues.
    fn received(&self, buffer: BufferId) -> &[u8];
    /// The key that the device invalidated when they arrived, if any.
    fn invalidated_with(&self, buffer: BufferId) -> Option<u32>;

    /// The message's LNet header.
    fn header(message: &Self::Message) -> Header;
    /// The size of the message's buffer.
    fn len(message: &Self::Message) -> u32;
    /// Whether a sink can be filled from a landing area: the CPU reaches it, and no earlier try has
    /// mapped it or given it a bounce buffer.
    fn can_land(message: &Self::Message) -> bool;
    /// Fills the whole of `message` from `offset` in a receive buffer.
    fn copy_in(
        &mut self,
        message: &mut Self::Message,
        buffer: BufferId,
        offset: usize,
    ) -> Result<(), Errno>;
    /// Copies the whole of `message` to `offset` in the next send buffer.
    fn copy_out(&mut self, message: &Self::Message, offset: usize) -> Result<(), Errno>;

    /// Maps the message for DMA, unless it is mapped.
    fn map(&mut self, message: &mut Self::Message, role: Role) -> Result<(), Shortage>;
    /// Takes a region from the pool, and loads it with the mapped message's pages.
    fn attach_mr(&mut self, message: &mut Self::Message) -> Result<MrState, Shortage>;
    /// Attaches a region of the FMR pool that is still registered for exactly these pages.
    fn attach_cached(&mut self, message: &mut Self::Message) -> Option<MrState>;
    /// A DMA segment of the mapped message. With a region attached,
    /// there is only one.
    fn segment(message: &Self::Message, index: usize) -> Option<Fragment>;
    /// Counts the message's region as closed by what arrived in `buffer`, unless that proves too little.
    fn closed_by_peer(&mut self, message: &mut Self::Message, buffer: BufferId) -> bool;
    /// A number that the peer cannot guess.
    fn secret(&mut self) -> u32;
    /// The message has finished. Its MR, if it has one, returns to the pool in state `key`. A large
    /// one may stay mapped, for whoever finalizes it to unmap.
    fn release(&mut self, message: &mut Self::Message, key: Option<MrState>);
    /// Unmaps a message without an MR, if it is mapped and no chain uses it.
    fn unmap(&mut self, message: &mut Self::Message);

    /// Takes a landing area from the pool, if there is one, and stages its registration.
    fn open_area(&mut self, area: Area) -> Result<Option<RemoteBuf>, Errno>;
    /// Copies `len` bytes from a slot to the start of `message`.
    fn copy_landed(
        &mut self,
        message: &mut Self::Message,
        area: Area,
        slot: u8,
        len: u32,
    ) -> Result<(), Errno>;
    /// Stages the area's invalidation.
    fn close_area(&mut self, area: Area) -> Result<(), Errno>;
    /// That has completed, so the area returns to the pool.
    fn release_area(&mut self, area: Area);

    /// Makes every region in the FMR pool due for invalidation.
    fn flush_cache(&mut self);
    /// Whether any region in the FMR pool is due.
    fn is_flush_due(&self) -> bool;
    /// Stages the invalidation of up to `room` regions that are due, and says how many.
    fn stage_flush(&mut self, room: u16) -> Result<u16, Errno>;
    /// Those invalidations have completed.
    fn flushed(&mut self);

    /// Stages the invalidation of the message's region.
    fn add_inv_wr(&mut self, message: &mut Self::Message, key: u32) -> Result<(), Errno>;
    /// Invalidates it with no completion, if the device does that inside the post. Nothing may be staged.
    fn invalidate_at_once(&mut self, message: &mut Self::Message) -> Result<bool, Errno>;
    /// Stages its registration, with remote write access only for a sink.
    fn add_reg_wr(&mut self, message: &mut Self::Message, key: u32) -> Result<(), Errno>;
    /// Stages a write that fills `to` with the message's bytes, starting `from` a place in its segments.
    fn add_write_wr(
        &mut self,
        message: &mut Self::Message,
        from: SgOffset,
        to: RemoteBuf,
    ) -> Result<(), Errno>;
    /// The next send buffer. Buffers are used in rotation.
    fn send_buffer(&mut self) -> Result<&mut [u8], Errno>;
    /// Stages the send of that buffer's first `len` bytes, which `invalidates` a key of the peer's.
    fn add_send_wr(&mut self, len: usize, invalidates: Option<u32>) -> Result<(), Errno>;
    /// Posts what is staged for the send queue. Unless that is `signalled`, its chain goes on.
    fn post_send(&mut self, signalled: bool) -> Result<(), Errno>;
}
