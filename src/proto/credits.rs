// SPDX-License-Identifier: GPL-2.0

//! Flow control: nobody sends a message unless a receive buffer awaits it.
//!
//! Each end posts `depth` buffers for the peer's requests, `depth` for the answers to its own, and
//! in version 2 two more for NOOPs.

use crate::{handshake::ConnParams, options::Settings, wire::Version, Violation};

/// Version 2 NOOPs in flight at once.
const NOOP_BUFFERS: u8 = 2;

/// What reposting a receive buffer gives back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refund {
    /// Nothing: it held a free NOOP, or a PUT_REQ whose PUT_DONE is still to come.
    Nothing,
    /// A credit, to the peer.
    Credit,
    /// Room for the answer to another request of ours.
    ReplySlot,
}

/// The credit state, for people to read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Balance {
    /// Messages that we may send.
    pub ours: u8,
    /// Messages that the peer may send.
    pub theirs: u8,
    /// Credits that are ready to go back to the peer.
    pub owed: u8,
    /// Further requests whose answers would find a buffer.
    pub reply_slots: u8,
}

pub(crate) struct Credits {
    balance: Balance,
    version: Version,
    depth: u8,
    high_water: u8,
    noops_in_flight: u8,
}

impl Credits {
    /// How many receive buffers a connection needs.
    pub(crate) fn receives(depth: u8) -> u16 {
        u16::from(depth).saturating_mul(2).saturating_add(NOOP_BUFFERS.into())
    }

    pub(crate) fn new(params: &ConnParams, settings: &Settings) -> Self {
        let depth = params.depth;
        let high_water = match params.version {
            Version::V1 => depth.saturating_sub(1),
            // A mark meant for a deeper connection would never be reached.
            Version::V2 => u16::from(depth)
                .saturating_mul(settings.high_water.into())
                .checked_div(settings.depth.into())
                .map_or(0, |mark| mark.min(depth.into()) as u8),
        };
        Self {
            balance: Balance { ours: depth, theirs: depth, owed: 0, reply_slots: depth },
            version: params.version,
            depth,
            high_water: high_water.max(1),
            noops_in_flight: 0,
        }
    }

    pub(crate) fn balance(&self) -> Balance {
        self.balance
    }

    /// Takes the credits that a message from the peer hands back.
    #[inline]
    pub(crate) fn receive(&mut self, returned: u8) -> Result<(), Violation> {
        let total = self.balance.ours.checked_add(returned).filter(|total| *total <= self.depth);
        self.balance.ours = total.ok_or(Violation::CreditsInvented(returned))?;
        Ok(())
    }

    /// Notes that the peer has spent a credit.
    #[inline]
    pub(crate) fn charge(&mut self) -> Result<(), Violation> {
        self.balance.theirs = self.balance.theirs.checked_sub(1).ok_or(Violation::Overspent)?;
        Ok(())
    }

    /// Notes a NOOP from the peer.
    pub(crate) fn charge_noop(&mut self) -> Result<Refund, Violation> {
        match self.version {
            Version::V1 => self.charge().map(|()| Refund::Credit),
            Version::V2 => Ok(Refund::Nothing),
        }
    }

    /// Call only once the buffer is posted again.
    #[inline]
    pub(crate) fn refund(&mut self, refund: Refund) {
        let counter = match refund {
            Refund::Nothing => return,
            Refund::Credit => &mut self.balance.owed,
            Refund::ReplySlot => &mut self.balance.reply_slots,
        };
        *counter = counter.saturating_add(1);
    }

    /// Hands everything owed to a message that is about to go.
    #[inline]
    pub(crate) fn repay(&mut self) -> u8 {
        let owed = core::mem::take(&mut self.balance.owed);
        self.balance.theirs = self.balance.theirs.saturating_add(owed);
        owed
    }

    pub(crate) fn can_send(&self) -> bool {
        // In version 1 the last credit is kept for returning credits.
        self.balance.ours > u8::from(self.version == Version::V1)
    }

    pub(crate) fn peer_can_send(&self) -> bool {
        self.balance.theirs > u8::from(self.version == Version::V1)
    }

    pub(crate) fn can_request(&self) -> bool {
        self.can_send() && self.balance.reply_slots > 0
    }

    #[inline]
    pub(crate) fn spend(&mut self) {
        self.balance.ours = self.balance.ours.saturating_sub(1);
    }

    pub(crate) fn spend_on_request(&mut self) {
        self.spend();
        self.balance.reply_slots = self.balance.reply_slots.saturating_sub(1);
    }

    /// Whether to send a NOOP, given that nothing else can go.
    #[inline]
    pub(crate) fn wants_noop(&self, keepalive_due: bool) -> bool {
        let Balance { ours, theirs, owed, .. } = self.balance;
        let due = keepalive_due || owed >= self.high_water;
        match self.version {
            Version::V1 => due && (ours > 1 || (ours == 1 && owed > 0)),
            // With most of its credits parked in LNet, the peer runs dry below the mark.
            Version::V2 => {
                (due || (theirs == 0 && owed > 0)) && self.noops_in_flight < NOOP_BUFFERS
            }
        }
    }

    pub(crate) fn spend_on_noop(&mut self) {
        if self.version == Version::V1 {
            self.spend();
        }
        self.noops_in_flight = self.noops_in_flight.saturating_add(1);
    }

    pub(crate) fn noop_completed(&mut self) {
        self.noops_in_flight = self.noops_in_flight.saturating_sub(1);
    }
}
