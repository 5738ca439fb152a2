// SPDX-License-Identifier: GPL-2.0

//! The send queue: work requests are staged one by one, and posted as a chain.
//!
//! Chains are numbered from 1. Only the last request of each is signalled, and they complete in
//! order, so one number says how much of the memory given to the device has come back.

use core::mem;

use bindings::ffi::c_int;
use sys::{error::to_result, prelude::*};

use super::{
    buffer::{self, Buffer},
    mapping::{Dma, Registration},
    qp::Life,
    Direction, Mapping, Opcode, Qp, Mr, Sizes,
};
use crate::os::{counters::Counter, trace, Pages};

/// Each variant opens with an `ib_send_wr`.
#[derive(Clone, Copy)]
#[repr(C)]
union Request {
    plain: bindings::ib_send_wr,
    write: bindings::ib_rdma_wr,
    register: bindings::ib_reg_wr,
}

/// A completion entry stands for a chain's slot or for "unsignalled", and for one of these.
const OPCODES: [Opcode; 4] = [Opcode::Send, Opcode::Write, Opcode::Register, Opcode::Invalidate];

fn entry_at(first_entry: usize, row: usize, opcode: Opcode) -> usize {
    let column = OPCODES.iter().position(|other| *other == opcode).unwrap_or(0);
    first_entry.saturating_add(row.saturating_mul(OPCODES.len())).saturating_add(column)
}

struct SendBuffer {
    buffer: Buffer,
    /// The chain that last sent it, or `None` while the CPU has it.
    chain: Option<u64>,
}

pub(super) struct SendQueue {
    buffers: Vec<SendBuffer>,
    next_buffer: usize,
    /// The staged chain. Neither vector ever grows, so pointers into `elements` stay good.
    requests: Vec<(Opcode, Request)>,
    elements: Vec<bindings::ib_sge>,
    max_sge: usize,
    /// Idle regions, and the chain that invalidates each.
    pub(super) retiring: Vec<(Mr, u64)>,
    /// The completion entries of unsignalled requests start here. Those of the chains follow.
    first_entry: usize,
    chain_entries: u64,
    posted: u64,
    completed: u64,
    /// A post failed, so the staged chain will never complete, and none may follow it.
    broken: bool,
}

// SAFETY: The pointers in `requests` are to things that the queue pair or a `Mapping` keeps, and
// that are not tied to a thread.
unsafe impl Send for SendQueue {}

impl SendQueue {
    pub(super) fn new(sizes: &Sizes, first_entry: usize) -> Result<Self> {
        let (chain, max_sge) = (usize::from(sizes.chain), usize::from(sizes.max_sge));
        Ok(Self {
            buffers: Vec::with_capacity(sizes.send_buffers.into())?,
            next_buffer: 0,
            requests: Vec::with_capacity(chain)?,
            elements: Vec::with_capacity(chain.saturating_mul(max_sge))?,
            max_sge,
            retiring: Vec::with_capacity(chain)?,
            first_entry,
            chain_entries: sizes.send_queue.into(),
            posted: 0,
            completed: 0,
            broken: false,
        })
    }

    pub(super) fn add_buffer(&mut self, buffer: Buffer) -> Result {
        self.buffers.push(SendBuffer { buffer, chain: Some(0) })
    }

    pub(super) fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.buffers.iter().map(|send| &send.buffer)
    }

    pub(super) fn leak(&mut self) {
        mem::forget((mem::take(&mut self.buffers), mem::take(&mut self.retiring)));
    }

    pub(super) fn entries_end(&self) -> usize {
        entry_at(self.first_entry, (self.chain_entries as usize).saturating_add(1), Opcode::Send)
    }

    fn row_of(&self, chain: u64) -> usize {
        (chain.checked_rem(self.chain_entries).unwrap_or(0) as usize).saturating_add(1)
    }

    pub(super) fn opcode_of(&self, entry: usize) -> Option<Opcode> {
        OPCODES.get(entry.checked_sub(self.first_entry)?.checked_rem(OPCODES.len())?).copied()
    }

    /// The number of the chain being staged.
    fn staging(&self) -> u64 {
        self.posted.saturating_add(1)
    }

    /// The number of the last chain that has completed.
    pub(super) fn completed(&self) -> u64 {
        self.completed
    }

    pub(super) fn has_completed(&self, chain: u64) -> bool {
        chain <= self.completed
    }

    /// Counts the oldest chain as completed, if `entry` is its entry.
    pub(super) fn complete(&mut self, entry: usize) -> bool {
        let oldest = self.completed.saturating_add(1);
        let entry_for = |opcode| entry_at(self.first_entry, self.row_of(oldest), opcode);
        let expected = oldest <= self.posted && self.opcode_of(entry).map(entry_for) == Some(entry);
        if expected {
            self.completed = oldest;
        }
        expected
    }

    fn stage(&mut self, opcode: Opcode, request: Request) -> Result {
        self.requests.push_within_capacity((opcode, request))
    }

    fn stage_invalidation(&mut self, key: u32) -> Result {
        let mut plain =
            bindings::ib_send_wr { opcode: bindings::IB_WR_LOCAL_INV, ..Default::default() };
        plain.ex.invalidate_rkey = key;
        Counter::Invalidations.add(1);
        trace::mr("invalidate", key, 0);
        self.stage(Opcode::Invalidate, Request { plain })
    }

    fn add_element(&mut self, addr: u64, length: u32, lkey: u32) -> Result {
        self.elements.push_within_capacity(bindings::ib_sge { addr, length, lkey })
    }

    /// A request that gathers the elements from `first` on.
    fn gathering(&mut self, opcode: bindings::ib_wr_opcode, first: usize) -> bindings::ib_send_wr {
        bindings::ib_send_wr {
            opcode,
            sg_list: self.elements.as_mut_ptr().wrapping_add(first),
            num_sge: self.elements.len().saturating_sub(first) as c_int,
            ..Default::default()
        }
    }
}

