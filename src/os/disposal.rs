// SPDX-License-Identifier: GPL-2.0

//! Dropping a value from a worker that may wait for other work.

use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

use super::{Runnable, Scheduler, Task, Urgency};

/// Room for one such value, made while allocating is still safe.
#[pin_data]
pub(crate) struct Disposal<T: Send + Unpin + 'static> {
    #[pin]
    value: Mutex<Option<T>>,
    #[pin]
    task: Task<Self>,
}

impl<T: Send + Unpin + 'static> Disposal<T> {
    pub(crate) fn new(scheduler: Scheduler) -> Result<Arc<Self>> {
        let disposal = pin_init!(Self {
            value <- new_mutex!(None),
            task <- Task::new(scheduler, Urgency::Ordinary),
        });
        Arc::pin_init(disposal, GFP_KERNEL)
    }

    pub(crate) fn dispose(self: &Arc<Self>, value: T) {
        *self.value.lock() = Some(value);
        Task::schedule(self, 0);
    }
}

impl<T: Send + Unpin + 'static> Runnable for Disposal<T> {
    fn task(&self) -> &Task<Self> {
        &self.task
    }

    fn run(this: &Arc<Self>) {
        let value = this.value.lock().take();
        drop(value);
    }
}
