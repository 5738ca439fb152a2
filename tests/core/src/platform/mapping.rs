// SPDX-License-Identifier: GPL-2.0

//! A message's DMA mapping, with the checks on its keys.

use std::rc::Rc;

use driver::verbs::{self, Qp as _};
use proto::{
    wire::{Fragment, RemoteBuf},
    Area, BufferId, MrState, Role, SgOffset,
};
use send_wrapper::SendWrapper;
use sys::{
    backend::{kernel, Wait},
    prelude::{Error, Result, EMSGSIZE},
    Linked,
};

use super::{
    device::{fingerprint, Mr, Pd, Pooled},
    qp::{Destroyed, Qp},
    Call, Lent, SimVerbs,
};
use crate::{
    report::require,
    verbs::{Nic, Segments, Work},
    Layout, Message,
};

struct Dma {
    segments: SendWrapper<Segments>,
    table: Linked<Pooled>,
    pd: Pd,
    /// Whether a QP has used it, and not yet let go.
    bound: bool,
    mr: Option<Linked<Mr>>,
    last_chain: u64,
}

/// A message in the driver's hands.
pub struct Mapping {
    lent: Lent,
    dma: Option<Dma>,
    /// With the pages that stand for it.
    bounce: Option<(Linked<Pooled>, SendWrapper<Message>)>,
}

impl Mapping {
    fn dma(&mut self) -> &mut Dma {
        self.dma.as_mut().expect("used a message that is not mapped")
    }

    fn mr(&mut self) -> &mut Mr {
        self.dma().mr.as_mut().expect("used an MR that is not attached")
    }

    fn stage(&mut self, qp: &mut Qp, call: Call, work: Work) -> Result {
        qp.stage(call, work)?;
        (self.dma().bound, self.dma().last_chain) = (true, qp.audit.staging());
        Ok(())
    }

    fn observe_locks(&self) {
        self.lent.platform().observed().dma_calls[usize::from(kernel::holds_lock())] += 1;
    }

    pub(crate) fn has_mr(&self) -> bool {
        self.dma.as_ref().is_some_and(|dma| dma.mr.is_some())
    }
}

impl verbs::Mapping<SimVerbs> for Mapping {
    type Message = Lent;

    fn new(lent: Lent) -> Self {
        Self { lent, dma: None, bounce: None }
    }

    fn message(&self) -> &Lent {
        &self.lent
    }

    fn into_message(self) -> Option<Lent> {
        require!(self.dma.is_none(), "a message was finalized while mapped");
        require!(self.bounce.is_none(), "a message was finalized with its bounce buffer");
        Some(self.lent)
    }

    fn size(&self) -> u32 {
        self.lent.message().len()
    }

    fn read(&self, to: &mut [u8]) -> Result {
        self.lent.platform().call(Call::Copy)?;
        to.copy_from_slice(&self.lent.message().pages.bytes.borrow());
        Ok(())
    }

    fn write(&mut self, from: &[u8]) -> Result {
        require!(!self.is_device_memory() || from.is_empty(), "the CPU wrote to device memory");
        self.lent.platform().call(Call::Copy)?;
        self.lent.message().pages.bytes.borrow_mut().copy_from_slice(from);
        Ok(())
    }

    fn write_landed(&mut self, qp: &Qp, area: Area, offset: u32, len: u32) -> Result {
        require!(!self.is_device_memory(), "the CPU wrote to device memory");
        require!(self.dma.is_none() && !self.is_bounced(), "the CPU wrote to a mapped sink");
        self.lent.platform().call(Call::Copy)?;
        let (pages, _) = qp.areas[area as usize].as_ref().expect("the QP has that area");
        pages.read(offset, &mut self.lent.message().pages.bytes.borrow_mut()[..len as usize]);
        Ok(())
    }

    fn is_device_memory(&self) -> bool {
        self.lent.platform().conditions().device_memory
    }

    fn is_bounced(&self) -> bool {
        self.bounce.is_some()
    }

