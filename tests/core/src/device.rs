// SPDX-License-Identifier: GPL-2.0

//! A queue pair that panics on anything that some real one refuses.

use std::{collections::VecDeque, mem};

use proto::{
    wire::{Fragment, Header, Window},
    BufferId, DeviceLimits, Errno, Fabric, FmrPolicy, Key, Position, QueueSizes, Role, Shortage,
};

use crate::{message::Memory, region::Regions, Heap, Layout, Message, Tag};

const BUFFER: usize = 4096;

/// The far end of a queue pair.
pub trait Remote {
    /// Takes an RDMA write.
    fn on_write(&mut self, to: Window, bytes: &[u8]);
    /// Takes a message.
    fn on_send(&mut self, bytes: &[u8]);
}

/// A call that can be made to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is named after its `Fabric` method")]
pub enum Call {
    PostReceive,
    Copy,
    Map,
    Attach,
    Invalidate,
    Register,
    Write,
    Send,
    Post,
}

impl Call {
    /// All of them.
    pub const ALL: [Self; 9] = {
        use Call::*;
        [PostReceive, Copy, Map, Attach, Invalidate, Register, Write, Send, Post]
    };
}

enum Work {
    Invalidate(usize, u32),
    Register(usize, u32),
    Write { memory: Memory, offset: usize, region: Option<usize>, to: Window },
    Send { buffer: usize, len: usize },
}

/// What a chain holds until its completion is polled.
#[derive(Default)]
struct Chain {
    requests: u32,
    sends: usize,
    users: Vec<(Tag, Option<usize>)>,
}

/// One queue pair with its pools. Nothing runs or completes until it is told to.
#[derive(Default)]
pub struct Device {
    /// What it advertises, if not plenty.
    pub limits: Option<DeviceLimits>,
    /// The longest queue that it really creates, if less than it advertises.
    pub real_limit: Option<u32>,
    /// How many regions may be in use, if the pool is bounded.
    pub region_limit: Option<usize>,
    /// Whether the pool of mapping tables is empty.
    pub no_tables: bool,
    /// Fails this call once, with `EIO`, after so many have succeeded.
    pub fault: Option<(Call, u32)>,
    /// How many registrations have run.
    pub registrations: usize,
    /// How many invalidations have run.
    pub invalidations: usize,
    /// Set if sources use the FMR pool.
    pub fmr: Option<FmrPolicy>,
    sizes: Option<QueueSizes>,
    destroyed: bool,
    regions: Regions,
    mapped: usize,
    receive_buffers: Vec<Option<Vec<u8>>>,
    receive_queue: VecDeque<BufferId>,
    arrivals: VecDeque<(BufferId, Vec<u8>)>,
    send_buffers: Vec<[u8; BUFFER]>,
    next_send: usize,
    staged: Vec<Work>,
    staged_chain: Chain,
    /// Requests yet to run, and whether each is signalled.
    send_queue: VecDeque<(Work, bool)>,
    chains: VecDeque<Chain>,
    completions: usize,
}

impl Device {
    /// Runs the next work request, if there is one.
    pub fn execute(&mut self, remote: &mut impl Remote) -> bool {
        let Some((work, signalled)) = self.send_queue.pop_front() else { return false };
        match work {
            Work::Invalidate(region, key) => {
                self.regions.invalidate(region, key);
                self.invalidations += 1;
            }
            Work::Register(region, key) => {
                self.regions.register(region, key);
                self.registrations += 1;
            }
            Work::Write { memory, offset, region, to } => {
                region.inspect(|region| self.regions.check_readable(*region, &memory));
                remote.on_write(to, &memory.borrow()[offset..][..to.fragment.len as usize]);
            }
            Work::Send { buffer, len } => remote.on_send(&self.send_buffers[buffer][..len]),
        }
        self.completions += usize::from(signalled);
        true
    }

    /// Polls a chain's completion. Only this frees its slots and its send buffer.
    pub(crate) fn poll_chain(&mut self) -> bool {
        let completed = self.completions > 0;
        if completed {
            self.completions -= 1;
            self.chains.pop_front();
        }
        completed
    }

    pub(crate) fn poll_receive(&mut self) -> Option<BufferId> {
        let (buffer, bytes) = self.arrivals.pop_front()?;
        self.receive_buffers[usize::from(buffer.0)] = Some(bytes);
        Some(buffer)
    }

    /// Destroys the queues. The driver cannot tell how far the unpolled chains ran.
    pub(crate) fn destroy(&mut self) {
        let chains = self.chains.drain(..).chain([mem::take(&mut self.staged_chain)]);
        for region in chains.flat_map(|chain| chain.users).filter_map(|(_, region)| region) {
            self.regions.forget(region);
        }
        self.send_queue.clear();
        self.arrivals.clear();
        (self.completions, self.destroyed) = (0, true);
    }