impl Qp {
    /// Ties the mapping to the chain being staged, so that it stays until that has completed.
    fn enlist<'a, P>(&self, mapping: &'a mut Mapping<P>) -> Result<&'a mut Dma> {
        let dma =
            mapping.dma.as_deref_mut().filter(|dma| dma.queue == self.serial).ok_or(EINVAL)?;
        dma.last_chain = self.sends.staging();
        Ok(dma)
    }

    /// Stages the invalidation of the mapping's region, which must be registered under `key`.
    ///
    /// It is not fenced: on hfi1 a later registration would overtake it.
    pub(crate) fn invalidate<P: Pages>(&mut self, mapping: &mut Mapping<P>, key: u32) -> Result {
        let mr =
            self.enlist(mapping)?.mr.as_mut().filter(|(mr, _)| mr.key() == key);
        let (_, state) = mr.ok_or(EINVAL)?;
        self.sends.stage_invalidation(key)?;
        if *state == Registration::Registered {
            *state = Registration::Invalidated;
        }
        Ok(())
    }

    /// Stages the invalidation of an idle region, and keeps it until that has completed.
    pub(crate) fn retire(&mut self, mut mr: Mr) -> Result {
        if !Arc::ptr_eq(self.open()?.1, &mr.pd) {
            return Err(EINVAL);
        }
        mr.covers.clear();
        let (key, chain) = (mr.key(), self.sends.staging());
        self.sends.retiring.push_within_capacity((mr, chain))?;
        self.sends.stage_invalidation(key)
    }

    /// Gives back a region whose retirement has completed.
    pub(crate) fn take_retired(&mut self) -> Option<Mr> {
        self.sends.retiring.last().filter(|(_, chain)| self.sends.has_completed(*chain))?;
        self.sends.retiring.pop().map(|(mr, _)| mr)
    }

    /// Stages the one registration of the mapping's region. Only the low byte of `key` may be new.
    ///
    /// Pages that the device writes are opened to the peer; pages that it reads never are.
    pub(crate) fn register<P: Pages>(&mut self, mapping: &mut Mapping<P>, key: u32) -> Result {
        let dma = self.enlist(mapping)?;
        let Some((mr, state @ Registration::Loaded)) = &mut dma.mr else {
            return Err(EINVAL);
        };
        if mr.key() >> 8 != key >> 8 {
            return Err(EINVAL);
        }
        let opens = dma.direction == Direction::FromDevice;
        let access = if opens {
            bindings::IB_ACCESS_LOCAL_WRITE | bindings::IB_ACCESS_REMOTE_WRITE
        } else {
            0
        };
        let wr = bindings::ib_send_wr { opcode: bindings::IB_WR_REG_MR, ..Default::default() };
        let register =
            bindings::ib_reg_wr { wr, mr: mr.as_raw(), key, access: access as c_int };
        self.sends.stage(Opcode::Register, Request { register })?;
        // SAFETY: The region is alive, and no posted request names it.
        unsafe { bindings::c_ib_update_fast_reg_key(mr.as_raw(), key as u8) };
        *state = Registration::Registered;
        trace::mr(
            if opens { "register-sink" } else { "register-source" },
            key,
            mr.extent().1,
        );
        Counter::Registrations.add(1);
        Counter::RegionsOpen.add(opens.into());
        Counter::KeyWraps.add((key as u8 == 0).into());
        Ok(())
    }

    /// Stages a write of `len` bytes, starting `offset` bytes into run `index` of the mapping.
    pub(crate) fn write<P: Pages>(
        &mut self,
        mapping: &mut Mapping<P>,
        (mut index, mut offset): (usize, u32),
        mut len: u32,
        (remote_addr, rkey): (u64, u32),
    ) -> Result {
        let dma = self.enlist(mapping)?;
        let lkey = match (&dma.mr, dma.direction) {
            (None, Direction::ToDevice) => self.open()?.1.local_key(),
            (Some((mr, Registration::Registered)), Direction::ToDevice) => mr.local_key(),
            _ => return Err(EINVAL),
        };
        let first = self.sends.elements.len();
        for _ in 0..self.sends.max_sge {
            let Some((address, segment_len)) = dma.segment(index).filter(|_| len > 0) else { break };
            let taken =
                segment_len.checked_sub(offset).filter(|left| *left > 0).ok_or(EINVAL)?.min(len);
            self.sends.add_element(address.wrapping_add(offset.into()), taken, lkey)?;
            (index, offset, len) = (index.wrapping_add(1), 0, len.wrapping_sub(taken));
        }
        if len > 0 {
            return Err(EMSGSIZE);
        }
        let wr = self.sends.gathering(bindings::IB_WR_RDMA_WRITE, first);
        self.sends
            .stage(Opcode::Write, Request { write: bindings::ib_rdma_wr { wr, remote_addr, rkey } })
    }

    /// The next send buffer, unless the device still has it.
    pub(crate) fn send_buffer(&mut self) -> Result<&mut [u8]> {
        let device = self.pd.as_ref().ok_or(EPIPE)?.device();
        let send = self.sends.buffers.get_mut(self.sends.next_buffer).ok_or(EINVAL)?;
        if send.chain.is_some_and(|chain| chain > self.sends.completed) {
            return Err(EBUSY);
        }
        // SAFETY: The buffer is mapped, and the last chain that sent it has completed.
        unsafe {
            if send.chain.take().is_some() {
                send.buffer.sync_for_cpu(device, buffer::LEN);
            }
            Ok(send.buffer.bytes_mut())
        }
    }

    /// Stages the send of the first `len` bytes of the buffer that `send_buffer` returned. On
    /// arrival it `invalidates` a key of the peer's.
    pub(crate) fn send(&mut self, len: usize, invalidates: Option<u32>) -> Result {
        let pd = self.pd.as_ref().ok_or(EPIPE)?;
        let sends = &mut self.sends;
        let chain = sends.staging();
        let send = sends.buffers.get_mut(sends.next_buffer).filter(|send| send.chain.is_none());
        let send = send.filter(|_| (1..=buffer::LEN).contains(&len)).ok_or(EINVAL)?;
        send.chain = Some(chain);
        // SAFETY: The buffer is mapped, and `len` is within it.
        unsafe { send.buffer.sync_for_device(pd.device(), len) };
        let address = send.buffer.address;
        sends.next_buffer =
            sends.next_buffer.wrapping_add(1).checked_rem(sends.buffers.len()).unwrap_or(0);

        let first = sends.elements.len();
        sends.add_element(address, len as u32, pd.local_key())?;
        let mut plain = sends.gathering(bindings::IB_WR_SEND, first);
        if let Some(key) = invalidates {
            (plain.opcode, plain.ex.invalidate_rkey) = (bindings::IB_WR_SEND_WITH_INV, key);
        }
        sends.stage(Opcode::Send, Request { plain })
    }

    /// Posts the staged chain. After a failure, its start may run, and nothing else will.
    pub(crate) fn post(&mut self) -> Result {
        let sends = &mut self.sends;
        let Life::Open(queues) = &self.life else { return Err(EPIPE) };
        let in_flight = sends.posted.saturating_sub(sends.completed);
        if sends.broken || sends.requests.is_empty() || in_flight >= sends.chain_entries {
            return Err(EINVAL);
        }
        let (mut row, first_entry) = (sends.row_of(sends.staging()), sends.first_entry);
        let mut flags = bindings::IB_SEND_SIGNALED as c_int;
        let mut next = core::ptr::null_mut();
        let linked = sends.requests.iter_mut().rev().try_for_each(|(opcode, request)| {
            let entry = queues.entry(entry_at(first_entry, mem::take(&mut row), *opcode))?;
            let request = core::ptr::from_mut(request).cast::<bindings::ib_send_wr>();
            // SAFETY: Every variant opens with an initialised `ib_send_wr`.
            unsafe {
                (*request).next = mem::replace(&mut next, request);
                (*request).send_flags = mem::take(&mut flags);
                (*request).__bindgen_anon_1.wr_cqe = entry;
            }
            Ok(())
        });
        // SAFETY: The list is well formed. Every buffer, mapping and region that it names carries
        // this chain's number, and so stays until it has completed or the queues are destroyed.
        let post = |()| to_result(unsafe { bindings::c_ib_post_send(queues.as_raw(), next) });
        let result = linked.and_then(post);
        sends.requests.clear();
        sends.elements.clear();
        match result {
            Ok(()) => sends.posted = sends.staging(),
            Err(_) => sends.broken = true,
        }
        result
    }
}
