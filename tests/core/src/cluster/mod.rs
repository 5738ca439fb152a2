// SPDX-License-Identifier: GPL-2.0

//! Several nodes on one virtual clock. One seed decides every delay.

mod cm;
mod faults;
mod host;
mod net;
mod rust;

pub use faults::Fault;
pub(crate) use host::Host;
pub use net::{Micros, SECOND};
pub use rust::value;
pub(crate) use {
    cm::Packet,
    net::{Net, SocketId},
};

use std::{collections::BTreeMap, fmt, mem, rc::Rc};

use driver::Ni;
use proto::{wire::Endpoint, CmEvent, Nid, Outcome, TransferKind};

use crate::{
    check::verdicts,
    lustre::{Lustre, Setup},
    platform::{Platform, SimUlp},
    report::{flag, note, require, set_scene},
    verbs::Queue,
    Config, Job, Layout, Message, Profile, Rng, Tag,
};
use net::{Activity, Event, Power};
use rust::RustNode;

/// More events than any seed's run needs.
const LIVELOCK: u32 = 300_000;
/// Longer than any fault and the deadlines after it.
const HANG: Micros = 600 * SECOND;

/// The milliseconds that a close may take, if its markers are lost.
const CLOSING: u64 = 4000;

/// What a node runs.
#[derive(Clone, Copy, Debug)]
pub enum Software {
    /// This driver.
    Rust(Config),
    /// The C driver.
    Lustre(Setup),
}

impl fmt::Display for Software {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let profile = match self {
            Self::Rust(Config {
                settings,
                cx,
                profile,
                fmr,
                invites,
                landing_areas,
                busy_poll,
                ..
            }) => {
                write!(f, "this driver, {settings:?}, {cx:?}, FMR pool {fmr:?}, ")?;
                write!(f, "remote_invalidation={invites} landing_areas={landing_areas} busy_poll={busy_poll}")?;
                profile
            }
            Self::Lustre(Setup {
                release,
                depth,
                high_water,
                conns_per_peer,
                checksum,
                profile,
            }) => {
                write!(f, "Lustre ({}), peer_credits={depth} ", release.name)?;
                write!(f, "hiw={high_water} conns_per_peer={conns_per_peer} cksum={checksum}")?;
                profile
            }
        };
        let Profile { name, limits, real_limit, covers_gaps, .. } = profile;
        write!(f, ", on {name}: {limits:?}, real limit {real_limit:?}, gaps {covers_gaps}")
    }
}

/// What a driver works with.
pub(crate) struct Env<'a> {
    pub(crate) net: &'a mut Net,
    pub(crate) host: &'a mut Host,
}

/// A node's network driver.
pub(crate) trait Driver {
    fn as_rust(&self) -> Option<&RustNode> {
        None
    }

