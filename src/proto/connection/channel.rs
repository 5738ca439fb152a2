// SPDX-License-Identifier: GPL-2.0

//! The transfers of an established connection: their queues, deadlines and ends.

use super::{
    context::Context,
    delivery::Delivery,
    landing::Landing,
    send_queue::{Purpose, SendQueue},
    transfer::{Outgoing, Step, Transfer, TxQueue},
};
use crate::{
    credits::{Credits, Refund},
    handshake::Agreement,
    limits::{BACKLOG, SMALL_MTU},
    options::Settings,
    storage::{Id, List, Queue, Slab, Slots},
    wire::Kind,
    BufferId, Cause, ConnOps, Errno, Health, Instant, NoMemory, Outcome, QueueSizes, Seconds,
    Storage, Wait,
};

/// Why a connection did not take a message.
pub enum Refusal<M> {
    /// It is closing. Another connection may do.
    Closed(Outgoing<M>),
    /// It must first grow to a [`TransferTable`] of this size.
    Full(Outgoing<M>, usize),
    /// The message has failed.
    Failed(M, Outcome),
}

/// Room for a connection's transfers. It is allocated with the connection unlocked.
pub struct TransferTable<F: ConnOps>(pub(super) Slots<Transfer<F::Message>, F::Storage>);

impl<F: ConnOps> TransferTable<F> {
    /// Room for `size` of them.
    pub fn new(size: usize, node: <F::Storage as Storage>::Node) -> Result<Self, NoMemory> {
        Slots::new(size, node).map(Self)
    }
}

pub(super) struct Channel<F: ConnOps> {
    pub(super) agreement: Agreement,
    pub(super) credits: Credits,
    pub(super) max_sge: u8,
    pub(super) transfers: Slab<Transfer<F::Message>, F::Storage>,
    pub(super) queues: [List; TxQueue::ALL.len()],
    /// How many transfers are in them.
    pub(super) queued: usize,
    /// Sinks to invalidate. They go before any queue.
    pub(super) closing: List,
    /// Finished transfers that this end started, or that failed. LNet sends nothing for these.
    pub(super) sent: List,
    /// The other finished transfers. LNet may wait for its configuration lock to acknowledge one.
    pub(super) received: List,
    /// Messages for LNet, in order of arrival.
    pub(super) deliveries: Queue<Delivery, F::Storage>,
    pub(super) send_queue: SendQueue<F::Storage>,
    /// Whether receives are staged.
    has_receives: bool,
    pub(super) landing: Landing,
    pub(super) last_sent: Instant,
    /// When a keepalive is due whatever the option says, to test the path.
    pub(super) probe_at: Instant,
    /// Whether a message above [`SMALL_MTU`] has ever been sent, and whether one has been received.
    pub(super) carried_large: [bool; 2],
    /// Set while traffic flows both ways, so that an answer will probably return the credits.
    pub(super) expects_traffic: bool,
    /// When the timer is to send a NOOP that is due, unless such an answer comes first.
    pub(super) noop_at: Instant,
    /// When to try an empty pool again, and the milliseconds until the try after that.
    pub(super) retry_at: Instant,
    pub(super) backoff: u64,
    pub(super) flushing: bool,
}

/// Transfers for which there is always room, for each credit: one that we start, one that the peer
/// starts, and one of each whose last chain is in flight.
const TRANSFERS_PER_CREDIT: usize = 4;

/// A channel's memory. It is allocated before any receive is posted, since from then on polling
/// takes the connection's lock.
pub(super) struct Tables<F: ConnOps> {
    transfers: Slab<Transfer<F::Message>, F::Storage>,
    deliveries: Queue<Delivery, F::Storage>,
    send_queue: SendQueue<F::Storage>,
}

impl<F: ConnOps> Tables<F> {
    pub(super) fn new(sizes: &QueueSizes, ops: &F) -> Result<Self, NoMemory> {
        let (depth, node) = (usize::from(sizes.depth), ops.node());
        let mut transfers = Slab::default();
        transfers.grow(Slots::new(depth.saturating_mul(TRANSFERS_PER_CREDIT), node)?);
        Ok(Self {
            transfers,
            deliveries: Queue::with_capacity(depth, node)?,
            send_queue: SendQueue::new(sizes, ops.delays_chains(), node)?,
        })
    }
}

