// SPDX-License-Identifier: GPL-2.0

//! The optional checksum over a message. It never covers RDMA data.

use core::ops::Range;

/// Where the checksum itself lies; it counts as zero.
const FIELD: Range<usize> = 12..16;

fn sum(message: &[u8], widen: impl Fn(u8) -> u32) -> u32 {
    let bytes = message.iter().enumerate();
    bytes
        .map(|(at, &byte)| if FIELD.contains(&at) { 0 } else { widen(byte) })
        .fold(0u32, |sum, byte| sum.rotate_left(1).wrapping_add(byte))
        // Zero on the wire means "no checksum".
        .max(1)
}

/// The checksum that this driver sends.
pub fn checksum(message: &[u8]) -> u32 {
    sum(message, u32::from)
}

/// C sums plain `char`s, which older x86 kernels sign-extend, and the wire does not say which.
pub(super) fn matches(message: &[u8], claimed: u32) -> bool {
    claimed == checksum(message) || claimed == sum(message, |byte| byte as i8 as u32)
}
