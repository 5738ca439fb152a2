// SPDX-License-Identifier: GPL-2.0

//! A connection that is being made, and its deadlines.

use super::context::Context;
use crate::{
    handshake::{Agreement, Offer},
    Cause, Instant, Seconds, Stage,
};

/// The limit for each of address and route resolution, and the least for the handshake.
pub(super) const RESOLVE_LIMIT: Seconds = Seconds(5);

/// One attempt to connect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attempt {
    /// What to propose.
    pub offer: Offer,
    /// When to start.
    pub not_before: Instant,
    /// When the oldest waiting message runs out of time.
    pub give_up: Instant,
}

#[derive(Clone, Copy)]
pub(super) enum Side {
    Active(Attempt),
    Passive(Agreement),
}

/// A connection in the making.
#[derive(Clone, Copy)]
pub(super) struct Connecting {
    pub(super) side: Side,
    pub(super) stage: Stage,
    pub(super) since: Instant,
}

impl Connecting {
    pub(super) fn deadline(&self, cx: &Context) -> Instant {
        // The connection manager would wait four minutes for a handshake.
        let limit = match self.stage {
            Stage::Address | Stage::Route => RESOLVE_LIMIT,
            Stage::Handshake => RESOLVE_LIMIT.max(Seconds(cx.timeout.0 / 4)),
        };
        let deadline = self.since.after(limit);
        match self.side {
            Side::Active(attempt) => deadline.min(attempt.give_up),
            Side::Passive(_) => deadline,
        }
    }

    pub(super) fn check_deadline(&self, cx: &Context) -> Result<Instant, Cause> {
        Some(self.deadline(cx))
            .filter(|deadline| cx.now < *deadline)
            .ok_or(Cause::Unanswered(self.stage, cx.now.since(self.since)))
    }
}
