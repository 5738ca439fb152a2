// SPDX-License-Identifier: GPL-2.0

//! Each message comes back once, out of every device's reach, with the right bytes or an error.

use std::{collections::BTreeMap, rc::Rc};

use proto::{Outcome, Role};

use crate::{
    message::{payload, BLANK},
    report::{note, require},
    Message, Tag,
};

/// The messages that one host has lent.
#[derive(Default)]
pub(crate) struct Ledger {
    /// Set if the peer may claim to have written what it has not.
    pub(crate) peer_lies: bool,
    outcomes: BTreeMap<Tag, Option<Outcome>>,
    outstanding: usize,
}

impl Ledger {
    pub(crate) fn lend(&mut self, message: Message) -> Message {
        let fresh = self.outcomes.insert(message.tag, None).is_none();
        require!(fresh, "a message was delivered twice");
        self.outstanding += 1;
        message
    }

    /// Takes back a message that no driver accepted.
    pub(crate) fn withdraw(&mut self, message: Message) {
        self.outcomes.remove(&message.tag);
        self.outstanding -= 1;
    }

    /// Taking the message by value is what rules out a second finalize.
    pub(crate) fn finalize(&mut self, message: Message, outcome: Outcome) {
        let Message { tag, role, pages, .. } = message;
        note!("finalize {role:?} {tag}: {outcome:?}");
        require!(!pages.mapped.get(), "a message was finalized while mapped");
        let closed = Rc::strong_count(&pages.openings) == 1;
        require!(closed, "a message was finalized while a peer could still write to it");
        if let (Role::Sink, Outcome::Done { received }) = (role, outcome) {
            let bytes = pages.bytes.borrow();
            let right = bytes.split_at_checked(received as usize).is_some_and(|(filled, rest)| {
                self.peer_lies
                    || (filled == payload(tag, received) && rest == vec![BLANK; rest.len()])
            });
            require!(right, "a sink was finalized with the wrong bytes");
        }
        pages.finalized.set(true);
        self.outcomes.insert(tag, Some(outcome));
        self.outstanding -= 1;
    }

    /// The host has crashed, and expects nothing back.
    pub(crate) fn write_off(&mut self) {
        self.outcomes.retain(|_, outcome| outcome.is_some());
        self.outstanding = 0;
    }

    pub(crate) fn outcome(&self, tag: Tag) -> Option<Outcome> {
        *self.outcomes.get(&tag)?
    }

    /// Those of its messages that are still out.
    pub(crate) fn outstanding(&self) -> impl Iterator<Item = Tag> + '_ {
        self.outcomes.iter().filter(|(_, outcome)| outcome.is_none()).map(|(tag, _)| *tag)
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.outstanding == 0
    }

    pub(crate) fn check_idle(&self) {
        if let Some((tag, _)) = self.outcomes.iter().find(|(_, outcome)| outcome.is_none()) {
            note!("message {tag} is still out");
        }
        require!(self.is_idle(), "a message was never finalized");
    }
}
