// SPDX-License-Identifier: GPL-2.0

//! The work requests for each step of a transfer, for a NOOP, and for a landing area.

use super::{
    channel::Channel,
    context::Context,
    send_queue::{Group, Purpose},
    transfer::{Reply, Step, TransferKind, Writing},
};
use crate::{
    credits::Refund,
    plan::{self, Plan},
    storage::Id,
    wire::{
        Body, ByteOrder, Cookie, Fragment, Kind, Message, RemoteBuf, Trailer, IMMEDIATE_OFFSET,
        MAX_IMMEDIATE,
    },
    Area, Cause, ConnOps, Errno, Instant, MrState, Outcome, Role, Shortage,
};

/// What became of the transfer at the head of a queue.
pub(super) enum Progress {
    /// It leaves the queue, for this step.
    Left(Step),
    /// It stays at the head, with more to do.
    Stays(Step),
    /// It needs something from a pool.
    Starved,
}

/// What a sink is offered with.
type OpenSink = (Cookie, RemoteBuf, Option<Trailer>);

/// One group of work requests in the making.
pub(super) struct Post<'a, F: ConnOps> {
    channel: &'a mut Channel<F>,
    ops: &'a mut F,
    cx: &'a Context,
    group: Group,
    may_be_unsignalled: bool,
}

impl<'a, F: ConnOps> Post<'a, F> {
    pub(super) fn new(
        channel: &'a mut Channel<F>,
        ops: &'a mut F,
        purpose: Purpose,
        cx: &'a Context,
    ) -> Self {
        let group = Group { purpose, requests: 0, sends: 0, ends_chain: false, since: cx.now };
        Self { channel, ops, cx, group, may_be_unsignalled: false }
    }

    /// The resources, and the transfer's message and key.
    fn parts(&mut self) -> Result<(&mut F, &mut F::Message, &mut Option<MrState>), Cause> {
        let Purpose::Transfer(id) = self.group.purpose else { return Err(Cause::INCONSISTENT) };
        let transfer = self.channel.transfers.get_mut(id).ok_or(Cause::INCONSISTENT)?;
        Ok((self.ops, transfer.message.as_mut().ok_or(Cause::INCONSISTENT)?, &mut transfer.key))
    }

    /// Makes the transfer ready for the peer's answer, and returns the name for that.
    fn cookie(&mut self, id: Id, secret: u32, slot: Option<u8>) -> Result<Cookie, Cause> {
        let transfer = self.channel.transfers.get_mut(id).ok_or(Cause::INCONSISTENT)?;
        (transfer.secret, transfer.slot) = (secret, slot);
        Ok(transfer.cookie(id))
    }

    pub(super) fn advance(mut self, id: Id, step: Step) -> Result<Progress, Cause> {
        // A request of ours is signalled: whether it has arrived decides if LNet may send it again.
        self.may_be_unsignalled = matches!(step, Step::Accepting(_)) || self.parts().is_err();
        match step {
            Step::Queued(TransferKind::Immediate) => self.immediate(),
            Step::Queued(TransferKind::Put) => self.put_request(id),
            Step::Queued(TransferKind::Get) => self.get_request(id),
            Step::Accepting(refusal) => self.put_ack(id, refusal),
            Step::Writing(writing) => self.write(writing),
            Step::Replying(reply, error) => {
                self.reply(reply, error.map_or(0, Errno::get))?;
                Ok(Progress::Left(error.map_or(Step::Sending, failure)))
            }
            _ => Err(Cause::INCONSISTENT),
        }
    }

    fn immediate(mut self) -> Result<Progress, Cause> {
        let (ops, message, _) = self.parts()?;
        let len = F::len(message);
        let copied = match len {
            0..=MAX_IMMEDIATE => ops.copy_out(message, IMMEDIATE_OFFSET),
            _ => Err(Errno::EMSGSIZE),
        };
        if let Err(errno) = copied {
            return Ok(Progress::Left(failure(errno)));
        }
        let body = Body::Immediate(F::header(message), len);
        self.channel.credits.spend();
        self.send(body, None).map(|()| Progress::Left(Step::Sending))
    }

