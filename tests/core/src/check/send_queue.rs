// SPDX-License-Identifier: GPL-2.0

//! The send queue's budget, on the assumption that only a polled completion frees anything.

use std::collections::VecDeque;

use proto::QueueSizes;

use crate::{raw::kind::NOOP, report::require, verbs::Work};

/// What a chain holds until its completion is polled.
#[derive(Clone, Copy, Default)]
pub(crate) struct Chain {
    requests: u32,
    sends: u16,
    pub(crate) noops: u8,
}

/// The chains of one queue pair, numbered from 1.
#[derive(Default)]
pub(crate) struct SendAudit {
    staged: Chain,
    /// The requests of that which are yet to be posted.
    unposted: u32,
    posted: VecDeque<Chain>,
    completed: u64,
    requests: u32,
    sends: u16,
}

impl SendAudit {
    /// The number of the chain being staged.
    pub(crate) fn staging(&self) -> u64 {
        self.completed + self.posted.len() as u64 + 1
    }

    pub(crate) fn has_completed(&self, chain: u64) -> bool {
        chain <= self.completed
    }

    pub(crate) fn check_send_buffer(&self, sizes: &QueueSizes) {
        require!(self.sends < sizes.sends, "a send buffer was reused before its completion");
    }

    pub(crate) fn stage(&mut self, work: &Work, sizes: &QueueSizes) {
        if let Work::Send(message, _) = work {
            self.staged.noops += u8::from(message[6] == NOOP);
            self.staged.sends += 1;
            self.sends += 1;
        }
        self.staged.requests += 1;
        self.requests += 1;
        self.unposted += 1;
        require!(self.unposted <= QueueSizes::MAX_CHAIN.into(), "a chain was too long");
        require!(self.requests < sizes.send_queue(), "a request took the slot kept for the drain");
    }

    pub(crate) fn post(&mut self, signalled: bool) {
        require!(std::mem::take(&mut self.unposted) > 0, "an empty chain was posted");
        if signalled {
            self.posted.push_back(std::mem::take(&mut self.staged));
        }
    }

    pub(crate) fn complete(&mut self) -> Chain {
        let chain = self.posted.pop_front().expect("only a posted chain completes");
        self.requests -= chain.requests;
        self.sends -= chain.sends;
        self.completed += 1;
        chain
    }
}
