// SPDX-License-Identifier: GPL-2.0

//! One connection under any events, against a peer that may say anything.

use proto::{
    wire::{ByteOrder, Fragment, RemoteBuf, Version},
    Cause, CmEvent, Errno, FmrPolicy, Outcome, Stage, TransferKind, WcStatus,
};

use crate::{
    allow_allocations,
    lustre::wire,
    raw::{field, kind::*, Encoder, FEATURES, INVITATION},
    verbs::{Queue, Remote, Response},
    Call, Config, End, Job, Layout, Profile, Tag, A, B,
};

/// More steps than a connection needs without new input.
const LIVELOCK: usize = 20_000;

/// How far a run came.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reach {
    /// Whether the connection was established.
    pub established: bool,
    /// How many of its own jobs succeeded.
    pub successes: usize,
    /// How many RDMA writes it made.
    pub writes: usize,
    /// How many of its regions the peer invalidated.
    pub remote_invalidations: usize,
    /// How many payloads it wrote to the peer's slots, and how many of its own slots it named.
    pub slots: [usize; 2],
}

/// The input, read as choices. Past its end every choice is the first.
struct Input<'a>(&'a [u8]);

impl Input<'_> {
    fn byte(&mut self) -> u8 {
        let (first, rest) = self.0.split_first().unwrap_or((&0, &[]));
        self.0 = rest;
        *first
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[usize::from(self.byte()) % choices.len()]
    }

    fn rarely(&mut self) -> bool {
        self.byte() >= 248
    }

    fn len(&mut self) -> u32 {
        let any = u32::from(self.byte()) * 151;
        self.pick(&[5000, 8, 0, 3976, 3977, 32_768, any, any])
    }

    fn job(&mut self) -> Job {
        let (kind, len) = (
            self.pick(&[TransferKind::Put, TransferKind::Get, TransferKind::Immediate]),
            self.len(),
        );
        let other = Some(self.len());
        Job { kind, len, matched: self.pick(&[Some(len), Some(len), Some(len), other, None]) }
    }

    /// Now and then, changes a byte or the length.
    fn damage(&mut self, mut message: Vec<u8>) -> Vec<u8> {
        while self.rarely() && !message.is_empty() {
            let at = usize::from(self.byte()) % message.len();
            match self.byte() {
                0 => message.truncate(at),
                bits => message[at] ^= bits,
            }
        }
        message
    }
}

/// The peer's memory of the exchange.
#[derive(Default)]
struct Adversary {
    /// The requests and PUT_ACKs that it has received and not answered.
    unanswered: Vec<Vec<u8>>,
    /// Every fragment that it has offered.
    offered: Vec<RemoteBuf>,
    /// The credits that it could honestly return.
    owed: u8,
    writes: usize,
    /// The keys of all the sinks that it has been shown.
    keys: Vec<u32>,
    /// Whether it has kept a message to answer it twice, by when its key is stale.
    repeats: bool,
    /// Whether the other end reads trailers, which damage can make of any message's last bytes.
    is_read: bool,
    /// The serial in the last features that it has received.
    heard: u32,
    /// See [`Reach::slots`].
    slots: [usize; 2],
}

impl Remote for Adversary {
    fn on_write(&mut self, to: RemoteBuf, _: &[u8]) -> Response {
        let within = |RemoteBuf { key, fragment }: &RemoteBuf| {
            let start = to.fragment.address.wrapping_sub(fragment.address);
            *key == to.key && start.saturating_add(to.fragment.len.into()) <= fragment.len.into()
        };
        assert!(self.offered.iter().rev().any(within), "wrote where the peer did not ask: {to:x?}");
        self.writes += 1;
        Response::Ack
    }

    fn on_send(&mut self, bytes: &[u8], invalidates: Option<u32>) -> Response {
        let ends_a_transfer = matches!(bytes[6], PUT_DONE | GET_DONE);
        // The invitation is read from the message, since the greeting may have been damaged.
        let agreed = [24, 40].iter().all(|at| field(bytes, *at, 8) >> 40 == INVITATION);
        let excused = self.is_read && invalidates.is_none();
        assert!(excused || invalidates.is_some() == (agreed && ends_a_transfer), "{bytes:02x?}");
        if !wire::trailer(bytes).is_empty() {
            assert!(self.is_read && field(bytes, 40, 8) >> 41 == INVITATION >> 1, "{bytes:02x?}");
            match bytes[6] {
                NOOP => self.heard = field(bytes, 56, 4) as u32,
                kind => self.slots[usize::from(kind != PUT_REQ)] += 1,
            }
        }
        let offered = |key| self.offered.iter().any(|window| window.key == key);
        assert!(invalidates.is_none_or(offered), "invalidated a key that the peer did not offer");
        assert_eq!(wire::check(bytes, false, 1).map(<[u8]>::len), Ok(bytes.len()));
        if matches!(bytes[6], PUT_REQ | GET_REQ | PUT_ACK) {
            self.unanswered.push(bytes.to_vec());
            self.keys.extend(wire::descriptor(bytes).map(|(key, _)| key));
        }
        self.owed =
            self.owed.saturating_add(matches!(bytes[6], IMMEDIATE | PUT_REQ | GET_REQ).into());
        Response::Ack
    }
}

