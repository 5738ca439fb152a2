// SPDX-License-Identifier: GPL-2.0

//! What every call into a connection is told.

use crate::{Instant, Seconds};

/// The time, and the options that may change at any time.
#[derive(Clone, Copy, Debug)]
pub struct Context {
    /// The time.
    pub now: Instant,
    /// How long a message may take.
    pub timeout: Seconds,
    /// How long to stay silent before sending a NOOP.
    pub keepalive: Option<Seconds>,
    /// Whether to checksum what is sent.
    pub checksum: bool,
    /// Gather elements wanted in one write.
    pub max_sge: u32,
}
