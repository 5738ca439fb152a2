// SPDX-License-Identifier: GPL-2.0

//! What goes on the send queue, and in which order.

use super::{
    channel::Channel,
    context::Context,
    landing::AreaWork,
    post::{Post, Progress},
    send_queue::Purpose,
    transfer::{Step, Transfer, TxQueue},
};
use crate::{budget::WHOLE_GROUP, storage::Id, Cause, ConnOps, Instant};

/// The longest pause between two tries of an empty pool.
const MAX_BACKOFF_MILLIS: u64 = 512;
/// Earlier requests are not chained to a longer write, since their completion would wait for it.
const LONGEST_SHARED_WRITE: u32 = 64 << 10;

impl<F: ConnOps> Channel<F> {
    /// Posts all that can go, in as few chains as it can. Every event calls this, and mostly nothing waits.
    pub(super) fn transmit(&mut self, ops: &mut F, cx: &Context) -> Result<(), Cause> {
        // The send queue drains without the peer's help, so going first is enough to keep an
        // invalidation from starving.
        while self.send_queue.free_requests() > 0 {
            let Some(id) = self.transfers.leave(&mut self.closing) else { break };
            self.begin(ops, Purpose::Transfer(id), cx)?.close_sink(id)?;
        }
        if self.landing.has_work || self.landing.has_news {
            self.serve_landing(ops, cx)?;
        }
        if self.queued > 0 {
            self.serve_queues(ops, cx)?;
        }
        let keepalive_due = cx.now >= self.keepalive_at(cx);
        if !self.send_queue.has_room() || !self.credits.wants_noop(keepalive_due) {
            self.noop_at = Instant::NEVER;
        } else if self.expects_traffic {
            self.noop_at = self.noop_at.min(cx.now.after_millis(1));
        } else {
            self.begin(ops, Purpose::Noop, cx)?.noop()?;
        }
        if !self.flushing && ops.is_flush_due() {
            self.begin(ops, Purpose::Flush, cx)?.flush()?;
        }
        self.post(ops)
    }

    /// Starts a group of work requests, in a chain that has room for it.
    fn begin<'a>(
        &'a mut self,
        ops: &'a mut F,
        purpose: Purpose,
        cx: &'a Context,
    ) -> Result<Post<'a, F>, Cause> {
        if self.send_queue.room_in_chain() < WHOLE_GROUP {
            self.post(ops)?;
        }
        Ok(Post::new(self, ops, purpose, cx))
    }

    /// Opens and closes landing areas, and tells the peer.
    #[cold]
    fn serve_landing(&mut self, ops: &mut F, cx: &Context) -> Result<(), Cause> {
        while self.send_queue.free_requests() > 0 {
            match self.landing.next_work() {
                Some(AreaWork::Register(area)) => {
                    self.begin(ops, Purpose::OpenArea, cx)?.open_area(area)?
                }
                Some(AreaWork::Invalidate(area)) => {
                    self.begin(ops, Purpose::CloseArea(area), cx)?.close_area(area)?
                }
                None => break,
            }
        }
        if self.landing.has_news && self.send_queue.has_room() && self.credits.wants_noop(true) {
            self.begin(ops, Purpose::Noop, cx)?.noop()?;
        }
        Ok(())
    }

    /// Out of line, so that an event with nothing to post does not pay for its stack frame.
    #[inline(never)]
    fn serve_queues(&mut self, ops: &mut F, cx: &Context) -> Result<(), Cause> {
        let mut starved = [false; TxQueue::ALL.len()];
        while self.queued > 0 && self.send_queue.has_room() {
            let Some((queue, id, step)) = self.longest_waiting(&starved) else { break };
            if matches!(step, Step::Writing(writing) if writing.len > LONGEST_SHARED_WRITE) {
                self.post(ops)?;
            }
            match self.begin(ops, Purpose::Transfer(id), cx)?.advance(id, step)? {
                Progress::Left(step) => {
                    self.leave(queue)?;
                    self.step(ops, id, step, cx);
                }
                Progress::Stays(step) => self.step(ops, id, step, cx),
                Progress::Starved => {
                    *starved.get_mut(queue as usize).ok_or(Cause::INCONSISTENT)? = true
                }
            }
        }
        if !starved.contains(&true) {
            self.backoff = 1;
        } else if self.retry_at == Instant::NEVER {
            self.retry_at = cx.now.after_millis(self.backoff);
            self.backoff = self.backoff.saturating_mul(2).min(MAX_BACKOFF_MILLIS);
        }
        Ok(())
    }

    fn longest_waiting(&self, starved: &[bool]) -> Option<(TxQueue, Id, Step)> {
        let mut longest: Option<(TxQueue, Id, &Transfer<F::Message>)> = None;
        for ((list, &queue), &starved) in self.queues.iter().zip(&TxQueue::ALL).zip(starved) {
            let Some((id, transfer)) = self.transfers.first(list) else { continue };
            let older = longest.is_none_or(|(.., other)| transfer.since < other.since);
            if older && !starved && self.has_credit(queue) {
                longest = Some((queue, id, transfer));
            }
        }
        longest.map(|(queue, id, transfer)| (queue, id, transfer.step))
    }
}
