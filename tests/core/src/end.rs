// SPDX-License-Identifier: GPL-2.0

//! One end of a connection: the protocol core alone, stepped by hand, under a checking host.

use std::collections::VecDeque;

use driver::verbs::{Mapping as _, Qp as _, Queues as _};
use proto::{
    handshake::{Agreement, Offer, PrivateData, Request},
    options::Settings,
    wire::{Endpoint, Version},
    Attempt, Balance, Cause, CmEvent, CmStep, ConnWork, Connection, Context, Delivery, Errno,
    FmrPolicy, Health, Instant, Nid, Outcome, Outgoing, Refusal, Seconds, TransferTable,
};

use crate::{
    check::{verdicts, Ledger},
    platform::{Lent, Mapping},
    report::require,
    verbs::{Progress, Queue, QueuePair, Remote, Shared},
    Job, Layout, Message, Ops, Profile, Tag,
};

/// The most that a host gives a peer that lies, which keeps such runs fast.
const GUARDED_BUFFER: u32 = 70_000;
const CONNACK_LEN: usize = 56;

/// The active side, 192.0.2.1@o2ib.
pub const A: Endpoint = Endpoint { nid: Nid(0x0005_0000_c000_0201), incarnation: 0x1112_1314 };
/// The passive side, 192.0.2.2@o2ib.
pub const B: Endpoint = Endpoint { nid: Nid(0x0005_0000_c000_0202), incarnation: 0x2122_2324 };

/// The module's defaults, at the start of a test.
pub const CONTEXT: Context = Context {
    now: Instant(1_000_000),
    timeout: Seconds(50),
    keepalive: Some(Seconds(100)),
    checksum: false,
    max_sge: 2,
};

/// The defaults that go with `depth` peer credits.
pub fn settings(depth: u8) -> Settings {
    let (high_water, concurrent_sends) = (depth / 2, depth.into());
    Settings { depth, high_water, concurrent_sends, fragments: 256, conns_per_peer: 1, tos: None }
}

/// What an end, or a node that runs this driver, is made from.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Its settings.
    pub settings: Settings,
    /// The version that a lone end connects with.
    pub version: Version,
    /// Its clock and options.
    pub cx: Context,
    /// Its device.
    pub profile: Profile,
    /// Set if sources use the FMR pool.
    pub fmr: Option<FmrPolicy>,
    /// Whether it invites remote invalidation.
    pub invites: bool,
    /// Its option `landing_areas`. With 0, its messages are those of commit 8184e85.
    pub landing_areas: u32,
    /// Its option `busy_poll`.
    pub busy_poll: u32,
}

impl Config {
    /// The defaults that go with `depth` peer credits, on the strictest device, and with the
    /// incarnation of a driver that knows no remote invalidation.
    pub fn depth(depth: u8) -> Self {
        let (settings, profile) = (settings(depth), Profile::STRICT);
        Self {
            settings,
            version: Version::V2,
            cx: CONTEXT,
            profile,
            fmr: None,
            invites: false,
            landing_areas: 0,
            busy_poll: 0,
        }
    }

    /// `plain`, as an end with this configuration calls itself.
    pub fn endpoint(&self, plain: Endpoint) -> Endpoint {
        let endpoint = Endpoint::new(plain.nid, plain.incarnation, self.invites);
        if self.landing_areas > 0 {
            endpoint.marked()
        } else {
            endpoint
        }
    }
}

/// A connection and its host.
pub struct End {
    /// The code under test.
    pub core: Connection<Ops>,
    /// Its clock and options.
    pub cx: Context,
    /// The shape of the host's next buffers.
    pub layout: Layout,
    /// Whether the host keeps deliveries until [`unpark`](Self::unpark).
    pub parking: bool,
    /// After how many more deliveries it starts to.
    pub parks_from: Option<usize>,
    /// What was agreed, once the connection is up.
    pub agreement: Option<Agreement>,
    /// Why it ended, once it is torn down.
    pub cause: Option<Cause>,
    /// How many work requests that flushed.
    pub flushed: u32,
    parked: VecDeque<Delivery>,
    ledger: Ledger,
    next_tag: Tag,
    is_active: bool,
}

impl End {
    fn new(core: Connection<Ops>, cx: Context, is_active: bool) -> Self {
        Self {
            core,
            cx,
            layout: Layout::Pages(0),
            parking: false,
            parks_from: None,
            agreement: None,
            cause: None,
            flushed: 0,
            parked: VecDeque::new(),
            ledger: Ledger::default(),
            next_tag: if is_active { 1_000_000 } else { 2_000_000 },
            is_active,
        }
    }

    /// [`A`], about to connect to [`B`].
    pub fn active(config: Config) -> Self {
        let Config { settings, version, cx, .. } = config;
        let mut offer = Offer::new(&settings);
        offer.params.version = version;
        let attempt = Attempt { offer, not_before: cx.now, give_up: cx.now.after(cx.timeout) };
        Self::new(
            Connection::active(
                Ops::new(&config, B.nid),
                config.endpoint(A),
                B.nid,
                settings,
                attempt,
            ),
            cx,
            true,
        )
    }

