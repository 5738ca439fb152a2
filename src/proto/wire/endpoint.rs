// SPDX-License-Identifier: GPL-2.0

//! One end of a connection, and the marks by which this driver is known.

use crate::Nid;

/// The bits of an incarnation that hold the mark. The rest tell one start from the next.
const MARK_BITS: u64 = 0xff_ffff << 40;
/// No clock reaches this, and C takes its incarnation from the clock. Releases rely on the mark, and
/// it has no room for another feature.
const INVITATION: u64 = 0xd1_a75e << 40;
/// The mark of an end that reads trailers, and does not invite remote invalidation.
const TRAILERS_ONLY: u64 = 0xd1_a75f << 40;

/// One end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// The interface.
    pub nid: Nid,
    /// Changes whenever the interface restarts. Zero means "unknown" in a CONNREQ.
    pub incarnation: u64,
}

impl Endpoint {
    /// An interface that starts at `micros` on the wall clock.
    ///
    /// Peers only compare incarnations, so a mark in one takes no field that C might yet want.
    pub fn new(nid: Nid, micros: u64, invites_invalidation: bool) -> Self {
        let marked = INVITATION | (micros & !MARK_BITS);
        Self { nid, incarnation: if invites_invalidation { marked } else { micros.max(1) } }
    }

    /// The same interface, marked so that peers offer it their features.
    pub fn marked(self) -> Self {
        let incarnation = TRAILERS_ONLY | (self.incarnation & !MARK_BITS);
        if self.is_marked() {
            self
        } else {
            Self { incarnation, ..self }
        }
    }

    /// Whether it runs this driver, and so may be sent a NOOP with a trailer.
    pub(crate) fn is_marked(&self) -> bool {
        matches!(self.incarnation & MARK_BITS, INVITATION | TRAILERS_ONLY)
    }

    /// Whether it wants the message that ends a transfer to invalidate its sink.
    pub fn invites_invalidation(&self) -> bool {
        self.incarnation & MARK_BITS == INVITATION
    }
}
