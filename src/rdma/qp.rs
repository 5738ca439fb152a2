// SPDX-License-Identifier: GPL-2.0

//! A QP with its CQ and its message buffers, from creation until they leave the device.

use core::mem;

use driver::{
    verbs::{self, Queues as _},
    Counter,
};
use proto::{
    wire::RemoteBuf, Area, BufferId, Completed, CreateError, Failure, QueueSizes, Verb, WcStatus,
};
use sys::{prelude::*, Linked, NumaNode};

use super::{
    cm::CmId,
    cq::{Cq, Poller, WrId},
    device::Pd,
    dma::Serial,
    landing::LandingArea,
    mr::Mr,
    queues::{Destroyed, Queues},
    recv::RecvQueue,
    send::SendQueue,
    Linux,
};
use crate::os::counters;

/// # Invariants
///
/// While there is a `cq`, the buffers are mapped for its device. They are unmapped and freed only
/// after the QP `serial` has been destroyed.
pub(crate) struct Qp {
    /// `None` once stopped.
    queues: Option<Queues>,
    /// `None` once detached.
    cq: Option<Arc<Cq>>,
    pub(super) serial: Serial,
    number: u32,
    poller: Poller,
    /// Whether `alloc_buffers` has been called.
    has_buffers: bool,
    /// Whether one of the two markers has completed.
    half_drained: bool,
    pub(super) receives: RecvQueue,
    pub(super) sends: SendQueue,
}

impl Qp {
    /// Its PD, until it is detached.
    pub(super) fn pd(&self) -> Option<&Arc<Pd>> {
        self.cq.as_ref().map(|cq| &cq.pd)
    }

    /// Its PD and its send queue, until it is stopped.
    pub(super) fn open(&mut self) -> Result<(&Arc<Pd>, &mut SendQueue)> {
        self.queues_and_sends().map(|(queues, sends)| (&queues.cq.pd, sends))
    }

    /// Its queues and its send queue, until it is stopped.
    pub(super) fn queues_and_sends(&mut self) -> Result<(&Queues, &mut SendQueue)> {
        Ok((self.queues.as_ref().ok_or(EPIPE)?, &mut self.sends))
    }
}

impl verbs::Qp<Linux> for Qp {
    fn new(id: &CmId, pd: &Arc<Pd>, sizes: &QueueSizes, vector: u32) -> Result<Self, CreateError> {
        let poller = Poller::new().map_err(|error| CreateError::Failed(driver::errno(error)))?;
        let queues = Queues::new(id, pd, sizes, vector)?;
        // Nothing may fail now: dropping the queues waits for the CM's handler, which may be the caller.
        Ok(Self {
            cq: Some(queues.cq.clone()),
            serial: queues.serial,
            number: queues.number(),
            queues: Some(queues),
            poller,
            has_buffers: false,
            half_drained: false,
            receives: RecvQueue::default(),
            sends: SendQueue::default(),
        })
    }

    fn alloc_buffers(&mut self, sizes: &QueueSizes, node: NumaNode) -> Result {
        let queues = self.queues.as_ref().ok_or(EPIPE)?;
        if mem::replace(&mut self.has_buffers, true) {
            return Err(EEXIST);
        }
        self.receives.alloc(&queues.cq.pd, sizes.receives(), node)?;
        self.sends.alloc(queues, sizes, node)
    }

    fn number(&self) -> u32 {
        self.number
    }

    fn max_sge(&self) -> u32 {
        self.queues.as_ref().map_or(0, |queues| queues.max_sge)
    }

    /// A completion that is out of order is reported as `IB_WC_GENERAL_ERR`.
    fn poll(&mut self) -> Option<Completed> {
        let cq = self.cq.as_ref()?;
        let wc = loop {
            match self.poller.poll(cq)? {
                wc if wc.id != WrId::MARKER => break wc,
                _ if mem::replace(&mut self.half_drained, true) => return Some(Completed::Drained),
                _ => {}
            }
        };
        let verb = wc.id.verb();
        let completed = match (wc.failure, verb) {
            (Some(failure), _) => Some(Completed::Failed(failure)),
            (None, Verb::Receive) => {
                // SAFETY: By the invariant. Only this QP completes on the CQ.
                unsafe { self.receives.complete(cq.pd.device(), &wc, self.sends.completed()) }
                    .map(Completed::Receive)
            }
            (None, _) => self.sends.complete(wc.id).then_some(Completed::Chain),
        };
        completed.or(Some(Completed::Failed(Failure {
            verb,
            status: WcStatus::GENERAL_ERR,
            vendor: 0,
        })))
    }

