// SPDX-License-Identifier: GPL-2.0

//! The C driver on one established connection: credits and transfers.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
};

use proto::{
    wire::{Fragment, Header, RemoteBuf},
    Errno, Health, Instant, Outcome, Role, Seconds, TransferKind,
};

use super::{
    release::{Mark, Registration},
    wire, Setup,
};
use crate::{
    cluster::{Env, SocketId},
    raw::{field, kind::*, Encoder},
    report::note,
    verbs::{Nic, QueuePair, Segments, Shared, Work},
    Layout, Message,
};

const KEEPALIVE: Seconds = Seconds(100);
pub(super) const CONCURRENT_SENDS: usize = 8;
const ENODATA: i32 = -61;

/// Why C would close the connection, or crash. This driver must never give it cause.
pub(super) type Complaint = &'static str;

/// One LNet message, or a reply that has none.
struct Operation {
    message: Option<Message>,
    /// Its mapping, and its region if it has one.
    memory: Option<(Segments, Option<u32>)>,
    awaits: Option<u8>,
    /// Its sends that have not completed.
    sends: u32,
    outcome: Outcome,
    deadline: Instant,
}

/// A message and the writes before it.
struct Transmission {
    cookie: Option<u64>,
    kind: u8,
    body: Vec<u8>,
    writes: Vec<Work>,
}

pub(super) struct Channel {
    pub(super) encoder: Encoder,
    pub(super) depth: u8,
    pub(super) credits: u8,
    pub(super) owed: u8,
    /// Whether each transfer's last write is made again after its end.
    pub(super) writes_late: bool,
    id: SocketId,
    setup: Setup,
    fragments: u16,
    nic: Shared<Nic>,
    queue_pair: Shared<QueuePair>,
    reply_slots: u8,
    requests: VecDeque<Transmission>,
    credited: VecDeque<Transmission>,
    free: VecDeque<Transmission>,
    /// Each posted transmission's cookie, and the write to repeat.
    posted: VecDeque<(Option<u64>, Option<Work>)>,
    operations: BTreeMap<u64, Operation>,
    next_cookie: u64,
    last_sent: Instant,
}

fn cookie_at(message: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(message[at..at + 8].try_into().unwrap())
}