    /// Unless its payload goes along, this does not map the source: the peer may take long to match
    /// it, or may not want it.
    fn put_request(mut self, id: Id) -> Result<Progress, Cause> {
        let slot = match self.write_to_slot()? {
            Ok(slot) => slot,
            Err(Shortage::Later) => None,
            Err(Shortage::Never(errno)) => return Ok(Progress::Left(failure(errno))),
        };
        let body = Body::PutReq(F::header(self.parts()?.1), self.cookie(id, 0, slot)?);
        self.channel.credits.spend_on_request();
        self.send(body, slot.map(|slot| Trailer::Slot(slot.into())))?;
        Ok(Progress::Left(Step::Offered))
    }

    /// Writes the source to a slot that the peer has lent, if one is free and it takes no MR.
    fn write_to_slot(&mut self) -> Result<Result<Option<u8>, Shortage>, Cause> {
        let (len, max_sge) = (F::len(self.parts()?.1), self.channel.max_sge);
        if len == 0 || !self.channel.landing.can_borrow(len) {
            return Ok(Ok(None));
        }
        let (ops, message, _) = self.parts()?;
        let mapped = ops.map(message, Role::Source);
        if mapped.is_err() || plan::wants_mr(|index| F::segment(message, index), max_sge) {
            ops.unmap(message);
            return Ok(mapped.map(|()| None));
        }
        let (slot, to) = self.channel.landing.borrow(len).ok_or(Cause::INCONSISTENT)?;
        let mut plan = Plan::new(len);
        while !plan.is_finished() {
            self.next_write(&mut plan, to.key, |_, index| (index == 0).then_some(to.fragment))?;
        }
        Ok(Ok(Some(slot)))
    }

    fn get_request(mut self, id: Id) -> Result<Progress, Cause> {
        let (cookie, sink, trailer) = match self.open_sink(id, TransferKind::Get)? {
            Ok(opened) => opened,
            Err(Shortage::Later) => return Ok(Progress::Starved),
            Err(Shortage::Never(errno)) => return Ok(Progress::Left(failure(errno))),
        };
        let body = Body::GetReq(F::header(self.parts()?.1), cookie, sink);
        self.channel.credits.spend_on_request();
        self.send(body, trailer).map(|()| Progress::Left(Step::Open(Kind::GetDone)))
    }

    fn put_ack(mut self, id: Id, refusal: Reply) -> Result<Progress, Cause> {
        let (cookie, sink, trailer) = match self.open_sink(id, TransferKind::Put)? {
            Ok(opened) => opened,
            Err(shortage) => return Ok(stalled(shortage, refusal)),
        };
        // This buffer is for the PUT_DONE, so its credit goes back only after that.
        self.channel.repost(self.ops, refusal.buffer, Refund::Nothing)?;
        self.send(Body::PutAck { source: refusal.cookie, cookie, sink }, trailer)?;
        Ok(Progress::Left(Step::Open(Kind::PutDone)))
    }

    fn open_sink(
        &mut self,
        id: Id,
        kind: TransferKind,
    ) -> Result<Result<OpenSink, Shortage>, Cause> {
        if let Some((slot, sink)) = self.own_slot(kind)? {
            let trailer =
                self.channel.agreement.invalidates_remotely().then_some(Trailer::StaysOpen);
            return Ok(Ok((self.cookie(id, 0, Some(slot))?, sink, trailer)));
        }
        let (ops, message, _) = self.parts()?;
        let old = match ops.map(message, Role::Sink).and_then(|()| ops.attach_mr(message)) {
            Ok(old) => old,
            Err(shortage) => return Ok(Err(shortage)),
        };
        let key = self.register(old)?;
        let message = &*self.parts()?.1;
        let mut fragment = F::segment(message, 0).ok_or(Cause::INCONSISTENT)?;
        // The MR of a bounce buffer covers whole pages.
        fragment.len = fragment.len.min(F::len(message));
        let sink = RemoteBuf { key, fragment };
        let secret = self.ops.secret();
        Ok(Ok((self.cookie(id, secret, None)?, sink, None)))
    }

