// SPDX-License-Identifier: GPL-2.0

//! How much a peer can make this node hold, and other fixed sizes. `Documentation/architecture.md` gives the reasons.

use crate::Seconds;

/// Connections accepted from one IP address: the largest `conns_per_peer`, before and after a
/// restart. NIDs are not counted, since a peer can claim any.
pub const CONNECTIONS_PER_REMOTE: u32 = 256;

/// Connections accepted on one local address. 10,000 clients with four connections each that all
/// restart at once need 80,000.
pub const CONNECTIONS_PER_ADDRESS: u32 = 131_072;

/// Messages of ours on one connection, or waiting for one peer. A peer that asks for answers and
/// returns no credits can make these pile up. LNet sends at most `peer_credits`, and keeps the rest
/// in a queue of its own.
pub const BACKLOG: usize = 4096;

/// RoCE's path MTU on Ethernet's default of 1500. A message up to this size shows no mismatch.
pub const SMALL_MTU: u32 = 1024;

/// A slot of a landing area. Lustre puts up to 16 KiB of data in an RPC, beside its headers.
pub const LANDING_SLOT: u32 = 20 << 10;

/// A longer message is mapped and unmapped with its connection unlocked. One up to this may go
/// through a landing area, and never be mapped.
pub const MAPPED_UNDER_LOCK: u32 = LANDING_SLOT;

/// The slots of a landing area: one for each message that LNet sends at once by default.
pub const LANDING_SLOTS: u32 = 8;

/// The size of a landing area.
pub const LANDING_AREA: u32 = LANDING_SLOTS * LANDING_SLOT;

/// How long a connection keeps a landing area that it does not use.
pub const LANDING_IDLE: Seconds = Seconds(30);
