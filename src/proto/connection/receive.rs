// SPDX-License-Identifier: GPL-2.0

//! What arrives, and what LNet answers to it.

use super::{
    channel::Channel,
    context::Context,
    delivery::{Delivery, Offer, RxToken},
    transfer::{Reply, Step, Transfer, TransferKind, TxQueue, Writing},
};
use crate::{
    credits::Refund,
    storage::Id,
    wire::{Body, Cookie, Descriptor, Done, Header, Kind, Message, Operation},
    BufferId, Cause, ConnOps, Errno, Health, MrState, Outcome, Violation,
};

type Ended<F> = Option<(<F as ConnOps>::Message, Outcome)>;

impl<F: ConnOps> Channel<F> {
    /// Acts on a message, or queues it if it is for LNet.
    pub(super) fn receive(
        &mut self,
        ops: &mut F,
        buffer: BufferId,
        cx: &Context,
    ) -> Result<(), Cause> {
        let message = Message::parse(ops.received(buffer)).map_err(Violation::Malformed)?;
        if (message.source, message.target) != (self.agreement.peer, self.agreement.local) {
            return Err(Violation::Misaddressed.into());
        }
        self.credits.receive(message.credits)?;

        let kind = message.body.kind();
        let refund = match message.body {
            Body::Immediate(header, arrived) => {
                let len = Some(header.payload_len()).filter(|len| *len <= arrived);
                return self.queue_delivery(kind, header, buffer, Offer::Payload(len));
            }
            Body::PutReq(header, cookie) => {
                return self.queue_delivery(
                    kind,
                    header,
                    buffer,
                    Offer::Put(cookie, header.payload_len()),
                );
            }
            Body::GetReq(header, cookie, sink) => {
                return self.queue_delivery(kind, header, buffer, Offer::Get(cookie, sink));
            }
            Body::PutAck { source, cookie, sink } => {
                let reply = Reply { kind: Kind::PutDone, cookie, buffer, sink_key: Some(sink.key) };
                return Ok(self.put_accepted(ops, source, reply, sink, cx)?);
            }
            Body::PutNak(done) => {
                let (id, _) = self.awaiting(kind, done.cookie)?;
                self.step(ops, id, Step::Ending(outcome(done.status, 0)), cx);
                Refund::ReplySlot
            }
            Body::PutDone(done) => {
                self.sink_filled(ops, buffer, kind, done, cx).map(|()| Refund::Credit)?
            }
            Body::GetDone(done) => {
                self.sink_filled(ops, buffer, kind, done, cx).map(|()| Refund::ReplySlot)?
            }
            Body::Noop => self.credits.charge_noop()?,
            Body::ConnReq(_) | Body::ConnAck(_) => return Err(Violation::Unexpected(kind).into()),
        };
        self.repost(ops, buffer, refund)
    }

    fn queue_delivery(
        &mut self,
        kind: Kind,
        header: Header,
        buffer: BufferId,
        offer: Offer,
    ) -> Result<(), Cause> {
        self.credits.charge()?;
        // LNet trusts this: a PUT in a GET_REQ would have us send the sink's pages to the peer.
        let transfer_kind = match (offer, header.operation()) {
            (Offer::Payload(_), Some(_)) => TransferKind::Immediate,
            (Offer::Put(..), Some(Operation::Put | Operation::Reply)) => TransferKind::Put,
            (Offer::Get(..), Some(Operation::Get)) => TransferKind::Get,
            _ => return Err(Violation::WrongKind(kind).into()),
        };
        // The credit bounds the queue.
        let delivery = Delivery { header, kind: transfer_kind, token: RxToken { buffer, offer } };
        self.deliveries.push(delivery).map_err(|_| Cause::INCONSISTENT)
    }

    /// The transfer that `cookie` names, if it is waiting for a message of this `kind`.
    fn awaiting(
        &mut self,
        kind: Kind,
        cookie: Cookie,
    ) -> Result<(Id, &mut Transfer<F::Message>), Violation> {
        let awaits = |step| match step {
            Step::Offered => matches!(kind, Kind::PutAck | Kind::PutNak),
            Step::Open(awaited) => kind == awaited,
            _ => false,
        };
        self.transfers
            .at_index(u64::from_le_bytes(cookie.0) as u32)
            .filter(|(id, transfer)| transfer.cookie(*id) == cookie && awaits(transfer.step))
            .ok_or(Violation::UnknownCookie(kind))
    }

