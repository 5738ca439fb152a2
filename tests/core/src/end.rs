// SPDX-License-Identifier: GPL-2.0

//! One end of a connection: the core, driven as the kernel drives it, under a checking host.

use std::collections::VecDeque;

use proto::{
    handshake::{Agreement, PrivateData, Offer, Request},
    options::Settings,
    wire::{Endpoint, Version},
    Action, Balance, Cause, ConnWork, CmEvent, CmStep, Context, Delivery, Attempt, FmrPolicy, Instant,
    Nid, Outcome, Outgoing, Refusal, Seconds,
};

use crate::{
    check::Ledger,
    driver::{self, Core, Pools},
    verbs::{share, Progress, Queue, QueuePair, Remote, Shared},
    Job, Layout, Link, Message, Profile, Tag,
};

/// The most that a host gives a peer that lies, which keeps such runs fast.
const GUARDED_BUFFER: u32 = 70_000;

/// The dialler, 192.0.2.1@o2ib.
pub const A: Endpoint = Endpoint { nid: Nid(0x0005_0000_c000_0201), incarnation: 0x1112_1314 };
/// The listener, 192.0.2.2@o2ib.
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
    /// The version that a lone end dials with.
    pub version: Version,
    /// Its clock and options.
    pub cx: Context,
    /// Its device.
    pub profile: Profile,
    /// Set if sources use the FMR pool.
    pub fmr: Option<FmrPolicy>,
    /// Whether it invites remote invalidation.
    pub invites: bool,
}

impl Config {
    /// The defaults that go with `depth` peer credits, on the strictest device, and with the
    /// incarnation of a driver that knows no remote invalidation.
    pub fn depth(depth: u8) -> Self {
        let (settings, profile) = (settings(depth), Profile::STRICT);
        Self { settings, version: Version::V2, cx: CONTEXT, profile, fmr: None, invites: false }
    }

    /// `plain`, as an end with this configuration calls itself.
    pub fn endpoint(&self, plain: Endpoint) -> Endpoint {
        Endpoint::new(plain.nid, plain.incarnation, self.invites)
    }

    fn link(&self) -> Link {
        Link::new(&share(Pools::new(self.profile, self.fmr, 0).bottomless()))
    }
}

/// A connection and its host.
pub struct End {
    /// The code under test.
    pub core: Core,
    /// Its clock and options.
    pub cx: Context,
    /// The shape of the host's next buffers.
    pub layout: Layout,
    /// Whether the host keeps deliveries until [`unpark`](Self::unpark).
    pub parking: bool,
    /// What was agreed, once the connection is up.
    pub agreement: Option<Agreement>,
    /// Why it ended, once it is torn down.
    pub cause: Option<Cause>,
    /// How many work requests that flushed.
    pub flushed: u32,
    parked: VecDeque<Delivery>,
    ledger: Ledger,
    next_tag: Tag,
}

impl End {
    fn new(core: Core, cx: Context, next_tag: Tag) -> Self {
        Self {
            core,
            cx,
            layout: Layout::Pages(0),
            parking: false,
            agreement: None,
            cause: None,
            flushed: 0,
            parked: VecDeque::new(),
            ledger: Ledger::default(),
            next_tag,
        }
    }

