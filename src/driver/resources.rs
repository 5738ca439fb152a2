// SPDX-License-Identifier: GPL-2.0

//! The RDMA resources of one connection: its CM id, its QP, and a reserve of MRs and scatterlists.
//!
//! They are used under the connection's lock.

use core::mem;

use proto::{
    limits::{LANDING_SLOT, MAPPED_UNDER_LOCK},
    wire::{Fragment, Header, RemoteBuf},
    Area, BufferId, Completed, ConnOps, CreateError, DeviceLimits, Errno, FmrPolicy, MrState, Nid,
    QueueSizes, Role, SgOffset, Shortage,
};
use sys::{log, prelude::*, Linked, NumaNode};

use crate::{
    counter::Counter,
    detached::Detached,
    dev_resources::{DevResources, Pools},
    errno::errno,
    fmr::FmrPool,
    heap::Heap,
    reserve::Reserve,
    ulp::{Module, Placement, Ulp},
    verbs::{Mapping, Mr, Pd, Qp, Verbs},
};

type MrOf<U> = <<U as Ulp>::Verbs as Verbs>::Mr;
type QpOf<U> = <<U as Ulp>::Verbs as Verbs>::Qp;

/// The [`ConnOps`] of the driver's connections.
pub struct ConnResources<U: Ulp> {
    /// The CM id, once there is one.
    pub id: Option<<U::Verbs as Verbs>::CmId>,
    /// The QP, once there is one.
    pub qp: Option<QpOf<U>>,
    dev: Option<Arc<DevResources<U::Verbs>>>,
    peer: Nid,
    placement: Placement,
    /// Set if sources use the FMR pool.
    fmr: Option<FmrPolicy>,
    reserve: Reserve<U::Verbs>,
    /// How many landing areas its QP has, or `None` if it may have none.
    areas: Option<u32>,
}

impl<U: Ulp> ConnResources<U> {
    /// Nothing yet, on `dev`.
    pub fn new(
        dev: Arc<DevResources<U::Verbs>>,
        peer: Nid,
        placement: Placement,
        fmr: Option<FmrPolicy>,
        allows_landing: bool,
    ) -> Self {
        let signals = dev.pd().signals_local_requests();
        let (fmr, areas) = (fmr.filter(|_| signals), (allows_landing && signals).then_some(0));
        let reserve = Reserve::EMPTY;
        Self { id: None, qp: None, dev: Some(dev), peer, placement, fmr, reserve, areas }
    }

    /// `None` once detached.
    pub(crate) fn dev(&self) -> Option<&Arc<DevResources<U::Verbs>>> {
        self.dev.as_ref()
    }

    /// The same.
    pub(crate) fn pd(&self) -> Option<&<U::Verbs as Verbs>::Pd> {
        self.dev.as_ref().map(|dev| dev.pd())
    }

    pub(crate) fn qp_number(&self) -> Option<u32> {
        self.qp.as_ref().map(Qp::number)
    }

    /// The completion vector of its home CPU.
    pub(crate) fn vector(&self) -> u32 {
        self.pd().and_then(|pd| self.placement.cpu.checked_rem(pd.vectors())).unwrap_or(0)
    }

    /// The next completion, traced and counted.
    pub fn poll(&mut self) -> Option<Completed> {
        let qp = self.qp.as_mut()?;
        let completed = qp.poll()?;
        match &completed {
            Completed::Receive(buffer) => {
                U::Module::trace_message(self.peer, false, qp.received(*buffer))
            }
            Completed::Failed(failure) => {
                U::Module::trace_error(self.peer, qp.number(), failure);
                let counter = if failure.is_flush() {
                    Counter::FlushedRequests
                } else {
                    Counter::FailedRequests
                };
                U::Module::count(counter, 1);
            }
            Completed::Chain | Completed::Drained => {}
        }
        Some(completed)
    }

    /// Lets go of the device. Only the bytes that were received stay.
    pub fn detach(
        &mut self,
        mut destroyed: Option<<U::Verbs as Verbs>::Destroyed>,
    ) -> Detached<U::Verbs> {
        if let (Some(qp), Some(destroyed)) = (&mut self.qp, &mut destroyed) {
            qp.detach(destroyed);
        }
        // Making and destroying an MR are both slow, and the peer will probably be back.
        if let (Some(mr), Some(pools)) = (self.reserve.mr.take(), self.pools()) {
            self.reserve.mr = pools.mrs.put_spare(mr);
        }
        Detached {
            _destroyed: destroyed,
            _id: self.id.take(),
            _reserve: mem::replace(&mut self.reserve, Reserve::EMPTY),
            dev: self.dev.take(),
            cpt: self.placement.cpt,
            areas: self.areas.take().unwrap_or(0),
        }
    }

