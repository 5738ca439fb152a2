// SPDX-License-Identifier: GPL-2.0

//! A queue pair (QP) as an object on the device: its creation, flush and destruction.

use core::{mem, ptr::NonNull};

use bindings::ffi::{c_int, c_void};
use driver::{errno, verbs};
use proto::{CreateError, QueueSizes};
use sys::{error::to_result, prelude::*, Linked};

use super::{
    cm::{CmId, Context},
    cq::{Cq, WrId},
    device::Pd,
    dma::Serial,
    landing::LandingArea,
    mr::Mr,
    Linux,
};

/// Dropping it destroys the QP, and waits for the CM's handler.
///
/// # Invariants
///
/// `raw` is the live QP of `cq.id`, in `cq.pd`, and both of its queues complete on `cq`.
pub(crate) struct Queues {
    raw: NonNull<bindings::ib_qp>,
    pub(super) cq: Arc<Cq>,
    pub(super) serial: Serial,
    /// What the device has granted.
    pub(super) max_sge: u32,
    pub(super) max_inline: u32,
    disconnected: bool,
}

// SAFETY: A QP is not tied to a thread.
unsafe impl Send for Queues {}

/// Proof that the device has let go of everything that the QP `serial` was given.
pub(crate) struct Destroyed {
    pub(super) serial: Serial,
    /// MRs that the QP was invalidating.
    pub(super) retiring: Vec<(Linked<Mr>, u64)>,
    pub(super) areas: [Option<(Linked<LandingArea>, u64)>; 2],
    _cq: Arc<Cq>,
}

/// Providers refuse a size with either of these.
fn refused(error: Error) -> CreateError {
    match error {
        ENOMEM | EINVAL => CreateError::TooLarge(errno(error)),
        _ => failed(error),
    }
}

fn failed(error: Error) -> CreateError {
    CreateError::Failed(errno(error))
}

impl Queues {
    pub(super) fn new(
        id: &CmId,
        pd: &Arc<Pd>,
        sizes: &QueueSizes,
        vector: u32,
    ) -> Result<Self, CreateError> {
        let create = || {
            let cq = Arc::new(Cq::new(id, pd, sizes.completions(), vector).map_err(refused)?)
                .map_err(failed)?;
            to_result(cq.arm()).map_err(failed)?;
            let mut result = Err(failed(EINVAL));
            for inline in pd.device().inline_sizes() {
                // SAFETY: `create_qp` has seen to the id, and no try has succeeded.
                result = unsafe { Self::create(&cq, sizes, *inline) }.map_err(refused);
                if !matches!(result, Err(CreateError::TooLarge(_))) {
                    break;
                }
            }
            result
        };
        id.create_qp(pd.device(), create).map_err(failed)?
    }

    /// # Safety
    ///
    /// The id of `cq` must be resolved to the device of its PD, and have no QP.
    unsafe fn create(cq: &Arc<Cq>, sizes: &QueueSizes, max_inline_data: u32) -> Result<Self> {
        let mut attributes = bindings::ib_qp_init_attr {
            event_handler: Some(qp_event),
            qp_context: cq.id.context().as_raw(),
            send_cq: cq.as_raw(),
            recv_cq: cq.as_raw(),
            cap: bindings::ib_qp_cap {
                max_send_wr: sizes.send_queue(),
                max_recv_wr: sizes.receive_queue(),
                max_send_sge: sizes.max_sge.into(),
                max_recv_sge: 1,
                max_inline_data,
                ..Default::default()
            },
            sq_sig_type: bindings::IB_SIGNAL_REQ_WR,
            qp_type: bindings::IB_QPT_RC,
            ..Default::default()
        };
        let id = cq.id.as_raw();
        // SAFETY: By the caller's guarantee.
        to_result(unsafe { bindings::rdma_create_qp(id, cq.pd.as_raw(), &mut attributes) })?;
        Ok(Self {
            // SAFETY: `rdma_create_qp` has set the field, and only dropping `Self` clears it.
            raw: unsafe { NonNull::new_unchecked((*id).qp) },
            cq: cq.clone(),
            serial: Serial::next(),
            max_sge: attributes.cap.max_send_sge.min(cq.pd.device().limits().max_sge),
            max_inline: attributes.cap.max_inline_data.min(max_inline_data),
            disconnected: false,
        })
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_qp {
        self.raw.as_ptr()
    }

    pub(super) fn number(&self) -> u32 {
        // SAFETY: The QP is alive, and this field is fixed.
        unsafe { (*self.as_raw()).qp_num }
    }

    /// Returns whether this was the first time.
    fn disconnect(&mut self) -> bool {
        let first = !mem::replace(&mut self.disconnected, true);
        if first {
            self.cq.id.disconnect();
        }
        first
    }
}

impl verbs::Queues<Linux> for Queues {
    fn flush(&mut self) -> bool {
        if !self.disconnect() {
            return false;
        }
        let mut error =
            bindings::ib_qp_attr { qp_state: bindings::IB_QPS_ERR, ..Default::default() };
        let mut receive = bindings::ib_recv_wr::default();
        receive.__bindgen_anon_1.wr_id = WrId::MARKER.0;
        let mut write = bindings::ib_rdma_wr::default();
        (write.wr.opcode, write.wr.send_flags) =
            (bindings::IB_WR_RDMA_WRITE, bindings::IB_SEND_SIGNALED as c_int);
        write.wr.__bindgen_anon_1.wr_id = WrId::MARKER.0;
        // SAFETY: The QP is alive, and neither marker names any memory.
        unsafe {
            bindings::ib_modify_qp(self.as_raw(), &mut error, bindings::IB_QP_STATE as c_int) == 0
                && bindings::c_ib_post_send(self.as_raw(), (&raw const write).cast()) == 0
                && bindings::c_ib_post_recv(self.as_raw(), &receive) == 0
        }
    }

    fn destroy(self) -> Destroyed {
        let (serial, cq) = (self.serial, self.cq.clone());
        drop(self);
        Destroyed { serial, retiring: Vec::new(), areas: [None, None], _cq: cq }
    }
}

impl Drop for Queues {
    fn drop(&mut self) {
        self.disconnect();
        // SAFETY: The QP is alive. No handler can use it now, and nobody else posts to it.
        unsafe { bindings::rdma_destroy_qp(self.cq.id.as_raw()) }
    }
}

/// Fatal events need nothing here: they flush the posted receives, which the poller sees.
///
/// # Safety
///
/// The device must be calling this for the QP of a [`Queues`].
unsafe extern "C" fn qp_event(event: *mut bindings::ib_event, context: *mut c_void) {
    // SAFETY: The id and its context outlive the QP, and the event outlives this call.
    unsafe {
        if (*event).event == bindings::IB_EVENT_COMM_EST {
            (*context.cast::<Context>()).notify_established();
        }
    }
}
