// SPDX-License-Identifier: GPL-2.0

//! A landing area, with the checks on its key.

use driver::{Counter, Module};
use proto::{
    limits::LANDING_AREA,
    wire::{Fragment, RemoteBuf},
    MrState,
};
use send_wrapper::SendWrapper;

use super::{device::Mr, SimModule};
use crate::{message::BLANK, report::require, verbs::Segments, Layout, Message};

/// Pages that stay mapped, and their MR.
pub struct LandingArea {
    mr: Mr,
    memory: SendWrapper<(Message, Segments)>,
    is_open: bool,
}

impl LandingArea {
    pub(super) fn new(mr: Mr) -> Self {
        let pages = Message::bounce(LANDING_AREA);
        let mut nic = mr.pd.0.platform.nic.borrow_mut();
        let segments = nic.map(&pages, Layout::Pages(0));
        nic.landing_areas += 1;
        drop(nic);
        Self { mr, memory: SendWrapper::new((pages, segments)), is_open: false }
    }

    /// Loads its MR, and returns what its registration is to expose.
    pub(super) fn open(&mut self) -> RemoteBuf {
        require!(!self.is_open, "a landing area was registered twice");
        let (key, segments) = (self.mr.state.next(), &self.memory.1);
        self.mr.pd.0.platform.nic.borrow_mut().load(key, segments[0].address, segments);
        (self.mr.state, self.is_open) = (MrState::Valid(key), true);
        SimModule::count(Counter::LandingAreas, 1);
        RemoteBuf { key, fragment: Fragment { len: LANDING_AREA, ..segments[0] } }
    }

    /// The key to invalidate.
    pub(super) fn close(&mut self) -> u32 {
        require!(matches!(self.mr.state, MrState::Valid(_)), "a landing area was closed twice");
        self.mr.state = MrState::Free(self.mr.key());
        self.mr.key()
    }

    pub(super) fn closed(&mut self) {
        let state = self.mr.pd.0.platform.nic.borrow().state(self.mr.key());
        require!(state == Some(MrState::Free(self.mr.key())), "an open landing area was pooled");
        self.memory.0.pages.bytes.borrow_mut().fill(BLANK);
        self.is_open = false;
        SimModule::count(Counter::LandingAreas, -1);
    }

    pub(super) fn read(&self, offset: u32, to: &mut [u8]) {
        to.copy_from_slice(&self.memory.0.pages.bytes.borrow()[offset as usize..][..to.len()]);
    }
}

impl Drop for LandingArea {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // The MR goes next, and a peer may write until it has.
            self.mr.then_unmap = SendWrapper::new(Some(self.memory.1.clone()));
            SimModule::count(Counter::LandingAreas, -isize::from(self.is_open));
        }
    }
}
