// SPDX-License-Identifier: GPL-2.0

//! What is on the send queue, and how much room that leaves.

use core::mem;

use crate::{
    budget::WHOLE_GROUP,
    storage::{Id, Queue},
    Area, Cause, Instant, NoMemory, QueueSizes, Storage,
};

#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Transfer(Id),
    Noop,
    /// Invalidations for the FMR pool.
    Flush,
    OpenArea,
    CloseArea(Area),
}

/// Work requests for one purpose. A chain is one or more of these.
pub(super) struct Group {
    pub(super) purpose: Purpose,
    pub(super) requests: u16,
    /// The send buffers that it uses.
    pub(super) sends: u16,
    /// Whether its last request is signalled.
    pub(super) ends_chain: bool,
    pub(super) since: Instant,
}

pub(super) struct SendQueue<S: Storage> {
    /// Those that are posted and have not completed, and then those that are staged.
    groups: Queue<Group, S>,
    staged_requests: u16,
    /// Whether a group is among those, so that the post must be signalled.
    has_staged_group: bool,
    /// Sends since the last group that are in none. The next group frees their room.
    unsignalled: u16,
    /// The most of those. The rest of the queue is enough for any message.
    max_unsignalled: u16,
    /// How many are posted, and have not completed.
    chains: u16,
    /// Hardware frees a slot only when a completion after it has been polled.
    free_requests: u16,
    free_sends: u16,
    /// See [`ConnOps::delays_chains`](crate::ConnOps::delays_chains).
    delays_chains: bool,
}

impl<S: Storage> SendQueue<S> {
    pub(super) fn new(
        sizes: &QueueSizes,
        delays_chains: bool,
        node: S::Node,
    ) -> Result<Self, NoMemory> {
        Ok(Self {
            groups: Queue::with_capacity(sizes.requests().into(), node)?,
            staged_requests: 0,
            has_staged_group: false,
            unsignalled: 0,
            max_unsignalled: sizes.sends / 2,
            chains: 0,
            free_requests: sizes.requests(),
            free_sends: sizes.sends,
            delays_chains,
        })
    }

    /// The send buffers and the slots that wait for no completion, for people to read.
    pub(super) fn free(&self) -> (u16, u16) {
        let with_unsignalled = |free: u16| free.saturating_add(self.unsignalled);
        (with_unsignalled(self.free_sends), with_unsignalled(self.free_requests))
    }

    pub(super) fn free_requests(&self) -> u16 {
        self.free_requests
    }

    /// Whether any message could go.
    pub(super) fn has_room(&self) -> bool {
        self.free_sends > 0 && self.free_requests >= WHOLE_GROUP
    }

    /// How many more requests the chain that is being staged can take.
    pub(super) fn room_in_chain(&self) -> u16 {
        QueueSizes::MAX_CHAIN.saturating_sub(self.staged_requests)
    }

    /// Whether no completion is to come.
    pub(super) fn is_idle(&self) -> bool {
        self.groups.is_empty()
    }

    /// Whether the next group would be slower for having others chained to it.
    pub(super) fn takes_next_alone(&self) -> bool {
        self.delays_chains && self.is_idle()
    }

    /// Since when the oldest request has waited.
    pub(super) fn oldest(&self) -> Option<Instant> {
        self.groups.get(0).map(|group| group.since)
    }

    /// Books a group that has been staged.
    pub(super) fn add(&mut self, mut group: Group) -> Result<(), Cause> {
        self.take_room(group.requests, group.sends)?;
        let earlier = mem::take(&mut self.unsignalled);
        group.requests = group.requests.saturating_add(earlier);
        group.sends = group.sends.saturating_add(earlier);
        self.has_staged_group = true;
        self.groups.push(group).map_err(|_| Cause::INCONSISTENT)
    }

    pub(super) fn takes_unsignalled(&self) -> bool {
        self.unsignalled < self.max_unsignalled
    }

    /// Books a staged send whose completion nothing waits for.
    pub(super) fn add_unsignalled(&mut self) -> Result<(), Cause> {
        self.unsignalled = self.unsignalled.saturating_add(1);
        self.take_room(1, 1)
    }

    fn take_room(&mut self, requests: u16, sends: u16) -> Result<(), Cause> {
        let free = self.free_requests.checked_sub(requests).zip(self.free_sends.checked_sub(sends));
        (self.free_requests, self.free_sends) = free.ok_or(Cause::INCONSISTENT)?;
        self.staged_requests = self.staged_requests.saturating_add(requests);
        Ok(())
    }

    pub(super) fn needs_signal(&self) -> bool {
        self.has_staged_group
    }

    pub(super) fn has_staged(&self) -> bool {
        self.staged_requests > 0
    }

    /// All that was staged has been posted.
    pub(super) fn posted(&mut self) {
        self.staged_requests = 0;
        if mem::take(&mut self.has_staged_group) {
            self.groups.last_mut().into_iter().for_each(|last| last.ends_chain = true);
            self.chains = self.chains.saturating_add(1);
        }
    }

    /// Takes the oldest group, and frees its room. One whose post has failed never completes.
    pub(super) fn complete(&mut self) -> Option<Group> {
        let fewer = self.chains.checked_sub(1)?;
        let group = self.groups.pop()?;
        if group.ends_chain {
            self.chains = fewer;
        }
        self.free_requests = self.free_requests.saturating_add(group.requests);
        self.free_sends = self.free_sends.saturating_add(group.sends);
        Some(group)
    }
}
