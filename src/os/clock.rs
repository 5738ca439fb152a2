// SPDX-License-Identifier: GPL-2.0

//! Clocks.

/// Milliseconds by the kernel's tick, which timers go by too. Cheap enough for every message.
pub(crate) fn millis() -> u64 {
    // SAFETY: No preconditions.
    unsafe { bindings::c_jiffies_in_msecs() }
}

/// Seconds on the monotonic clock.
#[cfg(lnet)]
pub(crate) fn seconds() -> i64 {
    // SAFETY: No preconditions.
    unsafe { bindings::ktime_get_seconds() }
}

/// Microseconds on the wall clock.
pub(crate) fn wall_micros() -> u64 {
    // SAFETY: No preconditions.
    unsafe { bindings::c_ktime_get_real_ns() / 1_000 }
}
