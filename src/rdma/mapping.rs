// SPDX-License-Identifier: GPL-2.0

//! A message whose pages can be mapped for DMA.

use core::mem::{self, ManuallyDrop};

use driver::{
    verbs::{self, Resource},
    Counter,
};
use proto::{
    wire::{Fragment, RemoteBuf},
    Area, BufferId, Role, SgOffset,
};
use sys::{prelude::*, Linked};

use super::{
    device::Pd,
    dma::{Registration, Serial, SgTable},
    mr::{fingerprint, Mr},
    qp::Qp,
    queues::Destroyed,
    recv::Invalidation,
    Linux,
};
use crate::os::{counters, trace, PageBuffer, Pages, Span};

/// Owns a message, and keeps it for as long as a device can reach its pages.
///
/// They are unmapped once the last chain that uses them has completed and their MR is closed to the
/// peer, or once the QP and the MR are destroyed. Dropping mapped pages leaks them.
///
/// # Invariants
///
/// If there is a `table`, it maps [`Self::dma_span`], and neither `message` nor `bounce` is borrowed
/// mutably. A `bounce` is at least as long as the message.
pub(crate) struct Mapping<P> {
    message: ManuallyDrop<P>,
    table: Option<Linked<SgTable>>,
    bounce: Option<Linked<PageBuffer>>,
}

impl<P: Pages> Mapping<P> {
    /// The bytes that the device is given. swiotlb may move a part of a page so as to leave a gap.
    fn dma_span(&self) -> Span<'_> {
        let own = self.message.span();
        self.bounce.as_ref().map_or(own, |bounce| bounce.span().first_pages(own.len()))
    }

    /// Its table, bound to `qp`, unless that is of another PD or another QP has it.
    fn table_on(&mut self, qp: &Qp) -> Result<&mut SgTable> {
        let table = self.table.as_deref_mut().ok_or(EINVAL)?;
        let shares_pd = |pd| qp.pd().is_some_and(|other| Arc::ptr_eq(pd, other));
        if table.qp.is_none() && table.pd.as_ref().is_some_and(shares_pd) {
            table.qp = Some(qp.serial);
        }
        (table.qp == Some(qp.serial)).then_some(table).ok_or(EINVAL)
    }

    /// The same, if it could take `mr`.
    fn table_for(&mut self, qp: &Qp, mr: &Mr) -> Option<&mut SgTable> {
        qp.pd().filter(|pd| Arc::ptr_eq(pd, &mr.pd))?;
        self.table_on(qp).ok().filter(|table| table.mr.is_none())
    }
}

/// Takes the MR out of `table`, and lets that be unmapped.
///
/// # Safety
///
/// Its chains must have completed or be unable to run, and its MR must be closed or destroyed. That
/// is all that verbs offer: `Documentation/architecture.md` lists, as limits, how hfi1 and Soft-RoCE
/// fall short of it.
unsafe fn unbind(table: &mut SgTable) -> Option<Linked<Mr>> {
    if table.was_opened() {
        counters::add(Counter::RegionsOpen, -1);
    }
    (table.qp, table.last_chain) = (None, 0);
    table.mr.take().map(|(mut mr, state)| {
        match (table.role, state) {
            (Role::Source, Registration::Registered) => mr.remember(table.mapped_segments()),
            _ => mr.covers.clear(),
        }
        mr
    })
}

impl<P: Pages + Resource> verbs::Mapping<Linux> for Mapping<P> {
    type Message = P;

    fn new(message: P) -> Self {
        Self { message: ManuallyDrop::new(message), table: None, bounce: None }
    }

    fn message(&self) -> &P {
        &self.message
    }

