// SPDX-License-Identifier: GPL-2.0

//! Whether to accept one more connection.

use crate::{
    credits::Credits,
    handshake::RejectCause,
    limits::{CONNECTIONS_PER_ADDRESS, CONNECTIONS_PER_REMOTE},
    wire::MAX_MESSAGE,
};

/// Whether a remote address that has `own` of an address's `all` connections may have one more.
pub fn admit(own: u32, all: u32) -> Result<(), RejectCause> {
    if own >= CONNECTIONS_PER_REMOTE {
        Err(RejectCause::RemoteFull)
    } else if all >= CONNECTIONS_PER_ADDRESS {
        Err(RejectCause::AddressFull)
    } else {
        Ok(())
    }
}

/// The most that the message buffers of a connection of `depth` can take.
pub fn buffer_bytes(depth: u8) -> u64 {
    let buffers =
        u64::from(depth).saturating_mul(2).saturating_add(Credits::receives(depth).into());
    buffers.saturating_mul(MAX_MESSAGE as u64)
}

/// Whether the buffers of an address's accepted connections may take `bytes`. This holds against a
/// peer that forges its address, too.
pub fn afford(bytes: u64, total_memory: u64) -> Result<(), RejectCause> {
    (bytes <= total_memory / 2).then_some(()).ok_or(RejectCause::NoResources)
}
