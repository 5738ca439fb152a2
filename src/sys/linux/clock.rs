// SPDX-License-Identifier: GPL-2.0

//! Clocks. They are usable in any context.

/// Milliseconds by the kernel's tick, which timers go by too. Cheap enough for every message.
#[inline]
pub fn millis() -> u64 {
    // SAFETY: No preconditions.
    unsafe { bindings::c_jiffies_in_msecs() }
}

/// Seconds on the monotonic clock.
pub fn seconds() -> i64 {
    // SAFETY: No preconditions.
    unsafe { bindings::ktime_get_seconds() }
}

/// Nanoseconds on the monotonic clock.
pub fn nanos() -> u64 {
    // SAFETY: No preconditions.
    unsafe { bindings::c_ktime_get_ns() }
}

/// Microseconds on the wall clock.
pub fn wall_micros() -> u64 {
    // SAFETY: No preconditions.
    unsafe { bindings::c_ktime_get_real_ns() / 1_000 }
}
