// SPDX-License-Identifier: GPL-2.0

//! A completion queue (CQ) that the driver polls itself.
//!
//! It has no `ib_cqe` callbacks, so `ib_drain_qp` must not be used on it: mlx5's would, after a
//! fatal error, use an `irq_poll` that was never set up.

use core::ptr::NonNull;

use bindings::ffi::{c_int, c_void};
use proto::{Failure, Verb, WcStatus};
use sys::prelude::*;

use super::{
    cm::{CmId, Context},
    device::Pd,
    pointer::created,
};

/// How many completions one call of `ib_poll_cq` asks for.
const BATCH: usize = 16;

/// A `wr_id`. A failed completion says nothing else about its work request.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct WrId(pub(super) u64);

impl WrId {
    /// The request that closing posts last on each queue.
    pub(super) const MARKER: Self = Self(u64::MAX);
    const VERB_BITS: u32 = 3;

    /// `number` is that of a receive buffer, or of the chain that a signalled request ends, or 0.
    pub(super) fn new(verb: Verb, number: u64) -> Self {
        Self((number << Self::VERB_BITS) | verb as u64)
    }

    pub(super) fn number(self) -> u64 {
        self.0 >> Self::VERB_BITS
    }

    pub(super) fn verb(self) -> Verb {
        let verbs = [Verb::Receive, Verb::Write, Verb::Register, Verb::Invalidate];
        verbs.into_iter().find(|verb| Self::new(*verb, self.number()) == self).unwrap_or(Verb::Send)
    }
}

/// The fields of an `ib_wc` that its provider has set.
pub(super) struct Wc {
    pub(super) id: WrId,
    /// `None` for a success.
    pub(super) failure: Option<Failure>,
    pub(super) len: u32,
    /// The key that the device invalidated when the message arrived.
    pub(super) invalidated: Option<u32>,
}

impl Wc {
    fn failed(id: WrId, status: WcStatus, vendor: u32) -> Self {
        Self {
            id,
            failure: Some(Failure { verb: id.verb(), status, vendor }),
            len: 0,
            invalidated: None,
        }
    }

    fn of(wc: &bindings::ib_wc) -> Self {
        // SAFETY: Every request is posted with a `wr_id`, and any bits are a valid one.
        let id = WrId(unsafe { wc.__bindgen_anon_1.wr_id });
        match wc.status {
            bindings::IB_WC_SUCCESS => {}
            bindings::IB_WC_WR_FLUSH_ERR => return Self::failed(id, WcStatus::WR_FLUSH_ERR, 0),
            status => return Self::failed(id, WcStatus(status), wc.vendor_err),
        }
        let invalidates = wc.wc_flags & bindings::IB_WC_WITH_INVALIDATE as c_int != 0;
        // SAFETY: The flag says which field this is, and any bits are a valid key.
        let invalidated = invalidates.then_some(unsafe { wc.ex.invalidate_rkey });
        Self { id, failure: None, len: wc.byte_len, invalidated }
    }
}

/// Dropping it sleeps, and on hfi1 waits for ordinary work.
///
/// # Invariants
///
/// `raw` is a live CQ of the device of `pd`, and its context is that of `id`. A QP that uses it
/// holds an `Arc` of it.
pub(super) struct Cq {
    raw: NonNull<bindings::ib_cq>,
    pub(super) id: CmId,
    pub(super) pd: Arc<Pd>,
}

// SAFETY: Verbs on a CQ may be called from any thread, at the same time.
unsafe impl Send for Cq {}
// SAFETY: As for `Send`.
unsafe impl Sync for Cq {}

impl Cq {
    /// One that is not armed.
    pub(super) fn new(id: &CmId, pd: &Arc<Pd>, entries: u32, vector: u32) -> Result<Self> {
        let (device, entries) = (pd.device(), entries.try_into()?);
        let vector = vector.checked_rem(device.completion_vectors()).unwrap_or(0) as c_int;
        // SAFETY: The device is alive, the vector is one of its own, and `id` keeps the context.
        let raw = created(unsafe {
            bindings::c_ib_create_cq(
                device.as_raw(),
                Some(cq_event),
                id.context().as_raw(),
                entries,
                vector,
            )
        })?;
        Ok(Self { raw, id: id.clone(), pd: pd.clone() })
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_cq {
        self.raw.as_ptr()
    }

    /// Asks for an event. Returns 1 if one may have been missed, or a negative error number.
    pub(super) fn arm(&self) -> c_int {
        // SAFETY: The CQ is alive.
        unsafe { bindings::c_ib_req_notify_cq(self.as_raw()) }
    }
}

impl Drop for Cq {
    fn drop(&mut self) {
        // SAFETY: By the invariants, no QP uses it. This waits for its event handler.
        unsafe { bindings::c_ib_destroy_cq(self.as_raw()) }
    }
}

/// # Safety
///
/// The device must be calling this for a [`Cq`].
unsafe extern "C" fn cq_event(_: *mut bindings::ib_cq, context: *mut c_void) {
    // SAFETY: The CQ holds the id, which keeps the context.
    unsafe { &*context.cast::<Context>() }.handler.cq_event();
}

#[derive(Clone, Copy, PartialEq)]
enum CqState {
    Unknown,
    /// The last batch was short, so there is no need to ask again before reporting that it is empty.
    Emptied,
    /// The device refused to poll or arm it, and that is still to be reported.
    Failing,
    Failed,
}

/// Takes completions from a CQ in batches, and hands them out one by one.
pub(super) struct Poller {
    batch: Vec<bindings::ib_wc>,
    unread: core::ops::Range<usize>,
    state: CqState,
}

// SAFETY: The pointers in `batch` are never followed.
unsafe impl Send for Poller {}

impl Poller {
    pub(super) fn new() -> Result<Self> {
        let batch = Vec::from_fn(BATCH, || Ok(Default::default()))?;
        Ok(Self { batch, unread: 0..0, state: CqState::Unknown })
    }

    /// A CQ that cannot be polled or armed gives one `IB_WC_GENERAL_ERR`, and nothing after it.
    pub(super) fn poll(&mut self, cq: &Cq) -> Option<Wc> {
        if self.unread.is_empty() && self.state == CqState::Unknown {
            let room = self.batch.len();
            // SAFETY: The CQ is alive, and `batch` has room for so many.
            let polled = unsafe {
                bindings::c_ib_poll_cq(cq.as_raw(), room as c_int, self.batch.as_mut_ptr())
            };
            (self.unread, self.state) = match usize::try_from(polled) {
                Ok(count) if count < room => (0..count, CqState::Emptied),
                Ok(_) => (0..room, CqState::Unknown),
                Err(_) => (0..0, CqState::Failing),
            };
        }
        if let Some(index) = self.unread.next() {
            return self.batch.get(index).map(Wc::of);
        }
        match self.state {
            CqState::Failing => {
                self.state = CqState::Failed;
                return Some(Wc::failed(WrId::new(Verb::Receive, 0), WcStatus::GENERAL_ERR, 0));
            }
            CqState::Emptied => self.state = CqState::Unknown,
            CqState::Unknown | CqState::Failed => {}
        }
        None
    }

    /// Returns whether to poll again.
    pub(super) fn arm(&mut self, cq: &Cq) -> bool {
        match self.state {
            CqState::Failed => false,
            CqState::Failing => true,
            CqState::Unknown | CqState::Emptied => {
                let missed = cq.arm();
                self.state = if missed < 0 { CqState::Failing } else { CqState::Unknown };
                missed != 0 || !self.unread.is_empty()
            }
        }
    }
}
