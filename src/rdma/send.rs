// SPDX-License-Identifier: GPL-2.0

//! The send queue: work requests are added one by one, and posted as a chain.
//!
//! Chains are numbered from 1. Only the last request of each is signalled, and they complete in
//! order, so one number says how much of the memory given to the device has come back. A chain
//! can take several posts.

use core::mem;

use bindings::ffi::c_int;
use driver::{verbs::Mr as _, Counter};
use proto::{wire::RemoteBuf, Area, QueueSizes, Role, SgOffset, Verb};
use sys::{error::to_result, prelude::*, Linked, NumaNode};

use super::{
    buffer::{self, Buffer},
    cq::WrId,
    device::{Device, Pd},
    dma::{Registration, SgTable},
    landing::LandingArea,
    mr::Mr,
    queues::Queues,
};
use crate::os::{counters, trace};

/// Each variant opens with an `ib_send_wr`.
#[derive(Clone, Copy)]
#[repr(C)]
union Request {
    plain: bindings::ib_send_wr,
    write: bindings::ib_rdma_wr,
    register: bindings::ib_reg_wr,
}

/// It is not fenced: on hfi1 a later registration would overtake it.
fn invalidation(key: u32) -> bindings::ib_send_wr {
    let mut request =
        bindings::ib_send_wr { opcode: bindings::IB_WR_LOCAL_INV, ..Default::default() };
    request.ex.invalidate_rkey = key;
    counters::add(Counter::Invalidations, 1);
    trace::mr("invalidate", key, 0);
    request
}

struct SendBuffer {
    buffer: Buffer,
    /// The chain that last sent it, or `None` while the CPU fills it.
    chain: Option<u64>,
    /// Whether it was last synced for the device. Inline data is read by the CPU.
    device_owns: bool,
}

/// A table given to its methods must be mapped for its QP.
#[derive(Default)]
pub(super) struct SendQueue {
    buffers: Vec<SendBuffer>,
    next_buffer: usize,
    /// The next chain. Neither vector ever grows, so pointers into `sges` stay good.
    requests: Vec<(Verb, Request)>,
    sges: Vec<bindings::ib_sge>,
    max_sge: usize,
    max_inline: usize,
    /// Idle MRs, and the chain that invalidates each.
    pub(super) retiring: Vec<(Linked<Mr>, u64)>,
    /// Landing areas, and the last chain that names each.
    pub(super) areas: [Option<(Linked<LandingArea>, u64)>; 2],
    posted: u64,
    completed: u64,
    /// A post failed, so its chain will never complete, and none may follow it.
    broken: bool,
}

// SAFETY: The pointers in `requests` are to things that the QP or a mapping keeps, and that are not
// tied to a thread.
unsafe impl Send for SendQueue {}

impl SendQueue {
    /// Maps its buffers, once. After a failure, those that were made are still to be unmapped.
    pub(super) fn alloc(&mut self, queues: &Queues, sizes: &QueueSizes, node: NumaNode) -> Result {
        let device = queues.cq.pd.device();
        let chain = usize::from(QueueSizes::MAX_CHAIN.min(sizes.requests()));
        (self.max_sge, self.max_inline) = (sizes.max_sge.into(), queues.max_inline as usize);
        self.requests = Vec::with_capacity_on(chain, node)?;
        self.sges = Vec::with_capacity_on(chain.saturating_mul(self.max_sge), node)?;
        self.retiring = Vec::with_capacity_on(chain, node)?;
        self.buffers = Vec::with_capacity_on(sizes.sends.into(), node)?;
        (0..sizes.sends).try_for_each(|_| {
            let buffer = Buffer::new(device, bindings::DMA_TO_DEVICE, node)?;
            self.buffers.push_within_capacity(SendBuffer {
                buffer,
                chain: Some(0),
                device_owns: true,
            })
        })
    }

