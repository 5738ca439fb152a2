// SPDX-License-Identifier: GPL-2.0

//! The core's [`ConnOps`]. Where `src/rdma` would refuse a call, this reports it and goes on, so
//! that the device gets to answer too.

use std::{cell::Ref, mem};

use proto::{
    wire::{Fragment, Header, RemoteBuf},
    BufferId, DeviceLimits, Errno, ConnOps, MrState, SgOffset, QueueSizes, Role, Shortage,
};

use super::pools::{Cached, Pools};
use crate::{
    check::{verdicts, CreditAudit, SendBooks},
    lustre::Summary,
    report::{flag, note, require},
    verbs::{share, Capacity, Completion, Nic, Queue, QueuePair, Runs, Shared, Work},
    Heap, Layout, Message, Rng,
};

/// Twice the real size, so that an overlong message reaches the peer's device.
const SEND_BUFFER: usize = 8192;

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
    /// Counted by work requests. Those before the one that fails still run.
    Post,
}

impl Call {
    /// All of them.
    pub const ALL: [Self; 9] = {
        use Call::*;
        [PostReceive, Copy, Map, Attach, Invalidate, Register, Write, Send, Post]
    };
}

/// A message's mapping.
pub(crate) struct Dma {
    runs: Runs,
    /// The key of its region's last registration.
    region: Option<u32>,
    last_chain: u64,
}

/// One connection's means.
pub struct Link {
    /// Withholds regions beyond so many, until the test says otherwise.
    pub region_limit: Option<usize>,
    /// Withholds scatterlists likewise.
    pub no_tables: bool,
    /// Fails this call once, with `EIO`, after so many have succeeded.
    pub fault: Option<(Call, u32)>,
    /// What the trace calls it.
    pub(crate) number: usize,
    /// Set if the peer may name any key, and so make this end's own requests fail.
    pub(crate) peer_abuses_keys: bool,
    pub(super) credits: CreditAudit,
    books: SendBooks,
    pools: Shared<Pools>,
    nic: Shared<Nic>,
    queues: Option<(Shared<QueuePair>, QueueSizes)>,
    connected: bool,
    /// What lets it finish a transfer each way when the pools are empty.
    reserve_region: Option<MrState>,
    reserve_tables: [bool; 2],
    wants_refill: bool,
    mapped: usize,
    attached: usize,
    /// None while posted.
    receive_buffers: Vec<Option<Vec<u8>>>,
    /// The key that each one's last message invalidated.
    invalidated: Vec<Option<u32>>,
    secrets: Rng,
    send_buffer: Vec<u8>,
    staged: Vec<Work>,
    /// Regions of the FMR pool whose invalidation is under way.
    retiring: Vec<u32>,
}

fn fingerprint(runs: &Runs) -> u64 {
    runs.iter().fold(0, |hash, run| hash.rotate_left(5) ^ run.address ^ u64::from(run.len))
}

fn dma(message: &mut Message) -> &mut Dma {
    message.dma.as_mut().expect("used a message that is not mapped")
}

impl Link {
    pub(crate) fn new(pools: &Shared<Pools>) -> Self {
        Self {
            region_limit: None,
            no_tables: false,
            fault: None,
            number: 0,
            peer_abuses_keys: false,
            credits: CreditAudit::default(),
            books: SendBooks::default(),
            pools: pools.clone(),
            nic: pools.borrow().nic.clone(),
            queues: None,
            connected: false,
            reserve_region: None,
            reserve_tables: [true; 2],
            wants_refill: false,
            mapped: 0,
            attached: 0,
            receive_buffers: Vec::new(),
            invalidated: Vec::new(),
            secrets: Rng(0),
            send_buffer: Vec::new(),
            staged: Vec::new(),
            retiring: Vec::new(),
        }
    }