    /// [`A`], about to dial [`B`].
    pub fn dialler(config: Config) -> Self {
        let Config { settings, version, cx, .. } = config;
        let mut offer = Offer::new(&settings);
        offer.params.version = version;
        let dial = Attempt { offer, not_before: cx.now, give_up: cx.now.after(cx.timeout) };
        Self::new(
            Core::dial(config.link(), config.endpoint(A), B.nid, settings, dial),
            cx,
            1_000_000,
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
    pub fn listener(config: Config, request: &[u8]) -> (Self, Option<PrivateData>) {
        let Config { settings, cx, .. } = config;
        let agreement = Request::parse(request, 1023, true)
            .unwrap()
            .judge(config.endpoint(B), &settings)
            .unwrap();
        let mut core = Core::passive(config.link(), agreement, settings, &cx);
        let answer = driver::accept(&mut core, &cx);
        (Self::new(core, cx, 2_000_000), answer)
    }

    /// Its means.
    pub fn link(&mut self) -> &mut Link {
        self.core.ops()
    }

    /// Its queue pair.
    pub fn queue_pair(&mut self) -> Shared<QueuePair> {
        self.link().queue_pair().expect("it has no queue pair").clone()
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
        driver::cm_event(&mut self.core, event, &self.cx)
    }

    /// Starts a job.
    pub fn send(&mut self, job: Job) -> Tag {
        self.send_since(job, self.cx.now)
    }

    /// Starts a job that has been waiting for a connection.
    pub fn send_since(&mut self, job: Job, since: Instant) -> Tag {
        let tag = self.new_tag();
        let message = self.ledger.lend(Message::request(tag, job, self.layout));
        let outgoing = Outgoing { message, transfer_kind: job.transfer_kind, since };
        match self.core.send(outgoing, &self.cx) {
            Ok(()) => {}
            Err(Refusal::Failed(message, outcome)) => self.ledger.finalize(message, outcome),
            // The kernel would try another connection.
            Err(Refusal::Closed(outgoing)) => self.ledger.withdraw(outgoing.message),
        }
        tag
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
        let queue_pair = self.link().queue_pair();
        let progress = queue_pair.map_or(Progress::Idle, |qp| qp.borrow_mut().execute(remote));
        assert_ne!(progress, Progress::NotReady, "a message found no receive posted");
        progress != Progress::Idle
    }

    /// Polls one completion of `queue`, if there is one.
    pub fn poll(&mut self, queue: Queue) -> bool {
        let completed = driver::complete(&mut self.core, queue, &self.cx);
        if completed {
            self.act();
        }
        completed
    }

    /// Runs the worker, but only if the core has asked for it, so that a lost wake-up shows.
    pub fn work(&mut self) -> bool {
        if self.core.wake_at() > self.cx.now {
            return false;
        }
        while let Some(work) = self.core.next_work(&self.cx) {
            match work {
                ConnWork::Resolve(_) => {}
                ConnWork::Established(agreement) => {
                    assert_eq!(self.agreement.replace(agreement), None, "established twice");
                }
                ConnWork::Teardown => {
                    let ending = driver::tear_down(&mut self.core, &self.cx);
                    (self.cause, self.flushed) = (Some(ending.cause), ending.flushed);
                }
            }
        }
        self.act();
        true
    }

    /// Checks that every message has come back, nothing is mapped and no credit is lost.
    pub fn check_idle(&mut self) {
        self.ledger.check_idle();
        driver::check_at_rest(&mut self.core, self.parked.len());
    }

    fn new_tag(&mut self) -> Tag {
        self.next_tag += 1;
        self.next_tag - 1
    }

    fn act(&mut self) {
        while let Some(action) = self.core.next_action(&self.cx) {
            match action {
                Action::Finish(message, outcome) => self.ledger.finalize(message, outcome),
                Action::Deliver(delivery) if self.parking => self.parked.push_back(delivery),
                Action::Deliver(delivery) => self.answer(delivery),
            }
        }
    }

    fn answer(&mut self, Delivery { header, transfer_kind, token }: Delivery) {
        let (mut tag, mut len) = Job::read(&header);
        if self.ledger.peer_lies {
            (tag, len) = (self.new_tag(), len.map(|len| len.min(GUARDED_BUFFER)));
        }
        let message =
            len.map(|len| self.ledger.lend(Message::answer(tag, transfer_kind, len, self.layout)));
        if let Some((message, outcome)) = self.core.answer(token, message, &self.cx) {
            self.ledger.finalize(message, outcome);
        }
    }
}
