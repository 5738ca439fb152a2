// SPDX-License-Identifier: GPL-2.0

//! A queue pair and its completion queue, as objects on the device.

use core::ptr::NonNull;

use bindings::ffi::{c_int, c_void};
use sys::{error::to_result, prelude::*, AtomicU64};

use super::{created, CmId, Pd};

const ENTRY_SIZE: usize = size_of::<bindings::ib_cqe>();

/// The sizes of a queue pair.
#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    pub(crate) receive_buffers: u16,
    pub(crate) send_buffers: u16,
    /// Must exceed the uncompleted requests by one, for the drain.
    pub(crate) send_queue: u32,
    /// Likewise.
    pub(crate) receive_queue: u32,
    pub(crate) completions: u32,
    /// Gather elements in one write.
    pub(crate) max_sge: u8,
    /// Work requests in one chain.
    pub(crate) chain: u16,
    pub(crate) vector: u32,
}

/// Names a queue pair. No two have the same.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Serial(u64);

impl Serial {
    pub(super) const NONE: Self = Self(0);
}

/// The device's word that a work request has completed. Only its queue pair can read it.
pub(crate) struct Completion {
    pub(super) queue: Serial,
    /// The index of its entry.
    pub(super) entry: usize,
    pub(super) status: u32,
    pub(super) vendor: u32,
    pub(super) len: u32,
    /// The key that the device invalidated when the message arrived.
    pub(super) invalidated: Option<u32>,
}

/// Proof that the device has let go of everything that a queue pair was given.
pub(crate) struct Destroyed(pub(super) Serial);

/// What the completion queue's context points to.
struct Context {
    id: CmId,
    serial: Serial,
    /// A completion names its work request only by pointing at one of these.
    entries: Vec<bindings::ib_cqe>,
}

/// Dropping this waits for the endpoint's completion handler, and on hfi1 for ordinary work, so it
/// must not be done from a workqueue that serves memory reclaim.
///
/// # Invariants
///
/// `raw` is a live completion queue in `pd`, whose context is `context`.
pub(crate) struct CompletionQueue {
    raw: NonNull<bindings::ib_cq>,
    context: Box<Context>,
    _pd: Arc<Pd>,
}

// SAFETY: The queue is not tied to a thread.
unsafe impl Send for CompletionQueue {}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        // SAFETY: Its queue pair is gone.
        unsafe { bindings::ib_free_cq(self.raw.as_ptr()) }
    }
}

/// # Invariants
///
/// `raw` is the live queue pair of `id`.
struct Pair {
    raw: NonNull<bindings::ib_qp>,
    id: CmId,
}

// SAFETY: The queue pair is not tied to a thread.
unsafe impl Send for Pair {}

impl Drop for Pair {
    fn drop(&mut self) {
        self.id.disconnect();
        // SAFETY: The queue pair is alive, and owning `self` means that nobody else posts to it.
        unsafe {
            bindings::ib_drain_qp(self.raw.as_ptr());
            bindings::rdma_destroy_qp(self.id.as_raw());
        }
    }
}

pub(crate) struct Queues {
    // Before `completions`, which it uses.
    pair: Pair,
    completions: CompletionQueue,
}