    pub(crate) fn is_destroyed(&self) -> bool {
        self.destroyed
    }

    pub(crate) fn has_work(&self) -> bool {
        !self.send_queue.is_empty()
    }

    pub(crate) fn check_idle(&self) {
        assert_eq!((self.mapped, self.regions.in_use()), (0, 0), "mappings and regions left over");
    }

    /// How many receives are posted.
    pub fn receives_posted(&self) -> usize {
        self.receive_queue.len()
    }

    fn sizes(&self) -> QueueSizes {
        assert!(!self.destroyed, "used a destroyed queue pair");
        self.sizes.expect("used a queue pair before creating it")
    }

    fn call(&mut self, call: Call) -> Result<(), Errno> {
        let Some((_, left)) = self.fault.filter(|(armed, _)| *armed == call) else { return Ok(()) };
        self.fault = left.checked_sub(1).map(|left| (call, left));
        self.fault.map(|_| ()).ok_or(Errno::EIO)
    }

    fn outstanding(&self) -> impl Iterator<Item = &Chain> {
        self.chains.iter().chain([&self.staged_chain])
    }

    fn stage(&mut self, call: Call, user: Option<&Message>, work: Work) -> Result<(), Errno> {
        self.call(call)?;
        self.staged.push(work);
        self.staged_chain.requests += 1;
        self.staged_chain.users.extend(user.map(|message| (message.tag, message.region)));
        assert!(self.staged.len() <= QueueSizes::MAX_CHAIN.into(), "chain overflow");
        let used: u32 = self.outstanding().map(|chain| chain.requests).sum();
        // Draining needs the last slot.
        assert!(used < self.sizes().send_queue(), "send queue overflow");
        Ok(())
    }
}

impl Remote for Device {
    fn on_write(&mut self, to: Window, bytes: &[u8]) {
        self.regions.write(to, bytes);
    }

    fn on_send(&mut self, bytes: &[u8]) {
        assert!(bytes.len() <= BUFFER, "a message longer than a receive buffer");
        let buffer = self.receive_queue.pop_front().expect("receiver not ready");
        self.arrivals.push_back((buffer, bytes.to_vec()));
    }
}

impl Fabric for Device {
    type Message = Message;
    type Storage = Heap;

    fn limits(&self) -> DeviceLimits {
        self.limits.unwrap_or(DeviceLimits { requests: 16_383, completions: 32_767, gather: 30 })
    }

    fn open(&mut self, sizes: &QueueSizes) -> Result<(), Errno> {
        assert!(self.sizes.is_none(), "created a second queue pair");
        let (limits, longest) = (self.limits(), sizes.send_queue().max(sizes.receive_queue()));
        assert!(longest <= limits.requests, "a queue beyond the device's limit");
        assert!(sizes.completions() <= limits.completions, "a CQ beyond the device's limit");
        assert!(u32::from(sizes.gather) <= limits.gather, "more SGEs than the device's limit");
        let flushed = sizes.send_queue() + sizes.receive_queue();
        assert!(sizes.completions() >= flushed, "a flush would overrun the CQ");
        if self.real_limit.is_some_and(|limit| longest > limit) {
            return Err(Errno::ENOMEM);
        }
        self.sizes = Some(*sizes);
        self.receive_buffers = vec![Some(Vec::new()); sizes.receives().into()];
        self.send_buffers = vec![[0; BUFFER]; sizes.sends.into()];
        Ok(())
    }

    fn post_receive(&mut self, buffer: BufferId) -> Result<(), Errno> {
        self.call(Call::PostReceive)?;
        self.receive_buffers[usize::from(buffer.0)].take().expect("posted a receive twice");
        self.receive_queue.push_back(buffer);
        let used = (self.receive_queue.len() + self.arrivals.len()) as u32;
        assert!(used < self.sizes().receive_queue(), "receive queue overflow");
        Ok(())
    }

    fn received(&self, buffer: BufferId) -> &[u8] {
        self.receive_buffers[usize::from(buffer.0)].as_ref().expect("read a posted receive")
    }

    fn header(message: &Message) -> Header {
        message.header
    }

    fn len(message: &Message) -> u32 {
        message.len()
    }

    fn copy_in(&mut self, message: &mut Message, from: BufferId, at: usize) -> Result<(), Errno> {
        self.call(Call::Copy)?;
        let bytes = &self.received(from)[at..][..message.len() as usize];
        message.memory.borrow_mut().copy_from_slice(bytes);
        Ok(())
    }

    fn copy_out(&mut self, message: &Message, at: usize) -> Result<(), Errno> {
        self.call(Call::Copy)?;
        let bytes = message.memory.borrow();
        self.send_buffer()?[at..][..bytes.len()].copy_from_slice(&bytes);
        Ok(())
    }

