// SPDX-License-Identifier: GPL-2.0

//! What a [`Task`] runs, and where.

use crate::{Arc, Task};

/// Which of the two workqueues a task runs on.
#[derive(Clone, Copy)]
pub enum Urgency {
    /// Runs even under memory reclaim, and so must not wait for other work.
    Reclaim,
    /// May wait for anything.
    Ordinary,
}

/// Something with a [`Task`] among its fields.
pub trait Runnable: Send + Sync + Sized + 'static {
    /// That field. A task anywhere else never runs.
    fn task(&self) -> &Task<Self>;

    /// Runs on the workqueue, never twice at once. It may sleep, and its allocations do no I/O.
    fn run(this: Arc<Self>);
}
