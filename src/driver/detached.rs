// SPDX-License-Identifier: GPL-2.0

//! What `release_work` destroys once a connection is closed.

use sys::prelude::*;

use crate::{address::Address, dev_resources::DevResources, reserve::Reserve, verbs::Verbs};

/// What a closed connection had on its device. Dropping it sleeps.
pub struct Detached<V: Verbs> {
    pub(crate) _destroyed: Option<V::Destroyed>,
    pub(crate) _id: Option<V::CmId>,
    pub(crate) _reserve: Reserve<V>,
    pub(crate) dev: Option<Arc<DevResources<V>>>,
    pub(crate) cpt: usize,
    /// The landing areas in `_destroyed`. They count against the limit until this is dropped.
    pub(crate) areas: u32,
}

impl<V: Verbs> Drop for Detached<V> {
    fn drop(&mut self) {
        self.dev.iter().for_each(|dev| dev.areas_ended(self.areas));
    }
}

impl<V: Verbs> Detached<V> {
    /// Whether `address` still has the device.
    pub(crate) fn is_on(&self, address: &Address<V>) -> bool {
        self.dev.as_ref().is_some_and(|dev| address.has_resources(dev))
    }

    /// Destroys the MRs that a flush of the FMR pool has yet to invalidate, since there may be no
    /// connection left to do that. Sleeps.
    pub(crate) fn finish_fmr_flush(&self) {
        if let Some(pools) = self.dev.as_ref().and_then(|dev| dev.cpts.get(self.cpt)) {
            while pools.fmr.take_due().is_some() {}
        }
    }
}