    fn map(&mut self, message: &mut Message, role: Role) -> Result<(), Shortage> {
        assert_eq!(role, message.role, "mapped for the wrong direction");
        if !message.mapped {
            if self.no_tables {
                return Err(Shortage::Later);
            }
            self.call(Call::Map).map_err(Shortage::Never)?;
            message.mapped = true;
            self.mapped += 1;
        }
        Ok(())
    }

    fn attach_region(&mut self, message: &mut Message) -> Result<Key, Shortage> {
        assert!(message.mapped && message.region.is_none(), "not mapped, or has a region");
        if self.region_limit.is_some_and(|limit| self.regions.in_use() >= limit) {
            return Err(Shortage::Later);
        }
        self.call(Call::Attach).map_err(Shortage::Never)?;
        // The driver gives a sink with gaps bounce pages.
        if message.role == Role::Source && matches!(message.layout, Layout::Gaps(_)) {
            return Err(Shortage::Never(Errno::EMSGSIZE));
        }
        let (region, key) = self.regions.take(message);
        message.region = Some(region);
        Ok(key)
    }

    fn attach_cached(&mut self, message: &mut Message) -> Option<Key> {
        let (region, key) = self.regions.take_cached(message)?;
        message.region = Some(region);
        Some(key)
    }

    fn run(message: &Message, index: usize) -> Option<Fragment> {
        assert!(message.mapped, "asked for the DMA addresses of an unmapped message");
        match message.region {
            Some(_) => (index == 0).then(|| message.span()),
            None => message.runs.get(index).copied(),
        }
    }

    fn release(&mut self, message: &mut Message, key: Option<Key>) {
        let mut users = self.outstanding().flat_map(|chain| &chain.users);
        assert!(users.all(|(tag, _)| *tag != message.tag), "released under an uncompleted chain");
        drop(users);
        self.mapped -= usize::from(mem::take(&mut message.mapped));
        if let Some(region) = message.region.take() {
            assert!(key.is_some() || self.destroyed, "destroyed a region of a live connection");
            self.regions.put(region, key, self.fmr.as_ref());
        }
    }

    fn flush_cache(&mut self) {
        self.regions.dirty.flush();
    }

    fn stage_flush(&mut self, room: u16) -> Result<u16, Errno> {
        assert!(self.regions.retiring.is_empty(), "two flushes at once");
        for staged in 0..room {
            let Some((region, key)) = self.regions.retire() else { return Ok(staged) };
            self.stage(Call::Invalidate, None, Work::Invalidate(region, key))?;
        }
        Ok(room)
    }

    fn flushed(&mut self) {
        self.regions.retired();
    }

    fn invalidate(&mut self, message: &mut Message, key: u32) -> Result<(), Errno> {
        self.stage(Call::Invalidate, Some(message), Work::Invalidate(message.region.unwrap(), key))
    }

    fn register(&mut self, message: &mut Message, key: u32) -> Result<(), Errno> {
        self.stage(Call::Register, Some(message), Work::Register(message.region.unwrap(), key))
    }

    fn write(&mut self, message: &mut Message, from: Position, to: Window) -> Result<(), Errno> {
        let runs = || (0..).map_while(|index| Self::run(message, index)).map(|run| run.len);
        let reach: u32 = runs().skip(from.index).take(self.sizes().gather.into()).sum();
        assert!(from.offset + to.fragment.len <= reach, "gather overflow");
        assert!(to.fragment.len > 0, "an empty write");
        let offset = (runs().take(from.index).sum::<u32>() + from.offset) as usize;
        let (memory, region) = (message.memory.clone(), message.region);
        self.stage(Call::Write, Some(message), Work::Write { memory, offset, region, to })
    }

    fn send_buffer(&mut self) -> Result<&mut [u8], Errno> {
        let used: usize = self.outstanding().map(|chain| chain.sends).sum();
        assert!(used < self.sizes().sends.into(), "send buffer overflow");
        Ok(&mut self.send_buffers[self.next_send])
    }

    fn send(&mut self, len: usize) -> Result<(), Errno> {
        assert!(len <= self.send_buffer()?.len(), "a message longer than 4096 bytes");
        self.stage(Call::Send, None, Work::Send { buffer: self.next_send, len })?;
        self.staged_chain.sends += 1;
        self.next_send = (self.next_send + 1) % self.send_buffers.len();
        Ok(())
    }

    fn post(&mut self) -> Result<(), Errno> {
        let last = self.staged.len().checked_sub(1).expect("posted an empty chain");
        let result = self.call(Call::Post);
        // The requests before the one that failed still run.
        let accepted = last + usize::from(result.is_ok());
        let staged = self.staged.drain(..).take(accepted).enumerate();
        self.send_queue.extend(staged.map(|(index, work)| (work, index == last)));
        self.chains.push_back(mem::take(&mut self.staged_chain));
        result
    }
}
