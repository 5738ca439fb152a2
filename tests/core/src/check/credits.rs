// SPDX-License-Identifier: GPL-2.0

//! The credit rules of the wire protocol, judged from the bytes that one end sends and receives.

use proto::Balance;

use crate::{
    raw::{field, kind::*},
    report::require,
};

/// One end's credits, counted a second time.
#[derive(Default)]
pub(crate) struct CreditAudit {
    /// Zero until the CONNACK.
    depth: i64,
    noops_cost: bool,
    /// Credits spent and not yet returned.
    spent: i64,
    /// Credits whose buffers are posted again, and that have not gone back.
    owed: i64,
    /// Requests whose answer's buffer is not yet posted again.
    requests: i64,
    noops: u8,
}

impl CreditAudit {
    pub(crate) fn agree(&mut self, acceptance: &[u8]) {
        self.read(acceptance);
        self.check_agreement();
    }

    /// Takes the parameters of a CONNACK that the end may yet refuse.
    pub(crate) fn read(&mut self, acceptance: &[u8]) {
        self.depth = field(acceptance, 48, 2) as i64;
        self.noops_cost = field(acceptance, 4, 2) == 0x11;
    }

    pub(crate) fn check_agreement(&self) {
        require!(
            !self.noops_cost || self.depth == 8,
            "agreed to version 1 at a depth other than 8"
        );
    }

    pub(crate) fn arrived(&mut self, message: &[u8]) {
        self.spent -= message.get(7).map_or(0, |credits| i64::from(*credits));
    }

    pub(crate) fn reposted(&mut self, message: &[u8]) {
        match message.get(6).copied() {
            Some(IMMEDIATE | GET_REQ | PUT_REQ | PUT_DONE) => self.owed += 1,
            Some(NOOP) if self.noops_cost => self.owed += 1,
            Some(PUT_ACK | PUT_NAK | GET_DONE) => self.requests -= 1,
            _ => {}
        }
    }

    pub(crate) fn sent(&mut self, message: &[u8]) {
        let (kind, returned) = (message[6], i64::from(message[7]));
        // A PUT_ACK keeps its request's buffer for the PUT_DONE.
        self.owed -= returned + i64::from(kind == PUT_ACK);
        require!(self.owed >= 0, "a credit went back before its buffer was posted");

        let request = matches!(kind, PUT_REQ | GET_REQ);
        self.requests += i64::from(request);
        require!(self.requests <= self.depth, "a request went with no buffer for its answer");

        if request || kind == IMMEDIATE || (kind == NOOP && self.noops_cost) {
            self.spent += 1;
            let kept = self.noops_cost && !(kind == NOOP && returned > 0);
            require!(self.spent + i64::from(kept) <= self.depth, "a message went without a credit");
        }
        self.noops += u8::from(kind == NOOP);
        require!(self.noops <= 2 || self.noops_cost, "more than two NOOPs were in flight");
    }

    pub(crate) fn noops_completed(&mut self, count: u8) {
        self.noops -= count;
    }

    /// With no exchange under way, the core's own count must be this one.
    pub(crate) fn check_at_rest(&self, balance: Balance) {
        let Balance { ours, theirs, owed, reply_slots } = balance;
        let counted = [self.depth - self.spent, self.depth - self.owed, self.owed, self.depth];
        let claimed = [ours, theirs, owed, reply_slots].map(i64::from);
        require!(claimed == counted, "credits are not conserved: {balance:?}, not {counted:?}");
    }
}
