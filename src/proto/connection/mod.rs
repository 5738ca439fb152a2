// SPDX-License-Identifier: GPL-2.0

//! One connection, from the first address look-up to the last message handed back.
//!
//! The caller serialises all calls. After any of them it looks at [`Connection::wake_at`].

mod channel;
mod receive;
mod cm;
mod transfer;
mod transmit;

pub use receive::{Delivery, RxToken};
pub use cm::{CmEvent, CmStep};
pub use transfer::{TransferKind, Outgoing};

use channel::Channel;
use cm::Connecting;

use crate::{
    handshake::{Agreement, ConnParams},
    options::Settings,
    storage::Queue,
    wire::Endpoint,
    Balance, BufferId, Cause, Attempt, Errno, ConnOps, Failure, Health, Instant, Nid, Outcome,
    QueueSizes, Seconds, Wait,
};

/// The time, and the options that may change at any time.
#[derive(Clone, Copy, Debug)]
pub struct Context {
    /// The time.
    pub now: Instant,
    /// How long a message may take.
    pub timeout: Seconds,
    /// How long to stay silent before sending a NOOP.
    pub keepalive: Option<Seconds>,
    /// Whether to checksum what is sent.
    pub checksum: bool,
    /// Gather elements wanted in one write.
    pub max_sge: u32,
}

/// A call into LNet, to be made with the connection unlocked.
pub enum Action<M> {
    /// A message has arrived. Its ticket must come back through [`Connection::answer`].
    Deliver(Delivery),
    /// The device is done with this message.
    Finish(M, Outcome),
}

/// A change in the connection's life. One thread carries these out, in order, and may sleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnWork {
    /// Start resolving the peer's address afresh, for at most this long.
    Attempt(Seconds),
    /// Tell the [`Peer`](crate::Peer).
    Established(Agreement),
    /// Destroy the queues, call [`Connection::torn_down`], and tell the peer what that says.
    Teardown,
}

/// How a connection ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ending {
    /// The first thing that went wrong.
    pub cause: Cause,
    /// The work requests that were flushed because of it.
    pub flushed: u32,
}

/// Why a connection did not take a message.
pub enum Refusal<M> {
    /// It is closing. Another connection may do.
    Closed(Outgoing<M>),
    /// The message has failed.
    Failed(M, Outcome),
}

