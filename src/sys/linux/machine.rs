// SPDX-License-Identifier: GPL-2.0

//! Questions to the kernel, and the current task's allocation scope.

use crate::log::Topic;

/// The machine's memory, in bytes.
pub fn total_memory() -> u64 {
    // SAFETY: No preconditions.
    let pages = unsafe { bindings::c_totalram_pages() };
    (pages as u64).saturating_mul(bindings::C_PAGE_SIZE.into())
}

/// One more than the highest number that a CPU can have.
pub fn cpu_ids() -> u32 {
    // SAFETY: No preconditions.
    unsafe { bindings::c_nr_cpu_ids() }
}

/// The CPU that the caller is on; it may move at any time. Usable in any context.
#[inline]
pub fn current_cpu() -> u32 {
    // SAFETY: No preconditions.
    unsafe { bindings::c_raw_smp_processor_id() }
}

/// Whether `cpu` is online just now. Usable in any context.
#[inline]
pub fn is_cpu_online(cpu: u32) -> bool {
    // SAFETY: The number is within the kernel's CPU masks.
    cpu < cpu_ids() && unsafe { bindings::c_cpu_online(cpu) }
}

pub(crate) fn node_of(cpu: u32) -> Option<i32> {
    // SAFETY: A CPU that has been online is a possible one.
    is_cpu_online(cpu).then(|| unsafe { bindings::c_cpu_to_node(cpu) })
}

pub(crate) fn warn_once() {
    // SAFETY: No preconditions.
    unsafe { bindings::c_warn_on_once(true) }
}

/// A number that nobody can guess.
#[inline]
pub fn random() -> u32 {
    // SAFETY: No preconditions.
    unsafe { bindings::get_random_u32() }
}

/// Runs `work` so that its allocations start no I/O. Lustre sends from memory reclaim, so reclaim
/// entered from the driver could wait for the driver.
pub fn with_noio<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: Changes only the current task's flags.
    let flags = unsafe { bindings::c_memalloc_noio_save() };
    let result = work();
    // SAFETY: `flags` is from the matching call, on this task.
    unsafe { bindings::c_memalloc_noio_restore(flags) };
    result
}

pub(crate) fn within_rate(topic: Topic) -> bool {
    const { assert!((Topic::Node as u32) < bindings::C_LOG_LIMITS) };
    // SAFETY: The last topic is within the C array, as asserted above.
    unsafe { bindings::c_ratelimit(topic as u32) }
}