    /// Its adapter.
    pub fn nic(&self) -> Ref<'_, Nic> {
        self.nic.borrow()
    }

    /// Its queue pair, once it has one.
    pub fn queue_pair(&self) -> Option<&Shared<QueuePair>> {
        self.queues.as_ref().map(|(queue_pair, _)| queue_pair)
    }

    /// How many receives are posted.
    pub fn receives_posted(&self) -> usize {
        self.queue_pair().map_or(0, |queue_pair| queue_pair.borrow().receives_posted())
    }

    pub(crate) fn is_destroyed(&self) -> bool {
        self.queue_pair().is_some_and(|queue_pair| queue_pair.borrow().is_destroyed())
    }

    pub(crate) fn wants_refill(&self) -> bool {
        self.wants_refill
    }

    pub(crate) fn take_refill(&mut self) -> bool {
        mem::take(&mut self.wants_refill)
    }

    /// Readies the queue pair for the terms in a CONNACK. Only the first counts.
    pub(super) fn connect(&mut self, acceptance: &[u8]) {
        if !mem::replace(&mut self.connected, true) {
            self.credits.agree(acceptance);
            self.queues().0.borrow_mut().connect();
        }
    }

    /// The bytes of a receive stay here.
    pub(super) fn poll(&mut self, queue: Queue) -> Option<Completion> {
        let mut completion = self.queue_pair()?.borrow_mut().poll(queue)?;
        match &mut completion {
            Completion::Sent => {
                note!("#{}: a chain completes", self.number);
                if self.books.complete().is_noop {
                    self.credits.noop_completed();
                }
            }
            Completion::Received(buffer, bytes, invalidated) => {
                note!("#{}: receives {}", self.number, Summary(bytes));
                self.credits.arrived(bytes);
                self.receive_buffers[usize::from(*buffer)] = Some(mem::take(bytes));
                self.invalidated[usize::from(*buffer)] = *invalidated;
            }
            Completion::Failed(failure) if failure.is_flush() || self.peer_abuses_keys => {}
            Completion::Failed(failure) => {
                note!("#{}: {failure}", self.number);
                verdicts::completion(self.nic().profile.name, *failure);
            }
        }
        Some(completion)
    }

    pub(super) fn detach(&mut self) {
        self.check_unmapped();
        let retiring = self.retiring.drain(..).map(MrState::Valid);
        retiring.chain(self.reserve_region.take()).for_each(|key| self.pools.borrow().destroy(key));
        self.wants_refill = false;
    }

    pub(super) fn check_unmapped(&self) {
        require!(self.mapped + self.attached == 0, "a mapping or its region was left over");
    }

    fn queues(&self) -> &(Shared<QueuePair>, QueueSizes) {
        self.queues.as_ref().expect("used a queue pair before creating it")
    }

    fn call(&mut self, call: Call) -> Result<(), Errno> {
        let Some((_, left)) = self.fault.filter(|(armed, _)| *armed == call) else { return Ok(()) };
        self.fault = left.checked_sub(1).map(|left| (call, left));
        self.fault.map(|_| ()).ok_or(Errno::EIO).inspect_err(|_| note!("{call:?} is made to fail"))
    }

    fn stage(&mut self, call: Call, user: Option<&mut Message>, work: Work) -> Result<(), Errno> {
        self.call(call)?;
        if let Some(message) = user {
            dma(message).last_chain = self.books.staging();
        }
        let sizes = self.queues().1;
        self.books.stage(&work, &sizes);
        self.staged.push(work);
        Ok(())
    }

    /// Reports a post that the device has refused.
    fn refused(&self, what: &str, errno: Errno) {
        let device = self.nic().profile.name;
        match errno {
            Errno::ENOMEM => flag(format!("{device}: a queue overflowed when posting: {what}")),
            _ => flag(format!("{device}: posting failed with {errno}: {what}")),
        }
    }

    fn uses_fmr_pool(&self, role: Role) -> bool {
        role == Role::Source && self.pools.borrow().fmr.is_some()
    }

    fn take_region(&mut self, role: Role) -> Option<MrState> {
        let cached = self.uses_fmr_pool(role);
        let pools = &mut *self.pools.borrow_mut();
        let own = match pools.fmr.filter(|_| cached) {
            Some(policy) => pools.dirty.evict(&policy).map(|cached| MrState::Valid(cached.key)),
            None => self.reserve_region.take(),
        };
        own.or_else(|| pools.take_region())
    }

    fn put_region(&mut self, region: MrState) {
        if let Some(spare) = self.reserve_region.replace(region) {
            self.pools.borrow_mut().put_region(spare);
        }
    }

    /// Takes back the region `key`, which the core says is in state `claimed`.
    fn recycle(&mut self, key: u32, claimed: MrState, role: Role, runs: Runs) {
        require!(self.nic().state(key) == Some(claimed), "the record of a region's key is wrong");
        match claimed {
            MrState::Valid(key) if self.uses_fmr_pool(role) => {
                let pools = &mut *self.pools.borrow_mut();
                let (policy, fingerprint) = (pools.fmr.unwrap(), fingerprint(&runs));
                if pools.dirty.keep(Cached { key, runs }, fingerprint, &policy).is_err() {
                    pools.destroy(claimed);
                }
            }
            _ => self.put_region(claimed),
        }
    }
}

impl ConnOps for Link {
    type Message = Message;
    type Storage = Heap;

    fn limits(&self) -> DeviceLimits {
        self.nic().profile.limits
    }

