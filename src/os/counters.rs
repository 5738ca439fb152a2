// SPDX-License-Identifier: GPL-2.0

//! The module's counters. They are per CPU, so counting shares no cache line.

use driver::Counter;

const _: () = assert!(Counter::ALL.len() <= bindings::C_COUNTERS as usize);

/// Usable in any context.
pub(crate) fn add(counter: Counter, delta: isize) {
    // SAFETY: Every counter is within the C array, as asserted above.
    unsafe { bindings::c_counter_add(counter as u32, delta) }
}

pub(super) fn sum(counter: Counter) -> isize {
    (0..sys::cpu_ids())
        // SAFETY: `cpu` is below `nr_cpu_ids`.
        .filter(|cpu| unsafe { bindings::c_cpu_possible(*cpu) })
        // SAFETY: The counter is within the C array, and a possible CPU has one.
        .map(|cpu| unsafe { bindings::c_counter_read(counter as u32, cpu as i32) })
        .fold(0, isize::wrapping_add)
}