impl Queues {
    pub(super) fn new(
        id: &CmId,
        pd: &Arc<Pd>,
        sizes: &Sizes,
        entries: usize,
    ) -> Result<Self> {
        static NEXT_SERIAL: AtomicU64 = AtomicU64::new(1);
        let context = Context {
            id: id.clone(),
            serial: Serial(NEXT_SERIAL.fetch_increment()),
            entries: Vec::from_fn(entries, || Ok(bindings::ib_cqe { done: Some(completed) }))?,
        };
        let context = Box::new(context)?;
        let pointer = core::ptr::from_ref(&*context).cast_mut().cast();
        let device = pd.device();
        let vector = sizes.vector.checked_rem(device.completion_vectors()).unwrap_or(0) as c_int;
        // SAFETY: The device is alive, the vector is one of its own, and the context is kept.
        let cq = created(unsafe {
            bindings::c_ib_alloc_cq(device.as_raw(), pointer, sizes.completions.try_into()?, vector)
        })?;
        let completions = CompletionQueue { raw: cq, context, _pd: pd.clone() };

        let mut attributes = bindings::ib_qp_init_attr {
            event_handler: Some(queue_pair_event),
            qp_context: pointer,
            send_cq: cq.as_ptr(),
            recv_cq: cq.as_ptr(),
            cap: bindings::ib_qp_cap {
                max_send_wr: sizes.send_queue,
                max_recv_wr: sizes.receive_queue,
                max_send_sge: sizes.max_sge.into(),
                max_recv_sge: 1,
                ..Default::default()
            },
            sq_sig_type: bindings::IB_SIGNAL_REQ_WR,
            qp_type: bindings::IB_QPT_RC,
            ..Default::default()
        };
        id.create_queue_pair(|| {
            // SAFETY: The id is resolved and has no queue pair. The call refuses a domain of
            // another device.
            to_result(unsafe {
                bindings::rdma_create_qp(id.as_raw(), pd.as_raw(), &mut attributes)
            })
        })?;
        // SAFETY: `rdma_create_qp` has set the field, and only dropping the `Pair` clears it.
        let raw = unsafe { NonNull::new_unchecked((*id.as_raw()).qp) };
        Ok(Self { pair: Pair { raw, id: id.clone() }, completions })
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_qp {
        self.pair.raw.as_ptr()
    }

    pub(super) fn serial(&self) -> Serial {
        self.completions.context.serial
    }

    pub(super) fn number(&self) -> u32 {
        // SAFETY: The queue pair is alive, and this field is fixed.
        unsafe { (*self.as_raw()).qp_num }
    }

    /// The `wr_cqe` that makes a completion name `entry`. Nobody writes through it.
    pub(super) fn entry(&self, entry: usize) -> Result<*mut bindings::ib_cqe> {
        let entry = self.completions.context.entries.get(entry).ok_or(EINVAL)?;
        Ok(core::ptr::from_ref(entry).cast_mut())
    }

    /// Disconnects, drains, and destroys the queue pair. This waits for both of the endpoint's
    /// handlers.
    pub(crate) fn destroy(self) -> (Destroyed, CompletionQueue) {
        let serial = self.serial();
        drop(self.pair);
        (Destroyed(serial), self.completions)
    }
}

/// # Safety
///
/// The RDMA core must be calling this for the queue of a `CompletionQueue`.
unsafe extern "C" fn completed(cq: *mut bindings::ib_cq, wc: *mut bindings::ib_wc) {
    // SAFETY: The context outlives the queue.
    let context = unsafe { &*(*cq).cq_context.cast::<Context>() };
    // SAFETY: The completion outlives this call, and the core has just called through `wr_cqe`.
    // Providers leave unset whatever does not apply, so only the rest is read.
    let completion = unsafe {
        let (entry, status) = ((*wc).__bindgen_anon_1.wr_cqe, (*wc).status);
        let succeeded = status == bindings::IB_WC_SUCCESS;
        let detailed = !succeeded && status != bindings::IB_WC_WR_FLUSH_ERR;
        let received = succeeded && (*wc).opcode & bindings::IB_WC_RECV != 0;
        let invalidates =
            received && (*wc).wc_flags & bindings::IB_WC_WITH_INVALIDATE as c_int != 0;
        Completion {
            queue: context.serial,
            entry: entry.addr().wrapping_sub(context.entries.as_ptr().addr()) / ENTRY_SIZE,
            status,
            vendor: if detailed { (*wc).vendor_err } else { 0 },
            len: if received { (*wc).byte_len } else { 0 },
            invalidated: invalidates.then(|| (*wc).ex.invalidate_rkey),
        }
    };
    context.id.context().handler.completion(completion);
}

/// Fatal events need nothing here: they flush the posted receives, which the endpoint hears of.
///
/// # Safety
///
/// The device must be calling this for the queue pair of a `Queues`.
unsafe extern "C" fn queue_pair_event(event: *mut bindings::ib_event, context: *mut c_void) {
    // SAFETY: The context outlives the queue pair, and the event outlives this call.
    let (kind, context) = unsafe { ((*event).event, &*context.cast::<Context>()) };
    if kind == bindings::IB_EVENT_COMM_EST {
        context.id.notify_established();
    }
}
