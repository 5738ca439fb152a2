// SPDX-License-Identifier: GPL-2.0

//! One connection, from the first address look-up to the last message handed back.
//!
//! The caller serialises all calls. After any of them, [`Connection::pending`] says which work
//! items to queue, and [`Connection::wake_at`] when the timer is due.

mod attempt;
mod channel;
mod close;
mod cm;
mod context;
mod delivery;
mod landing;
mod post;
mod receive;
mod send_queue;
mod transfer;
mod transmit;

pub use attempt::Attempt;
pub use channel::{Refusal, TransferTable};
pub use close::CloseReason;
pub use cm::{CmEvent, CmStep};
pub use context::Context;
pub use delivery::{Delivery, RxToken};
pub use transfer::{Outgoing, TransferKind};

use attempt::Connecting;
use channel::{Channel, Tables};

use crate::{
    handshake::{Agreement, ConnParams},
    options::Settings,
    storage::Queue,
    wire::Endpoint,
    Balance, BufferId, Cause, Completed, ConnOps, Instant, Nid, Outcome, QueueSizes, Seconds, Wait,
};

/// How long closing waits for its markers.
const DRAIN_LIMIT: Seconds = Seconds(3);

/// A step in the connection's life. One work item carries these out, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnWork {
    /// Start resolving the peer's address afresh, for at most this long.
    Resolve(Seconds),
    /// Tell the [`Peer`](crate::Peer).
    Established(Agreement),
    /// Disconnect, fail the QP and post the markers, or else call [`Connection::drained`].
    Flush,
    /// Destroy the QP, unmap what is unfinished, tell the peer, and call [`Connection::torn_down`].
    Destroy,
}

/// Which of a connection's work items have something to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pending {
    /// [`Connection::next_delivery`].
    pub rx: bool,
    /// [`Connection::take_sent`] or [`Connection::take_received`].
    pub done: bool,
    /// [`Connection::take_sent`], after a close, in case the work item for `done` is stuck.
    pub abort: bool,
    /// [`Connection::next_work`].
    pub cm: bool,
}

/// A connection's state, for people to read.
#[derive(Clone, Copy, Debug)]
pub struct Status {
    /// `connecting`, `established` or `closing`.
    pub state: &'static str,
    /// The parameters and credits, once there are any.
    pub agreed: Option<(ConnParams, Balance)>,
    /// Whether the ends have agreed on remote invalidation.
    pub invalidates_remotely: bool,
    /// Whether they have agreed on landing areas, and how many this end has open.
    pub landing: (bool, usize),
    /// The queues, once they exist.
    pub sizes: Option<QueueSizes>,
    /// Messages queued or under way.
    pub transfers: usize,
    /// Send buffers and send queue slots that are free, once it is established.
    pub free: Option<(u16, u16)>,
    /// Since when the oldest message has waited, and for what.
    pub oldest: Option<(Instant, Wait)>,
    /// Why it is closing.
    pub cause: Option<Cause>,
}

enum Phase {
    Waiting(Attempt),
    Connecting(Connecting),
    Established,
    /// The QP is being flushed.
    Draining(Cause),
    /// The device may still be using messages.
    Destroying(Cause),
    Closed,
}

/// The protocol state of one queue pair.
pub struct Connection<F: ConnOps> {
    ops: F,
    local: Endpoint,
    peer: Nid,
    settings: Settings,
    phase: Phase,
    work: Option<ConnWork>,
    /// No deadline falls before this.
    alarm: Instant,
    last_heard: Option<Instant>,
    flushed: u32,
    /// Whether the CM is done with the peer.
    disconnected: bool,
    sizes: Option<QueueSizes>,
    /// Receives that overtook the handshake.
    early: Queue<BufferId, F::Storage>,
    /// From the making of the queues until the channel takes them.
    tables: Option<Tables<F>>,
    channel: Option<Channel<F>>,
}

impl<F: ConnOps> Connection<F> {
    fn new(ops: F, local: Endpoint, peer: Nid, settings: Settings, phase: Phase) -> Self {
        Self {
            ops,
            local,
            peer,
            settings,
            phase,
            work: None,
            alarm: Instant::AT_ONCE,
            last_heard: None,
            flushed: 0,
            disconnected: false,
            sizes: None,
            early: Queue::default(),
            tables: None,
            channel: None,
        }
    }

    /// The resources that this connection drives.
    pub fn ops(&mut self) -> &mut F {
        &mut self.ops
    }

