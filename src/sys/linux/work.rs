// SPDX-License-Identifier: GPL-2.0

//! Workqueues of our own, and tasks whose timers can be moved.

use core::{cell::UnsafeCell, marker::PhantomData, mem::MaybeUninit, ptr::NonNull};

use crate::{prelude::*, with_noio, AtomicU64, Owner, Ref, Runnable, Urgency};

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
pub struct WorkQueues {
    owner: Owner<Arc<Queues>>,
    // Outlasts the loans, so that no worker is left to destroy its own queue.
    _queues: Arc<Queues>,
}

/// The right to make tasks.
#[derive(Clone)]
pub struct Scheduler(Ref<Arc<Queues>>);

impl WorkQueues {
    /// Makes both queues.
    pub fn new() -> Result<Self> {
        let queues =
            Queues { reclaim: Queue::new(bindings::C_WQ_MEM_RECLAIM)?, ordinary: Queue::new(0)? };
        let queues = Arc::new(queues)?;
        Ok(Self { owner: Owner::new(queues.clone())?, _queues: queues })
    }

    /// A loan of them.
    pub fn scheduler(&self) -> Scheduler {
        Scheduler(Ref::clone(&self.owner))
    }
}

/// The part of a task that stays in place.
///
/// # Invariants
///
/// `work` is initialised. While it is pending, it holds one count of the `Arc` whose raw form is in
/// `owner`.
#[repr(C)]
struct Work {
    work: UnsafeCell<MaybeUninit<bindings::delayed_work>>,
    owner: AtomicU64,
}

// SAFETY: The workqueue code synchronises all access to `work`.
unsafe impl Send for Work {}
// SAFETY: As for `Send`.
unsafe impl Sync for Work {}

impl Work {
    fn as_raw(&self) -> *mut bindings::delayed_work {
        core::ptr::from_ref(self).cast_mut().cast()
    }
}

/// Runs its owner on the workqueue.
pub struct Task<T> {
    work: Box<Work>,
    scheduler: Scheduler,
    urgency: Urgency,
    _runs: PhantomData<fn(T) -> T>,
}

type Enqueue =
    unsafe extern "C" fn(*mut bindings::workqueue_struct, *mut bindings::delayed_work, u32) -> bool;

impl<T: Runnable> Task<T> {
    /// One that is not yet due.
    pub fn new(scheduler: Scheduler, urgency: Urgency) -> Result<Self> {
        let work = UnsafeCell::new(MaybeUninit::uninit());
        let work = Box::new(Work { work, owner: AtomicU64::new(0) })?;
        // SAFETY: The cell is valid for writes, and stays in its box.
        unsafe { bindings::c_init_delayed_work(work.as_raw(), Some(Self::trampoline)) };
        Ok(Self { work, scheduler, urgency, _runs: PhantomData })
    }

    /// Runs `owner` in `millis`, instead of whenever it was due. Usable in any context.
    pub fn schedule(owner: &Arc<T>, millis: u64) {
        Self::enqueue(owner, millis, bindings::c_mod_delayed_work, false);
    }

    /// Runs `owner` in `millis`, unless it is due already.
    pub fn schedule_if_idle(owner: &Arc<T>, millis: u64) {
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
        let raw = Arc::into_raw(owner.clone());
        task.work.owner.store(raw.expose_provenance() as u64);
        // `msecs_to_jiffies` takes anything larger for "never".
        let millis = millis.min(i32::MAX as u64) as u32;
        let queue = match task.urgency {
            Urgency::Reclaim => &task.scheduler.0.reclaim,
            Urgency::Ordinary => &task.scheduler.0.ordinary,
        };
        // SAFETY: The loan keeps the queue alive, and the count in `raw` keeps the work alive.
        if unsafe { enqueue(queue.0.as_ptr(), task.work.as_raw(), millis) } != was_idle {
            // SAFETY: The work was pending, and so had its count; this one is still ours.
            drop(unsafe { Arc::from_raw(raw) });
        }
    }

    /// # Safety
    ///
    /// `work` must be that of a `Task<T>`, and must have just stopped being pending.
    unsafe extern "C" fn trampoline(work: *mut bindings::work_struct) {
        // SAFETY: A `work_struct` opens a `delayed_work`, which opens the `repr(C)` `Work`.
        let owner = unsafe { (*work.cast::<Work>()).owner.load() } as usize;
        // SAFETY: By the invariant, the work held this count.
        let owner = unsafe { Arc::from_raw(core::ptr::with_exposed_provenance::<T>(owner)) };
        with_noio(|| T::run(owner));
    }
}