    fn pools(&self) -> Option<&Pools<U::Verbs>> {
        self.dev.as_ref()?.cpts.get(self.placement.cpt)
    }

    fn qp(&mut self) -> Result<&mut QpOf<U>, Errno> {
        self.qp.as_mut().ok_or(Errno::ENODEV)
    }

    fn put_table(&mut self, table: Linked<<U::Verbs as Verbs>::SgTable>, role: Role) {
        if let (Some(spare), Some(pools)) = (self.reserve.table(role).replace(table), self.pools())
        {
            pools.tables.put(spare);
        }
    }

    fn put_mr(&mut self, mr: Linked<MrOf<U>>) {
        if let (Some(spare), Some(pools)) = (self.reserve.mr.replace(mr), self.pools()) {
            pools.mrs.put(spare);
        }
    }

    /// The FMR pool and its policy, if a message in `role` uses it.
    fn fmr_pool(&self, role: Role) -> Option<(&FmrPool<MrOf<U>>, &FmrPolicy)> {
        let policy = self.fmr.as_ref().filter(|_| role == Role::Source)?;
        Some((&self.pools()?.fmr, policy))
    }

    /// The FMR pool keeps what its sources use, so they leave the reserve alone.
    fn take_mr(&mut self, role: Role) -> Option<Linked<MrOf<U>>> {
        let own = match self.fmr_pool(role) {
            Some((pool, policy)) => pool.evict(policy),
            None => self.reserve.mr.take(),
        };
        own.or_else(|| self.pools()?.mrs.take())
    }

    /// Takes back the message's MR, which should be in state `key`.
    fn unbind(&mut self, message: &mut U::Mapping, role: Role, key: Option<MrState>) {
        let Some(mr) = self.qp.as_ref().and_then(|qp| message.unbind(qp)) else { return };
        // `proto` keeps the state to decide by, and the wrapper to be sound.
        if key != Some(mr.state()) {
            log::warn_once();
        }
        let kept = match (mr.state(), self.fmr_pool(role)) {
            (MrState::Valid(_), Some((pool, policy))) => pool.keep(mr, policy),
            _ => Err(mr),
        };
        match kept {
            Ok(flushes) => U::Module::count(Counter::Flushes, flushes.into()),
            Err(mr) => self.put_mr(mr),
        }
    }

    fn can_bounce(sink: &U::Mapping) -> bool {
        !sink.is_bounced() && !sink.is_device_memory()
    }

    /// Maps a bounce buffer in place of a sink that an MR has refused. swiotlb can make gaps that
    /// the pages do not show, and siw's MRs are a page short of an unaligned 1 MiB.
    #[cold]
    fn remap_bounced(&mut self, sink: &mut U::Mapping) -> Result<(), Shortage> {
        self.dev.iter().for_each(|dev| dev.report_refused_sink());
        self.unmap(sink);
        self.bounce(sink)?;
        self.map(sink, Role::Sink)
    }

    fn bounce(&self, sink: &mut U::Mapping) -> Result<(), Shortage> {
        let bounce = self.pools().and_then(|pools| pools.bounces.take()).ok_or(Shortage::Later)?;
        U::Module::count(Counter::Bounces, 1);
        sink.set_bounce(bounce).map_err(|_| Shortage::Never(Errno::EINVAL))
    }
}

impl<U: Ulp> ConnOps for ConnResources<U> {
    type Message = U::Mapping;
    type Storage = Heap;

    fn limits(&self) -> DeviceLimits {
        self.pd().map_or(DeviceLimits { max_qp_wr: 0, max_cqe: 0, max_sge: 0 }, Pd::limits)
    }

    fn is_iwarp(&self) -> bool {
        self.pd().is_some_and(Pd::is_iwarp)
    }

    fn delays_chains(&self) -> bool {
        self.pd().is_some_and(Pd::delays_chains)
    }

    fn allows_landing(&self) -> bool {
        self.areas.is_some()
    }

    fn node(&self) -> NumaNode {
        NumaNode::of_cpu(self.placement.cpu)
    }

    fn create_queues(&mut self, sizes: &QueueSizes) -> Result<u32, CreateError> {
        let (id, pd) = self.id.as_ref().zip(self.pd()).ok_or(CreateError::Failed(Errno::ENODEV))?;
        let qp = Qp::new(id, pd, sizes, self.vector())?;
        Ok(self.qp.insert(qp).max_sge())
    }

