// SPDX-License-Identifier: GPL-2.0

//! Fast-registration memory regions (MRs).

use core::{mem, ptr::NonNull};

use driver::{verbs, Counter};
use proto::{wire::Fragment, MrSize, MrState};
use sys::{error::to_result, prelude::*, with_noio, NumaNode};

use super::{device::Pd, pointer::created};
use crate::os::{counters, trace};

/// An MR. Dropping it destroys it, and sleeps.
///
/// # Invariants
///
/// `raw` is a live MR of `pd`. Outside a mapping or a landing area, it allows no remote access, and no uncompleted
/// work request names it. Unless `covers` is empty, the device holds a registration of exactly
/// those DMA segments.
pub(crate) struct Mr {
    raw: NonNull<bindings::ib_mr>,
    pub(super) pd: Arc<Pd>,
    /// The segments that it is registered for, if it is idle and cached. It never grows.
    pub(super) covers: Vec<Fragment>,
    /// Whether it is registered, once every work request that has been added has run.
    pub(super) valid: bool,
    /// Set only on the way to being dropped.
    deregistered: bool,
}

// SAFETY: An MR is not tied to a thread.
unsafe impl Send for Mr {}

impl Mr {
    pub(super) fn new(pd: &Arc<Pd>, gaps: bool, cached: bool, node: NumaNode) -> Result<Self> {
        let covers =
            Vec::with_capacity_on(if cached { MrSize::MAX_PAGES as usize } else { 0 }, node)?;
        let kind = if gaps { bindings::IB_MR_TYPE_SG_GAPS } else { bindings::IB_MR_TYPE_MEM_REG };
        // SAFETY: The PD is alive.
        let raw = created(unsafe { bindings::ib_alloc_mr(pd.as_raw(), kind, pd.mr_size.pages) })?;
        counters::add(Counter::Regions, 1);
        Ok(Self { raw, pd: pd.clone(), covers, valid: false, deregistered: false })
    }

    /// Destroys it. If that fails, as it can on mlx5 for lack of memory, its key still works.
    ///
    /// # Safety
    ///
    /// Nothing but dropping may follow.
    pub(super) unsafe fn deregister(&mut self) -> Result {
        if mem::replace(&mut self.deregistered, true) {
            return Ok(());
        }
        trace::mr("destroy", self.key(), 0);
        counters::add(Counter::Regions, -1);
        counters::add(Counter::RegionsDestroyed, 1);
        // SAFETY: The MR is alive, no work request names it, and `self` is about to go.
        to_result(with_noio(|| unsafe { bindings::c_ib_dereg_mr(self.as_raw()) }))
    }

    pub(super) fn remember(&mut self, mut segments: impl Iterator<Item = Fragment>) {
        self.covers.clear();
        if segments.any(|segment| self.covers.push_within_capacity(segment).is_err()) {
            self.covers.clear();
        }
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_mr {
        self.raw.as_ptr()
    }

    /// The key of its last registration, or its first key.
    pub(crate) fn key(&self) -> u32 {
        // SAFETY: The MR is alive, and only its owner changes this field.
        unsafe { (*self.as_raw()).rkey }
    }

    /// Gives the loaded MR an address that nobody can guess, as NFS does with its own.
    ///
    /// # Safety
    ///
    /// No uncompleted work request may name it.
    pub(super) unsafe fn randomise_address(&mut self) {
        // The top bit stays clear, so that the MR cannot wrap.
        let high = u64::from(sys::random() >> 1) << 32;
        // SAFETY: The MR is alive, and the provider reads this field when it is next registered.
        unsafe { (*self.as_raw()).iova = high | u64::from((*self.as_raw()).iova as u32) }
    }

    pub(super) fn local_key(&self) -> u32 {
        // SAFETY: As for `key`.
        unsafe { (*self.as_raw()).lkey }
    }

    /// The address and length that it was last loaded with.
    pub(super) fn extent(&self) -> Fragment {
        // SAFETY: As for `key`.
        unsafe { Fragment { address: (*self.as_raw()).iova, len: (*self.as_raw()).length as u32 } }
    }
}

impl verbs::Mr for Mr {
    fn state(&self) -> MrState {
        if self.valid {
            MrState::Valid(self.key())
        } else {
            MrState::Free(self.key())
        }
    }

    fn fingerprint(&self) -> u64 {
        fingerprint(self.covers.iter().copied())
    }
}

/// A hash of a page list. It only narrows a search: equal lists are compared in full.
pub(super) fn fingerprint(segments: impl Iterator<Item = Fragment>) -> u64 {
    segments.fold(0, |hash, Fragment { address, len }| {
        (hash.rotate_left(5) ^ address ^ (u64::from(len) << 40)).wrapping_mul(0x61c8_8646_80b5_83eb)
    })
}

impl Drop for Mr {
    fn drop(&mut self) {
        // By the invariant, one that is left behind gives a peer no access.
        // SAFETY: It is being dropped.
        let _ = unsafe { self.deregister() };
    }
}
