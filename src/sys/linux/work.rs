// SPDX-License-Identifier: GPL-2.0

//! Workqueues of our own, and work items that keep their owner alive.

use core::{cell::UnsafeCell, ffi::CStr, mem::MaybeUninit, ptr::NonNull};

use crate::{log, prelude::*, with_noio, AtomicU64, Owner, QueueKind, Ref};

/// # Invariants
///
/// The pointer is to a live workqueue.
struct Queue(NonNull<bindings::workqueue_struct>);

// SAFETY: Any thread may queue work, at the same time as others, or destroy the queue.
unsafe impl Send for Queue {}
// SAFETY: As for `Send`.
unsafe impl Sync for Queue {}

impl Queue {
    fn new(name: &CStr, flags: u32) -> Result<Self> {
        // SAFETY: `name` is a C string, and is copied.
        let raw = unsafe { bindings::c_alloc_workqueue(bindings::ffi::char_ptr(name), flags) };
        NonNull::new(raw).map(Self).ok_or(ENOMEM)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: Every `Work` holds the queue, so no timer is pending.
        unsafe { bindings::destroy_workqueue(self.0.as_ptr()) }
    }
}

/// In the order of [`QueueKind`].
type Queues = [Queue; 7];

/// The module's workqueues.
pub struct WorkQueues {
    owner: Owner<Arc<Queues>>,
    queues: Arc<Queues>,
}

/// The right to make work items.
#[derive(Clone)]
pub struct Scheduler(Ref<Arc<Queues>>);

impl WorkQueues {
    /// Makes them.
    pub fn new() -> Result<Self> {
        use bindings::{C_WQ_HIGHPRI, C_WQ_MEM_RECLAIM, C_WQ_PERCPU, C_WQ_UNBOUND};

        // Per-CPU queues of one priority share their workers. One thread thus runs a connection's
        // items in turn, and the kernel wakes another only if that one sleeps.
        let per_cpu = C_WQ_PERCPU | C_WQ_HIGHPRI | C_WQ_MEM_RECLAIM;
        let queues = Arc::new([
            Queue::new(c"io", per_cpu)?,
            Queue::new(c"rx", per_cpu)?,
            Queue::new(c"done", per_cpu)?,
            Queue::new(c"timer", C_WQ_UNBOUND | C_WQ_MEM_RECLAIM)?,
            Queue::new(c"cm", C_WQ_UNBOUND | C_WQ_MEM_RECLAIM)?,
            Queue::new(c"close", C_WQ_UNBOUND | C_WQ_MEM_RECLAIM)?,
            Queue::new(c"dev", C_WQ_UNBOUND)?,
        ])?;
        Ok(Self { owner: Owner::new(queues.clone())?, queues })
    }

    /// A reference to them.
    pub fn scheduler(&self) -> Scheduler {
        Scheduler(Ref::clone(&self.owner))
    }

    /// Waits until every [`Work`] and [`Scheduler`] has been dropped, and destroys the queues.
    pub fn shutdown(self) {
        // In this order, so that no worker is left to destroy its own queue.
        self.owner.shutdown();
        drop(self.queues);
    }
}

/// The part of a work item that stays in place.
///
/// # Invariants
///
/// `work` is initialised. While it is pending, it holds one count of the `Arc` whose raw form is in
/// `owner`.
#[repr(C)]
struct Item<T> {
    work: UnsafeCell<MaybeUninit<bindings::delayed_work>>,
    owner: AtomicU64,
    run: fn(Arc<T>),
}

// SAFETY: The workqueue code synchronises all access to `work`.
unsafe impl<T> Send for Item<T> {}
// SAFETY: As for `Send`.
unsafe impl<T> Sync for Item<T> {}

/// A work item, which is a field of the `T` that it runs on. It never runs twice at once, and its
/// allocations start no I/O. Queueing it is usable in any context.
pub struct Work<T> {
    item: Box<Item<T>>,
    scheduler: Scheduler,
    kind: QueueKind,
}

impl<T: Send + Sync + 'static> Work<T> {
    /// One that is not yet queued.
    pub fn new(scheduler: &Scheduler, kind: QueueKind, run: fn(Arc<T>)) -> Result<Self> {
        let work = UnsafeCell::new(MaybeUninit::uninit());
        let item = Box::new(Item { work, owner: AtomicU64::new(0), run })?;
        let this = Self { item, scheduler: scheduler.clone(), kind };
        // SAFETY: The cell is valid for writes, and stays in its box.
        unsafe { bindings::c_init_delayed_work(this.as_raw(), Some(Self::trampoline)) };
        Ok(this)
    }

    fn as_raw(&self) -> *mut bindings::delayed_work {
        core::ptr::from_ref(&*self.item).cast_mut().cast()
    }

    /// Runs it on `cpu`, or here if that is offline, unless it is pending already.
    pub fn queue_on(&self, owner: &Arc<T>, cpu: u32) {
        let cpu = if crate::is_cpu_online(cpu) { cpu } else { crate::current_cpu() };
        // SAFETY: `enqueue` passes a live queue and work item. The CPU has been online.
        self.enqueue(owner, |queue, work| unsafe {
            bindings::queue_work_on(cpu as i32, queue, work.cast())
        });
    }

    /// Runs it in `millis`, instead of whenever it was due.
    pub fn schedule(&self, owner: &Arc<T>, millis: u64) {
        // SAFETY: `enqueue` passes a live queue and work item.
        self.enqueue(owner, |queue, work| !unsafe {
            bindings::c_mod_delayed_work(queue, work, delay(millis))
        });
    }

    /// Runs it in `millis`, unless it is pending already.
    pub fn schedule_if_idle(&self, owner: &Arc<T>, millis: u64) {
        // SAFETY: `enqueue` passes a live queue and work item.
        self.enqueue(owner, |queue, work| unsafe {
            bindings::c_queue_delayed_work(queue, work, delay(millis))
        });
    }

    /// `make_pending` says whether the work item was not pending before.
    fn enqueue(
        &self,
        owner: &Arc<T>,
        make_pending: impl FnOnce(*mut bindings::workqueue_struct, *mut bindings::delayed_work) -> bool,
    ) {
        // Lying inside `owner` is what keeps the item alive, and gives it a single owner.
        let offset = core::ptr::from_ref(self).addr().wrapping_sub(Arc::as_ptr(owner).addr());
        let queue = self.scheduler.0.get(self.kind as usize).filter(|_| offset < size_of::<T>());
        let Some(queue) = queue else { return log::warn_once() };
        let raw = Arc::into_raw(owner.clone());
        self.item.owner.store(raw.expose_provenance() as u64);
        if !make_pending(queue.0.as_ptr(), self.as_raw()) {
            // SAFETY: The item was pending, and so had its count; this one is still ours.
            drop(unsafe { Arc::from_raw(raw) });
        }
    }

    /// # Safety
    ///
    /// `work` must be that of a `Work<T>`, and must have just stopped being pending.
    unsafe extern "C" fn trampoline(work: *mut bindings::work_struct) {
        // SAFETY: A `work_struct` opens a `delayed_work`, which opens the `repr(C)` `Item`.
        let item = unsafe { &*work.cast::<Item<T>>() };
        let (owner, run) =
            (core::ptr::with_exposed_provenance(item.owner.load() as usize), item.run);
        // SAFETY: By the invariant, the item held this count.
        let owner = unsafe { Arc::from_raw(owner) };
        with_noio(|| run(owner));
    }
}

/// `msecs_to_jiffies` takes anything larger for "never".
fn delay(millis: u64) -> u32 {
    millis.min(i32::MAX as u64) as u32
}
