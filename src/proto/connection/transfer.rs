// SPDX-License-Identifier: GPL-2.0

//! One message's passage through a connection.

use crate::{
    credits::Refund,
    plan::Plan,
    storage::Id,
    wire::{Body, Cookie, Descriptor, Done, Kind, Operation, RemoteBuf, MAX_IMMEDIATE},
    BufferId, Errno, Instant, MrState, Outcome, Wait,
};

/// How an LNet message crosses the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransferKind {
    /// Copied into one send.
    Immediate,
    /// Offered with PUT_REQ, then written to the peer.
    Put,
    /// Requested with GET_REQ, and written by the peer.
    Get,
}

impl TransferKind {
    /// The kind for an `operation` on a buffer of `len` bytes.
    ///
    /// The CPU cannot copy `device_memory`. A `routed` GET must go as it is, because its reply
    /// comes from beyond this connection.
    pub fn choose(operation: Operation, len: u32, device_memory: bool, routed: bool) -> Self {
        let by_rdma = len > MAX_IMMEDIATE || (device_memory && len > 0);
        match operation {
            Operation::Put | Operation::Reply if by_rdma => Self::Put,
            Operation::Get if by_rdma && !routed => Self::Get,
            _ => Self::Immediate,
        }
    }
}

/// A message on its way to a connection.
pub struct Outgoing<M> {
    /// Its pages: the sink for [`TransferKind::Get`], otherwise the payload.
    pub message: M,
    /// How it goes.
    pub kind: TransferKind,
    /// When LNet handed it over; its deadline counts from then.
    pub since: Instant,
}

/// The message that will end an exchange for the peer.
///
/// The receive buffer that prompted it stays with us until then. That keeps the peer's descriptor
/// without a copy, and keeps the peer from starting more than `depth` exchanges.
#[derive(Clone, Copy)]
pub(super) struct Reply {
    pub(super) kind: Kind,
    pub(super) cookie: Cookie,
    pub(super) buffer: BufferId,
    /// The key of the sink that the peer has opened for this exchange alone.
    pub(super) sink_key: Option<u32>,
}

impl Reply {
    pub(super) fn body(&self, status: i32) -> Body<RemoteBuf> {
        let done = Done { cookie: self.cookie, status };
        match self.kind {
            Kind::PutNak => Body::PutNak(done),
            Kind::PutDone => Body::PutDone(done),
            _ => Body::GetDone(done),
        }
    }

    /// A PUT_DONE follows an answer to our own request; the others follow a request of the peer's.
    pub(super) fn refund(&self) -> Refund {
        match self.kind {
            Kind::PutDone => Refund::ReplySlot,
            _ => Refund::Credit,
        }
    }
}

/// The writes of one transfer.
#[derive(Clone, Copy)]
pub(super) struct Writing {
    pub(super) reply: Reply,
    pub(super) sink: Descriptor,
    pub(super) len: u32,
    /// None before the first piece.
    pub(super) plan: Option<Plan>,
}

#[derive(Clone, Copy)]
pub(super) enum Step {
    /// Ours, and not yet posted.
    Queued(TransferKind),
    /// Our PUT_REQ is out.
    Offered,
    /// The sink for a PUT_REQ is yet to be opened; the reply is the PUT_NAK in case that fails.
    Accepting(Reply),
    /// The source is yet to be written, in whole or in part.
    Writing(Writing),
    /// Only the reply is yet to be sent, with 0 or this error.
    Replying(Reply, Option<Errno>),
    /// The peer may write, until it sends this.
    Open(Kind),
    /// The sink is yet to be invalidated.
    Closing(Outcome),
    /// All is posted, and its completion means success.
    Sending,
    /// The outcome is known, and the device is not yet done.
    Ending(Outcome),
    /// LNet can have it back.
    Finished(Outcome),
}

/// The queues in which transfers wait to be posted. One that is stuck does not hold up another, so
/// an answer never waits behind a message that needs a credit, nor a source behind a sink.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TxQueue {
    Replies,
    Writes,
    Sinks,
    Immediates,
    Puts,
    Gets,
}

impl TxQueue {
    pub(super) const ALL: [Self; 6] =
        [Self::Replies, Self::Writes, Self::Sinks, Self::Immediates, Self::Puts, Self::Gets];
}

impl From<TransferKind> for TxQueue {
    fn from(transfer_kind: TransferKind) -> Self {
        match transfer_kind {
            TransferKind::Immediate => Self::Immediates,
            TransferKind::Put => Self::Puts,
            TransferKind::Get => Self::Gets,
        }
    }
}

pub(super) struct Transfer<M> {
    /// None if LNet dropped the peer's request, which still needs its reply.
    pub(super) message: Option<M>,
    pub(super) step: Step,
    /// When its present wait began.
    pub(super) since: Instant,
    /// Whether the peer started it.
    pub(super) incoming: bool,
    /// The state of its region, if it has one.
    pub(super) key: Option<MrState>,
    /// Its slot in a landing area: the peer's if it is offered, or this end's own if it is open.
    pub(super) slot: Option<u8>,
    /// Its groups of work requests that have not completed.
    pub(super) groups: u16,
    /// Hides a sink's cookie until the message that follows its registration. Completions of the two
    /// queues come in no order, so nothing else shows that the peer did not invalidate first.
    pub(super) secret: u32,
}

impl<M> Transfer<M> {
    pub(super) fn new(message: Option<M>, step: Step, since: Instant) -> Self {
        Self { message, step, since, incoming: false, key: None, slot: None, groups: 0, secret: 0 }
    }

    /// The name by which the peer answers for it.
    pub(super) fn cookie(&self, id: Id) -> Cookie {
        Cookie((id.to_bits() ^ (u64::from(self.secret) << 32)).to_le_bytes())
    }

    /// What it is waiting for; `has_credit` says whether its queue could send.
    pub(super) fn wait(&self, has_credit: impl Fn(TxQueue) -> bool) -> Wait {
        match self.step {
            _ if self.groups > 0 => Wait::Completion,
            Step::Queued(transfer_kind) if !has_credit(transfer_kind.into()) => Wait::Credit,
            Step::Offered => Wait::Answer(Kind::PutAck),
            Step::Open(kind) => Wait::Answer(kind),
            Step::Finished(_) => Wait::Finalize,
            _ => Wait::Resources,
        }
    }
}
