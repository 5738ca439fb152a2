// SPDX-License-Identifier: GPL-2.0

//! Clocks.

/// Milliseconds on the monotonic clock, to within a tick. Cheap enough for every message.
pub(crate) fn millis() -> u64 {
    // SAFETY: No preconditions.
    unsafe { bindings::c_ktime_get_coarse_ns() / 1_000_000 }
}

/// Microseconds on the wall clock.
pub(crate) fn wall_micros() -> u64 {
    // SAFETY: No preconditions.
    unsafe { bindings::c_ktime_get_real_ns() / 1_000 }
}
