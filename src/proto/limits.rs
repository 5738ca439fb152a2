// SPDX-License-Identifier: GPL-2.0

//! How much a peer can make this node hold. `Documentation/architecture.md` gives the reasons.

use crate::{credits::Credits, handshake::RejectCause, wire::MAX_MESSAGE};

/// Connections accepted from one IP address: the largest `conns_per_peer`, before and after a
/// restart. NIDs are not counted, since a caller can claim any.
pub const CONNECTIONS_PER_REMOTE: u32 = 256;

/// Connections accepted on one local address. 10,000 clients with four connections each that all
/// restart at once need 80,000.
pub const CONNECTIONS_PER_ADDRESS: u32 = 131_072;

/// Messages of ours on one connection, or waiting for one peer. A peer that asks for answers and
/// returns no credits can make these pile up. LNet sends at most `peer_credits`, and keeps the rest
/// in a queue of its own.
pub const BACKLOG: usize = 4096;

/// Whether a caller that has `own` of an address's `all` connections may have one more.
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
/// caller that forges its address, too.
pub fn afford(bytes: u64, total_memory: u64) -> Result<(), RejectCause> {
    (bytes <= total_memory / 2).then_some(()).ok_or(RejectCause::NoResources)
}
