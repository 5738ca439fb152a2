// SPDX-License-Identifier: GPL-2.0

//! One end of a connection: the core, driven as the kernel drives it, under a checking host.

use std::collections::{BTreeMap, VecDeque};

use proto::{
    handshake::{Agreement, Greeting, Offer, Request},
    options::Settings,
    wire::{Endpoint, Version},
    Action, Balance, Cause, Chore, CmEvent, CmStep, Connection, Context, Delivery, Dial, Instant,
    Nid, Outcome, Outgoing, Refusal, Seconds,
};

use crate::{Device, Job, Layout, Message, Tag};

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
    gather: 2,
};

/// The defaults that go with `depth` peer credits.
pub fn settings(depth: u8) -> Settings {
    let (high_water, concurrent_sends) = (depth / 2, depth.into());
    Settings { depth, high_water, concurrent_sends, fragments: 256, conns_per_peer: 1, tos: None }
}

/// What an end is made from.
pub struct Config {
    /// Its settings.
    pub settings: Settings,
    /// The version that it dials with.
    pub version: Version,
    /// Its clock and options.
    pub cx: Context,
    /// Its device.
    pub device: Device,
}

impl Config {
    /// The defaults that go with `depth` peer credits.
    pub fn depth(depth: u8) -> Self {
        let device = Device::default();
        Self { settings: settings(depth), version: Version::V2, cx: CONTEXT, device }
    }
}

/// A connection and its host.
pub struct End {
    /// The code under test.
    pub core: Connection<Device>,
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
    parked: VecDeque<Delivery>,
    outcomes: BTreeMap<Tag, Option<Outcome>>,
    next_tag: Tag,
}

impl End {
    fn new(core: Connection<Device>, cx: Context, next_tag: Tag) -> Self {
        Self {
            core,
            cx,
            layout: Layout::Pages(0),
            parking: false,
            agreement: None,
            cause: None,
            parked: VecDeque::new(),
            outcomes: BTreeMap::new(),
            next_tag,
        }
    }

    /// [`A`], about to dial [`B`].
    pub fn dialler(Config { settings, version, cx, device }: Config) -> Self {
        let mut offer = Offer::new(&settings);
        offer.terms.version = version;
        let dial = Dial { offer, not_before: cx.now, give_up: cx.now.after(cx.timeout) };
        Self::new(Connection::dial(device, A, B.nid, settings, dial), cx, 1_000_000)
    }

    /// Resolves the address and the route, and returns the CONNREQ if it comes to one.
    pub fn request(&mut self) -> Option<Greeting> {
        self.work();
        self.event(CmEvent::AddressResolved);
        match self.event(CmEvent::RouteResolved) {
            CmStep::Connect(request) => Some(request),
            _ => None,
        }
    }

    /// [`B`], given an acceptable `request`, and its CONNACK if it could make its queues.
    pub fn listener(config: Config, request: &[u8]) -> (Self, Option<Greeting>) {
        let Config { settings, cx, device, .. } = config;
        let agreement = Request::parse(request, 1023, true).unwrap().judge(B, &settings).unwrap();
        let mut core = Connection::answer_call(device, agreement, settings, &cx);
        let answer = core.accept(&cx);
        (Self::new(core, cx, 2_000_000), answer)
    }

    /// Its device.
    pub fn device(&mut self) -> &mut Device {
        self.core.fabric()
    }

    /// Its credits.
    pub fn balance(&self) -> Balance {
        self.core.status().agreed.expect("never established").1
    }

    /// Passes on an event from the connection manager.
    pub fn event(&mut self, event: CmEvent<'_>) -> CmStep {
        self.core.cm_event(event, &self.cx)
    }

    /// Starts a job.
    pub fn send(&mut self, job: Job) -> Tag {
        self.send_since(job, self.cx.now)
    }

    /// Starts a job that has been waiting for a connection.
    pub fn send_since(&mut self, job: Job, since: Instant) -> Tag {
        let tag = self.next_tag;
        self.next_tag += 1;
        let message = self.lend(Message::request(tag, job, self.layout));
        let outgoing = Outgoing { message, carrier: job.carrier, since };
        match self.core.send(outgoing, &self.cx) {
            Ok(()) => {}
            Err(Refusal::Failed(message, outcome)) => self.finish(message, outcome),
            // The kernel would try another connection.
            Err(Refusal::Closed(_)) => _ = self.outcomes.remove(&tag),
        }
        tag
    }

    /// How this end's message for a job ended, if it has one and that has ended.
    pub fn outcome(&self, tag: Tag) -> Option<Outcome> {
        *self.outcomes.get(&tag)?
    }

    /// How many deliveries the host is keeping.
    pub fn parked(&self) -> usize {
        self.parked.len()
    }

    /// Answers the parked delivery at `index`, if there is one.
    pub fn unpark(&mut self, index: usize) -> bool {
        self.parked.remove(index).map(|delivery| self.answer(delivery)).is_some()
    }

    /// Polls one send completion, if there is one.
    pub fn poll_chain(&mut self) -> bool {
        let completed = self.device().poll_chain();
        if completed {
            self.core.chain_completed(&self.cx);
            self.act();
        }
        completed
    }

    /// Polls one receive completion, if there is one.
    pub fn poll_receive(&mut self) -> bool {
        let Some(buffer) = self.device().poll_receive() else { return false };
        self.core.received(buffer, &self.cx);
        self.act();
        true
    }

    /// Runs the worker, but only if the core has asked for it, so that a lost wake-up shows.
    pub fn work(&mut self) -> bool {
        if self.core.wake_at() > self.cx.now {
            return false;
        }
        while let Some(chore) = self.core.next_chore(&self.cx) {
            match chore {
                Chore::Dial(_) => {}
                Chore::Established(agreement) => {
                    assert_eq!(self.agreement.replace(agreement), None, "established twice");
                }
                Chore::Teardown => {
                    self.device().destroy();
                    let ending = self.core.torn_down().expect("torn down twice");
                    self.cause = Some(ending.cause);
                }
            }
        }
        self.act();
        true
    }

    /// Panics unless every message has come back and nothing is mapped.
    pub fn check_idle(&mut self) {
        let stuck = self.outcomes.iter().find(|(_, outcome)| outcome.is_none());
        assert_eq!(stuck, None, "a message never finished: {:?}", self.core.status());
        assert_eq!(self.core.status().transfers, 0, "transfers left over");
        self.device().check_idle();
    }

    fn act(&mut self) {
        while let Some(action) = self.core.next_action(&self.cx) {
            match action {
                Action::Finish(message, outcome) => self.finish(message, outcome),
                Action::Deliver(delivery) if self.parking => self.parked.push_back(delivery),
                Action::Deliver(delivery) => self.answer(delivery),
            }
        }
    }

    fn answer(&mut self, Delivery { header, carrier, ticket }: Delivery) {
        let message = Message::answer(header, carrier, self.layout).map(|new| self.lend(new));
        if let Some((message, outcome)) = self.core.answer(ticket, message, &self.cx) {
            self.finish(message, outcome);
        }
    }

    fn lend(&mut self, message: Message) -> Message {
        assert_eq!(self.outcomes.insert(message.tag, None), None, "delivered twice");
        message
    }

    /// Taking the message by value is what rules out a second finish.
    fn finish(&mut self, message: Message, outcome: Outcome) {
        message.check(outcome);
        self.outcomes.insert(message.tag, Some(outcome));
    }
}
