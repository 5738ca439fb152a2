// SPDX-License-Identifier: GPL-2.0

//! The virtual clock.

use super::kernel::now;

/// The wall clock's reading when the virtual one starts.
const EPOCH_MICROS: u64 = 1_700_000_000_000_000;

pub fn millis() -> u64 {
    now() / 1_000
}

pub fn seconds() -> i64 {
    (now() / 1_000_000) as i64
}

pub fn nanos() -> u64 {
    now() * 1_000
}

pub fn wall_micros() -> u64 {
    EPOCH_MICROS + now()
}