    fn has_gaps(&self, _: &Pd) -> bool {
        let page = self.lent.platform().nic.borrow().profile.page;
        let Layout::Gaps(piece) = self.lent.message().layout else { return false };
        piece % page != 0 && self.size() > piece
    }

    fn set_bounce(&mut self, bounce: Linked<Pooled>) -> Result<(), Linked<Pooled>> {
        assert!(self.dma.is_none() && self.bounce.is_none(), "bounced a message too late");
        require!(!self.is_device_memory(), "device memory was bounced");
        let pages = Message::bounce(self.size().next_multiple_of(4096));
        self.bounce = Some((bounce, SendWrapper::new(pages)));
        Ok(())
    }

    fn copy_back(&mut self, received: u32) -> Option<(Linked<Pooled>, Result)> {
        let (bounce, stand_in) = self.bounce.take()?;
        let pages = &stand_in.pages;
        require!(!pages.mapped.get(), "a message was finalized while mapped");
        let closed = Rc::strong_count(&pages.openings) == 1;
        require!(closed, "a message was finalized while a peer could still write to it");
        pages.finalized.set(true);
        let filled = ..received as usize;
        self.lent.message().pages.bytes.borrow_mut()[filled]
            .copy_from_slice(&pages.bytes.borrow()[filled]);
        Some((bounce, Ok(())))
    }

    fn role(&self) -> Option<Role> {
        self.dma.as_ref().map(|_| self.lent.message().role)
    }

    fn map(
        &mut self,
        pd: &Pd,
        table: Linked<Pooled>,
        role: Role,
    ) -> Result<(), (Linked<Pooled>, Error)> {
        require!(role == self.lent.message().role, "a message was mapped for the wrong direction");
        assert!(self.dma.is_none(), "mapped a message twice");
        self.observe_locks();
        let platform = &pd.0.platform;
        let checked = if self.size() == 0 { Err(EMSGSIZE) } else { platform.call(Call::Map) };
        if let Err(error) = checked {
            return Err((table, error));
        }
        let message = self.bounce.as_ref().map_or(self.lent.message(), |(_, stand_in)| stand_in);
        let segments = SendWrapper::new(platform.nic.borrow_mut().map(message, message.layout));
        self.dma =
            Some(Dma { segments, table, pd: pd.clone(), bound: false, mr: None, last_chain: 0 });
        Ok(())
    }

    fn segment(&self, index: usize) -> Option<Fragment> {
        let Dma { segments, mr, .. } =
            self.dma.as_ref().expect("not mapped, so it has no segments");
        let len = || segments.iter().map(|segment| segment.len).sum();
        match mr {
            Some(_) => (index == 0).then(|| Fragment { len: len(), ..segments[0] }),
            None => segments.get(index).copied(),
        }
    }

    fn fingerprint(&self) -> u64 {
        self.dma.as_ref().map_or(0, |dma| fingerprint(&dma.segments))
    }

    fn attach_mr(&mut self, qp: &Qp, mut mr: Linked<Mr>) -> Result<(), Linked<Mr>> {
        let (dma, nic) = (self.dma(), &mut *qp.platform().nic.borrow_mut());
        assert!(dma.mr.is_none(), "attached a second MR");
        *mr.covers = None;
        let fits = mr.gaps || (nic.is_gapless(&dma.segments) && nic.has_pages_for(&dma.segments));
        if qp.platform().call(Call::Attach).is_err() || !fits {
            return Err(mr);
        }
        nic.load(mr.key(), dma.segments[0].address, &dma.segments);
        (dma.bound, dma.mr) = (true, Some(mr));
        Ok(())
    }

    fn reattach_mr(&mut self, _: &Qp, mr: Linked<Mr>) -> Result<(), Linked<Mr>> {
        require!(mr.cached, "an MR that remembers nothing was in the FMR pool");
        let dma = self.dma();
        if (*mr.covers).as_ref() != Some(&*dma.segments) {
            return Err(mr);
        }
        (dma.bound, dma.mr) = (true, Some(mr));
        Ok(())
    }