    pub(super) fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.buffers.iter().map(|send| &send.buffer)
    }

    fn next_chain(&self) -> u64 {
        self.posted.saturating_add(1)
    }

    /// The number of the last chain that has completed.
    pub(super) fn completed(&self) -> u64 {
        self.completed
    }

    /// Counts the oldest chain as completed, if `id` is that of its last request.
    pub(super) fn complete(&mut self, id: WrId) -> bool {
        let expected =
            self.completed < self.posted && id.number() == self.completed.saturating_add(1);
        if expected {
            self.completed = id.number();
        }
        expected
    }

    fn add(&mut self, verb: Verb, request: Request) -> Result {
        self.requests.push_within_capacity((verb, request))
    }

    fn add_sge(&mut self, addr: u64, length: u32, lkey: u32) -> Result {
        self.sges.push_within_capacity(bindings::ib_sge { addr, length, lkey })
    }

    /// A request that gathers the elements from `first` on.
    fn gathering(&mut self, opcode: bindings::ib_wr_opcode, first: usize) -> bindings::ib_send_wr {
        bindings::ib_send_wr {
            opcode,
            sg_list: self.sges.as_mut_ptr().wrapping_add(first),
            num_sge: self.sges.len().saturating_sub(first) as c_int,
            ..Default::default()
        }
    }

    fn invalidate(&mut self, key: u32) -> Result {
        self.add(Verb::Invalidate, Request { plain: invalidation(key) })
    }

    /// Closes the MR of `table` with a lone request, which is not signalled and takes no slot.
    ///
    /// # Safety
    ///
    /// `queues` must be this queue's, on a device that runs such a request inside its post.
    pub(super) unsafe fn invalidate_in_post(
        &mut self,
        queues: &Queues,
        table: &mut SgTable,
    ) -> Result {
        // A registration that has yet to be posted would run afterwards.
        let Some((mr, state @ Registration::Registered)) =
            table.mr.as_mut().filter(|_| table.last_chain <= self.posted)
        else {
            return Err(EINVAL);
        };
        let mut request = invalidation(mr.key());
        request.__bindgen_anon_1.wr_id = WrId::new(Verb::Invalidate, 0).0;
        // SAFETY: The QP is alive, and the request names no memory.
        to_result(unsafe { bindings::c_ib_post_send(queues.as_raw(), &request) })?;
        (*state, mr.valid) = (Registration::Invalidated, false);
        Ok(())
    }

    pub(super) fn add_inv_wr(&mut self, table: &mut SgTable, key: u32) -> Result {
        table.last_chain = self.next_chain();
        let (mr, state) = table.mr.as_mut().filter(|(mr, _)| mr.key() == key).ok_or(EINVAL)?;
        self.invalidate(key)?;
        mr.valid = false;
        if *state == Registration::Registered {
            *state = Registration::Invalidated;
        }
        Ok(())
    }

    pub(super) fn add_idle_inv_wr(&mut self, mut mr: Linked<Mr>) -> Result {
        mr.covers.clear();
        mr.valid = false;
        let (key, chain) = (mr.key(), self.next_chain());
        self.retiring.push_within_capacity((mr, chain))?;
        self.invalidate(key)
    }

    pub(super) fn take_invalidated(&mut self) -> Option<Linked<Mr>> {
        self.retiring.last().filter(|(_, chain)| *chain <= self.completed)?;
        self.retiring.pop().map(|(mr, _)| mr)
    }

    /// Only the low byte of `key` may be new.
    pub(super) fn add_reg_wr(&mut self, table: &mut SgTable, key: u32) -> Result {
        table.last_chain = self.next_chain();
        let Some((mr, state @ Registration::Loaded)) = &mut table.mr else { return Err(EINVAL) };
        if mr.key() >> 8 != key >> 8 {
            return Err(EINVAL);
        }
        // SAFETY: No posted request names an MR that is only loaded, and the table keeps it.
        unsafe { self.register(mr, key, table.role) }?;
        *state = Registration::Registered;
        counters::add(Counter::RegionsOpen, (table.role == Role::Sink).into());
        Ok(())
    }

    /// # Safety
    ///
    /// No uncompleted request may name `mr`, but for an invalidation. It must be kept until the
    /// next chain has completed, or the QP is destroyed.
    unsafe fn register(&mut self, mr: &mut Mr, key: u32, role: Role) -> Result {
        let (access, action) = match role {
            Role::Sink => (
                bindings::IB_ACCESS_LOCAL_WRITE | bindings::IB_ACCESS_REMOTE_WRITE,
                "register-sink",
            ),
            Role::Source => (0, "register-source"),
        };
        let wr = bindings::ib_send_wr { opcode: bindings::IB_WR_REG_MR, ..Default::default() };
        let register = bindings::ib_reg_wr { wr, mr: mr.as_raw(), key, access: access as c_int };
        self.add(Verb::Register, Request { register })?;
        // SAFETY: The MR is alive, and no posted request names it.
        unsafe { bindings::c_ib_update_fast_reg_key(mr.as_raw(), key as u8) };
        mr.valid = true;
        trace::mr(action, key, mr.extent().len);
        counters::add(Counter::Registrations, 1);
        counters::add(Counter::KeyWraps, (key as u8 == 0).into());
        Ok(())
    }

    pub(super) fn area(&self, area: Area) -> Option<&LandingArea> {
        self.areas.get(area as usize)?.as_ref().map(|(pages, _)| &**pages)
    }

    /// The pages must be of the QP's PD.
    pub(super) fn add_area_reg_wr(
        &mut self,
        area: Area,
        mut pages: Linked<LandingArea>,
    ) -> Result<RemoteBuf> {
        self.areas.get(area as usize).filter(|place| place.is_none()).ok_or(EINVAL)?;
        let opened = pages.open().and_then(|mr| {
            let key = mr.state().next();
            // SAFETY: The MR of an idle area is free, and the area is kept below.
            unsafe { self.register(mr, key, Role::Sink) }?;
            Ok(RemoteBuf { key, fragment: mr.extent() })
        });
        let chain = self.next_chain();
        if let Some(place) = self.areas.get_mut(area as usize) {
            *place = Some((pages, chain));
        }
        opened
    }

    pub(super) fn add_area_inv_wr(&mut self, area: Area) -> Result {
        let key = self.area(area).map(|pages| pages.mr.key()).ok_or(EINVAL)?;
        self.invalidate(key)?;
        let chain = self.next_chain();
        if let Some(Some((pages, last_chain))) = self.areas.get_mut(area as usize) {
            (pages.mr.valid, *last_chain) = (false, chain);
        }
        Ok(())
    }

    pub(super) fn take_area(&mut self, area: Area) -> Option<Linked<LandingArea>> {
        let completed = self.completed;
        let place = self.areas.get_mut(area as usize)?;
        let (mut pages, _) =
            place.take_if(|(pages, chain)| !pages.mr.valid && *chain <= completed)?;
        // SAFETY: Its invalidation has completed.
        unsafe { pages.closed() };
        Some(pages)
    }

    pub(super) fn add_write_wr(
        &mut self,
        pd: &Pd,
        table: &mut SgTable,
        from: SgOffset,
        to: RemoteBuf,
    ) -> Result {
        table.last_chain = self.next_chain();
        let lkey = match (&table.mr, table.role) {
            (None, Role::Source) => pd.local_key(),
            (Some((mr, Registration::Registered)), Role::Source) => mr.local_key(),
            _ => return Err(EINVAL),
        };
        let (SgOffset { mut index, mut offset }, mut len) = (from, to.fragment.len);
        let first = self.sges.len();
        for _ in 0..self.max_sge {
            let Some(segment) = table.segment(index).filter(|_| len > 0) else { break };
            let taken =
                segment.len.checked_sub(offset).filter(|left| *left > 0).ok_or(EINVAL)?.min(len);
            self.add_sge(segment.address.wrapping_add(offset.into()), taken, lkey)?;
            (index, offset, len) = (index.wrapping_add(1), 0, len.wrapping_sub(taken));
        }
        if len > 0 {
            return Err(EMSGSIZE);
        }
        let wr = self.gathering(bindings::IB_WR_RDMA_WRITE, first);
        let write = bindings::ib_rdma_wr { wr, remote_addr: to.fragment.address, rkey: to.key };
        self.add(Verb::Write, Request { write })
    }

    /// # Safety
    ///
    /// The buffers must be mapped for `device`.
    pub(super) unsafe fn send_buffer(&mut self, device: &Device) -> Result<&mut [u8]> {
        let send = self.buffers.get_mut(self.next_buffer).ok_or(EINVAL)?;
        if send.chain.is_some_and(|chain| chain > self.completed) {
            return Err(EBUSY);
        }
        // SAFETY: The buffer is mapped, and the last chain that sent it has completed.
        unsafe {
            send.chain = None;
            if mem::take(&mut send.device_owns) {
                send.buffer.sync_for_cpu(device, buffer::LEN);
            }
            Ok(send.buffer.bytes_mut())
        }
    }

    /// # Safety
    ///
    /// The buffers must be mapped for the device of `pd`.
    pub(super) unsafe fn add_send_wr(
        &mut self,
        pd: &Pd,
        len: usize,
        invalidates: Option<u32>,
    ) -> Result {
        let chain = self.next_chain();
        let send = self.buffers.get_mut(self.next_buffer).filter(|send| send.chain.is_none());
        let send = send.filter(|_| (1..=buffer::LEN).contains(&len)).ok_or(EINVAL)?;
        let inline = len <= self.max_inline;
        (send.chain, send.device_owns) = (Some(chain), !inline);
        let address = if inline {
            send.buffer.cpu_address()
        } else {
            // SAFETY: The buffer is mapped, and `len` is within it.
            unsafe { send.buffer.sync_for_device(pd.device(), len) };
            send.buffer.address
        };
        let first = self.sges.len();
        self.next_buffer =
            self.next_buffer.wrapping_add(1).checked_rem(self.buffers.len()).unwrap_or(0);
        self.add_sge(address, len as u32, pd.local_key())?;
        let mut plain = self.gathering(bindings::IB_WR_SEND, first);
        if inline {
            plain.send_flags = bindings::IB_SEND_INLINE as c_int;
        }
        if let Some(key) = invalidates {
            (plain.opcode, plain.ex.invalidate_rkey) = (bindings::IB_WR_SEND_WITH_INV, key);
        }
        self.add(Verb::Send, Request { plain })
    }

    /// # Safety
    ///
    /// Every buffer, table and MR that the chain names must be for `queues`, and be kept until the
    /// chain has completed or that is destroyed.
    pub(super) unsafe fn post(&mut self, queues: &Queues, signalled: bool) -> Result {
        if self.broken || self.requests.is_empty() {
            return Err(EINVAL);
        }
        let (mut number, mut flags) = if signalled {
            (self.next_chain(), bindings::IB_SEND_SIGNALED as c_int)
        } else {
            (0, 0)
        };
        let mut next = core::ptr::null_mut();
        for (verb, request) in self.requests.iter_mut().rev() {
            let request = core::ptr::from_mut(request).cast::<bindings::ib_send_wr>();
            // SAFETY: Every variant opens with an initialised `ib_send_wr`.
            unsafe {
                (*request).next = mem::replace(&mut next, request);
                (*request).send_flags |= mem::take(&mut flags);
                (*request).__bindgen_anon_1.wr_id = WrId::new(*verb, mem::take(&mut number)).0;
            }
        }
        // SAFETY: The list is well formed, and the caller keeps what it names.
        let result = to_result(unsafe { bindings::c_ib_post_send(queues.as_raw(), next) });
        self.requests.clear();
        self.sges.clear();
        match result {
            Ok(()) if signalled => self.posted = self.next_chain(),
            Ok(()) => {}
            Err(_) => self.broken = true,
        }
        result
    }
}