    /// Queues a message.
    pub fn queue_tx(
        &mut self,
        outgoing: Outgoing<F::Message>,
        cx: &Context,
    ) -> Result<(), Refusal<F::Message>> {
        let (Phase::Established, Some(channel)) = (&self.phase, &mut self.channel) else {
            return Err(Refusal::Closed(outgoing));
        };
        self.alarm = self.alarm.min(outgoing.since.after(cx.timeout));
        channel.queue_tx(outgoing)?;
        self.resume(cx);
        Ok(())
    }

    /// Makes the room that [`Refusal::Full`] asked for.
    pub fn grow(&mut self, table: TransferTable<F>) {
        if let Some(channel) = &mut self.channel {
            channel.transfers.grow(table.0);
        }
    }

    /// Gives LNet's answer to a [`Delivery`]: the pages to fill or send, or none to drop it.
    ///
    /// Returns the message if it has ended already.
    pub fn recv(
        &mut self,
        token: RxToken,
        message: Option<F::Message>,
        cx: &Context,
    ) -> Option<(F::Message, Outcome)> {
        let (Phase::Established, Some(channel)) = (&self.phase, &mut self.channel) else {
            return message.map(|message| token.without_connection(&mut self.ops, message));
        };
        let (ended, result) = channel.recv(&mut self.ops, token, message, cx);
        // Answers go together after the last delivery of a batch. Should LNet keep that one, they go
        // at the next completion, and they could not have overtaken that chain.
        let more_follow = !channel.deliveries.is_empty() && !channel.send_queue.is_idle();
        match result {
            Ok(()) if more_follow => {}
            Ok(()) => self.resume(cx),
            Err(cause) => self.close(cause),
        }
        ended
    }

    /// Posts whatever can go now.
    pub fn resume(&mut self, cx: &Context) {
        if let (Phase::Established, Some(channel)) = (&self.phase, &mut self.channel) {
            if let Err(cause) = channel.transmit(&mut self.ops, cx) {
                self.close(cause);
            }
        }
    }

    /// Acts on a work completion. Call [`resume`](Self::resume) after the last of a batch.
    pub fn completed(&mut self, completed: Completed, cx: &Context) {
        match (completed, &self.phase, &mut self.channel) {
            (Completed::Receive(buffer), ..) => self.received(buffer, cx),
            (Completed::Chain, Phase::Established | Phase::Draining(_), Some(channel)) => {
                channel.chain_completed(&mut self.ops, cx);
            }
            (Completed::Chain, ..) => {}
            (Completed::Failed(failure), ..) => self.request_failed(failure),
            (Completed::Drained, ..) => self.drained(),
        }
    }

    fn received(&mut self, buffer: BufferId, cx: &Context) {
        self.last_heard = Some(cx.now);
        let result = match (&self.phase, &mut self.channel) {
            (Phase::Established, Some(channel)) => channel.receive(&mut self.ops, buffer, cx),
            (Phase::Connecting(_), _) => self.early.push(buffer).map_err(|_| Cause::INCONSISTENT),
            _ => Ok(()),
        };
        if let Err(cause) = result {
            self.close(cause);
        }
    }

    /// Sends a NOOP that is held back for an answer, if the peer cannot go on without it. Call this
    /// when LNet has nothing in hand that it might answer.
    #[inline]
    pub fn unblock_peer(&mut self, cx: &Context) {
        let blocked =
            |it: &&mut Channel<F>| it.noop_at != Instant::NEVER && !it.credits.peer_can_send();
        if let Some(channel) = self.channel.as_mut().filter(blocked) {
            (channel.expects_traffic, channel.noop_at) = (false, Instant::NEVER);
            self.resume(cx);
        }
    }

    /// Whether it is established, with no step in its life to take and no NOOP held back.
    #[inline]
    pub fn is_steady(&self) -> bool {
        let holds_noop = self.channel.as_ref().is_some_and(|it| it.noop_at != Instant::NEVER);
        self.is_established() && self.work.is_none() && !holds_noop
    }

    /// Which work items have something to do.
    #[inline]
    pub fn pending(&self) -> Pending {
        let cm = self.work.is_some();
        let Some(channel) = &self.channel else { return Pending { cm, ..Pending::default() } };
        let sent = !channel.sent.is_empty();
        Pending {
            rx: channel.can_deliver(),
            done: sent || !channel.received.is_empty(),
            abort: sent && self.is_closed(),
            cm,
        }
    }

