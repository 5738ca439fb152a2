// SPDX-License-Identifier: GPL-2.0

//! Dropping a value from a worker that may wait for other work.

use crate::{new_mutex, prelude::*, Mutex, Runnable, Scheduler, Task, Urgency};

/// Room for one such value, made while allocating is still safe.
pub struct DeferredDrop<T>(Arc<Slot<T>>);

struct Slot<T> {
    value: Mutex<Option<T>>,
    task: Task<Self>,
}

impl<T: Send + Unpin + 'static> DeferredDrop<T> {
    /// Makes the room.
    pub fn new(scheduler: Scheduler) -> Result<Self> {
        let task = Task::new(scheduler, Urgency::Ordinary)?;
        Arc::new(Slot { value: new_mutex!(None)?, task }).map(Self)
    }

    /// Has the worker drop `value`.
    pub fn dispose(&self, value: T) {
        *self.0.value.lock() = Some(value);
        Task::schedule(&self.0, 0);
    }
}

impl<T: Send + Unpin + 'static> Runnable for Slot<T> {
    fn task(&self) -> &Task<Self> {
        &self.task
    }

    fn run(this: Arc<Self>) {
        let value = this.value.lock().take();
        drop(value);
    }
}