    fn arm(&mut self) -> bool {
        self.cq.as_ref().is_some_and(|cq| self.poller.arm(cq))
    }

    fn add_recv_wr(&mut self, buffer: BufferId) -> Result {
        let queues = self.queues.as_ref().ok_or(EPIPE)?;
        // SAFETY: By the invariants.
        unsafe { self.receives.add(queues.cq.pd.device(), buffer) }
    }

    fn post_recv(&mut self) -> Result {
        let queues = self.queues.as_ref().ok_or(EPIPE)?;
        // SAFETY: By the invariants.
        unsafe { self.receives.post(queues) }
    }

    fn received(&self, buffer: BufferId) -> &[u8] {
        self.receives.received(buffer)
    }

    fn invalidated_with(&self, buffer: BufferId) -> Option<u32> {
        self.receives.invalidation(buffer).map(|invalidation| invalidation.key)
    }

    fn send_buffer(&mut self) -> Result<&mut [u8]> {
        let (pd, sends) = self.open()?;
        // SAFETY: By the invariants.
        unsafe { sends.send_buffer(pd.device()) }
    }

    fn add_send_wr(&mut self, len: usize, invalidates: Option<u32>) -> Result {
        let (pd, sends) = self.open()?;
        // SAFETY: By the invariants.
        unsafe { sends.add_send_wr(pd, len, invalidates) }
    }

    fn add_idle_inv_wr(&mut self, mr: Linked<Mr>) -> Result {
        if !self.pd().is_some_and(|pd| Arc::ptr_eq(pd, &mr.pd)) {
            return Err(EINVAL);
        }
        self.sends.add_idle_inv_wr(mr)
    }

    fn take_invalidated(&mut self) -> Option<Linked<Mr>> {
        self.sends.take_invalidated()
    }

    fn add_area_reg_wr(&mut self, area: Area, pages: Linked<LandingArea>) -> Result<RemoteBuf> {
        let (pd, sends) = self.open()?;
        if !Arc::ptr_eq(pd, &pages.mr.pd) {
            return Err(EINVAL);
        }
        sends.add_area_reg_wr(area, pages)
    }

    fn add_area_inv_wr(&mut self, area: Area) -> Result {
        self.open()?.1.add_area_inv_wr(area)
    }

    fn take_area(&mut self, area: Area) -> Option<Linked<LandingArea>> {
        self.sends.take_area(area)
    }

    fn post_send(&mut self, signalled: bool) -> Result {
        let queues = self.queues.as_ref().ok_or(EPIPE)?;
        // SAFETY: Every buffer, table and MR that the chain names carries its number, and so stays
        // until it has completed or the QP is destroyed.
        unsafe { self.sends.post(queues, signalled) }
    }

    fn stop(&mut self) -> Option<Queues> {
        self.queues.take()
    }

    fn detach(&mut self, destroyed: &mut Destroyed) {
        let Some(cq) = self.cq.take_if(|_| destroyed.serial == self.serial) else { return };
        for buffer in self.receives.buffers().chain(self.sends.buffers()) {
            // SAFETY: The buffer is mapped, and the QP is destroyed.
            unsafe { buffer.unmap(cq.pd.device()) };
        }
        destroyed.retiring = mem::take(&mut self.sends.retiring);
        destroyed.areas = mem::take(&mut self.sends.areas);
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        if let Some(queues) = self.queues.take() {
            verbs::Qp::detach(self, &mut queues.destroy());
        }
        if self.cq.is_some() {
            // The device may still be using the buffers.
            mem::forget((mem::take(&mut self.receives), mem::take(&mut self.sends)));
            counters::add(Counter::Dropped, 1);
        }
    }
}
