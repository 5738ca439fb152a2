// SPDX-License-Identifier: GPL-2.0

//! Queue sizes. The send queue is a budget, not a worst case: what does not fit goes in pieces.

use crate::credits::Credits;

/// The most requests that cannot be split: invalidate, register and write, or three writes; and a send.
pub(crate) const WHOLE_GROUP: u16 = 4;
/// Draining a queue posts one marker on it.
const DRAIN_MARKER: u32 = 1;

/// What a device allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceLimits {
    /// Work requests on one queue.
    pub max_qp_wr: u32,
    /// Entries in one completion queue.
    pub max_cqe: u32,
    /// Gather elements in one send request.
    pub max_sge: u32,
}

/// What one connection needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueSizes {
    /// The deepest connection that these sizes carry.
    pub depth: u8,
    /// Send buffers, and so uncompleted sends.
    pub sends: u16,
    /// Gather elements in one write.
    pub max_sge: u8,
}

impl QueueSizes {
    /// The most work requests posted in one call.
    pub const MAX_CHAIN: u16 = 32;
    /// The most gather elements in one write.
    pub const MAX_SGE: u8 = 32;

    /// The gather elements to use when `wanted` are asked for.
    pub fn max_sge(wanted: u32, limits: &DeviceLimits) -> u8 {
        wanted.min(limits.max_sge).clamp(1, Self::MAX_SGE.into()) as u8
    }

    /// These sizes, with the gather elements that the device has `granted`. More than 16 would
    /// cost memory in every connection, and save little.
    pub(crate) fn with_granted(self, granted: u32) -> Self {
        let gathers = self.max_sge > 1;
        Self { max_sge: self.max_sge.max(if gathers { granted.min(16) as u8 } else { 1 }), ..self }
    }

    /// The largest sizes, up to those asked for, that `limits` allow.
    pub(crate) fn fit(depth: u8, sends: u16, max_sge: u32, limits: &DeviceLimits) -> Option<Self> {
        let max_sge = Self::max_sge(max_sge, limits);
        // A connection that was negotiated down has no use for a deeper one's sends.
        let sends = sends.min(u16::from(depth).saturating_mul(2));
        let mut sizes = Self { depth, sends, max_sge };
        while !sizes.fits(limits) {
            sizes = sizes.smaller()?;
        }
        Some(sizes)
    }

    fn fits(&self, limits: &DeviceLimits) -> bool {
        self.send_queue().max(self.receive_queue()) <= limits.max_qp_wr
            && self.completions() <= limits.max_cqe
    }

    /// The next sizes to try. Sends go first, since fewer of them change nothing for the peer.
    pub(crate) fn smaller(self) -> Option<Self> {
        let three_quarters = |value: u16| value.saturating_mul(3) / 4;
        if self.sends > u16::from(self.depth / 2).max(1) {
            return Some(Self { sends: three_quarters(self.sends), ..self });
        }
        let depth = three_quarters(self.depth.into()) as u8;
        (depth >= 2).then_some(Self { depth, ..self })
    }

    /// Receive buffers.
    pub fn receives(&self) -> u16 {
        Credits::receives(self.depth)
    }

    /// Work requests that may be uncompleted at once.
    pub fn requests(&self) -> u16 {
        self.sends.saturating_mul(WHOLE_GROUP)
    }

    /// The size of the send queue.
    pub fn send_queue(&self) -> u32 {
        u32::from(self.requests()).saturating_add(DRAIN_MARKER)
    }

    /// The size of the receive queue.
    pub fn receive_queue(&self) -> u32 {
        u32::from(self.receives()).saturating_add(DRAIN_MARKER)
    }

    /// The size of the completion queue. A flush completes unsignalled requests too.
    pub fn completions(&self) -> u32 {
        self.send_queue().saturating_add(self.receive_queue())
    }
}
