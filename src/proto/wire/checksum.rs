// SPDX-License-Identifier: GPL-2.0

//! The optional checksum over a message. It never covers RDMA data.

use core::ops::Range;

/// Where the checksum itself lies; it counts as zero.
const FIELD: Range<usize> = 12..16;

fn sum(message: &[u8], signed: bool) -> u32 {
    let widen = |byte: u8| if signed { byte as i8 as u32 } else { byte.into() };
    let bytes = message.iter().enumerate();
    bytes
        .map(|(at, &byte)| if FIELD.contains(&at) { 0 } else { widen(byte) })
        .fold(0u32, |sum, byte| sum.rotate_left(1).wrapping_add(byte))
        // Zero on the wire means "no checksum".
        .max(1)
}

/// The checksum that this driver sends: the one that C would, on this kernel.
pub fn checksum(message: &[u8]) -> u32 {
    sum(message, cfg!(have_signed_char))
}

/// C sums plain `char`s, which older x86 kernels sign-extend, and the wire does not say which.
pub(super) fn matches(message: &[u8], claimed: u32) -> bool {
    claimed == sum(message, false) || claimed == sum(message, true)
}
