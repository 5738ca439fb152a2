// SPDX-License-Identifier: GPL-2.0

//! Workqueues of our own, and tasks whose timers can be moved.

use core::{marker::PhantomData, ptr::NonNull};

use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
    types::Opaque,
};

use super::{without_io, Lender, Loan};

/// Which of the two workqueues a task runs on.
#[derive(Clone, Copy)]
pub(crate) enum Urgency {
    /// Runs even under memory reclaim, and so must not wait for other work.
    Reclaim,
    Ordinary,
}

/// # Invariants
///
/// The pointer is to a live workqueue.
struct Queue(NonNull<bindings::workqueue_struct>);

// SAFETY: Any thread may queue work, at the same time as others, or destroy the queue.
unsafe impl Send for Queue {}
// SAFETY: As for `Send`.
unsafe impl Sync for Queue {}

impl Queue {
    fn new(flags: u32) -> Result<Self> {
        // SAFETY: No preconditions.
        NonNull::new(unsafe { bindings::c_alloc_workqueue(flags) }).map(Self).ok_or(ENOMEM)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: Every `Task` holds the queue, so no timer is pending.
        unsafe { bindings::destroy_workqueue(self.0.as_ptr()) }
    }
}

struct Queues {
    reclaim: Queue,
    ordinary: Queue,
}

/// The module's workqueues. Dropping this waits until every [`Task`] has been dropped.
pub(crate) struct WorkQueues {
    lender: Lender<Arc<Queues>>,
    // Outlasts the loans, so that no worker is left to destroy its own queue.
    _queues: Arc<Queues>,
}

/// The right to make tasks.
#[derive(Clone)]
pub(crate) struct Scheduler(Loan<Arc<Queues>>);

impl WorkQueues {
    pub(crate) fn new() -> Result<Self> {
        let queues =
            Queues { reclaim: Queue::new(bindings::WQ_MEM_RECLAIM)?, ordinary: Queue::new(0)? };
        let queues = Arc::new(queues, GFP_KERNEL)?;
        Ok(Self { lender: Lender::new(queues.clone())?, _queues: queues })
    }

    pub(crate) fn scheduler(&self) -> Scheduler {
        Scheduler(Loan::clone(&self.lender))
    }
}

/// Something with a [`Task`] among its fields.
pub(crate) trait Runnable: Send + Sync + Sized + 'static {
    /// That field. A task anywhere else never runs.
    fn task(&self) -> &Task<Self>;

    /// Runs on the workqueue, never twice at once. It may sleep, and its allocations do no I/O.
    fn run(this: &Arc<Self>);
}

/// Runs its owner on the workqueue.
///
/// # Invariants
///
/// While `work` is pending, it holds one count of the `Arc` whose raw form is in `owner`.
#[pin_data]
#[repr(C)]
pub(crate) struct Task<T> {
    #[pin]
    work: Opaque<bindings::delayed_work>,
    owner: Atomic<usize>,
    scheduler: Scheduler,
    urgency: Urgency,
    _runs: PhantomData<fn(T)>,
}

// SAFETY: The workqueue code synchronises all access to `work`.
unsafe impl<T> Send for Task<T> {}
// SAFETY: As for `Send`.
unsafe impl<T> Sync for Task<T> {}

type Enqueue =
    unsafe extern "C" fn(*mut bindings::workqueue_struct, *mut bindings::delayed_work, u32) -> bool;

impl<T: Runnable> Task<T> {
    pub(crate) fn new(scheduler: Scheduler, urgency: Urgency) -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` is valid for writes, and pinned.
            work <- Opaque::ffi_init(|slot| unsafe {
                bindings::c_init_delayed_work(slot, Some(Self::trampoline))
            }),
            owner: Atomic::new(0),
            scheduler,
            urgency,
            _runs: PhantomData,
        })
    }

    /// Runs `owner` in `millis`, instead of whenever it was due. Usable in any context.
    pub(crate) fn schedule(owner: &Arc<T>, millis: u64) {
        Self::enqueue(owner, millis, bindings::c_mod_delayed_work, false);
    }

    /// Runs `owner` in `millis`, unless it is due already.
    pub(crate) fn schedule_if_idle(owner: &Arc<T>, millis: u64) {
        Self::enqueue(owner, millis, bindings::c_queue_delayed_work, true);
    }

    /// `enqueue` returns `was_idle` if it made the work pending.
    fn enqueue(owner: &Arc<T>, millis: u64, enqueue: Enqueue, was_idle: bool) {
        let task = owner.task();
        // Lying inside `owner` is what keeps the task alive, and gives it a single owner.
        let offset = core::ptr::from_ref(task).addr().wrapping_sub(Arc::as_ptr(owner).addr());
        if offset >= size_of::<T>() {
            return;
        }
        let raw = owner.clone().into_raw();
        // Queueing orders this store before the work's load.
        task.owner.store(raw.expose_provenance(), Relaxed);
        // `msecs_to_jiffies` takes anything larger for "never".
        let millis = millis.min(i32::MAX as u64) as u32;
        let queue = match task.urgency {
            Urgency::Reclaim => &task.scheduler.0.reclaim,
            Urgency::Ordinary => &task.scheduler.0.ordinary,
        };
        // SAFETY: The loan keeps the queue alive, and the count in `raw` keeps the work alive.
        if unsafe { enqueue(queue.0.as_ptr(), task.work.get(), millis) } != was_idle {
            // SAFETY: The work was pending, and so had its count; this one is still ours.
            drop(unsafe { Arc::from_raw(raw) });
        }
    }

    /// # Safety
    ///
    /// `work` must be that of a `Task<T>`, and must have just stopped being pending.
    unsafe extern "C" fn trampoline(work: *mut bindings::work_struct) {
        // SAFETY: A `work_struct` opens a `delayed_work`, which opens the `repr(C)` task.
        let owner = unsafe { (*work.cast::<Self>()).owner.load(Relaxed) };
        // SAFETY: By the invariant, the work held this count.
        let owner = unsafe { Arc::from_raw(core::ptr::with_exposed_provenance::<T>(owner)) };
        without_io(|| T::run(&owner));
    }
}