    fn own_slot(&mut self, kind: TransferKind) -> Result<Option<(u8, RemoteBuf)>, Cause> {
        let sink = self.parts()?.1;
        let len = F::can_land(sink).then(|| F::len(sink));
        Ok(len.and_then(|len| self.channel.landing.take_own(kind, len, self.cx.now)))
    }

    pub(super) fn open_area(mut self, area: Area) -> Result<(), Cause> {
        let whole = self.ops.open_area(area).map_err(Cause::of_post)?;
        self.channel.landing.registered(area, whole, self.cx.now);
        if whole.is_some() {
            self.count_request();
            self.finish()?;
        }
        Ok(())
    }

    pub(super) fn close_area(mut self, area: Area) -> Result<(), Cause> {
        self.ops.close_area(area).map_err(Cause::of_post)?;
        self.count_request();
        self.finish().map(drop)
    }

    pub(super) fn noop(self) -> Result<(), Cause> {
        self.channel.credits.spend_on_noop();
        let news = self.channel.landing.take_news();
        self.send(Body::Noop, news.map(Trailer::Features))
    }

    /// Stages a registration under a fresh key, after closing the region's last one.
    fn register(&mut self, old: MrState) -> Result<u32, Cause> {
        if let Some(key) = old.valid() {
            self.invalidate(key)?;
        }
        let (ops, message, state) = self.parts()?;
        let key = old.next();
        ops.add_reg_wr(message, key).map_err(Cause::of_post)?;
        *state = Some(MrState::Valid(key));
        self.count_request();
        Ok(key)
    }

    fn invalidate(&mut self, key: u32) -> Result<(), Cause> {
        let (ops, message, state) = self.parts()?;
        ops.add_inv_wr(message, key).map_err(Cause::of_post)?;
        *state = Some(MrState::Free(key));
        self.count_request();
        Ok(())
    }

    /// The pages go back to LNet only when the device has run this.
    pub(super) fn close_sink(mut self, id: Id) -> Result<(), Cause> {
        let transfer = self.channel.transfers.get_mut(id).ok_or(Cause::INCONSISTENT)?;
        let (Step::Closing(outcome), Some(MrState::Valid(key))) = (transfer.step, transfer.key)
        else {
            return Err(Cause::INCONSISTENT);
        };
        let cx = self.cx;
        let (ops, message, state) = self.parts()?;
        let (channel, ops) = if ops.invalidate_at_once(message).map_err(Cause::of_post)? {
            *state = Some(MrState::Free(key));
            (self.channel, self.ops)
        } else {
            self.invalidate(key)?;
            self.finish()?
        };
        channel.step(ops, id, Step::Ending(outcome), cx);
        Ok(())
    }

    /// Takes only half of the room, so that traffic keeps moving during a flush.
    pub(super) fn flush(mut self) -> Result<(), Cause> {
        let queue = &self.channel.send_queue;
        let room = (queue.free_requests() / 2).min(queue.room_in_chain());
        self.group.requests = self.ops.stage_flush(room).map_err(Cause::of_post)?;
        if self.group.requests > 0 {
            self.finish()?.0.flushing = true;
        }
        Ok(())
    }

    /// Stages as many writes as fit, and the reply if they were the last.
    fn write(mut self, mut writing: Writing) -> Result<Progress, Cause> {
        let Writing { reply, sink, len, .. } = writing;
        let mut plan = match writing.plan {
            Some(plan) => plan,
            None => match self.open_source()? {
                Ok(()) => Plan::new(len),
                Err(shortage) => return Ok(stalled(shortage, reply)),
            },
        };
        let queue = &self.channel.send_queue;
        let room_before_reply = queue.free_requests().min(queue.room_in_chain()).saturating_sub(1);
        while !plan.is_finished() && self.group.requests < room_before_reply {
            let fragments = |ops: &F, index| sink.fragment(ops.received(reply.buffer), index);
            self.next_write(&mut plan, sink.key, fragments)?;
        }
        if plan.is_finished() {
            self.reply(reply, len as i32)?;
            return Ok(Progress::Left(Step::Sending));
        }
        self.finish()?;
        writing.plan = Some(plan);
        Ok(Progress::Stays(Step::Writing(writing)))
    }

