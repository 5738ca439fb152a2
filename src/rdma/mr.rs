// SPDX-License-Identifier: GPL-2.0

//! Fast-registration memory regions.

use core::{mem, ptr::NonNull};

use sys::{error::to_result, prelude::*, with_noio};

use super::{created, Pd, MAX_PAGES};
use crate::os::{counters::Counter, trace};

/// A memory region. Dropping it destroys it, and sleeps.
///
/// # Invariants
///
/// `raw` is a live region of `pd`. Outside a [`Mapping`](super::Mapping), it allows no remote
/// access, and no uncompleted work request names it. Unless `covers` is empty, the device holds a
/// registration of exactly those runs.
pub(crate) struct Mr {
    raw: NonNull<bindings::ib_mr>,
    pub(super) pd: Arc<Pd>,
    /// The runs that it is registered for, if it is idle and remembers them. It never grows.
    pub(super) covers: Vec<(u64, u32)>,
    /// Set only on the way to being dropped.
    deregistered: bool,
}

// SAFETY: A region is not tied to a thread.
unsafe impl Send for Mr {}

impl Mr {
    /// A free region that can cover any message, with or without `gaps`. One that `remembers` what
    /// it has covered can be [reattached](super::QueuePair::reattach).
    pub(crate) fn new(pd: &Arc<Pd>, gaps: bool, remembers: bool) -> Result<Self> {
        let covers = Vec::with_capacity(if remembers { MAX_PAGES as usize } else { 0 })?;
        let kind = if gaps { bindings::IB_MR_TYPE_SG_GAPS } else { bindings::IB_MR_TYPE_MEM_REG };
        // SAFETY: The domain is alive.
        let raw = created(unsafe { bindings::ib_alloc_mr(pd.as_raw(), kind, MAX_PAGES) })?;
        Counter::Regions.add(1);
        Ok(Self { raw, pd: pd.clone(), covers, deregistered: false })
    }

    /// Destroys it. If that fails, as it can on mlx5 for lack of memory, its key still works.
    pub(super) fn destroy(mut self) -> Result {
        self.deregister()
    }

    fn deregister(&mut self) -> Result {
        if mem::replace(&mut self.deregistered, true) {
            return Ok(());
        }
        trace::mr("destroy", self.key(), 0);
        Counter::Regions.add(-1);
        Counter::RegionsDestroyed.add(1);
        // SAFETY: The region is alive, no work request names it, and `self` is about to go.
        to_result(with_noio(|| unsafe { bindings::c_ib_dereg_mr(self.as_raw()) }))
    }

    /// The [fingerprint](super::Mapping::fingerprint) of what it remembers.
    pub(crate) fn fingerprint(&self) -> u64 {
        fingerprint(self.covers.iter().copied())
    }

    pub(super) fn remember(&mut self, mut segments: impl Iterator<Item = (u64, u32)>) {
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
        // SAFETY: The region is alive, and only its owner changes this field.
        unsafe { (*self.as_raw()).rkey }
    }

    pub(super) fn local_key(&self) -> u32 {
        // SAFETY: As for `key`.
        unsafe { (*self.as_raw()).lkey }
    }

    /// The address and length that it was last loaded with.
    pub(super) fn extent(&self) -> (u64, u32) {
        // SAFETY: As for `key`.
        unsafe { ((*self.as_raw()).iova, (*self.as_raw()).length as u32) }
    }
}

/// A hash of a page list. It only narrows a search: equal lists are compared in full.
pub(super) fn fingerprint(segments: impl Iterator<Item = (u64, u32)>) -> u64 {
    segments.fold(0, |hash, (address, len)| {
        (hash.rotate_left(5) ^ address ^ (u64::from(len) << 40)).wrapping_mul(0x61c8_8646_80b5_83eb)
    })
}

impl Drop for Mr {
    fn drop(&mut self) {
        // By the invariant, one that is left behind gives a peer no access.
        let _ = self.deregister();
    }
}