/// The key and the slots that a checked message lends, if it is a NOOP with features.
fn lent(message: &[u8]) -> Option<(u32, Vec<Fragment>)> {
    let word = |at| field(message, at, 4);
    (message[6] == NOOP && message.len() >= 84 && word(48) == FEATURES.into()).then(|| {
        let address = |slot: u64| field(message, 76, 8).wrapping_add(slot * word(68));
        let slot = |slot| Fragment { address: address(slot), len: word(68) as u32 };
        (word(72) as u32, (0..word(64).min(32)).map(slot).collect())
    })
}

struct Run<'a> {
    input: Input<'a>,
    end: End,
    encoder: Encoder,
    peer: Adversary,
    /// What the peer accepts with, if this end connects.
    acceptance: Vec<u8>,
    tags: Vec<Tag>,
}

/// Drives a connection as `bytes` say, closes it, and checks that everything comes back.
pub fn connection(bytes: &[u8]) -> Reach {
    let mut run = Run::new(Input(bytes));
    while !run.input.0.is_empty() {
        run.step();
    }
    allow_allocations(u64::MAX);
    run.end.core.close(Cause::Requested);
    run.settle();
    while run.end.unpark(0) {}
    run.end.check_idle();
    assert!(run.end.cause.is_some_and(|cause| !cause.to_string().is_empty()), "it never closed");
    assert_eq!(run.end.ops().nic().census()[..2], [0, 0], "a queue pair or a mapping leaked");
    let succeeded = |tag: &&Tag| matches!(run.end.outcome(**tag), Some(Outcome::Done { .. }));
    let successes = run.tags.iter().filter(succeeded).count();
    let (established, writes) = (run.end.agreement.is_some(), run.peer.writes);
    let remote_invalidations = run.end.ops().nic().remote_invalidations;
    Reach { established, successes, writes, remote_invalidations, slots: run.peer.slots }
}

impl<'a> Run<'a> {
    fn new(mut input: Input<'a>) -> Self {
        let version = input.pick(&[Version::V2, Version::V2, Version::V2, Version::V1]);
        let depth = if version == Version::V1 { 8 } else { input.pick(&[8, 1, 2, 3]) };
        let mut config =
            Config { version, profile: input.pick(&Profile::ALL), ..Config::depth(depth) };
        config.settings.concurrent_sends = input.pick(&[8, 1, 2]);
        config.profile.real_limit = input.rarely().then(|| input.pick(&[5, 9, 15]));
        (config.cx.max_sge, config.cx.checksum) = (input.pick(&[2, 1, 30]), input.rarely());
        config.fmr =
            input.pick(&[None, Some(FmrPolicy { size: 3, flush_trigger: 2, caches: true })]);

        let connects = input.pick(&[false, true]);
        let (theirs, ours) = if connects { (B, A) } else { (A, B) };
        config.invites = input.pick(&[true, true, false]);
        config.landing_areas = input.pick(&[0, 2]);
        let source =
            Config { invites: input.pick(&[true, true, false]), ..config }.endpoint(theirs);
        let target = config.endpoint(ours);
        let order = input.pick(&[ByteOrder::Little, ByteOrder::Big]);
        let encoder = Encoder { order, version: version as u16, ..Encoder::new(source, target) };
        let flags = input.byte();
        let private_data = |kind| {
            Encoder { credits: flags, ..encoder }.private_data(kind, depth.into(), 256, 4096)
        };
        let mut end = if connects {
            End::active(config)
        } else {
            End::passive(config, &private_data(CONNREQ)).0
        };
        end.distrust_peer();
        let acceptance = input.damage(private_data(CONNACK));
        if input.pick(&[true, true, true, false]) {
            end.request();
            end.event(CmEvent::Established(&acceptance));
            end.work();
        }
        let peer = Adversary { is_read: config.landing_areas > 0, ..Adversary::default() };
        let mut run = Self { input, end, encoder, peer, acceptance, tags: Vec::new() };
        if run.peer.is_read {
            run.features();
        }
        run
    }

    fn settle(&mut self) {
        let Self { end, peer, .. } = self;
        let mut step =
            || end.poll(Queue::Receive) || end.work() || end.execute(peer) || end.poll(Queue::Send);
        assert!((0..LIVELOCK).any(|_| !step()), "the connection never goes quiet");
    }

