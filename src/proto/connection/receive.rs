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
    limits::SMALL_MTU,
    storage::Id,
    wire::{Body, Cookie, Descriptor, Done, Header, Kind, Message, Operation, Trailer},
    Area, BufferId, Cause, ConnOps, Errno, Health, MrState, Outcome, Violation,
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
        let trailer = message.trailer.filter(|_| self.landing.reads_trailers());
        let key_to_close = |sink: Descriptor| trailer.is_none().then_some(sink.key);
        let refund = match message.body {
            Body::Immediate(header, arrived) => {
                let len = Some(header.payload_len()).filter(|len| *len <= arrived);
                return self.queue_delivery(kind, header, buffer, Offer::Payload(len));
            }
            Body::PutReq(header, cookie) => {
                let len = header.payload_len();
                let slot = match trailer {
                    Some(Trailer::Slot(slot)) => Some(self.landing.landed(slot, len)?),
                    _ => None,
                };
                return self.queue_delivery(kind, header, buffer, Offer::Put(cookie, len, slot));
            }
            Body::GetReq(header, cookie, sink) => {
                let offer = Offer::Get(cookie, sink, key_to_close(sink));
                return self.queue_delivery(kind, header, buffer, offer);
            }
            Body::PutAck { source, cookie, sink } => {
                let reply =
                    Reply { kind: Kind::PutDone, cookie, buffer, sink_key: key_to_close(sink) };
                return Ok(self.put_accepted(ops, source, reply, sink, cx)?);
            }
            Body::PutNak(done) => {
                let id = self.offer_answered(kind, done.cookie)?;
                self.step(ops, id, Step::Ending(outcome(done.status, 0)), cx);
                Refund::ReplySlot
            }
            Body::PutDone(done) => {
                self.sink_filled(ops, buffer, kind, done, cx).map(|()| Refund::Credit)?
            }
            Body::GetDone(done) => {
                self.sink_filled(ops, buffer, kind, done, cx).map(|()| Refund::ReplySlot)?
            }
            Body::Noop => {
                if let Some(Trailer::Features(features)) = &message.trailer {
                    self.landing.hear(features);
                }
                self.credits.charge_noop()?
            }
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

    /// The PUT that `cookie` names. Its slot at the peer, if it had one, is free again.
    fn offer_answered(&mut self, kind: Kind, cookie: Cookie) -> Result<Id, Violation> {
        let (id, transfer) = self.awaiting(kind, cookie)?;
        if let Some(slot) = transfer.slot.take() {
            self.landing.answered(slot);
        }
        Ok(id)
    }

    fn put_accepted(
        &mut self,
        ops: &F,
        cookie: Cookie,
        reply: Reply,
        sink: Descriptor,
        cx: &Context,
    ) -> Result<(), Violation> {
        let id = self.offer_answered(Kind::PutAck, cookie)?;
        let transfer = self.transfers.get_mut(id).ok_or(Violation::UnknownCookie(Kind::PutAck))?;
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
        if let (Some(slot), Some(sink)) = (transfer.slot.take(), &mut transfer.message) {
            let outcome = match outcome {
                Outcome::Done { received } => copy_landed(ops, sink, Area::Own, slot, received),
                failed => failed,
            };
            self.landing.emptied(Area::Own, slot, cx.now);
            self.step(ops, id, Step::Ending(outcome), cx);
            return Ok(());
        }
        // Until its chain has completed, Soft-RoCE may run a registration again as it retransmits.
        let trusted = agreed && transfer.groups == 0;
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
        mut message: Option<F::Message>,
        cx: &Context,
    ) -> (Ended<F>, Result<(), Cause>) {
        let buffer = token.buffer;
        let len = message.as_ref().map(F::len);
        let mut ended = None;
        let (queue, step) = match token.offer {
            Offer::Payload(_) => {
                let ended = message.map(|message| token.without_connection(ops, message));
                return (ended, self.repost(ops, buffer, Refund::Credit));
            }
            Offer::Put(cookie, offered, slot) => {
                let reply = Reply { kind: Kind::PutNak, cookie, buffer, sink_key: None };
                let decline = |error| (TxQueue::Replies, Step::Replying(reply, error));
                let next = match len.unwrap_or(0) {
                    0 => decline(None),
                    len if len > offered => decline(Some(Errno::EMSGSIZE)),
                    _ => {
                        ended = self.take_payload(ops, &mut message, offered, slot, cx);
                        match ended {
                            Some((_, Outcome::Done { .. })) => decline(None),
                            Some((_, Outcome::Failed(errno, _))) => decline(Some(errno)),
                            None => (TxQueue::Sinks, Step::Accepting(reply)),
                        }
                    }
                };
                slot.into_iter().for_each(|slot| self.landing.emptied(Area::Lent, slot, cx.now));
                next
            }
            Offer::Get(cookie, sink, sink_key) => {
                let reply = Reply { kind: Kind::GetDone, cookie, buffer, sink_key };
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
                (ended, Ok(()))
            }
            Err(transfer) => (
                transfer.message.map(|message| (message, Outcome::local(Errno::ENOMEM))).or(ended),
                Err(Cause::INCONSISTENT),
            ),
        }
    }

    /// Fills and ends the sink of a PUT, if its payload is in a `slot` and the CPU can reach it.
    fn take_payload(
        &mut self,
        ops: &mut F,
        sink: &mut Option<F::Message>,
        offered: u32,
        slot: Option<u8>,
        cx: &Context,
    ) -> Ended<F> {
        sink.as_ref().filter(|sink| F::can_land(sink))?;
        let Some(slot) = slot else {
            self.landing.could_have_landed(offered, cx.now);
            return None;
        };
        self.carried_large[1] |= offered > SMALL_MTU;
        let mut sink = sink.take()?;
        let len = F::len(&sink);
        let outcome = copy_landed(ops, &mut sink, Area::Lent, slot, len);
        Some((sink, outcome))
    }
}

fn copy_landed<F: ConnOps>(
    ops: &mut F,
    sink: &mut F::Message,
    area: Area,
    slot: u8,
    received: u32,
) -> Outcome {
    ops.copy_landed(sink, area, slot, received)
        .map_or_else(Outcome::local, |()| Outcome::Done { received })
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