    fn open(&mut self, sizes: &QueueSizes) -> Result<(), Errno> {
        assert!(self.queues.is_none(), "created a second queue pair");
        let capacity = Capacity {
            send_queue: sizes.send_queue(),
            receive_queue: sizes.receive_queue(),
            completions: sizes.completions(),
            max_sge: sizes.max_sge.into(),
        };
        let worst = capacity.send_queue + capacity.receive_queue;
        require!(capacity.completions >= worst, "a flush would overrun the completion queue");
        self.queues = Some((share(QueuePair::new(&self.nic, capacity)?), *sizes));
        note!("#{}: creates {sizes:?}", self.number);
        self.reserve_region = Some(self.pools.borrow().new_region());
        self.receive_buffers = vec![Some(Vec::new()); sizes.receives().into()];
        self.invalidated = vec![None; sizes.receives().into()];
        self.send_buffer = vec![0; SEND_BUFFER];
        Ok(())
    }

    fn post_receive(&mut self, buffer: BufferId) -> Result<(), Errno> {
        self.call(Call::PostReceive)?;
        let held = self.receive_buffers[usize::from(buffer.0)].take();
        self.credits.reposted(&held.expect("posted a receive twice"));
        let result = self.queues().0.borrow_mut().post_receive(buffer.0);
        result.inspect_err(|errno| self.refused("receive", *errno))
    }

    fn received(&self, buffer: BufferId) -> &[u8] {
        let held = self.receive_buffers.get(usize::from(buffer.0)).and_then(Option::as_deref);
        require!(held.is_some(), "read a receive buffer that holds nothing");
        held.unwrap_or_default()
    }

    fn invalidated_with(&self, buffer: BufferId) -> Option<u32> {
        self.received(buffer);
        self.invalidated[usize::from(buffer.0)]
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
        message.pages.bytes.borrow_mut().copy_from_slice(bytes);
        Ok(())
    }

    fn copy_out(&mut self, message: &Message, at: usize) -> Result<(), Errno> {
        self.call(Call::Copy)?;
        let bytes = message.pages.bytes.borrow();
        self.send_buffer()?[at..][..bytes.len()].copy_from_slice(&bytes);
        Ok(())
    }

    fn map(&mut self, message: &mut Message, role: Role) -> Result<(), Shortage> {
        require!(role == message.role, "a message was mapped for the wrong direction");
        if message.dma.is_some() {
            return Ok(());
        }
        if self.no_tables {
            return Err(Shortage::Later);
        }
        if message.len() == 0 {
            return Err(Shortage::Never(Errno::EMSGSIZE));
        }
        self.call(Call::Map).map_err(Shortage::Never)?;
        if !mem::take(&mut self.reserve_tables[role as usize])
            && !self.pools.borrow_mut().take_table()
        {
            self.wants_refill = true;
            return Err(Shortage::Later);
        }
        // A sink with gaps is received into whole pages. The copy out of them is not the core's.
        let bounced = role == Role::Sink
            && matches!(message.layout, Layout::Gaps(_))
            && !self.nic().profile.covers_gaps;
        let layout = if bounced { Layout::Pages(0) } else { message.layout };
        let runs = self.nic.borrow_mut().map(message, layout);
        message.dma = Some(Dma { runs, region: None, last_chain: 0 });
        self.mapped += 1;
        Ok(())
    }

    fn attach_mr(&mut self, message: &mut Message) -> Result<MrState, Shortage> {
        let role = message.role;
        let dma = dma(message);
        assert!(dma.region.is_none(), "attached a second region");
        if self.region_limit.is_some_and(|limit| self.attached >= limit) {
            return Err(Shortage::Later);
        }
        self.call(Call::Attach).map_err(Shortage::Never)?;
        let Some(state @ (MrState::Free(key) | MrState::Valid(key))) = self.take_region(role) else {
            self.wants_refill = true;
            return Err(Shortage::Later);
        };
        if !self.nic().covers(&dma.runs) {
            self.put_region(state);
            return Err(Shortage::Never(Errno::EMSGSIZE));
        }
        self.nic.borrow_mut().load(key, dma.runs[0].address, &dma.runs);
        dma.region = Some(key);
        self.attached += 1;
        Ok(state)
    }

    fn attach_cached(&mut self, message: &mut Message) -> Option<MrState> {
        let dma = dma(message);
        let Cached { key, runs } = self.pools.borrow_mut().dirty.find(fingerprint(&dma.runs))?;
        if runs != dma.runs {
            self.put_region(MrState::Valid(key));
            return None;
        }
        dma.region = Some(key);
        self.attached += 1;
        Some(MrState::Valid(key))
    }

    fn run(message: &Message, index: usize) -> Option<Fragment> {
        let Dma { runs, region, .. } = message.dma.as_ref().expect("not mapped, so it has no runs");
        match region {
            Some(_) => (index == 0).then(|| Fragment { len: message.len(), ..runs[0] }),
            None => runs.get(index).copied(),
        }
    }