    fn next_write(
        &mut self,
        plan: &mut Plan,
        key: u32,
        fragments: impl Fn(&F, usize) -> Option<Fragment>,
    ) -> Result<(), Cause> {
        let max_sge = self.channel.max_sge;
        let (ops, message, _) = self.parts()?;
        let segments = |index| F::segment(message, index);
        let (from, to) = plan
            .next_write(segments, |index| fragments(ops, index), key, max_sge)
            .ok_or(Cause::INCONSISTENT)?;
        ops.add_write_wr(message, from, to).map_err(Cause::of_post)?;
        self.count_request();
        Ok(())
    }

    /// A source never waits for a region, or two nodes full of sinks would deadlock. Without one it
    /// is gathered segment by segment under the local DMA key.
    fn open_source(&mut self) -> Result<Result<(), Shortage>, Cause> {
        let max_sge = self.channel.max_sge;
        let (ops, message, key) = self.parts()?;
        let mapped = ops.map(message, Role::Source);
        if mapped.is_ok() && plan::wants_mr(|index| F::segment(message, index), max_sge) {
            if let Some(cached) = ops.attach_cached(message) {
                *key = Some(cached);
            } else if let Ok(old) = ops.attach_mr(message) {
                self.register(old)?;
            }
        }
        Ok(mapped)
    }

    fn reply(self, reply: Reply, status: i32) -> Result<(), Cause> {
        self.channel.repost(self.ops, reply.buffer, reply.refund())?;
        let invalidates = reply.sink_key.filter(|_| self.channel.agreement.invalidates_remotely());
        self.send_invalidating(reply.body(status), None, invalidates)
    }

    fn send(self, body: Body<RemoteBuf>, trailer: Option<Trailer>) -> Result<(), Cause> {
        self.send_invalidating(body, trailer, None)
    }

    /// Ends the group with a message, which hands back all that is owed.
    fn send_invalidating(
        mut self,
        body: Body<RemoteBuf>,
        trailer: Option<Trailer>,
        key: Option<u32>,
    ) -> Result<(), Cause> {
        let agreement = &self.channel.agreement;
        let message = Message {
            version: agreement.params.version,
            source: agreement.local,
            target: agreement.peer,
            credits: self.channel.credits.repay(),
            body,
            trailer,
        };
        let buffer = self.ops.send_buffer().map_err(Cause::of_post)?;
        let len =
            message.emit(buffer, ByteOrder::NATIVE, self.cx.checksum).ok_or(Cause::INCONSISTENT)?;
        self.ops.add_send_wr(len, key).map_err(Cause::of_post)?;
        self.count_request();
        self.group.sends = 1;
        (self.channel.last_sent, self.channel.probe_at) = (self.cx.now, Instant::NEVER);
        self.channel.expects_traffic = !matches!(self.group.purpose, Purpose::Noop);
        self.finish().map(drop)
    }

    fn count_request(&mut self) {
        self.group.requests = self.group.requests.saturating_add(1);
    }

    /// Books the group. It is posted with whatever else is staged.
    fn finish(self) -> Result<(&'a mut Channel<F>, &'a mut F), Cause> {
        let Self { channel, ops, group, may_be_unsignalled, .. } = self;
        let goes_alone = channel.send_queue.takes_next_alone();
        // A lone send names neither the message's pages nor its MR.
        if may_be_unsignalled && group.requests == 1 && channel.send_queue.takes_unsignalled() {
            channel.send_queue.add_unsignalled()?;
        } else {
            if let Purpose::Transfer(id) = group.purpose {
                let transfer = channel.transfers.get_mut(id).ok_or(Cause::INCONSISTENT)?;
                transfer.groups = transfer.groups.saturating_add(1);
            }
            channel.send_queue.add(group)?;
        }
        if goes_alone {
            channel.post(ops)?;
        }
        Ok((channel, ops))
    }
}

fn failure(errno: Errno) -> Step {
    Step::Ending(Outcome::local(errno))
}

/// The peer is waiting, so it is told of a failure.
fn stalled(shortage: Shortage, reply: Reply) -> Progress {
    match shortage {
        Shortage::Later => Progress::Starved,
        Shortage::Never(errno) => Progress::Stays(Step::Replying(reply, Some(errno))),
    }
}
