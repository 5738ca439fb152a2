// SPDX-License-Identifier: GPL-2.0

//! The transfers of an established connection: their books, deadlines and ends.

use super::{
    transfer::{TxQueue, Outgoing, Step, Transfer},
    Context,
};
use crate::{
    credits::{Credits, Refund},
    handshake::Agreement,
    limits::BACKLOG,
    options::Settings,
    storage::{Id, List, Queue, Slab},
    BufferId, Cause, Errno, ConnOps, Instant, NoMemory, Outcome, QueueSizes, Seconds, Wait,
};

#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Transfer(Id),
    Noop,
    /// Invalidations for the FMR pool.
    Flush,
}

/// Work requests that were posted together. Only the last is signalled.
pub(super) struct Chain {
    pub(super) purpose: Purpose,
    pub(super) requests: u16,
    /// Whether it uses a send buffer.
    pub(super) sends: bool,
    pub(super) since: Instant,
}

pub(super) struct Channel<F: ConnOps> {
    pub(super) agreement: Agreement,
    pub(super) credits: Credits,
    pub(super) max_sge: u8,
    pub(super) transfers: Slab<Transfer<F::Message>, F::Storage>,
    pub(super) queues: [List; TxQueue::ALL.len()],
    /// How many transfers stand in them.
    pub(super) queued: usize,
    /// Sinks to invalidate. They go before any lane.
    pub(super) closing: List,
    finished: List,
    pub(super) chains: Queue<Chain, F::Storage>,
    /// Hardware frees a send queue slot only when a completion after it has been polled.
    pub(super) free_requests: u16,
    pub(super) free_sends: u16,
    pub(super) last_sent: Instant,
    /// Set while traffic flows both ways, so that an answer will probably return the credits.
    pub(super) expects_traffic: bool,
    /// When the worker is to send a NOOP that is due, unless such an answer comes first.
    pub(super) noop_at: Instant,
    pub(super) flushing: bool,
}

/// Transfers for which there is always room, for each credit: one that we start, one that the peer
/// starts, and one of each whose last chain is in flight.
const TRANSFERS_PER_CREDIT: usize = 4;

/// What to say when the books contradict themselves. Closing is safe; a panic is not.
pub(super) const INCONSISTENT: Cause = Cause::Local("keeping track of a transfer", Errno::EFAULT);

impl<F: ConnOps> Channel<F> {
    pub(super) fn new(
        agreement: Agreement,
        sizes: QueueSizes,
        settings: &Settings,
        cx: &Context,
    ) -> Result<Self, NoMemory> {
        let mut transfers = Slab::default();
        transfers
            .reserve(usize::from(agreement.params.depth).saturating_mul(TRANSFERS_PER_CREDIT))?;
        Ok(Self {
            agreement,
            credits: Credits::new(&agreement.params, settings),
            max_sge: sizes.max_sge,
            transfers,
            queues: Default::default(),
            queued: 0,
            closing: List::default(),
            finished: List::default(),
            chains: Queue::with_capacity(sizes.requests().into())?,
            free_requests: sizes.requests(),
            free_sends: sizes.sends,
            last_sent: cx.now,
            expects_traffic: false,
            noop_at: Instant::NEVER,
            flushing: false,
        })
    }

    /// Takes one of our messages, or hands it back if there is no room.
    pub(super) fn queue(
        &mut self,
        outgoing: Outgoing<F::Message>,
    ) -> Result<(), (F::Message, Errno)> {
        let Outgoing { message, transfer_kind, since } = outgoing;
        if self.transfers.len() >= BACKLOG {
            return Err((message, Errno::ENOBUFS));
        }
        // Our own backlog must not use up the room for the peer's requests, nor for those whose
        // credit has gone back before their last completion.
        let headroom = usize::from(self.agreement.params.depth).saturating_mul(2);
        match self
            .transfers
            .insert(Transfer::new(Some(message), Step::Queued(transfer_kind), since), headroom)
        {
            Ok(id) => self.join(transfer_kind.into(), id),
            Err(transfer) => {
                return transfer.message.map_or(Ok(()), |message| Err((message, Errno::ENOMEM)))
            }
        }
        Ok(())
    }

    pub(super) fn join(&mut self, queue: TxQueue, id: Id) {
        if let Some(list) = self.queues.get_mut(queue as usize) {
            self.transfers.join(list, id);
            self.queued = self.queued.saturating_add(1);
        }
    }

    /// Takes the transfer at the head of `queue` out of it.
    pub(super) fn leave(&mut self, queue: TxQueue) -> Result<(), Cause> {
        self.transfers.leave(self.queues.get_mut(queue as usize).ok_or(INCONSISTENT)?);
        self.queued = self.queued.checked_sub(1).ok_or(INCONSISTENT)?;
        Ok(())
    }

