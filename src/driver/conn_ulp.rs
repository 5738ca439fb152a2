// SPDX-License-Identifier: GPL-2.0

//! A connection's traffic with the upper layer, which is called unlocked and may sleep for ever.
//!
//! `rx_work`, `done_work` and `abort_work` are separate so that one that sleeps does not hold back
//! the message whose finalization would wake it.

use proto::{
    limits::MAPPED_UNDER_LOCK, Cause, Delivery, Errno, Health, Outcome, Outgoing, Refusal, Role,
    TransferKind, TransferTable,
};
use sys::{log, prelude::*, NumaNode};

use crate::{
    config,
    conn::{Arrival, Conn, ConnOwner, MappingOf, State, BUDGET},
    errno::errno,
    ulp::{Finished, Ulp},
    verbs::Mapping,
};

/// What `done_work` or `abort_work` does next.
enum Next<N: ConnOwner> {
    Launch(Outgoing<MappingOf<N>>),
    Finalize(Finished<N::Ulp>),
}

impl<N: ConnOwner> Next<N> {
    /// One for which LNet sends nothing, and so needs no configuration lock.
    fn of_sender(state: &mut State<N>) -> Option<Self> {
        state.core.take_sent().map(Self::Finalize).or_else(|| state.waiting.pop().map(Self::Launch))
    }
}

impl<N: ConnOwner> Conn<N> {
    /// Takes a message, or hands it back if the connection is closing.
    ///
    /// Context: the sender's. May wait for memory, with the connection unlocked.
    pub(crate) fn queue_tx(
        &self,
        mut outgoing: Outgoing<MappingOf<N>>,
    ) -> Option<Outgoing<MappingOf<N>>> {
        match outgoing.kind {
            TransferKind::Immediate => {}
            TransferKind::Put => self.map(&mut outgoing.message, Role::Source),
            TransferKind::Get => self.map(&mut outgoing.message, Role::Sink),
        }
        let (message, outcome) = loop {
            let size;
            (outgoing, size) =
                match self.update(|state, cx| state.core.queue_tx(outgoing, cx)).err()? {
                    Refusal::Closed(mut outgoing) => {
                        self.unmap(&mut outgoing.message);
                        return Some(outgoing);
                    }
                    Refusal::Failed(message, outcome) => break (message, outcome),
                    Refusal::Full(outgoing, size) => (outgoing, size),
                };
            match TransferTable::new(size, NumaNode::of_cpu(self.info.placement.cpu)) {
                Ok(table) => self.state.lock().core.grow(table),
                Err(_) => {
                    break (outgoing.message, Outcome::Failed(Errno::ENOMEM, Health::LocalDropped))
                }
            }
        };
        self.finalize(message, outcome);
        None
    }

    /// Answers the delivery that `rx` stands for.
    pub(crate) fn recv(mut rx: Box<N::Rx>, message: Option<<N::Ulp as Ulp>::Message>) {
        let Some((conn, token)) = (*rx).as_mut().0.take() else { return };
        let mut message = message.map(Mapping::new);
        if let Some((message, role)) = message.as_mut().zip(token.role()) {
            conn.map(message, role);
        }
        let ended = conn.update(|state, cx| {
            if state.free_rx.push_within_capacity(rx).is_err() {
                log::warn_once();
            }
            state.core.recv(token, message, cx)
        });
        if let Some((message, outcome)) = ended {
            conn.finalize(message, outcome);
        }
    }

    /// Maps a large message with the connection unlocked, since an IOMMU makes that its longest step.
    /// One that cannot be mapped now is left to the connection, which has a reserve and can wait.
    fn map(&self, message: &mut MappingOf<N>, role: Role) {
        if message.size() <= MAPPED_UNDER_LOCK {
            return;
        }
        let dev = self.state.lock().core.ops().dev().cloned();
        let Some(dev) = dev.filter(|dev| !dev.needs_bounce(message, role)) else { return };
        let Some(table) = self.tables.take() else { return };
        if let Err((table, _)) = message.map(dev.pd(), table, role) {
            self.tables.put(table);
        }
    }

    fn unmap(&self, message: &mut MappingOf<N>) {
        message.unmap().into_iter().for_each(|table| self.tables.put(table));
    }

    fn finalize(&self, mut message: MappingOf<N>, outcome: Outcome) {
        self.unmap(&mut message);
        let outcome = self.copy_back(&mut message, outcome);
        self.ni.finalize(self.info.peer, message, outcome);
    }

    /// Hands the upper layer its deliveries, in order of arrival.
    pub(crate) fn rx_work(&self) {
        let mut emptied = false;
        let next = || {
            let arrival = self.take(|state| {
                let arrival = self.next_arrival(state);
                state.rx_active = arrival.is_some();
                arrival
            });
            emptied = arrival.is_none();
            arrival
        };
        let mut arrivals = core::iter::from_fn(next).fuse().take(BUDGET);
        if let Err(errno) = self.ni.parse(self.info.peer, &mut arrivals) {
            self.close(Cause::Undeliverable(errno));
            arrivals.for_each(drop);
        }
        if !emptied {
            self.update(|state, _| state.rx_active = false);
        }
    }

    fn next_arrival(&self, state: &mut State<N>) -> Option<Arrival<N::Rx>> {
        let Delivery { header, kind, token } = state.core.next_delivery()?;
        // Each delivery holds one of the peer's credits, and there is an `Rx` for each of those.
        let Some(mut rx) = state.free_rx.pop() else {
            state.core.close(Cause::INCONSISTENT);
            return None;
        };
        (*rx).as_mut().0 = Some((self.clone(), token));
        Some(Arrival { header, kind, rx })
    }

    /// Finalizes finished messages, the sent and failed ones first.
    pub(crate) fn done_work(&self) {
        for _ in 0..BUDGET {
            let next = self.take(|state| {
                let next = Next::of_sender(state)
                    .or_else(|| state.core.take_received().map(Next::Finalize));
                state.done_active = next.is_some();
                next
            });
            let Some(next) = next else { return };
            self.carry_out(next);
        }
        self.update(|state, _| state.done_active = false);
    }

    /// After a close: fails all that is left, and reports a lost peer.
    pub(crate) fn abort_work(&self) {
        while let Some(next) = self.update(|state, _| Next::of_sender(state)) {
            self.carry_out(next);
        }
        let (verdict, last_heard) =
            self.update(|state, _| (state.verdict.take(), state.core.last_heard()));
        let Some(mut verdict) = verdict else { return };
        while let Some(outgoing) = verdict.failed.pop() {
            self.ni.finalize(self.info.peer, outgoing.message, verdict.outcome);
        }
        if verdict.down {
            self.ni.peer_down(self.info.peer, last_heard.map(|heard| config::now().since(heard)));
        }
    }

    fn carry_out(&self, next: Next<N>) {
        match next {
            Next::Launch(outgoing) => self.ni.launch_tx(self.info.peer, outgoing),
            Next::Finalize((message, outcome)) => self.finalize(message, outcome),
        }
    }

    /// Empties a sink's bounce buffer, if it has one, and returns that to its pool.
    fn copy_back(&self, message: &mut MappingOf<N>, outcome: Outcome) -> Outcome {
        let received = match outcome {
            Outcome::Done { received } => received,
            Outcome::Failed(..) => 0,
        };
        let Some((bounce, copied)) = message.copy_back(received) else { return outcome };
        self.bounces.put(bounce);
        copied.map_or_else(|error| Outcome::local(errno(error)), |()| outcome)
    }
}