impl Channel {
    pub(super) fn new(
        id: SocketId,
        setup: Setup,
        encoder: Encoder,
        (depth, fragments): (u8, u16),
        (nic, queue_pair): (&Shared<Nic>, &Shared<QueuePair>),
        now: Instant,
    ) -> Self {
        Self {
            encoder,
            depth,
            credits: depth,
            owed: 0,
            writes_late: false,
            id,
            setup,
            fragments,
            nic: nic.clone(),
            queue_pair: queue_pair.clone(),
            reply_slots: depth,
            requests: VecDeque::new(),
            credited: VecDeque::new(),
            free: VecDeque::new(),
            posted: VecDeque::new(),
            operations: BTreeMap::new(),
            next_cookie: 0,
            last_sent: now,
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.operations.is_empty() && self.posted.is_empty()
    }

    pub(super) fn is_overdue(&self, now: Instant) -> bool {
        self.operations.values().any(|operation| now >= operation.deadline)
    }

    fn begin(&mut self, message: Option<Message>, awaits: Option<u8>, now: Instant) -> u64 {
        let (outcome, deadline) = (Outcome::SENT, now.after(Seconds(self.setup.release.timeout)));
        let operation = Operation { message, memory: None, awaits, sends: 0, outcome, deadline };
        self.operations.insert(self.next_cookie, operation);
        self.next_cookie += 1;
        self.next_cookie - 1
    }

    fn operation(&mut self, cookie: u64) -> &mut Operation {
        self.operations.get_mut(&cookie).expect("it has not ended")
    }

    fn queue(&mut self, cookie: u64, kind: u8, body: &[&[u8]], writes: Vec<Work>) {
        self.operation(cookie).sends += 1;
        let line = match kind {
            PUT_REQ | GET_REQ => &mut self.requests,
            IMMEDIATE => &mut self.credited,
            _ => &mut self.free,
        };
        line.push_back(Transmission { cookie: Some(cookie), kind, body: body.concat(), writes });
    }

    fn queue_done(&mut self, cookie: u64, kind: u8, theirs: &[u8], status: i32, writes: Vec<Work>) {
        self.queue(cookie, kind, &[&self.encoder.done(kind, theirs, status)[48..]], writes);
    }

    /// Maps and registers an operation's buffer, and returns its key and fragments.
    fn expose(&mut self, cookie: u64) -> (u32, Vec<Fragment>) {
        let (release, limit, nic) = (self.setup.release, self.fragments, self.nic.clone());
        let (nic, operation) = (&mut *nic.borrow_mut(), self.operation(cookie));
        let message = operation.message.as_ref().expect("it has a buffer");
        let (len, is_sink) = (message.len(), message.role == Role::Sink);
        let pieces = match message.layout {
            Layout::Gaps(piece) if is_sink && len.div_ceil(piece) <= limit.into() => Some(piece),
            _ => None,
        };
        let runs = nic.map(message, Layout::Gaps(pieces.unwrap_or(release.page)));
        if release.registration == Registration::Global {
            operation.memory = Some((runs.clone(), None));
            return (Nic::DMA_KEY, runs.to_vec());
        }
        let fmr = release.registration == Registration::Fmr;
        let (key, base) = (nic.create_mr(), if fmr { 0 } else { runs[0].address });
        nic.load(key, base, &runs);
        nic.register(key, is_sink).expect("a new region is free");
        let fragments = match pieces.filter(|_| fmr) {
            Some(piece) => (0..)
                .zip(runs.iter())
                .map(|(index, run)| Fragment { address: index * u64::from(piece), len: run.len })
                .collect(),
            None => vec![Fragment { address: base, len }],
        };
        operation.memory = Some((runs, Some(key)));
        (key, fragments)
    }

    fn describe_sink(&mut self, cookie: u64) -> Vec<u8> {
        let (key, fragments) = self.expose(cookie);
        self.encoder.descriptor(key, &fragments)
    }

    /// The writes that put the first `len` bytes of a source into the sink of `request`.
    fn plan(&mut self, cookie: u64, len: u32, request: &[u8]) -> Result<Vec<Work>, Complaint> {
        let (remote_key, sink) = wire::descriptor(request).expect("it has a descriptor");
        let (key, source) = self.expose(cookie);
        let [mut source, mut sink] = [source, sink].map(VecDeque::from);
        let (mut left, mut writes) = (len, Vec::new());
        while left > 0 {
            let (Some(from), Some(to)) = (source.front(), sink.front()) else {
                return Err("the sink does not fit the source");
            };
            let len = left.min(from.len).min(to.len);
            writes.push(Work::Write(
                vec![RemoteBuf { key, fragment: Fragment { len, ..*from } }],
                RemoteBuf { key: remote_key, fragment: Fragment { len, ..*to } },
            ));
            for side in [&mut source, &mut sink] {
                side[0] =
                    Fragment { address: side[0].address + u64::from(len), len: side[0].len - len };
                if side[0].len == 0 {
                    side.pop_front();
                }
            }
            left -= len;
        }
        if writes.len() > self.fragments.into() {
            return Err("the transfer needs more writes than the fragments agreed");
        }
        Ok(writes)
    }

    pub(super) fn send(&mut self, message: Message, kind: TransferKind, now: Instant) {
        let (header, name) = (message.header.0, self.next_cookie.to_le_bytes());
        match kind {
            TransferKind::Immediate => {
                let payload = message.pages.bytes.borrow().clone();
                let cookie = self.begin(Some(message), None, now);
                self.queue(cookie, IMMEDIATE, &[&header, &payload], vec![]);
            }
            TransferKind::Put => {
                let cookie = self.begin(Some(message), Some(PUT_ACK), now);
                self.queue(cookie, PUT_REQ, &[&header, &name], vec![]);
            }
            TransferKind::Get => {
                let cookie = self.begin(Some(message), Some(GET_DONE), now);
                let sink = self.describe_sink(cookie);
                self.queue(cookie, GET_REQ, &[&header, &name, &sink], vec![]);
            }
        }
    }

    fn repost(&mut self, owes: bool) -> Result<(), Complaint> {
        self.queue_pair.borrow_mut().post_receive(0).expect("there is room for each buffer");
        self.owed += u8::from(owes);
        (self.owed <= self.depth).then_some(()).ok_or("it overspends its credits")
    }

    /// Handles a message, and returns it if it is for LNet.
    pub(super) fn receive<'a>(
        &mut self,
        env: &mut Env<'_>,
        bytes: &'a [u8],
    ) -> Result<Option<&'a [u8]>, Complaint> {
        let release = self.setup.release;
        let message = wire::check(bytes, release.signed_char, release.descriptor_limit)?;
        if !wire::is_between(message, self.encoder.target, self.encoder.source) {
            return Err("it is misaddressed");
        }
        if !wire::trailer(message).is_empty() {
            return Err("it has bytes that no release sends");
        }
        let credits = self.credits.checked_add(message[7]).filter(|sum| *sum <= self.depth);
        self.credits = credits.ok_or("it invents credits")?;
        match message[6] {
            IMMEDIATE | PUT_REQ | GET_REQ => return Ok(Some(message)),
            NOOP => self.repost(release.version == 0x11)?,
            PUT_ACK | PUT_NAK | PUT_DONE | GET_DONE => {
                self.answered(env, message)?;
                self.reply_slots += u8::from(message[6] != PUT_DONE);
                self.repost(message[6] == PUT_DONE)?;
            }
            _ => return Err("it is a handshake"),
        }
        Ok(None)
    }

    fn answered(&mut self, env: &mut Env<'_>, message: &[u8]) -> Result<(), Complaint> {
        let (kind, cookie) = (message[6], cookie_at(message, 48));
        let awaited = Some(if kind == PUT_NAK { PUT_ACK } else { kind });
        let operation = self.operations.get_mut(&cookie).filter(|found| found.awaits == awaited);
        let operation = operation.ok_or("its cookie names nothing")?;
        operation.awaits = None;
        let capacity = operation.message.as_ref().map_or(0, Message::len);
        if let Some((_, sink)) = wire::descriptor(message) {
            operation.deadline = env.net.clock().after(Seconds(self.setup.release.timeout));
            let len = sink.iter().map(|fragment| fragment.len).sum();
            let writes = self.plan(cookie, len, message)?;
            self.queue_done(cookie, PUT_DONE, &message[56..64], len as i32, writes);
            return Ok(());
        }
        operation.outcome = match (kind, field(message, 56, 4) as i32) {
            (_, status @ ..0) => Outcome::Failed(Errno::new(status), Health::RemoteError),
            (GET_DONE, len) if len as u32 > capacity => return Err("it overfills the sink"),
            (GET_DONE, len) => Outcome::Done { received: len as u32 },
            (PUT_DONE, _) => Outcome::Done { received: capacity },
            _ => Outcome::SENT,
        };
        self.end_if_done(env, cookie);
        Ok(())
    }

    /// Gives LNet a message that [`receive`](Self::receive) returned, and acts on its answer.
    pub(super) fn deliver(&mut self, env: &mut Env<'_>, request: &[u8]) -> Result<(), Complaint> {
        let (header, now) = (Header(request[48..120].try_into().unwrap()), env.net.clock());
        let kind = match request[6] {
            IMMEDIATE => TransferKind::Immediate,
            PUT_REQ => TransferKind::Put,
            _ => TransferKind::Get,
        };
        let message = env.host.answer(&header, kind, now);
        let len = message.as_ref().map(Message::len);
        let theirs = request.get(120..128).unwrap_or_default();
        match (kind, len) {
            (TransferKind::Immediate, _) => {
                if let Some(message) = message {
                    let received = message.len();
                    let payload = request.get(120..120 + received as usize).ok_or("it is short")?;
                    message.pages.bytes.borrow_mut().copy_from_slice(payload);
                    env.host.finalize(message, Outcome::Done { received }, now);
                }
            }
            (TransferKind::Put, Some(1..)) => {
                let cookie = self.begin(message, Some(PUT_DONE), now);
                let sink = self.describe_sink(cookie);
                self.queue(cookie, PUT_ACK, &[theirs, &cookie.to_le_bytes(), &sink], vec![]);
                return self.repost(false);
            }
            (TransferKind::Put, _) => {
                let cookie = self.begin(message, None, now);
                self.queue_done(cookie, PUT_NAK, theirs, 0, vec![]);
            }
            (TransferKind::Get, _) => {
                let cookie = self.begin(message, None, now);
                let writes = match len {
                    Some(len @ 1..) => self.plan(cookie, len, request)?,
                    _ => vec![],
                };
                let status = len.map_or(ENODATA, |len| len as i32);
                self.queue_done(cookie, GET_DONE, theirs, status, writes);
            }
        }
        self.repost(true)
    }

    fn high_water(&self) -> u8 {
        let (depth, Setup { release, high_water, .. }) = (self.depth, self.setup);
        match release.mark {
            _ if release.version == 0x11 => 7,
            Mark::Fixed => high_water,
            Mark::Capped => high_water.min(depth - 1),
            Mark::Scaled => {
                (u32::from(depth) * u32::from(high_water) / u32::from(self.setup.depth)) as u8
            }
        }
    }

    fn next_transmission(&mut self, now: Instant) -> Option<Transmission> {
        let version_1 = self.setup.release.version == 0x11;
        if let Some(reply) = self.free.pop_front() {
            return Some(reply);
        }
        if self.credits > version_1.into() && !self.credited.is_empty() {
            self.credits -= 1;
            return self.credited.pop_front();
        }
        let due = self.owed >= self.high_water() || now >= self.last_sent.after(KEEPALIVE);
        let allowed = if version_1 {
            self.credits > 1 || (self.credits == 1 && self.owed > 0)
        } else {
            self.posted.iter().filter(|(cookie, _)| cookie.is_none()).count() < 2
        };
        (due && allowed).then(|| {
            self.credits -= u8::from(version_1);
            Transmission { cookie: None, kind: NOOP, body: vec![], writes: vec![] }
        })
    }

    fn post(&mut self, work: Work, signalled: bool) {
        note!("#{}: posts {work}", self.id);
        self.queue_pair.borrow_mut().post_send(work, signalled).expect("the queue is large enough");
    }

    /// Posts whatever can go.
    pub(super) fn transmit(&mut self, now: Instant) {
        let admitted = self.requests.len().min(self.reply_slots.into());
        self.reply_slots -= admitted as u8;
        self.credited.extend(self.requests.drain(..admitted));
        while self.posted.len() < CONCURRENT_SENDS {
            let Some(Transmission { cookie, kind, body, writes }) = self.next_transmission(now)
            else {
                return;
            };
            self.posted.push_back((cookie, writes.last().filter(|_| self.writes_late).cloned()));
            writes.into_iter().for_each(|write| self.post(write, false));
            let encoder = Encoder { credits: mem::take(&mut self.owed), ..self.encoder };
            self.post(Work::Send(self.setup.signed(encoder.message(kind, &[&body])), None), true);
            self.last_sent = now;
        }
    }

    /// The oldest transmission has completed.
    pub(super) fn sent(&mut self, env: &mut Env<'_>) {
        match self.posted.pop_front().expect("only what was posted completes") {
            (cookie, Some(late)) => {
                self.posted.push_back((cookie, None));
                self.post(late, true);
            }
            (Some(cookie), None) => {
                self.operation(cookie).sends -= 1;
                self.end_if_done(env, cookie);
            }
            (None, None) => {}
        }
    }

    fn end_if_done(&mut self, env: &mut Env<'_>, cookie: u64) {
        if let Operation { awaits: None, sends: 0, .. } = self.operation(cookie) {
            let operation = self.operations.remove(&cookie).expect("it was just seen");
            self.end(env, operation);
        }
    }

    fn end(&self, env: &mut Env<'_>, Operation { message, memory, outcome, .. }: Operation) {
        if let Some((runs, region)) = memory {
            let mut nic = self.nic.borrow_mut();
            region.inspect(|key| nic.destroy_mr(*key));
            nic.unmap(&runs);
        }
        if let Some(message) = message {
            env.host.finalize(message, outcome, env.net.clock());
        }
    }

    /// Fails all that is on it. The queue pair must be gone.
    pub(super) fn abort(mut self, env: &mut Env<'_>) {
        let outcome = Outcome::Failed(Errno::ECONNABORTED, Health::Blameless);
        for operation in mem::take(&mut self.operations).into_values() {
            self.end(env, Operation { outcome, ..operation });
        }
    }
}