/// A connection's state, for people to read.
#[derive(Clone, Copy, Debug)]
pub struct Status {
    /// `connecting`, `established` or `closing`.
    pub state: &'static str,
    /// The terms and credits, once there are any.
    pub agreed: Option<(ConnParams, Balance)>,
    /// Whether the ends have agreed on remote invalidation.
    pub invalidates_remotely: bool,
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
    /// The device may still be using messages.
    Closing(Cause),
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
    sizes: Option<QueueSizes>,
    /// Filled receive buffers. Data can overtake the handshake, and then waits here.
    arrived: Queue<BufferId, F::Storage>,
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
            sizes: None,
            arrived: Queue::default(),
            channel: None,
        }
    }

    /// The fabric that this connection drives.
    pub fn ops(&mut self) -> &mut F {
        &mut self.ops
    }

    /// Queues a message.
    pub fn send(
        &mut self,
        outgoing: Outgoing<F::Message>,
        cx: &Context,
    ) -> Result<(), Refusal<F::Message>> {
        let (Phase::Established, Some(channel)) = (&self.phase, &mut self.channel) else {
            return Err(Refusal::Closed(outgoing));
        };
        self.alarm = self.alarm.min(outgoing.since.after(cx.timeout));
        channel.queue(outgoing).map_err(|(message, errno)| {
            Refusal::Failed(message, Outcome::Failed(errno, Health::LocalDropped))
        })?;
        self.resume(cx);
        Ok(())
    }

    /// Gives LNet's answer to a [`Delivery`]: the pages to fill or send, or none to drop it.
    ///
    /// Returns the message if it has ended already.
    pub fn answer(
        &mut self,
        token: RxToken,
        message: Option<F::Message>,
        cx: &Context,
    ) -> Option<(F::Message, Outcome)> {
        let (Phase::Established, Some(channel)) = (&self.phase, &mut self.channel) else {
            return message.map(|message| token.without_connection(&mut self.ops, message));
        };
        let (ended, result) = channel.answer(&mut self.ops, token, message, cx);
        match result {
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

    /// A receive has completed.
    pub fn received(&mut self, buffer: BufferId, cx: &Context) {
        self.last_heard = Some(cx.now);
        if self.arrived.push(buffer).is_err() {
            self.close(Cause::Local("queueing a receive", Errno::ENOMEM));
        }
    }

    /// The oldest chain has completed.
    pub fn chain_completed(&mut self, cx: &Context) {
        if let (Phase::Established | Phase::Closing(_), Some(channel)) =
            (&self.phase, &mut self.channel)
        {
            channel.chain_completed(&mut self.ops);
            self.resume(cx);
        }
    }

    /// A work request has failed.
    pub fn request_failed(&mut self, failure: Failure) {
        let flush = failure.is_flush();
        self.flushed = self.flushed.saturating_add(flush.into());
        match &mut self.phase {
            // A reject flushes the receives, and that can be heard before the reject itself, which
            // says what to try next. The attempt's deadline covers the case that nothing follows.
            Phase::Connecting(_) if flush => {}
            // An error's flushes, and the peer's reaction to it, can both be heard before it.
            Phase::Closing(first)
                if !flush && (first.is_flush() || *first == Cause::Disconnected) =>
            {
                *first = Cause::Completion(failure);
            }
            _ => self.close(Cause::Completion(failure)),
        }
    }

    /// Begins to close. The first cause counts.
    pub fn close(&mut self, cause: Cause) {
        if !matches!(self.phase, Phase::Closing(_) | Phase::Closed) {
            self.phase = Phase::Closing(cause);
            self.work = Some(ConnWork::Teardown);
            self.alarm = Instant::NEVER;
        }
    }

    /// The queues are gone, so the device can reach no message any more.
    pub fn torn_down(&mut self) -> Option<Ending> {
        let Phase::Closing(cause) = self.phase else { return None };
        self.phase = Phase::Closed;
        if let Some(channel) = &mut self.channel {
            channel.abort(&mut self.ops, &cause);
        }
        Some(Ending { cause, flushed: self.flushed })
    }

    /// Whether [`next_action`](Self::next_action) is worth a call.
    pub fn has_actions(&self) -> bool {
        (self.is_established() && !self.arrived.is_empty())
            || self.channel.as_ref().is_some_and(Channel::has_finished)
    }

    /// The next call into LNet.
    pub fn next_action(&mut self, cx: &Context) -> Option<Action<F::Message>> {
        loop {
            let channel = self.channel.as_mut()?;
            if let Some((message, outcome)) = channel.take_finished() {
                return Some(Action::Finish(message, outcome));
            }
            if !matches!(self.phase, Phase::Established) {
                return None;
            }
            match channel.receive(&mut self.ops, self.arrived.pop()?, cx) {
                Ok(delivery) => {
                    self.resume(cx);
                    if let Some(delivery) = delivery {
                        return Some(Action::Deliver(delivery));
                    }
                }
                Err(cause) => self.close(cause),
            }
        }
    }

    /// Applies the deadlines that have passed, and returns the next chore.
    pub fn next_work(&mut self, cx: &Context) -> Option<ConnWork> {
        // A held NOOP or a keepalive goes first, so that the next alarm counts from it.
        let due = cx.now >= self.alarm;
        if let Some(channel) = self.channel.as_mut().filter(|it| due || cx.now >= it.noop_at) {
            (channel.expects_traffic, channel.noop_at) = (false, Instant::NEVER);
            self.resume(cx);
        }
        if due {
            match self.check_deadlines(cx) {
                Ok(alarm) => self.alarm = alarm,
                Err(cause) => self.close(cause),
            }
        }
        self.work.take()
    }

    fn check_deadlines(&mut self, cx: &Context) -> Result<Instant, Cause> {
        match (&self.phase, &self.channel) {
            (Phase::Waiting(attempt), _) if cx.now < attempt.not_before => Ok(attempt.not_before),
            (&Phase::Waiting(attempt), _) => Ok(self.start_resolving(attempt, cx)),
            (Phase::Connecting(connecting), _) => connecting.check_deadline(cx),
            (Phase::Established, Some(channel)) => channel.check_deadlines(cx),
            _ => Ok(Instant::NEVER),
        }
    }

    /// When [`next_work`](Self::next_chore) or [`next_action`](Self::next_action) has work.
    pub fn wake_at(&self) -> Instant {
        if self.work.is_some() || self.has_actions() {
            return Instant::AT_ONCE;
        }
        let live = self.channel.as_ref().filter(|_| self.is_established());
        live.map_or(self.alarm, |channel| channel.noop_at.min(self.alarm))
    }

    /// Whether it is carrying messages.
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
                Phase::Closing(_) | Phase::Closed => "closing",
            },
            agreed: channel.map(|channel| (channel.agreement.params, channel.credits.balance())),
            invalidates_remotely: channel
                .is_some_and(|channel| channel.agreement.invalidates_remotely()),
            sizes: self.sizes,
            transfers: channel.map_or(0, |channel| channel.transfers.len()),
            free: channel.map(|channel| (channel.free_sends, channel.free_requests)),
            oldest: channel.and_then(Channel::oldest_wait),
            cause: match self.phase {
                Phase::Closing(cause) => Some(cause),
                _ => None,
            },
        }
    }
}
