// SPDX-License-Identifier: GPL-2.0

//! Dropping a value from a worker that may wait for other work.

use crate::{new_mutex, prelude::*, Mutex, QueueKind, Scheduler, Work};

/// Room for one such value, made while allocating is still safe.
pub struct DeferredDrop<T>(Arc<Slot<T>>);

struct Slot<T> {
    value: Mutex<Option<T>>,
    dev_work: Work<Self>,
}

impl<T: Send + Unpin + 'static> DeferredDrop<T> {
    /// Makes the room.
    pub fn new(scheduler: &Scheduler) -> Result<Self> {
        let dev_work = Work::new(scheduler, QueueKind::Dev, |slot: Arc<Slot<T>>| {
            let value = slot.value.lock().take();
            drop(value);
        })?;
        Arc::new(Slot { value: new_mutex!(None)?, dev_work }).map(Self)
    }

    /// Has the worker drop `value`.
    pub fn defer(&self, value: T) {
        *self.0.value.lock() = Some(value);
        self.0.dev_work.schedule(&self.0, 0);
    }
}