    fn into_message(mut self) -> Option<P> {
        if self.table.is_some() {
            return None;
        }
        self.bounce = None;
        // SAFETY: `self` is not dropped, so the message is taken once.
        Some(unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).message) })
    }

    fn size(&self) -> u32 {
        self.message.span().len()
    }

    fn read(&self, to: &mut [u8]) -> Result {
        self.message.span().read(0, to)
    }

    fn write(&mut self, from: &[u8]) -> Result {
        self.message.span().write(0, from)
    }

    fn write_landed(&mut self, qp: &Qp, area: Area, offset: u32, len: u32) -> Result {
        let pages = qp.sends.area(area).filter(|_| self.table.is_none() && self.bounce.is_none());
        pages.ok_or(EINVAL)?.copy_to(self.message.span(), offset, len)
    }

    fn is_device_memory(&self) -> bool {
        self.message.span().device_memory().is_some()
    }

    fn has_gaps(&self, pd: &Arc<Pd>) -> bool {
        self.message.span().has_gaps(pd.mr_size.page)
    }

    fn is_bounced(&self) -> bool {
        self.bounce.is_some()
    }

    fn set_bounce(&mut self, bounce: Linked<PageBuffer>) -> Result<(), Linked<PageBuffer>> {
        if self.table.is_some() || bounce.span().len() < self.size() {
            return Err(bounce);
        }
        self.bounce = Some(bounce);
        Ok(())
    }

    fn copy_back(&mut self, received: u32) -> Option<(Linked<PageBuffer>, Result)> {
        let mut bounce = self.bounce.take_if(|_| self.table.is_none())?;
        let copied = bounce.drain_into(self.message.span(), received);
        Some((bounce, copied))
    }

    fn role(&self) -> Option<Role> {
        self.table.as_ref().map(|table| table.role)
    }

    fn map(
        &mut self,
        pd: &Arc<Pd>,
        mut table: Linked<SgTable>,
        role: Role,
    ) -> Result<(), (Linked<SgTable>, Error)> {
        if self.table.is_some() {
            return Err((table, EINVAL));
        }
        // SAFETY: By the invariants, the pages are kept for as long as there is a table.
        match unsafe { table.map(pd, &self.dma_span(), role) } {
            Ok(()) => self.table = Some(table),
            Err(error) => return Err((table, error)),
        }
        Ok(())
    }

    fn segment(&self, index: usize) -> Option<Fragment> {
        self.table.as_ref()?.segment(index)
    }

    fn fingerprint(&self) -> u64 {
        fingerprint(self.table.iter().flat_map(|table| table.mapped_segments()))
    }

    fn attach_mr(&mut self, qp: &Qp, mut mr: Linked<Mr>) -> Result<(), Linked<Mr>> {
        let Some(table) = self.table_for(qp, &mr) else { return Err(mr) };
        // SAFETY: The table is mapped for `qp`, and the MR is of its PD.
        if !unsafe { table.load(&mut mr) } {
            return Err(mr);
        }
        table.mr = Some((mr, Registration::Loaded));
        Ok(())
    }

    fn reattach_mr(&mut self, qp: &Qp, mr: Linked<Mr>) -> Result<(), Linked<Mr>> {
        let covered = |table: &SgTable| {
            table.role == Role::Source && table.mapped_segments().eq(mr.covers.iter().copied())
        };
        let Some(table) = self.table_for(qp, &mr).filter(|table| covered(table)) else {
            return Err(mr);
        };
        table.mr = Some((mr, Registration::Registered));
        counters::add(Counter::CacheHits, 1);
        Ok(())
    }

    fn add_inv_wr(&mut self, qp: &mut Qp, key: u32) -> Result {
        let table = self.table_on(qp)?;
        qp.open()?.1.add_inv_wr(table, key)
    }

    fn invalidate_at_once(&mut self, qp: &mut Qp) -> Result<bool> {
        if !qp.pd().is_some_and(|pd| pd.invalidates_in_post) {
            return Ok(false);
        }
        let table = self.table_on(qp)?;
        let (queues, sends) = qp.queues_and_sends()?;
        // SAFETY: The table is mapped for this QP, whose device invalidates inside the post.
        unsafe { sends.invalidate_in_post(queues, table) }.map(|()| true)
    }

    fn add_reg_wr(&mut self, qp: &mut Qp, key: u32) -> Result {
        let table = self.table_on(qp)?;
        qp.open()?.1.add_reg_wr(table, key)
    }

    fn add_write_wr(&mut self, qp: &mut Qp, from: SgOffset, to: RemoteBuf) -> Result {
        let table = self.table_on(qp)?;
        let (pd, sends) = qp.open()?;
        sends.add_write_wr(pd, table, from, to)
    }

    fn closed_by_peer(&mut self, qp: &Qp, buffer: BufferId) -> bool {
        let Some(Invalidation { key, last_chain }) = qp.receives.invalidation(buffer) else {
            return false;
        };
        let table = self
            .table_on(qp)
            .ok()
            .filter(|table| table.is_open() && table.last_chain <= last_chain);
        let Some((mr, state)) =
            table.and_then(|table| table.mr.as_mut()).filter(|(mr, _)| mr.key() == key)
        else {
            return false;
        };
        (*state, mr.valid) = (Registration::Invalidated, false);
        counters::add(Counter::RemoteInvalidations, 1);
        trace::mr("invalidated-by-peer", key, 0);
        true
    }

    fn unbind(&mut self, qp: &Qp) -> Option<Linked<Mr>> {
        let table = self.table.as_deref_mut().filter(|table| {
            table.qp == Some(qp.serial)
                && table.last_chain <= qp.sends.completed()
                && !table.is_open()
        })?;
        // SAFETY: Its chains have completed, and its MR is closed.
        unsafe { unbind(table) }
    }

    fn unmap(&mut self) -> Option<Linked<SgTable>> {
        let mut table = self.table.take_if(|table| table.qp.is_none())?;
        let pd = table.pd.take()?;
        // SAFETY: By its invariants, it is mapped for this device, and no QP or MR uses it.
        unsafe { table.unmap(pd.device()) };
        Some(table)
    }

    fn unmap_after(&mut self, destroyed: &Destroyed) {
        let bound = self.table.as_deref_mut().filter(|table| table.qp == Some(destroyed.serial));
        if let Some(table) = bound {
            // A key works through every QP of the PD, so destroying this one did not close the MR.
            let mr = table.mr.as_mut().map(|(mr, _)| mr);
            // SAFETY: The MR is dropped below, or never reached again.
            let refused = mr.is_some_and(|mr| unsafe { mr.deregister() }.is_err());
            if refused && table.was_opened() {
                (table.mr, table.pd, table.qp) = (None, None, Some(Serial::NONE));
                return;
            }
            // SAFETY: Its QP is destroyed, and its MR is gone or was never open.
            unsafe { unbind(table) };
        }
        self.unmap();
    }
}

impl<P> Drop for Mapping<P> {
    fn drop(&mut self) {
        if let Some(mut table) = self.table.take() {
            // The PD would keep its device from being removed.
            table.pd = None;
            mem::forget((table, self.bounce.take()));
            counters::add(Counter::Dropped, 1);
        } else {
            // SAFETY: The message is not used again.
            unsafe { ManuallyDrop::drop(&mut self.message) }
        }
    }
}