    fn alloc_buffers(&mut self, sizes: &QueueSizes) -> Result<(), Errno> {
        let node = self.node();
        self.qp()?.alloc_buffers(sizes, node).map_err(errno)?;
        let pools = self.pools().ok_or(Errno::ENODEV)?;
        self.reserve = Reserve {
            source_table: Some(pools.tables.alloc().map_err(errno)?),
            sink_table: Some(pools.tables.alloc().map_err(errno)?),
            mr: Some(pools.mrs.reuse_or_alloc().map_err(errno)?),
        };
        Ok(())
    }

    fn add_recv_wr(&mut self, buffer: BufferId) -> Result<(), Errno> {
        self.qp()?.add_recv_wr(buffer).map_err(errno)
    }

    fn post_recv(&mut self) -> Result<(), Errno> {
        self.qp()?.post_recv().map_err(errno)
    }

    fn received(&self, buffer: BufferId) -> &[u8] {
        self.qp.as_ref().map_or(&[], |qp| qp.received(buffer))
    }

    fn invalidated_with(&self, buffer: BufferId) -> Option<u32> {
        self.qp.as_ref()?.invalidated_with(buffer)
    }

    fn header(message: &U::Mapping) -> Header {
        U::header(message.message())
    }

    fn len(message: &U::Mapping) -> u32 {
        message.size()
    }

    fn can_land(message: &U::Mapping) -> bool {
        Self::can_bounce(message) && message.role().is_none()
    }

    fn copy_in(
        &mut self,
        message: &mut U::Mapping,
        buffer: BufferId,
        offset: usize,
    ) -> Result<(), Errno> {
        // The sender cannot see the sink, and a copy by the CPU would not reach it.
        if message.is_device_memory() && message.size() > 0 {
            return Err(Errno::EOPNOTSUPP);
        }
        let payload = self
            .received(buffer)
            .get(offset..)
            .and_then(|rest| rest.get(..message.size() as usize));
        message.write(payload.ok_or(Errno::EMSGSIZE)?).map_err(errno)
    }

    fn copy_out(&mut self, message: &U::Mapping, offset: usize) -> Result<(), Errno> {
        let payload = self
            .send_buffer()?
            .get_mut(offset..)
            .and_then(|rest| rest.get_mut(..message.size() as usize));
        message.read(payload.ok_or(Errno::EMSGSIZE)?).map_err(errno)
    }

    fn map(&mut self, message: &mut U::Mapping, role: Role) -> Result<(), Shortage> {
        if U::is_mapping_to_fail() {
            return Err(Shortage::Never(Errno::EINVAL));
        }
        if message.role().is_some() {
            return Ok(());
        }
        let dev = self.dev.as_ref().ok_or(Shortage::Never(Errno::ENODEV))?;
        if dev.needs_bounce(message, role) && Self::can_bounce(message) {
            self.bounce(message)?;
        }
        let table = self.reserve.table(role).take().or_else(|| self.pools()?.tables.take());
        message.map(dev.pd(), table.ok_or(Shortage::Later)?, role).map_err(|(table, error)| {
            self.put_table(table, role);
            Shortage::Never(errno(error))
        })
    }

    fn attach_mr(&mut self, message: &mut U::Mapping) -> Result<MrState, Shortage> {
        loop {
            let mr = message.role().and_then(|role| self.take_mr(role)).ok_or(Shortage::Later)?;
            let state = mr.state();
            let Err(mr) = message.attach_mr(self.qp().map_err(Shortage::Never)?, mr) else {
                return Ok(state);
            };
            self.put_mr(mr);
            if message.role() != Some(Role::Sink) || !Self::can_bounce(message) {
                return Err(Shortage::Never(Errno::EMSGSIZE));
            }
            self.remap_bounced(message)?;
        }
    }

    fn attach_cached(&mut self, message: &mut U::Mapping) -> Option<MrState> {
        let qp = self.qp.as_ref()?;
        let mr = self.fmr_pool(Role::Source)?.0.find(message.fingerprint())?;
        let state = mr.state();
        message.reattach_mr(qp, mr).map(|()| state).map_err(|mr| self.put_mr(mr)).ok()
    }

    fn segment(message: &U::Mapping, index: usize) -> Option<Fragment> {
        message.segment(index)
    }

    fn closed_by_peer(&mut self, message: &mut U::Mapping, buffer: BufferId) -> bool {
        self.qp().is_ok_and(|qp| message.closed_by_peer(qp, buffer))
    }