    /// Resolves the address and the route, and returns the CONNREQ if it comes to one.
    pub fn request(&mut self) -> Option<PrivateData> {
        self.work();
        self.event(CmEvent::AddressResolved);
        match self.event(CmEvent::RouteResolved) {
            CmStep::Connect(request) => Some(request),
            _ => None,
        }
    }

    /// [`B`], given an acceptable `request`, and its CONNACK if it could make its queues.
    pub fn passive(config: Config, request: &[u8]) -> (Self, Option<PrivateData>) {
        let Config { settings, cx, .. } = config;
        let agreement = Request::parse(request, 1023, true)
            .unwrap()
            .judge(config.endpoint(B), &settings)
            .unwrap();
        let core = Connection::passive(Ops::new(&config, A.nid), agreement, settings, &cx);
        let mut end = Self::new(core, cx, false);
        let answer = end.core.accept(&cx).inspect(|acceptance| end.connect(acceptance));
        (end, answer)
    }

    /// Readies the queue pair for the parameters in a CONNACK.
    fn connect(&mut self, acceptance: &[u8]) {
        self.ops().id.credits.borrow_mut().read(acceptance);
        self.queue_pair().borrow_mut().connect();
    }

    /// Its resources.
    pub fn ops(&mut self) -> &mut Ops {
        self.core.ops()
    }

    /// Its queue pair.
    pub fn queue_pair(&mut self) -> Shared<QueuePair> {
        self.ops().queue_pair().expect("it has no queue pair")
    }

    /// Stops trusting the tags, lengths and bytes that come from the peer.
    pub(crate) fn distrust_peer(&mut self) {
        self.ledger.peer_lies = true;
    }

    /// Its credits.
    pub fn balance(&self) -> Balance {
        self.core.status().agreed.expect("never established").1
    }

    /// Passes on an event from the connection manager.
    pub fn event(&mut self, event: CmEvent<'_>) -> CmStep {
        // The core posts from inside this event. If it refuses the answer, it posts nothing.
        let awaits_answer = self.core.status().state == "connecting" && self.is_active;
        if let (CmEvent::Established(answer), true) = (event, awaits_answer) {
            if answer.len() >= CONNACK_LEN && self.ops().queue_pair().is_some() {
                self.connect(answer);
            }
        }
        self.core.cm_event(event, &self.cx)
    }

    /// Starts a job.
    pub fn send(&mut self, job: Job) -> Tag {
        self.send_since(job, self.cx.now)
    }

    /// Starts a job that has been waiting for a connection.
    pub fn send_since(&mut self, job: Job, since: Instant) -> Tag {
        let tag = self.new_tag();
        let message = self.lend(Message::request(tag, job, self.layout));
        self.queue_tx(Outgoing { message, kind: job.kind, since });
        tag
    }

    fn queue_tx(&mut self, outgoing: Outgoing<Mapping>) {
        match self.core.queue_tx(outgoing, &self.cx) {
            Ok(()) => {}
            Err(Refusal::Failed(message, outcome)) => self.finalize(message, outcome),
            Err(Refusal::Closed(outgoing)) => self.ledger.withdraw(unwrap(outgoing.message)),
            Err(Refusal::Full(outgoing, size)) => {
                match TransferTable::new(size, Default::default()) {
                    Ok(table) => {
                        self.core.grow(table);
                        self.queue_tx(outgoing);
                    }
                    Err(_) => self.finalize(
                        outgoing.message,
                        Outcome::Failed(Errno::ENOMEM, Health::LocalDropped),
                    ),
                }
            }
        }
    }

    /// How this end's message for a job ended, if it has one and that has ended.
    pub fn outcome(&self, tag: Tag) -> Option<Outcome> {
        self.ledger.outcome(tag)
    }

    /// How many deliveries the host is keeping.
    pub fn parked(&self) -> usize {
        self.parked.len()
    }

    /// Answers the parked delivery at `index`, if there is one.
    pub fn unpark(&mut self, index: usize) -> bool {
        self.parked.remove(index).map(|delivery| self.answer(delivery)).is_some()
    }

    /// Runs one work request, if there is one. Credits must keep the receiver ready.
    pub fn execute(&mut self, remote: &mut impl Remote) -> bool {
        let queue_pair = self.ops().queue_pair();
        let progress = queue_pair.map_or(Progress::Idle, |qp| qp.borrow_mut().execute(remote));
        assert_ne!(progress, Progress::NotReady, "a message found no receive posted");
        progress != Progress::Idle
    }

    /// Polls one completion of `queue`, if there is one.
    pub fn poll(&mut self, queue: Queue) -> bool {
        let completed = self.complete(queue);
        if completed {
            self.core.resume(&self.cx);
            self.serve_host();
        }
        completed
    }

