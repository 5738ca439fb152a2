// SPDX-License-Identifier: GPL-2.0

//! What the `kernel` crate lacks. Nothing here knows about RDMA or LNet.

pub(crate) mod clock;
pub(crate) mod counters;
pub(crate) mod debugfs;
mod disposal;
mod loan;
pub(crate) mod log;
pub(crate) mod net;
pub(crate) mod options;
mod page_buffer;
mod pages;
mod scope;
pub(crate) mod trace;
mod workqueue;

pub(crate) use disposal::Disposal;
pub(crate) use loan::{Lender, Loan};
pub(crate) use page_buffer::Bounce;
#[cfg(not(lnet))]
pub(crate) use page_buffer::{Labelled, PageBuffer};
pub(crate) use pages::{DeviceMemory, DmaDevice, Pages, Span};
pub(crate) use scope::{with_privileged_ports, without_io};
pub(crate) use workqueue::{Runnable, Scheduler, Task, Urgency, WorkQueues};

/// The machine's memory, in bytes.
pub(crate) fn total_memory() -> u64 {
    // SAFETY: No preconditions.
    let pages = unsafe { bindings::c_totalram_pages() };
    (pages as u64).saturating_mul(kernel::page::PAGE_SIZE as u64)
}

/// A number that nobody can guess.
pub(crate) fn random() -> u32 {
    // SAFETY: No preconditions.
    unsafe { bindings::get_random_u32() }
}