    pub(super) fn has_credit(&self, queue: TxQueue) -> bool {
        match queue {
            TxQueue::Replies | TxQueue::Writes | TxQueue::Sinks => true,
            TxQueue::Immediates => self.credits.can_send(),
            TxQueue::Puts | TxQueue::Gets => self.credits.can_request(),
        }
    }

    /// Posts a receive buffer again, and only then counts on it.
    pub(super) fn repost(
        &mut self,
        ops: &mut F,
        buffer: BufferId,
        refund: Refund,
    ) -> Result<(), Cause> {
        ops.post_receive(buffer).map_err(|errno| Cause::Local("posting a receive", errno))?;
        self.credits.refund(refund);
        Ok(())
    }

    pub(super) fn chain_completed(&mut self, ops: &mut F) {
        let Some(chain) = self.chains.pop() else { return };
        self.free_requests = self.free_requests.saturating_add(chain.requests);
        self.free_sends = self.free_sends.saturating_add(chain.sends.into());
        match chain.purpose {
            Purpose::Noop => self.credits.noop_completed(),
            Purpose::Flush => {
                self.flushing = false;
                ops.flushed();
            }
            Purpose::Transfer(id) => {
                let Some(transfer) = self.transfers.get_mut(id) else { return };
                transfer.chains = transfer.chains.saturating_sub(1);
                let step = transfer.step;
                self.step(ops, id, step);
            }
        }
    }

    /// Moves a transfer on, and finishes it if it has ended and the device is done with it.
    pub(super) fn step(&mut self, ops: &mut F, id: Id, step: Step) {
        let Some(transfer) = self.transfers.get_mut(id) else { return };
        transfer.step = step;
        let outcome = match step {
            Step::Sending if transfer.chains == 0 => Outcome::SENT,
            Step::Ending(outcome) if transfer.chains == 0 => outcome,
            _ => return,
        };
        if let Some(message) = &mut transfer.message {
            ops.release(message, transfer.key.take());
            if matches!(outcome, Outcome::Failed(..)) {
                ops.flush_cache();
            }
        }
        transfer.step = Step::Finished(outcome);
        self.transfers.join(&mut self.finished, id);
    }

    pub(super) fn has_finished(&self) -> bool {
        !self.finished.is_empty()
    }

    pub(super) fn take_finished(&mut self) -> Option<(F::Message, Outcome)> {
        loop {
            let id = self.transfers.leave(&mut self.finished)?;
            let Transfer { message, step, .. } = self.transfers.get_mut(id)?;
            let (message, step) = (message.take(), *step);
            self.transfers.remove(id);
            if let (Some(message), Step::Finished(outcome)) = (message, step) {
                return Some((message, outcome));
            }
        }
    }

    /// Finishes every transfer. Nobody knows how far their chains ran, so their regions go too.
    pub(super) fn abort(&mut self, ops: &mut F, cause: &Cause) {
        (self.queues, self.queued) = Default::default();
        self.closing = List::default();
        self.finished = List::default();
        let mut all = self.transfers.list_all();
        while let Some(id) = self.transfers.leave(&mut all) {
            let Some(transfer) = self.transfers.get_mut(id) else { continue };
            let outcome = match transfer.step {
                Step::Closing(known) | Step::Ending(known) | Step::Finished(known) => known,
                _ => cause.abort_outcome(transfer.wait(|_| true)),
            };
            transfer.key = None;
            transfer.chains = 0;
            self.step(ops, id, Step::Ending(outcome));
        }
    }

    /// Fails if anything is overdue. Otherwise says when to look again.
    pub(super) fn check_deadlines(&self, cx: &Context) -> Result<Instant, Cause> {
        let oldest = self.oldest_wait();
        let deadline = oldest.map_or(cx.now, |(since, _)| since).after(cx.timeout);
        if let Some((since, wait)) = oldest.filter(|_| cx.now >= deadline) {
            return Err(Cause::TimedOut(wait, cx.now.since(since), self.credits.balance()));
        }
        // A keepalive that is still due is waiting for traffic, so do not spin on it.
        Ok(deadline.min(self.keepalive_at(cx).max(cx.now.after(Seconds(1)))))
    }

    pub(super) fn oldest_wait(&self) -> Option<(Instant, Wait)> {
        let chain = self.chains.get(0).map(|chain| (chain.since, Wait::Completion));
        // An idle connection costs no scan.
        let transfers = self.transfers.values().take(self.transfers.len());
        transfers
            .filter(|transfer| !matches!(transfer.step, Step::Finished(_)))
            .map(|transfer| (transfer.since, transfer.wait(|queue| self.has_credit(queue))))
            .chain(chain)
            .min_by_key(|(since, _)| *since)
    }

    pub(super) fn keepalive_at(&self, cx: &Context) -> Instant {
        cx.keepalive.map_or(Instant::NEVER, |idle| self.last_sent.after(idle))
    }
}