    /// The next message for LNet. Its token must come back through [`recv`](Self::recv).
    pub fn next_delivery(&mut self) -> Option<Delivery> {
        let established = self.is_established();
        let channel = self.channel.as_mut().filter(|channel| channel.can_deliver())?;
        // The sender of an IMMEDIATE counts it as delivered, even if the connection has closed since.
        core::iter::from_fn(|| channel.deliveries.pop())
            .find(|it| established || it.kind == TransferKind::Immediate)
    }

    /// The next finished message that this end started, or that failed.
    pub fn take_sent(&mut self) -> Option<(F::Message, Outcome)> {
        let channel = self.channel.as_mut()?;
        let id = channel.transfers.leave(&mut channel.sent)?;
        channel.take_finished(id)
    }

    /// The next finished message that the peer started.
    pub fn take_received(&mut self) -> Option<(F::Message, Outcome)> {
        let channel = self.channel.as_mut()?;
        let id = channel.transfers.leave(&mut channel.received)?;
        channel.take_finished(id)
    }

    /// The next step in its life.
    pub fn next_work(&mut self, cx: &Context) -> Option<ConnWork> {
        if self.work == Some(ConnWork::Flush) {
            self.alarm = cx.now.after(DRAIN_LIMIT);
        }
        self.work.take()
    }

    /// Sends what was held back, and applies the deadlines that have passed.
    pub fn on_timer(&mut self, cx: &Context) {
        // A held NOOP or a keepalive goes first, so that the next alarm counts from it.
        let due = cx.now >= self.alarm;
        if let Some(channel) = &mut self.channel {
            if due || cx.now >= channel.noop_at {
                (channel.expects_traffic, channel.noop_at) = (false, Instant::NEVER);
            }
            if cx.now >= channel.retry_at {
                channel.retry_at = Instant::NEVER;
            }
            if cx.now >= channel.landing.expires_at {
                channel.landing.expire(cx.now);
            }
            self.resume(cx);
        }
        // Resuming may have closed it.
        if cx.now >= self.alarm {
            match self.check_deadlines(cx) {
                Ok(alarm) => self.alarm = alarm,
                Err(cause) => self.close(cause),
            }
        }
    }

    fn check_deadlines(&mut self, cx: &Context) -> Result<Instant, Cause> {
        match (&self.phase, &mut self.channel) {
            (Phase::Waiting(attempt), _) if cx.now < attempt.not_before => {
                return Ok(attempt.not_before)
            }
            (&Phase::Waiting(attempt), _) => return Ok(self.start_resolving(attempt, cx)),
            (Phase::Connecting(connecting), _) => return connecting.check_deadline(cx),
            (Phase::Established, Some(channel)) => return channel.check_deadlines(cx),
            (Phase::Draining(_), _) => self.drained(),
            (Phase::Closed, Some(channel)) => channel.fail_received(),
            _ => {}
        }
        Ok(Instant::NEVER)
    }

    /// When [`on_timer`](Self::on_timer) has work.
    #[inline]
    pub fn wake_at(&self) -> Instant {
        match (&self.phase, &self.channel) {
            (Phase::Established, Some(channel)) => self
                .alarm
                .min(channel.noop_at)
                .min(channel.retry_at)
                .min(channel.landing.expires_at),
            (Phase::Closed, Some(channel)) if channel.received.is_empty() => Instant::NEVER,
            _ => self.alarm,
        }
    }

    /// Whether it has been torn down.
    pub fn is_closed(&self) -> bool {
        matches!(self.phase, Phase::Closed)
    }

    /// Whether it is carrying messages.
    #[inline]
    pub fn is_established(&self) -> bool {
        matches!(self.phase, Phase::Established)
    }

    /// When the peer last showed life on this connection.
    pub fn last_heard(&self) -> Option<Instant> {
        self.last_heard
    }

    /// The state, for people to read.
    pub fn status(&self) -> Status {
        let channel = self.channel.as_ref();
        Status {
            state: match self.phase {
                Phase::Waiting(_) | Phase::Connecting(_) => "connecting",
                Phase::Established => "established",
                Phase::Draining(_) | Phase::Destroying(_) | Phase::Closed => "closing",
            },
            agreed: channel.map(|channel| (channel.agreement.params, channel.credits.balance())),
            invalidates_remotely: channel
                .is_some_and(|channel| channel.agreement.invalidates_remotely()),
            landing: channel.map_or((false, 0), |it| (it.landing.agreed, it.landing.open_areas())),
            sizes: self.sizes,
            transfers: channel.map_or(0, |channel| channel.transfers.len()),
            free: channel.map(|channel| channel.send_queue.free()),
            oldest: channel.and_then(Channel::oldest_wait),
            cause: self.close_cause(),
        }
    }
}
