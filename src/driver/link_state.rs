// SPDX-License-Identifier: GPL-2.0

//! Whether an address can carry traffic, and telling its NIs.

use sys::{log, AtomicFlag};

use crate::{
    address::Address,
    ni::Upcalls,
    ni_list::NiList,
    verbs::{Pd, Verbs},
};

pub(crate) struct LinkState {
    /// The device has reported a fatal error, and no port change since.
    fatal: AtomicFlag,
    /// What the log last said.
    logged_up: AtomicFlag,
}

impl LinkState {
    pub(crate) fn new() -> Self {
        Self { fatal: AtomicFlag::new(false), logged_up: AtomicFlag::new(true) }
    }

    /// Usable in any context.
    pub(crate) fn set_fatal(&self, fatal: bool) {
        self.fatal.swap(fatal);
    }

    pub(crate) fn is_up<V: Verbs>(&self, address: &Address<V>) -> bool {
        address.resources().is_some_and(|dev| dev.pd().is_port_active())
            && !self.fatal.load()
            && V::is_live(&address.namespace, *address.socket.ip())
    }

    /// Context: `dev_work`.
    pub(crate) fn report<U: Upcalls>(&self, address: &Address<U::Verbs>, nis: &NiList<U>) {
        let up = self.is_up(address);
        if self.logged_up.swap(up) != up {
            let state = if up { "up" } else { "down" };
            log::limited!(Node, Warning, "the link of {} is {state}", address.socket.ip());
        }
        nis.iter().for_each(|ni| ni.ulp.link_changed(up));
    }
}