    fn secret(&mut self) -> u32 {
        sys::random()
    }

    fn release(&mut self, message: &mut U::Mapping, key: Option<MrState>) {
        let Some(role) = message.role() else { return };
        self.unbind(message, role, key);
        // `done_work` can sleep for ever, so it never keeps a table that the reserve lacks.
        if message.size() <= MAPPED_UNDER_LOCK || self.reserve.table(role).is_none() {
            self.unmap(message);
        }
    }

    fn unmap(&mut self, message: &mut U::Mapping) {
        let Some(role) = message.role() else { return };
        self.unbind(message, role, None);
        message.unmap().into_iter().for_each(|table| self.put_table(table, role));
    }

    fn open_area(&mut self, area: Area) -> Result<Option<RemoteBuf>, Errno> {
        let (qp, dev) = self.qp.as_mut().zip(self.dev.as_ref()).ok_or(Errno::ENODEV)?;
        let Some(pages) = dev.take_area(self.placement.cpt) else { return Ok(None) };
        self.areas = self.areas.map(|count| count.saturating_add(1));
        qp.add_area_reg_wr(area, pages).map(Some).map_err(errno)
    }

    fn copy_landed(
        &mut self,
        message: &mut U::Mapping,
        area: Area,
        slot: u8,
        len: u32,
    ) -> Result<(), Errno> {
        U::Module::count(Counter::Landings, 1);
        let offset = LANDING_SLOT.saturating_mul(slot.into());
        message.write_landed(self.qp()?, area, offset, len).map_err(errno)
    }

    fn close_area(&mut self, area: Area) -> Result<(), Errno> {
        self.qp()?.add_area_inv_wr(area).map_err(errno)
    }

    fn release_area(&mut self, area: Area) {
        let Some(dev) = &self.dev else { return };
        let Some(pools) = dev.cpts.get(self.placement.cpt) else { return };
        let Some(pages) = self.qp.as_mut().and_then(|qp| qp.take_area(area)) else { return };
        pools.areas.put(pages);
        dev.areas_ended(1);
        self.areas = self.areas.map(|count| count.saturating_sub(1));
    }

    fn flush_cache(&mut self) {
        if let Some((pool, _)) = self.fmr_pool(Role::Source) {
            U::Module::count(Counter::Flushes, pool.flush().into());
        }
    }

    fn is_flush_due(&self) -> bool {
        self.fmr_pool(Role::Source).is_some_and(|(pool, _)| pool.is_due())
    }

    fn stage_flush(&mut self, room: u16) -> Result<u16, Errno> {
        for staged in 0..room {
            let due = self.fmr_pool(Role::Source).and_then(|(pool, _)| pool.take_due());
            let Some(mr) = due else { return Ok(staged) };
            self.qp()?.add_idle_inv_wr(mr).map_err(errno)?;
        }
        Ok(room)
    }

    fn flushed(&mut self) {
        while let Some(mr) = self.qp.as_mut().and_then(Qp::take_invalidated) {
            self.put_mr(mr);
        }
    }

    fn add_inv_wr(&mut self, message: &mut U::Mapping, key: u32) -> Result<(), Errno> {
        message.add_inv_wr(self.qp()?, key).map_err(errno)
    }

    fn invalidate_at_once(&mut self, message: &mut U::Mapping) -> Result<bool, Errno> {
        message.invalidate_at_once(self.qp()?).map_err(errno)
    }

    fn add_reg_wr(&mut self, message: &mut U::Mapping, key: u32) -> Result<(), Errno> {
        message.add_reg_wr(self.qp()?, key).map_err(errno)
    }

    fn add_write_wr(
        &mut self,
        message: &mut U::Mapping,
        from: SgOffset,
        to: RemoteBuf,
    ) -> Result<(), Errno> {
        message.add_write_wr(self.qp()?, from, to).map_err(errno)
    }

    fn send_buffer(&mut self) -> Result<&mut [u8], Errno> {
        self.qp()?.send_buffer().map_err(errno)
    }

    fn add_send_wr(&mut self, len: usize, invalidates: Option<u32>) -> Result<(), Errno> {
        let peer = self.peer;
        U::Module::trace_message(peer, true, self.send_buffer()?.get(..len).unwrap_or_default());
        self.qp()?.add_send_wr(len, invalidates).map_err(errno)
    }

    fn post_send(&mut self, signalled: bool) -> Result<(), Errno> {
        self.qp()?.post_send(signalled).map_err(errno)
    }
}
