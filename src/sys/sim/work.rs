// SPDX-License-Identifier: GPL-2.0

//! Work items, as tasks.

use super::kernel::{self, Pending};
use crate::{log, prelude::*, AtomicU64, Owner, QueueKind, Ref};

pub struct WorkQueues(Owner<()>);

#[derive(Clone)]
pub struct Scheduler {
    _queues: Ref<()>,
}

impl WorkQueues {
    pub fn new() -> Result<Self> {
        Owner::new(()).map(Self)
    }

    pub fn scheduler(&self) -> Scheduler {
        Scheduler { _queues: Ref::clone(&self.0) }
    }

    pub fn shutdown(self) {
        self.0.shutdown();
    }
}

pub struct Work<T> {
    id: u64,
    /// When it was last made due.
    due: AtomicU64,
    run: fn(Arc<T>),
    kind: QueueKind,
    _scheduler: Scheduler,
}

impl<T: Send + Sync + 'static> Work<T> {
    pub fn new(scheduler: &Scheduler, kind: QueueKind, run: fn(Arc<T>)) -> Result<Self> {
        if !kernel::allocate(size_of::<Self>(), super::GFP_KERNEL) {
            return Err(ENOMEM);
        }
        let id = kernel::with(|state| state.new_id());
        Ok(Self { id, due: AtomicU64::new(0), run, kind, _scheduler: scheduler.clone() })
    }

    pub fn queue_on(&self, owner: &Arc<T>, cpu: u32) {
        let cpu = if crate::is_cpu_online(cpu) { cpu } else { crate::current_cpu() };
        self.enqueue(owner, Some(cpu), 0, false);
    }

    pub fn schedule(&self, owner: &Arc<T>, millis: u64) {
        self.enqueue(owner, None, millis, true);
    }

    pub fn schedule_if_idle(&self, owner: &Arc<T>, millis: u64) {
        self.enqueue(owner, None, millis, false);
    }

    fn enqueue(&self, owner: &Arc<T>, cpu: Option<u32>, millis: u64, moves: bool) {
        let offset = core::ptr::from_ref(self).addr().wrapping_sub(Arc::as_ptr(owner).addr());
        if offset >= size_of::<T>() {
            return log::warn_once();
        }
        kernel::with(|state| {
            let queued = state.pending.iter().position(|pending| pending.id == self.id);
            let key = (self.due.load(), self.id);
            if !moves && (queued.is_some() || state.delayed.contains_key(&key)) {
                return;
            }
            let queued = queued.map(|index| state.pending.swap_remove(index));
            let work = queued.or_else(|| state.delayed.remove(&key)).unwrap_or_else(|| {
                let (owner, run) = (owner.clone(), self.run);
                let run = std::boxed::Box::new(move || run(owner));
                Pending { id: self.id, kind: self.kind, cpu, run }
            });
            self.due.store(state.now + millis.min(i32::MAX as u64) * 1_000);
            match millis {
                0 => state.pending.push(work),
                _ => _ = state.delayed.insert((self.due.load(), self.id), work),
            }
        });
    }
}