impl<F: ConnOps> Channel<F> {
    pub(super) fn new(
        agreement: Agreement,
        sizes: QueueSizes,
        Tables { transfers, deliveries, send_queue }: Tables<F>,
        landing: Landing,
        settings: &Settings,
        cx: &Context,
    ) -> Self {
        Self {
            agreement,
            credits: Credits::new(&agreement.params, settings),
            max_sge: sizes.max_sge,
            transfers,
            queues: Default::default(),
            queued: 0,
            closing: List::default(),
            sent: List::default(),
            received: List::default(),
            deliveries,
            send_queue,
            has_receives: false,
            landing,
            last_sent: cx.now,
            probe_at: Instant::NEVER,
            carried_large: [false; 2],
            expects_traffic: false,
            noop_at: Instant::NEVER,
            retry_at: Instant::NEVER,
            backoff: 1,
            flushing: false,
        }
    }

    /// Takes one of our messages.
    pub(super) fn queue_tx(
        &mut self,
        outgoing: Outgoing<F::Message>,
    ) -> Result<(), Refusal<F::Message>> {
        let dropped = |message| {
            Refusal::Failed(message, Outcome::Failed(Errno::ENOBUFS, Health::LocalDropped))
        };
        if self.transfers.len() >= BACKLOG {
            return Err(dropped(outgoing.message));
        }
        // Our own backlog must not use up the room for the peer's requests, nor for those whose
        // credit has gone back before their last completion.
        if self.transfers.vacancies() <= self.depth().saturating_mul(2) {
            return Err(Refusal::Full(outgoing, self.transfers.capacity().saturating_mul(2)));
        }
        let Outgoing { message, kind, since } = outgoing;
        match self.transfers.insert(Transfer::new(Some(message), Step::Queued(kind), since)) {
            Ok(id) => self.join(kind.into(), id),
            Err(transfer) => return transfer.message.map(dropped).map_or(Ok(()), Err),
        }
        Ok(())
    }

    fn depth(&self) -> usize {
        self.agreement.params.depth.into()
    }

    /// Whether LNet may have a delivery now. Every one that it could be holding must have a slot
    /// for its answer, so deliveries pause while finished transfers fill the table.
    pub(super) fn can_deliver(&self) -> bool {
        !self.deliveries.is_empty() && self.transfers.vacancies() >= self.depth()
    }

    pub(super) fn join(&mut self, queue: TxQueue, id: Id) {
        if let Some(list) = self.queues.get_mut(queue as usize) {
            self.transfers.join(list, id);
            self.queued = self.queued.saturating_add(1);
        }
    }

    /// Takes the transfer at the head of `queue` out of it.
    pub(super) fn leave(&mut self, queue: TxQueue) -> Result<(), Cause> {
        self.transfers.leave(self.queues.get_mut(queue as usize).ok_or(Cause::INCONSISTENT)?);
        self.queued = self.queued.checked_sub(1).ok_or(Cause::INCONSISTENT)?;
        Ok(())
    }

    pub(super) fn has_credit(&self, queue: TxQueue) -> bool {
        match queue {
            TxQueue::Replies | TxQueue::Writes | TxQueue::Sinks => true,
            TxQueue::Immediates => self.credits.can_send(),
            TxQueue::Puts | TxQueue::Gets => self.credits.can_request(),
        }
    }

    /// Stages a receive buffer again, and counts on it: it is posted before any message that could
    /// return its credit, or draw an answer into it.
    pub(super) fn repost(
        &mut self,
        ops: &mut F,
        buffer: BufferId,
        refund: Refund,
    ) -> Result<(), Cause> {
        ops.add_recv_wr(buffer).map_err(receiving)?;
        self.has_receives = true;
        self.credits.refund(refund);
        Ok(())
    }

    /// Posts all that is staged, the receives first.
    #[inline]
    pub(super) fn post(&mut self, ops: &mut F) -> Result<(), Cause> {
        if core::mem::take(&mut self.has_receives) {
            ops.post_recv().map_err(receiving)?;
        }
        if self.send_queue.has_staged() {
            ops.post_send(self.send_queue.needs_signal()).map_err(Cause::of_post)?;
            self.send_queue.posted();
        }
        Ok(())
    }

    pub(super) fn chain_completed(&mut self, ops: &mut F, cx: &Context) {
        while let Some(group) = self.send_queue.complete() {
            self.group_completed(ops, group.purpose, cx);
            if group.ends_chain {
                break;
            }
        }
    }

    fn group_completed(&mut self, ops: &mut F, purpose: Purpose, cx: &Context) {
        match purpose {
            Purpose::Noop => self.credits.noop_completed(),
            Purpose::OpenArea => {}
            Purpose::CloseArea(area) => {
                self.landing.invalidated(area);
                ops.release_area(area);
            }
            Purpose::Flush => {
                self.flushing = false;
                ops.flushed();
            }
            Purpose::Transfer(id) => {
                let Some(transfer) = self.transfers.get_mut(id) else { return };
                transfer.groups = transfer.groups.saturating_sub(1);
                let step = transfer.step;
                // A source must not keep the reserve's scatterlist while it waits for the peer.
                let written = transfer.message.as_mut().filter(|_| transfer.slot.is_some());
                if let (Step::Offered, Some(message)) = (step, written) {
                    ops.unmap(message);
                }
                self.step(ops, id, step, cx);
            }
        }
    }