    fn add_inv_wr(&mut self, qp: &mut Qp, key: u32) -> Result {
        let mr = self.mr();
        require!(mr.key() == key, "an invalidation named a stale key");
        mr.state = MrState::Free(key);
        self.stage(qp, Call::Invalidate, Work::Invalidate(key))
    }

    fn invalidate_at_once(&mut self, qp: &mut Qp) -> Result<bool> {
        if !qp.platform().nic.borrow().profile.invalidates_in_post() {
            return Ok(false);
        }
        let key = self.mr().key();
        qp.post_unsignalled(Work::Invalidate(key))?;
        self.mr().state = MrState::Free(key);
        Ok(true)
    }

    fn add_reg_wr(&mut self, qp: &mut Qp, key: u32) -> Result {
        let mr = self.mr();
        let old = mr.key();
        require!(key >> 8 == old >> 8, "a registration changed the device's part of a key");
        require!(key as u8 == (old as u8).wrapping_add(1), "a registration did not step the key");
        mr.state = MrState::Valid(key);
        self.stage(qp, Call::Register, Work::Register(key, self.role() == Some(Role::Sink)))
    }

    fn add_write_wr(&mut self, qp: &mut Qp, from: SgOffset, to: RemoteBuf) -> Result {
        require!(to.fragment.len > 0, "a write was empty");
        let key = self.dma().mr.as_ref().map_or(Nic::DMA_KEY, |mr| mr.key());
        let (SgOffset { mut index, mut offset }, mut left) = (from, to.fragment.len);
        let mut elements = Vec::new();
        while left > 0 {
            let segment = self.segment(index).expect("wrote more than the source holds");
            assert!(offset < segment.len, "a write starts beyond its segment");
            let fragment = Fragment {
                address: segment.address + u64::from(offset),
                len: left.min(segment.len - offset),
            };
            elements.push(RemoteBuf { key, fragment });
            (index, offset, left) = (index + 1, 0, left - fragment.len);
        }
        self.stage(qp, Call::Write, Work::Write(elements, to))
    }

    fn closed_by_peer(&mut self, qp: &Qp, buffer: BufferId) -> bool {
        let key = self.mr().key();
        let named = qp.invalidated_with(buffer) == Some(key) && self.role() == Some(Role::Sink);
        require!(named, "a sink was taken for closed by another key's invalidation");
        let settled = qp.audit.has_completed(self.dma().last_chain);
        require!(settled, "a sink was taken for closed before its registration had completed");
        self.mr().state = MrState::Free(key);
        true
    }

    fn unbind(&mut self, qp: &Qp) -> Option<Linked<Mr>> {
        let dma = self.dma.as_mut().filter(|dma| dma.bound)?;
        let settled = qp.audit.has_completed(dma.last_chain);
        require!(settled, "a message was unmapped before its last chain completed");
        dma.bound = false;
        let mut mr = dma.mr.take()?;
        let state = qp.platform().nic.borrow().state(mr.key());
        // A peer that guesses a key closes the MR unnoticed. Only the reverse would expose pages.
        let guessed =
            qp.platform().conditions().peer_abuses_keys && state == Some(MrState::Free(mr.key()));
        require!(state == Some(mr.state) || guessed, "the record of an MR's key is wrong");
        *mr.covers = matches!(mr.state, MrState::Valid(_)).then(|| Segments::clone(&dma.segments));
        Some(mr)
    }

    fn unmap(&mut self) -> Option<Linked<Pooled>> {
        let Dma { segments, table, pd, .. } = self.dma.take_if(|dma| !dma.bound)?;
        self.observe_locks();
        pd.0.platform.nic.borrow_mut().unmap(&segments);
        Some(table)
    }

    fn unmap_after(&mut self, _: &Destroyed) {
        kernel::might_sleep(Wait::Verbs);
        if let Some(dma) = &mut self.dma {
            (dma.bound, dma.mr) = (false, None);
        }
        self.unmap();
    }
}