    fn put_accepted(
        &mut self,
        ops: &F,
        cookie: Cookie,
        reply: Reply,
        sink: Descriptor,
        cx: &Context,
    ) -> Result<(), Violation> {
        let (id, transfer) = self.awaiting(Kind::PutAck, cookie)?;
        // The sink says how much it wants.
        let wanted = u32::try_from(sink.total_len(ops.received(reply.buffer))).ok();
        let available = transfer.message.as_ref().map_or(0, F::len);
        let (queue, step) =
            write(reply, sink, wanted.filter(|len| *len <= available), Errno::EPROTO);
        transfer.step = step;
        transfer.since = cx.now;
        self.join(queue, id);
        Ok(())
    }

    fn sink_filled(
        &mut self,
        ops: &mut F,
        buffer: BufferId,
        kind: Kind,
        done: Done,
        cx: &Context,
    ) -> Result<(), Violation> {
        let agreed = self.agreement.invalidates_remotely();
        let (id, transfer) = self.awaiting(kind, done.cookie)?;
        let capacity = transfer.message.as_ref().map_or(0, F::len);
        let received = match (kind, u32::try_from(done.status)) {
            (Kind::GetDone, Ok(len)) if len > capacity => return Err(Violation::Overlong(len)),
            (Kind::GetDone, Ok(len)) => len,
            _ => capacity,
        };
        let outcome = outcome(done.status, received);
        // Until its chain has completed, Soft-RoCE may run a registration again as it retransmits.
        let trusted = agreed && transfer.chains == 0;
        let closed = ops.invalidated_with(buffer).filter(|&key| {
            trusted
                && transfer.key == Some(MrState::Valid(key))
                && transfer.message.as_mut().is_some_and(|sink| ops.closed_by_peer(sink, buffer))
        });
        if let Some(key) = closed {
            transfer.key = Some(MrState::Free(key));
            self.step(ops, id, Step::Ending(outcome), cx);
        } else {
            transfer.step = Step::Closing(outcome);
            self.transfers.join(&mut self.closing, id);
        }
        Ok(())
    }

    /// Returns the message if it has ended, and whether the connection can go on.
    pub(super) fn recv(
        &mut self,
        ops: &mut F,
        token: RxToken,
        message: Option<F::Message>,
        cx: &Context,
    ) -> (Ended<F>, Result<(), Cause>) {
        let buffer = token.buffer;
        let len = message.as_ref().map(F::len);
        let (queue, step) = match token.offer {
            Offer::Payload(_) => {
                let ended = message.map(|message| token.without_connection(ops, message));
                return (ended, self.repost(ops, buffer, Refund::Credit));
            }
            Offer::Put(cookie, offered) => {
                let reply = Reply { kind: Kind::PutNak, cookie, buffer, sink_key: None };
                match len.unwrap_or(0) {
                    0 => (TxQueue::Replies, Step::Replying(reply, None)),
                    len if len <= offered => (TxQueue::Sinks, Step::Accepting(reply)),
                    _ => (TxQueue::Replies, Step::Replying(reply, Some(Errno::EMSGSIZE))),
                }
            }
            Offer::Get(cookie, sink) => {
                let reply = Reply { kind: Kind::GetDone, cookie, buffer, sink_key: Some(sink.key) };
                let room = sink.total_len(ops.received(buffer));
                let error = if len.is_some() { Errno::EMSGSIZE } else { Errno::ENODATA };
                write(reply, sink, len.filter(|len| u64::from(*len) <= room), error)
            }
        };
        match self
            .transfers
            .insert(Transfer { incoming: true, ..Transfer::new(message, step, cx.now) })
        {
            Ok(id) => {
                self.join(queue, id);
                (None, Ok(()))
            }
            Err(transfer) => (
                transfer.message.map(|message| (message, Outcome::local(Errno::ENOMEM))),
                Err(Cause::INCONSISTENT),
            ),
        }
    }
}

/// How to write `len` bytes and reply; with no `len`, how to reply with `error`.
fn write(reply: Reply, sink: Descriptor, len: Option<u32>, error: Errno) -> (TxQueue, Step) {
    match len {
        None => (TxQueue::Replies, Step::Replying(reply, Some(error))),
        Some(0) => (TxQueue::Replies, Step::Replying(reply, None)),
        Some(len) => (TxQueue::Writes, Step::Writing(Writing { reply, sink, len, plan: None })),
    }
}

/// What the peer's `status` means for our message.
fn outcome(status: i32, received: u32) -> Outcome {
    if status < 0 {
        Outcome::Failed(Errno::new(status), Health::RemoteError)
    } else {
        Outcome::Done { received }
    }
}