    fn closed_by_peer(&mut self, message: &mut Message, buffer: BufferId) -> bool {
        let key = self.invalidated_with(buffer);
        let named = key.is_some() && key == dma(message).region && message.role == Role::Sink;
        require!(named, "a sink was taken for closed by another key's invalidation");
        let settled = self.books.has_completed(dma(message).last_chain);
        require!(settled, "a sink was taken for closed before its registration had completed");
        true
    }

    fn secret(&mut self) -> u32 {
        self.secrets.bits() as u32
    }

    fn release(&mut self, message: &mut Message, claimed: Option<MrState>) {
        let Some(Dma { runs, region, last_chain }) = message.dma.take() else { return };
        let (settled, quiet) = (self.books.has_completed(last_chain), self.is_destroyed());
        require!(settled || quiet, "a message was unmapped before its last chain completed");
        self.nic.borrow_mut().unmap(&runs);
        self.mapped -= 1;
        if mem::replace(&mut self.reserve_tables[message.role as usize], true) {
            self.pools.borrow_mut().put_table();
        }
        let Some(key) = region else { return };
        self.attached -= 1;
        match claimed {
            Some(claimed) => {
                require!(settled, "a region in an unknown state went back to its pool");
                self.recycle(key, claimed, message.role, runs);
            }
            None => {
                require!(quiet, "a region of a live connection was destroyed");
                self.nic.borrow_mut().destroy_region(key);
            }
        }
    }

    fn flush_cache(&mut self) {
        self.pools.borrow_mut().dirty.flush();
    }

    fn is_flush_due(&self) -> bool {
        self.pools.borrow().is_flush_due()
    }

    fn stage_flush(&mut self, room: u16) -> Result<u16, Errno> {
        require!(self.retiring.is_empty(), "two flushes were under way on one connection");
        for staged in 0..room {
            let due = self.pools.borrow_mut().dirty.take_due();
            let Some(Cached { key, .. }) = due else { return Ok(staged) };
            self.retiring.push(key);
            self.stage(Call::Invalidate, None, Work::Invalidate(key))?;
        }
        Ok(room)
    }

    fn flushed(&mut self) {
        for key in mem::take(&mut self.retiring) {
            let free = self.nic().state(key) == Some(MrState::Free(key));
            require!(free, "a region was reused before its flush");
            self.put_region(MrState::Free(key));
        }
    }

    fn invalidate(&mut self, message: &mut Message, key: u32) -> Result<(), Errno> {
        require!(dma(message).region == Some(key), "an invalidation named a stale key");
        self.stage(Call::Invalidate, Some(message), Work::Invalidate(key))
    }

    fn register(&mut self, message: &mut Message, key: u32) -> Result<(), Errno> {
        let old = dma(message).region.replace(key).expect("registered no region");
        require!(key >> 8 == old >> 8, "a registration changed the device's part of a key");
        require!(key as u8 == (old as u8).wrapping_add(1), "a registration did not step the key");
        let work = Work::Register(key, message.role == Role::Sink);
        self.stage(Call::Register, Some(message), work)
    }

    fn write(&mut self, message: &mut Message, from: SgOffset, to: RemoteBuf) -> Result<(), Errno> {
        require!(to.fragment.len > 0, "a write was empty");
        let key = dma(message).region.unwrap_or(Nic::DMA_KEY);
        let (SgOffset { mut index, mut offset }, mut left) = (from, to.fragment.len);
        let mut elements = Vec::new();
        while left > 0 {
            let run = Self::run(message, index).expect("wrote more than the source holds");
            assert!(offset < run.len, "a write starts beyond its run");
            let fragment = Fragment {
                address: run.address + u64::from(offset),
                len: left.min(run.len - offset),
            };
            elements.push(RemoteBuf { key, fragment });
            (index, offset, left) = (index + 1, 0, left - fragment.len);
        }
        self.stage(Call::Write, Some(message), Work::Write(elements, to))
    }

    fn send_buffer(&mut self) -> Result<&mut [u8], Errno> {
        self.books.check_send_buffer(&self.queues().1);
        Ok(&mut self.send_buffer)
    }

    fn send(&mut self, len: usize, invalidates: Option<u32>) -> Result<(), Errno> {
        let message = self.send_buffer()?[..len].to_vec();
        self.credits.sent(&message);
        self.stage(Call::Send, None, Work::Send(message, invalidates))
    }

    fn post(&mut self) -> Result<(), Errno> {
        self.books.post();
        let count = self.staged.len();
        for (position, work) in (1..).zip(mem::take(&mut self.staged)) {
            note!("#{}: posts {work}", self.number);
            self.call(Call::Post)?;
            let verb = work.verb();
            let result = self.queues().0.borrow_mut().post_send(work, position == count);
            result.inspect_err(|errno| self.refused(verb.name(), *errno))?;
        }
        Ok(())
    }
}