    /// Moves a transfer on, and finishes it if it has ended and the device is done with it.
    pub(super) fn step(&mut self, ops: &mut F, id: Id, step: Step, cx: &Context) {
        let Some(transfer) = self.transfers.get_mut(id) else { return };
        transfer.step = step;
        let outcome = match step {
            Step::Sending if transfer.groups == 0 => Outcome::SENT,
            Step::Ending(outcome) if transfer.groups == 0 => outcome,
            _ => return,
        };
        let Some(message) = &mut transfer.message else { return self.transfers.remove(id) };
        ops.release(message, transfer.key.take());
        match outcome {
            Outcome::Done { received: 0 } => self.carried_large[0] |= F::len(message) > SMALL_MTU,
            Outcome::Done { received } => self.carried_large[1] |= received > SMALL_MTU,
            Outcome::Failed(..) => ops.flush_cache(),
        }
        let failed = matches!(outcome, Outcome::Failed(..));
        (transfer.step, transfer.since) = (Step::Finished(outcome), cx.now);
        let list = if transfer.incoming && !failed { &mut self.received } else { &mut self.sent };
        self.transfers.join(list, id);
    }

    /// Removes a finished transfer that is on no list.
    pub(super) fn take_finished(&mut self, id: Id) -> Option<(F::Message, Outcome)> {
        let transfer = self.transfers.get_mut(id)?;
        let Step::Finished(outcome) = transfer.step else { return None };
        let message = transfer.message.take()?;
        self.transfers.remove(id);
        Some((message, outcome))
    }

    /// How many messages an abort would fail, and whether one of them is the first large one to
    /// cross in its direction.
    pub(super) fn unfinished(&self) -> (usize, bool) {
        let [sent, received] = self.carried_large;
        let mut found = (0_usize, false);
        for transfer in self.transfers.values() {
            let Some(message) = &transfer.message else { continue };
            let untried = match transfer.step {
                Step::Finished(_) | Step::Closing(_) | Step::Ending(_) => continue,
                Step::Open(_) => !received,
                Step::Writing(_) | Step::Sending => !sent,
                Step::Offered => transfer.slot.is_some() && !sent,
                _ => false,
            };
            found =
                (found.0.saturating_add(1), found.1 || (untried && F::len(message) > SMALL_MTU));
        }
        found
    }

    /// Finishes every transfer. The device is done with their messages.
    pub(super) fn abort(&mut self, ops: &mut F, cause: &Cause, cx: &Context) {
        (self.queues, self.queued, self.closing) = Default::default();
        for index in 0..self.transfers.capacity() as u32 {
            let Some((id, transfer)) = self.transfers.at_index(index) else { continue };
            // A mapping keeps the device, whose removal must not wait for LNet.
            transfer.message.iter_mut().for_each(|message| ops.unmap(message));
            let outcome = match transfer.step {
                Step::Finished(_) => continue,
                Step::Closing(known) | Step::Ending(known) => known,
                _ => cause.abort_outcome(transfer.wait(|_| true)),
            };
            (transfer.key, transfer.groups) = (None, 0);
            self.step(ops, id, Step::Ending(outcome), cx);
        }
    }

    /// Turns the received messages into failures, which LNet can take back without sending.
    pub(super) fn fail_received(&mut self) {
        while let Some(id) = self.transfers.leave(&mut self.received) {
            if let Some(transfer) = self.transfers.get_mut(id) {
                transfer.step =
                    Step::Finished(Outcome::Failed(Errno::ETIMEDOUT, Health::Blameless));
            }
            self.transfers.join(&mut self.sent, id);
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
        let chain = self.send_queue.oldest().map(|since| (since, Wait::Completion));
        let withdrawal = self.landing.withdrawn_since().map(|at| (at, Wait::Answer(Kind::Noop)));
        // An idle connection costs no scan.
        let transfers = self.transfers.values().take(self.transfers.len());
        transfers
            .map(|transfer| (transfer.since, transfer.wait(|queue| self.has_credit(queue))))
            .chain(chain)
            .chain(withdrawal)
            .min_by_key(|(since, _)| *since)
    }

    pub(super) fn keepalive_at(&self, cx: &Context) -> Instant {
        cx.keepalive.map_or(Instant::NEVER, |idle| self.last_sent.after(idle)).min(self.probe_at)
    }
}

fn receiving(errno: Errno) -> Cause {
    Cause::Local("posting a receive", errno)
}