    fn step(&mut self) {
        let Self { input, end, peer, .. } = self;
        match input.byte() {
            0..30 => self.tags.push(end.send(input.job())),
            30..55 => self.request(),
            55..95 => self.answer(),
            95..100 => self.say(|encoder| encoder.message(NOOP, &[])),
            100..105 => self.features(),
            105..135 => self.settle(),
            135..160 => _ = end.execute(peer),
            160..180 => _ = end.poll(Queue::Send),
            180..205 => _ = end.poll(Queue::Receive),
            205..213 => _ = end.work(),
            213..217 => end.parking = !end.parking,
            217..226 => _ = end.unpark(input.pick(&[0, 1, 2])),
            226..232 => {
                let size = u32::from(input.byte()) * 16;
                end.layout = input.pick(&[
                    Layout::Pages(size),
                    Layout::Gaps(300 + size),
                    Layout::Contiguous,
                ]);
            }
            232..238 => {
                end.ops().mr_limit = input.pick(&[None, None, Some(0), Some(1)]);
                end.ops().no_tables = input.pick(&[false, false, true]);
                end.core.resume(&end.cx);
            }
            238..244 => end.cx.now.0 += input.pick(&[1, 1000, 5000, 25_000, 100_000]),
            244..247 => self.write(),
            247..252 => self.event(),
            252.. => self.mishap(),
        }
    }

    fn say(&mut self, write: impl FnOnce(Encoder) -> Vec<u8>) {
        self.say_invalidating(None, write);
    }

    /// Now and then it names an old key, another sink's, or any.
    fn say_invalidating(&mut self, mut key: Option<u32>, write: impl FnOnce(Encoder) -> Vec<u8>) {
        if self.input.rarely() && self.input.pick(&[false, true]) {
            let any = u32::from_le_bytes([self.input.byte(), self.input.byte() % 8, 0, 0]);
            key = Some(self.input.pick(&[&self.peer.keys[..], &[any]].concat()));
            self.end.ops().platform.conditions().peer_abuses_keys = true;
        }
        let credits = if self.input.rarely() {
            self.input.byte()
        } else {
            std::mem::take(&mut self.peer.owed)
        };
        let mut message = self.input.damage(write(Encoder { credits, ..self.encoder }));
        message.truncate(4096);
        let checked =
            wire::check(&message, false, 257).or_else(|_| wire::check(&message, true, 257));
        if let Some((key, fragments)) =
            checked.ok().and_then(|it| wire::descriptor(it).or(lent(it)))
        {
            self.peer
                .offered
                .extend(fragments.into_iter().map(|fragment| RemoteBuf { key, fragment }));
        }
        if let Some(queue_pair) = self.end.ops().queue_pair() {
            queue_pair.borrow_mut().on_send(&message, key);
        }
    }

    /// Lends slots or takes them back, and perhaps agrees that the other end has taken back its own.
    fn features(&mut self) {
        let input = &mut self.input;
        let (count, size) =
            (input.pick(&[8, 8, 1, 0, u32::MAX]), input.pick(&[20_480, 5000, u32::MAX]));
        let (bits, heard) = (input.pick(&[1, 1, u32::MAX, 2]), input.pick(&[self.peer.heard, 0]));
        let words = [bits, input.byte().into(), heard, count, size, 0x77];
        let address = input.pick(&[0x4000_0000, u64::MAX - 100]);
        self.say(|encoder| encoder.features(words, address));
    }

    /// A descriptor of about `len` bytes, and now and then a trailer.
    fn sink(&mut self, len: u32) -> Vec<u8> {
        let count = if self.input.rarely() { 257 } else { self.input.pick(&[1, 1, 2, 7, 40]) };
        let base = self.input.pick(&[0, 0x1234_5678, u64::MAX - 100]);
        let fragment = |index: u32| Fragment {
            address: base.wrapping_add(u64::from(index) << 20),
            len: len / count + if index == 0 { len % count } else { 0 },
        };
        let fragments: Vec<_> = (0..count).map(fragment).collect();
        let flags = self.input.pick(&[None, None, Some(1), Some(2)]);
        let flags = flags.map_or(Vec::new(), |flags| self.encoder.word(flags));
        [self.encoder.descriptor(self.input.byte().into(), &fragments), flags].concat()
    }

    fn request(&mut self) {
        let (job, cookie) = (self.input.job(), [self.input.byte(); 8]);
        let (kind, rest) = match job.kind {
            TransferKind::Immediate => (IMMEDIATE, vec![0; job.len.min(3976) as usize]),
            TransferKind::Put => {
                let names_slot = self.input.rarely() || self.peer.heard > 0;
                let slot = names_slot.then(|| self.encoder.word((self.input.byte() % 9).into()));
                (PUT_REQ, [&cookie[..], &slot.unwrap_or_default()].concat())
            }
            TransferKind::Get => (GET_REQ, [&cookie[..], &self.sink(job.len)].concat()),
        };
        self.say(|encoder| encoder.request(kind, job.header(0), &rest));
    }