    fn send(&mut self, env: &mut Env<'_>, to: usize, message: Message, kind: TransferKind);
    /// The connection manager has a request or an event.
    fn packet(&mut self, env: &mut Env<'_>, id: SocketId, packet: Packet);
    fn poll(&mut self, env: &mut Env<'_>, id: SocketId, queue: Queue);
    fn work(&mut self, env: &mut Env<'_>, id: SocketId);
    /// Answers one parked delivery, if there is one.
    fn unpark(&mut self, env: &mut Env<'_>) -> bool;
    /// Begins a fault that is `lasting`, or ends one, if it is one that this driver can have.
    fn suffer(&mut self, env: &mut Env<'_>, fault: Fault, lasting: Option<Micros>);
    /// Closes everything, and refuses new connections.
    fn stop(&mut self, env: &mut Env<'_>);

    /// Whether every connection is up, with nothing under way.
    fn is_idle(&self) -> bool;
    /// Whether a stop has ended.
    fn is_stopped(&self) -> bool;
    /// Checks its idle connections, and returns the depth of each, the credits held and those owed.
    fn credits_at_rest(&self) -> Vec<(SocketId, [u8; 3])>;
    fn check_released(&self);
}

/// The interface of `node`. The releases' two tie-breaks rank these NIDs in opposite orders.
pub fn endpoint(node: usize, incarnation: u64) -> Endpoint {
    Endpoint { nid: Nid(0x0005_0000_0a00_00fe + 0xff * node as u64), incarnation }
}

struct Node {
    software: Software,
    driver: Box<dyn Driver>,
    host: Host,
}

impl Node {
    fn check_released(&self) {
        require!(self.driver.is_stopped(), "a connection leaked");
        self.host.ledger.check_idle();
        self.driver.check_released();
    }
}

fn load(software: Software, node: usize, env: &mut Env<'_>) -> Box<dyn Driver> {
    match software {
        Software::Rust(config) => Box::new(RustNode::new(node, &config, env)),
        Software::Lustre(setup) => {
            let local = endpoint(node, (env.net.rng.bits() >> 12) | 1);
            Box::new(Lustre::new(node, local, setup))
        }
    }
}

/// Nodes, numbered from 0.
pub struct Cluster {
    net: Net,
    nodes: Vec<Node>,
    /// The events so far.
    pub(crate) events: u32,
    pub(crate) event_limit: u32,
}

impl Cluster {
    /// A cluster with no connections yet.
    pub fn new(seed: u64, software: &[Software]) -> Self {
        let mut net = Net::new(Rng(seed), software.len());
        let node = |(node, &software)| {
            set_scene(0, node);
            note!("runs {software}");
            let patience = match software {
                // The deadline of a PUT starts again at its PUT_ACK.
                Software::Rust(config) => 2000 * u64::from(config.cx.timeout.0) + CLOSING,
                Software::Lustre(_) => HANG / 1000,
            };
            let mut host = Host::new(node, patience, Rng(net.rng.bits()));
            let driver = load(software, node, &mut Env { net: &mut net, host: &mut host });
            Node { software, driver, host }
        };
        let nodes = software.iter().enumerate().map(node).collect();
        let mut cluster = Self { net, nodes, events: 0, event_limit: LIVELOCK };
        (0..software.len()).for_each(|node| cluster.arrange_turn(node));
        cluster
    }

    /// The time.
    pub fn now(&self) -> Micros {
        self.net.now
    }

    /// Leaves no node slower than the others.
    pub fn hurry(&mut self) {
        self.net.hurry();
    }

    /// Gives all further buffers of `node` one shape.
    pub fn set_layout(&mut self, node: usize, layout: Layout) {
        self.nodes[node].host.layout = Some(layout);
    }

    /// Has `node` send so many of its failed jobs again, from inside finalize.
    pub fn set_resends(&mut self, node: usize, resends: u32) {
        self.nodes[node].host.resends = resends;
    }

    /// Starts a job, and lets the driver take it.
    pub fn send(&mut self, from: usize, to: usize, job: Job) -> Tag {
        let tag = self.start(from, to, job);
        self.finish_calls(from);
        tag
    }

    /// Sends a message from a node of this driver to a NID that no node has.
    pub fn send_astray(&mut self, from: usize, to: Nid) -> Tag {
        let tag = self.act(from, |driver, env| {
            let message = env.host.start(from, Job::immediate(0), env.net.clock());
            let tag = message.tag;
            env.host.jobs.remove(&tag);
            driver.as_rust().expect("it runs Lustre").send_to(
                env,
                to,
                message,
                TransferKind::Immediate,
            );
            tag
        });
        self.finish_calls(from);
        tag
    }

    /// What a node of this driver runs on.
    pub fn platform(&self, node: usize) -> Rc<Platform> {
        self.rust(node).platform.clone()
    }

    /// Reads one of its files in debugfs.
    pub fn debugfs(&mut self, node: usize, name: &str) -> String {
        self.act(node, |driver, env| {
            let rust = driver.as_rust().expect("it runs Lustre");
            rust.enter(env, || rust.debugfs(name))
        })
    }

    /// Calls its NI, as an administrator.
    pub fn with_ni<R>(&mut self, node: usize, call: impl FnOnce(&Ni<SimUlp>) -> R) -> R {
        self.act(node, |driver, env| {
            let rust = driver.as_rust().expect("it runs Lustre");
            rust.enter(env, || call(&rust.ni().expect("it has stopped")))
        })
    }

    fn rust(&self, node: usize) -> &RustNode {
        self.nodes[node].driver.as_rust().expect("it runs Lustre")
    }

    fn finish_calls(&mut self, node: usize) {
        self.act(node, |driver, env| {
            driver.as_rust().into_iter().for_each(|it| it.finish_calls(env))
        });
    }

    fn start(&mut self, from: usize, to: usize, job: Job) -> Tag {
        self.act(from, |driver, env| {
            let message = env.host.start(to, job, env.net.clock());
            let tag = message.tag;
            driver.send(env, to, message, job.kind);
            tag
        })
    }

    /// Starts a job after `delay`, if the node is up then.
    pub fn send_after(&mut self, delay: Micros, from: usize, to: usize, job: Job) {
        self.net.schedule(delay, Event::Send { from, to, job });
    }

    /// Begins a fault.
    pub fn inject(&mut self, node: usize, fault: Fault, lasting: Micros) {
        set_scene(self.net.now, node);
        self.begin(node, fault, lasting);
        self.finish_calls(node);
    }

    /// Excuses failures of the traffic of `node`, as a fault would.
    pub fn excuse(&mut self, node: usize) {
        self.net.machines[node].disturbed = true;
    }

    /// Stops checking what the sinks of `node` hold.
    pub(crate) fn ignore_wrong_bytes(&mut self, node: usize) {
        self.nodes[node].host.ledger.peer_lies = true;
    }

    /// Begins a fault after `delay`.
    pub fn inject_after(&mut self, delay: Micros, node: usize, fault: Fault, lasting: Micros) {
        self.net.schedule(delay, Event::Begin(node, fault, lasting));
    }

    /// How the message of `node` for a job ended, if it has one and that has ended.
    pub fn outcome(&self, node: usize, tag: Tag) -> Option<Outcome> {
        self.nodes[node].host.ledger.outcome(tag)
    }

    /// How many connections and attempts `node` has.
    pub fn connections(&self, node: usize) -> usize {
        self.net.live_sockets(node).len()
    }

    /// When `node` was asked for a connection.
    pub fn calls(&self, node: usize) -> &[Micros] {
        &self.net.machines[node].calls
    }

    /// Lets time pass.
    pub fn run_for(&mut self, duration: Micros) {
        let limit = self.net.now + duration;
        while self.step(limit) {}
        self.net.now = limit;
    }

    /// Runs until all that was arranged has happened, and every message has come back.
    pub fn settle(&mut self) {
        let limit = self.net.now + HANG;
        let idle = |node: &Node| node.host.ledger.is_idle() && node.driver.is_idle();
        while !(self.net.is_quiet() && self.nodes.iter().all(idle)) {
            if !self.step(limit) {
                for (node, rust) in self
                    .nodes
                    .iter()
                    .enumerate()
                    .filter_map(|(node, it)| Some((node, it.driver.as_rust()?)))
                {
                    set_scene(self.net.now, node);
                    rust.platform
                        .kernel
                        .tasks()
                        .iter()
                        .for_each(|task| flag(format!("hang: {task}")));
                }
                self.nodes.iter().for_each(|node| node.host.ledger.check_idle());
                panic!("the cluster never comes to rest");
            }
        }
    }

    /// Settles and judges all jobs. Then requires traffic to resume between all nodes with no
    /// failure, credits to add up, and an orderly stop to leave nothing behind.
    pub fn finish(&mut self) {
        self.judge();
        // A dead peer raises no event, so each connection to one costs a message.
        for node in 0..self.nodes.len() {
            for id in self.net.live_sockets(node) {
                self.send(node, self.net.peer_of(id), Job::immediate(0));
            }
        }
        self.judge();

        note!("the faults are over");
        self.net.machines.iter_mut().for_each(|machine| machine.disturbed = false);
        for (from, to) in routes(&self.nodes.iter().map(|node| node.software).collect::<Vec<_>>()) {
            for job in [Job::immediate(100), Job::put(5000), Job::get(5000)] {
                self.send(from, to, job);
            }
        }
        self.judge();
        self.check_credits();

        self.net.machines.iter_mut().for_each(|machine| machine.disturbed = true);
        (0..self.nodes.len()).for_each(|node| self.act(node, |driver, env| driver.stop(env)));
        self.settle();
        self.nodes.iter().for_each(Node::check_released);
    }

    /// Settles, and checks the outcome of every job.
    pub(crate) fn judge(&mut self) {
        self.settle();
        for from in 0..self.nodes.len() {
            set_scene(self.net.now, from);
            for (tag, (to, job)) in mem::take(&mut self.nodes[from].host.jobs) {
                let outcomes = [self.outcome(from, tag), self.outcome(to, tag)];
                verdicts::outcomes(tag, job, outcomes, self.net.is_excused(from, to));
                for ((node, peer), outcome) in [(from, to), (to, from)].into_iter().zip(outcomes) {
                    if let Node { software: Software::Rust(_), host, .. } = &self.nodes[node] {
                        verdicts::explained(tag, outcome, endpoint(peer, 0).nid, &host.complaints);
                    }
                }
            }
        }
    }

    fn check_credits(&self) {
        let ends: BTreeMap<_, _> =
            self.nodes.iter().flat_map(|node| node.driver.credits_at_rest()).collect();
        for (id, [depth, held, _]) in &ends {
            let far = self.net.sockets[*id].far.and_then(|far| ends.get(&far));
            let adds_up = far.is_some_and(|[same, _, owed]| same == depth && held + owed == *depth);
            require!(adds_up, "the credits of a connection's two ends do not add up");
        }
    }

    fn reload(&mut self, node: usize) {
        let Node { software, driver, host } = &mut self.nodes[node];
        *driver = load(*software, node, &mut Env { net: &mut self.net, host });
        self.arrange_turn(node);
    }

    fn act<R>(&mut self, node: usize, act: impl FnOnce(&mut dyn Driver, &mut Env<'_>) -> R) -> R {
        set_scene(self.net.now, node);
        let Node { driver, host, .. } = &mut self.nodes[node];
        let result = act(&mut **driver, &mut Env { net: &mut self.net, host });
        self.arrange_turn(node);
        result
    }

    /// Lets the tasks of `node` run when they can. Call this after a change to its platform.
    pub fn arrange_turn(&mut self, node: usize) {
        let kernel = self.nodes[node].driver.as_rust().map(|rust| &rust.platform.kernel);
        if let Some(at) = kernel.and_then(|kernel| kernel.next_turn()) {
            self.net.arrange_turn(node, at);
        }
    }

    /// Handles the next event, unless it comes after `limit`.
    fn step(&mut self, limit: Micros) -> bool {
        let Some(event) = self.net.next_event(limit) else { return false };
        self.events += 1;
        assert!(self.events < self.event_limit, "the cluster spins");
        match event {
            Event::Activity(id, activity) => self.perform(id, activity),
            Event::Timer(id, at) => self.net.fire(id, at),
            Event::Packet(id, packet) => self.net.deliver(id, packet),
            Event::Send { from, to, job } => {
                let machine = &self.net.machines[from];
                if machine.power == Power::On && machine.stalled_until <= self.net.now {
                    self.start(from, to, job);
                }
            }
            Event::Turn(node) => {
                if self.net.begin_turn(node) {
                    let steps = self.net.rng.pick(&[1, 4, 16, 64]);
                    self.act(node, |driver, env| {
                        driver.as_rust().into_iter().for_each(|it| it.run(env, steps))
                    });
                }
            }
            Event::Alarm(node, at) => {
                if self.net.ring(node, at) {
                    self.arrange_turn(node);
                }
            }
            Event::Begin(node, fault, lasting) => {
                set_scene(self.net.now, node);
                self.begin(node, fault, lasting);
            }
            Event::End(node, fault) => {
                set_scene(self.net.now, node);
                self.end(node, fault);
            }
            Event::Unpark(node) => {
                if self.act(node, |driver, env| driver.unpark(env)) {
                    let delay = self.net.rng.below(300).into();
                    self.net.schedule(delay, Event::Unpark(node));
                }
            }
            Event::Impostor { node, claimed, until } => self.impersonate(node, claimed, until),
        }
        true
    }

    fn perform(&mut self, id: SocketId, activity: Activity) {
        if !self.net.begin(id, activity) {
            return;
        }
        self.act(self.net.sockets[id].node, |driver, env| match activity {
            Activity::Execute => env.net.execute(id),
            Activity::PollSend => driver.poll(env, id, Queue::Send),
            Activity::PollReceive => driver.poll(env, id, Queue::Receive),
            Activity::Work => driver.work(env, id),
            Activity::Manage => {
                let Some(packet) = env.net.next_packet(id) else { return };
                match packet.event() {
                    Ok(event) => note!("#{id}: {}", describe(event)),
                    Err(_) => note!("#{id}: node {} asks for a connection", env.net.peer_of(id)),
                }
                driver.packet(env, id, packet);
            }
        });
        self.net.touch(id);
    }
}

/// The senders and receivers worth trying: at least one of them runs this driver.
pub(crate) fn routes(software: &[Software]) -> Vec<(usize, usize)> {
    let is_rust = |node: usize| matches!(software[node], Software::Rust(_));
    let pairs = (0..software.len()).flat_map(|from| (0..software.len()).map(move |to| (from, to)));
    pairs.filter(|&(from, to)| from != to && (is_rust(from) || is_rust(to))).collect()
}

fn describe(event: CmEvent<'_>) -> String {
    match event {
        CmEvent::Established(_) => "Established".into(),
        CmEvent::Rejected(reason, data) => {
            format!("Rejected({reason}), driver's reason {}", data.get(6).unwrap_or(&0))
        }
        _ => format!("{event:?}"),
    }
}