    /// Polls all completions of `queue`, as one batch.
    pub fn poll_all(&mut self, queue: Queue) {
        while self.complete(queue) {}
        self.core.resume(&self.cx);
        self.serve_host();
    }

    fn complete(&mut self, queue: Queue) -> bool {
        let any = self.ops().id.complete(queue);
        while let Some(completed) = self.ops().resources.poll() {
            self.core.completed(completed, &self.cx);
        }
        any
    }

    /// Does what the core has asked for, and no more, so that a lost wake-up shows.
    pub fn work(&mut self) -> bool {
        let due = self.core.wake_at() <= self.cx.now;
        if due {
            self.core.on_timer(&self.cx);
        }
        let pending = self.core.pending();
        while let Some(work) = self.core.next_work(&self.cx) {
            match work {
                ConnWork::Resolve(_) => {}
                ConnWork::Established(agreement) => {
                    self.ops().id.credits.borrow().check_agreement();
                    assert_eq!(self.agreement.replace(agreement), None, "established twice");
                }
                ConnWork::Flush => self.tear_down(),
                ConnWork::Destroy => unreachable!("it follows the flush at once"),
            }
        }
        self.serve_host();
        due || pending != Default::default()
    }

    /// Takes every step of a close.
    fn tear_down(&mut self) {
        let mut queues = self.ops().resources.qp.as_mut().and_then(|qp| qp.stop());
        match queues.as_mut().map(|queues| queues.flush()) {
            Some(_) => while self.complete(Queue::Send) || self.complete(Queue::Receive) {},
            None => self.core.drained(),
        }
        assert_eq!(self.core.next_work(&self.cx), Some(ConnWork::Destroy));
        let destroyed = queues.map(|queues| queues.destroy());
        let mut first = 0;
        while let Some((slot, mut message)) = self.core.take_unfinished(first) {
            message.unmap_after(destroyed.as_ref().expect("it had queues"));
            self.core.put_back(slot, message);
            first = slot + 1;
        }
        let reason = self.core.close_reason().expect("closed for no reason");
        verdicts::consistent(&reason.cause);
        (self.cause, self.flushed) = (Some(reason.cause), reason.flushed);
        self.core.torn_down(&self.cx);
        self.ops().resources.detach(destroyed);
    }

    /// Checks that every message has come back, nothing is mapped and no credit is lost.
    pub fn check_idle(&mut self) {
        self.ledger.check_idle();
        let (status, at_rest) =
            (self.core.status(), self.core.is_established() && self.parked.is_empty());
        let ops = self.ops();
        require!(status.transfers == 0, "a transfer was left over");
        require!(ops.nic().census()[1] == 0, "a mapping was left over");
        if let (true, Some((_, balance)), Some(sizes)) = (at_rest, status.agreed, status.sizes) {
            ops.id.credits.borrow().check_at_rest(balance);
            require!(ops.receives_posted() == sizes.receives().into(), "a receive buffer was lost");
            require!(status.free == Some((sizes.sends, sizes.requests())), "a send slot was lost");
        }
    }

    fn new_tag(&mut self) -> Tag {
        self.next_tag += 1;
        self.next_tag - 1
    }

    fn lend(&mut self, message: Message) -> Mapping {
        let message = self.ledger.lend(message);
        Mapping::new(Lent::new(message, &self.ops().platform))
    }

    fn finalize(&mut self, mut message: Mapping, outcome: Outcome) {
        message.unmap();
        message.copy_back(if let Outcome::Done { received } = outcome { received } else { 0 });
        self.ledger.finalize(unwrap(message), outcome);
    }

    fn serve_host(&mut self) {
        loop {
            let pending = self.core.pending();
            if pending.done {
                let finished = self.core.take_sent().or_else(|| self.core.take_received());
                let (message, outcome) = finished.expect("nothing has finished");
                self.finalize(message, outcome);
            } else if pending.rx {
                self.parking |= self.parks_from == Some(0);
                self.parks_from = self.parks_from.and_then(|count| count.checked_sub(1));
                match self.core.next_delivery() {
                    Some(delivery) if self.parking => self.parked.push_back(delivery),
                    Some(delivery) => self.answer(delivery),
                    None => {}
                }
            } else {
                return self.core.unblock_peer(&self.cx);
            }
        }
    }

    fn answer(&mut self, Delivery { header, kind, token }: Delivery) {
        let (mut tag, mut len) = Job::read(&header);
        if self.ledger.peer_lies {
            (tag, len) = (self.new_tag(), len.map(|len| len.min(GUARDED_BUFFER)));
        }
        let message = len.map(|len| self.lend(Message::answer(tag, kind, len, self.layout)));
        if let Some((message, outcome)) = self.core.recv(token, message, &self.cx) {
            self.finalize(message, outcome);
        }
    }
}

fn unwrap(message: Mapping) -> Message {
    message.into_message().expect("the simulator keeps no message").into_message()
}