    /// One of the messages that await an answer. Now and then it is kept, to be answered twice.
    fn take_unanswered(&mut self) -> Option<Vec<u8>> {
        let index = usize::from(self.input.byte()).checked_rem(self.peer.unanswered.len())?;
        let message = self.peer.unanswered[index].clone();
        if self.input.rarely() {
            self.peer.repeats = true;
        } else {
            self.peer.unanswered.remove(index);
        }
        Some(message)
    }

    fn answer(&mut self) {
        let Some(asked) = self.take_unanswered() else { return };
        let (cookie, mut kind, len) = match asked[6] {
            PUT_REQ => {
                let len = u32::from_le_bytes(asked[76..80].try_into().unwrap());
                (&asked[120..128], self.input.pick(&[PUT_ACK, PUT_ACK, PUT_NAK]), len)
            }
            GET_REQ => (&asked[120..128], GET_DONE, field(&asked, 136, 4) as u32),
            _ => (&asked[56..64], PUT_DONE, field(&asked, 72, 4) as u32),
        };
        if self.input.rarely() {
            kind = self.input.pick(&[PUT_ACK, PUT_NAK, PUT_DONE, GET_DONE]);
        }
        let len =
            if self.input.rarely() { len + 1 } else { self.input.pick(&[len, len, len / 3, 0]) };
        if kind == PUT_ACK {
            let sink = self.sink(len);
            self.say(|encoder| encoder.message(PUT_ACK, &[cookie, &[7; 8], &sink]));
        } else {
            let status = self.input.pick(&[len as i32, len as i32, len as i32, -12, i32::MIN]);
            let key = wire::descriptor(&asked).map(|(key, _)| key);
            let key = self.input.pick(&[key, None]);
            // Only the key of a landing area is shown twice.
            let shown = self.peer.keys.iter().filter(|shown| Some(**shown) == key).count();
            self.end.ops().platform.conditions().peer_abuses_keys |=
                shown > 1 || (key.is_some() && self.peer.repeats);
            self.say_invalidating(key, |encoder| encoder.done(kind, cookie, status));
            if self.input.pick(&[false, false, true]) {
                while self.end.poll(Queue::Receive) {}
                self.end.queue_pair().borrow_mut().retransmit();
            }
        }
    }

    /// Writes to a sink, and ends its exchange or not. The key may thus be used again too late.
    fn write(&mut self) {
        let Some(asked) = self.peer.unanswered.last().cloned() else { return };
        let Some((key, sink)) = wire::descriptor(&asked) else { return };
        if self.input.pick(&[false, true]) {
            self.answer();
            (0..self.input.pick(&[1, 2, 5])).for_each(|_| self.step_device());
        }
        let to = RemoteBuf { key, fragment: Fragment { len: 1, ..sink[0] } };
        self.end.queue_pair().borrow_mut().on_write(to, &[0]);
    }

    fn step_device(&mut self) {
        self.end.poll(Queue::Receive);
        self.end.execute(&mut self.peer);
        self.end.poll(Queue::Send);
    }

    fn event(&mut self) {
        let stage = self.input.pick(&[Stage::Address, Stage::Route, Stage::Handshake]);
        let reject =
            [&self.acceptance[..self.acceptance.len().min(6)], &[self.input.byte(); 18]].concat();
        let event = self.input.pick(&[
            CmEvent::AddressResolved,
            CmEvent::RouteResolved,
            CmEvent::Established(&self.acceptance),
            CmEvent::Established(&self.acceptance),
            CmEvent::Failed(stage, Errno::ETIMEDOUT),
            CmEvent::Rejected(28, &reject),
            CmEvent::Rejected(8, &[]),
            CmEvent::Unreachable(Errno::EIO),
            CmEvent::Disconnected,
            CmEvent::DeviceRemoval,
        ]);
        self.end.event(event);
    }

    fn mishap(&mut self) {
        let Self { input, end, .. } = self;
        match input.byte() % 8 {
            0..3 => end.ops().fail(input.pick(&Call::ALL), (input.byte() % 8).into()),
            3 | 4 => allow_allocations(input.pick(&[u64::MAX, 0, 1])),
            5 => {
                _ = end.execute(
                    &mut input.pick(&[Response::Silence, Response::Nak(WcStatus::REM_ABORT_ERR)]),
                )
            }
            6 => _ = end.ops().queue_pair().inspect(|qp| qp.borrow_mut().fail_unacknowledged()),
            _ => end.core.close(Cause::Requested),
        }
    }
}
