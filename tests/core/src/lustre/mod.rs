// SPDX-License-Identifier: GPL-2.0

//! A node that runs the C driver, modelled on its wire protocol. Of the core it uses only plain
//! data types: neither the codec nor any state machine.

mod channel;
mod handshake;
mod release;
pub(crate) mod wire;

pub use release::{Release, Setup};
pub(crate) use wire::Summary;

use std::{collections::BTreeMap, mem};

use proto::{
    wire::Endpoint, CmEvent, Errno, Health, Instant, Outcome, Seconds, TransferKind, WcStatus,
};

use crate::{
    check::verdicts,
    cluster::{Driver, Env, Fault, Micros, Packet, SocketId},
    raw::Encoder,
    report::{flag, note, require},
    verbs::{share, Capacity, Completion, Nic, Queue, QueuePair, Shared},
    Message,
};
use channel::{Channel, Complaint, CONCURRENT_SENDS};
use release::Registration;

enum Stage {
    Resolving,
    /// With the depth and the fragments offered.
    Requested(u16, u16),
    Accepted(Encoder, u16, u16),
    Up(Box<Channel>),
}

struct Connection {
    peer: usize,
    stage: Stage,
    give_up: Instant,
    queue_pair: Option<Shared<QueuePair>>,
    /// Messages that have overtaken the handshake.
    early: Vec<Vec<u8>>,
}

/// What it knows of a peer, until that peer's last connection closes.
struct Record {
    incarnation: Option<u64>,
    /// The depth and the fragments to offer.
    offer: (u16, u16),
    races: u32,
    turn: usize,
    waiting: Vec<(Message, TransferKind)>,
}

pub(crate) struct Lustre {
    node: usize,
    local: Endpoint,
    setup: Setup,
    nic: Shared<Nic>,
    records: BTreeMap<usize, Record>,
    connections: BTreeMap<SocketId, Connection>,
    parked: Vec<(SocketId, Vec<u8>)>,
    stopping: bool,
    rejects: Option<u8>,
    deaf: bool,
    writes_late: bool,
    has_written_late: bool,
}

impl Setup {
    fn signed(&self, mut message: Vec<u8>) -> Vec<u8> {
        if self.checksum {
            wire::sign(&mut message, self.release.order, self.release.signed_char);
        }
        message
    }
}

impl Lustre {
    pub(crate) fn new(node: usize, local: Endpoint, setup: Setup) -> Self {
        let mut nic = Nic::new(setup.profile, 0);
        nic.global_region = setup.release.registration == Registration::Global;
        Self {
            node,
            local,
            setup,
            nic: share(nic),
            records: BTreeMap::new(),
            connections: BTreeMap::new(),
            parked: Vec::new(),
            stopping: false,
            rejects: None,
            deaf: false,
            writes_late: false,
            has_written_late: false,
        }
    }

    fn complain(&self, complaint: Complaint) {
        flag(format!("Lustre ({}) refuses a message: {complaint}", self.setup.release.name));
    }

    fn record(&mut self, peer: usize) -> &mut Record {
        let offer = (self.setup.depth.into(), self.setup.release.fragments);
        let new = || Record { incarnation: None, offer, races: 0, turn: 0, waiting: Vec::new() };
        self.records.entry(peer).or_insert_with(new)
    }

    fn connection(&mut self, id: SocketId) -> &mut Connection {
        self.connections.get_mut(&id).expect("it is open")
    }

    fn find(&self, peer: usize, test: impl Fn(&Stage) -> bool) -> Vec<SocketId> {
        let suits = |connection: &Connection| connection.peer == peer && test(&connection.stage);
        self.connections.iter().filter(|(_, other)| suits(other)).map(|(id, _)| *id).collect()
    }

    fn any(&self, peer: usize, test: impl Fn(&Stage) -> bool) -> bool {
        !self.find(peer, test).is_empty()
    }

    fn add(&mut self, env: &mut Env<'_>, id: SocketId, stage: Stage) -> &mut Connection {
        let give_up = env.net.clock().after(Seconds(self.setup.release.connect_limit));
        env.net.wake(id, give_up);
        let peer = env.net.peer_of(id);
        let connection = Connection { peer, stage, give_up, queue_pair: None, early: Vec::new() };
        self.connections.entry(id).or_insert(connection)
    }

    fn connect(&mut self, env: &mut Env<'_>, peer: usize) {
        let id = env.net.open(self.node, peer);
        note!("#{id}: connects to node {peer}");
        self.add(env, id, Stage::Resolving);
        env.net.resolve_address(id, Seconds(5));
    }

    fn create_queues(&self, depth: u16) -> Shared<QueuePair> {
        let noops = if self.setup.release.version == 0x11 { 0 } else { 2 };
        let receive_queue = 2 * u32::from(depth) + noops;
        let send_queue = 258 * CONCURRENT_SENDS as u32;
        let completions = send_queue + receive_queue;
        let capacity = Capacity { send_queue, receive_queue, completions, max_sge: 1 };
        let mut queue_pair = QueuePair::new(&self.nic, capacity).expect("its device is large");
        (0..receive_queue).for_each(|_| queue_pair.post_receive(0).expect("there is room"));
        share(queue_pair)
    }

    /// Acts on an established connection, and then posts what can go.
    fn on_channel(
        &mut self,
        env: &mut Env<'_>,
        id: SocketId,
        act: impl FnOnce(&mut Channel, &mut Env<'_>) -> Result<(), Complaint>,
    ) {
        let Some(Connection { stage: Stage::Up(channel), .. }) = self.connections.get_mut(&id)
        else {
            return;
        };
        channel.writes_late = self.writes_late;
        match act(channel, env) {
            Ok(()) => channel.transmit(env.net.clock()),
            Err(complaint) => {
                self.complain(complaint);
                self.close(env, id, false);
            }
        }
        env.net.touch(id);
    }

    fn receive(&mut self, env: &mut Env<'_>, id: SocketId, bytes: &[u8]) {
        note!("#{id}: receives {}", Summary(bytes));
        let mut parked = None;
        self.on_channel(env, id, |channel, env| {
            match channel.receive(env, bytes)? {
                Some(request) if env.host.parking => parked = Some((id, request.to_vec())),
                Some(request) => channel.deliver(env, request)?,
                None => {}
            }
            Ok(())
        });
        self.parked.extend(parked);
    }

    fn establish(&mut self, env: &mut Env<'_>, id: SocketId, params: (Encoder, u16, u16)) {
        let (encoder, depth, fragments) = params;
        let (setup, nic, now) = (self.setup, self.nic.clone(), env.net.clock());
        let connection = self.connection(id);
        let hardware = (&nic, connection.queue_pair.as_ref().expect("it has queues"));
        let channel = Channel::new(id, setup, encoder, (depth as u8, fragments), hardware, now);
        connection.stage = Stage::Up(Box::new(channel));
        let (peer, early) = (connection.peer, mem::take(&mut connection.early));
        note!("#{id}: is up with node {peer}: depth {depth}, {fragments} fragments");
        env.net.wake(id, now.after(Seconds(setup.release.timeout / 4)));
        self.record(peer).incarnation = Some(encoder.target.incarnation);
        self.close_stale(env, peer, encoder.target.incarnation);
        self.review(env, peer, false);
        early.iter().for_each(|message| self.receive(env, id, message));
    }

    fn close_stale(&mut self, env: &mut Env<'_>, peer: usize, incarnation: u64) {
        let stale = |stage: &Stage| match stage {
            Stage::Up(channel) => channel.encoder.target.incarnation != incarnation,
            _ => false,
        };
        self.find(peer, stale).into_iter().for_each(|id| self.remove(env, id));
    }

    fn remove(&mut self, env: &mut Env<'_>, id: SocketId) {
        note!("#{id}: closes");
        env.net.close(id);
        self.parked.retain(|(other, _)| *other != id);
        if let Some(Connection { stage: Stage::Up(channel), .. }) = self.connections.remove(&id) {
            channel.abort(env);
        }
    }

    fn close(&mut self, env: &mut Env<'_>, id: SocketId, retry: bool) {
        self.remove(env, id);
        self.review(env, env.net.peer_of(id), retry);
    }

    /// Sends the messages that wait for `peer`, goes on waiting, dials again, or fails them.
    fn review(&mut self, env: &mut Env<'_>, peer: usize, retry: bool) {
        if self.any(peer, |stage| matches!(stage, Stage::Up(_))) {
            for (message, kind) in mem::take(&mut self.record(peer).waiting) {
                self.send(env, peer, message, kind);
            }
        } else if self.any(peer, |_| true) {
            // Another attempt is still going.
        } else if retry && !self.record(peer).waiting.is_empty() {
            self.connect(env, peer);
        } else if let Some(record) = self.records.remove(&peer) {
            let outcome = Outcome::Failed(Errno::ECONNREFUSED, Health::RemoteDropped);
            for (message, _) in record.waiting {
                env.host.finalize(message, outcome, env.net.clock());
            }
        }
    }

    fn cm_event(&mut self, env: &mut Env<'_>, id: SocketId, event: CmEvent<'_>) {
        let Some(&Connection { peer, ref stage, .. }) = self.connections.get(&id) else { return };
        match (event, stage) {
            (CmEvent::AddressResolved, _) => env.net.resolve_route(id),
            (CmEvent::RouteResolved, _) => self.request(env, id),
            (CmEvent::Established(_), &Stage::Accepted(encoder, depth, fragments)) => {
                self.establish(env, id, (encoder, depth, fragments));
            }
            (CmEvent::Established(answer), &Stage::Requested(depth, fragments)) => {
                match self.agree(peer, (depth, fragments), answer) {
                    Ok(params) => self.establish(env, id, params),
                    Err(complaint) => {
                        self.complain(complaint);
                        self.close(env, id, false);
                    }
                }
            }
            (CmEvent::Rejected(_, data), &Stage::Requested(depth, fragments)) => {
                let retry = self.rejected(peer, (depth, fragments), data);
                self.close(env, id, retry);
            }
            _ => self.close(env, id, false),
        }
    }

    fn close_all(&mut self, env: &mut Env<'_>) {
        while let Some((&id, _)) = self.connections.first_key_value() {
            self.close(env, id, false);
        }
    }
}

impl Driver for Lustre {
    fn send(&mut self, env: &mut Env<'_>, to: usize, message: Message, kind: TransferKind) {
        let up = self.find(to, |stage| matches!(stage, Stage::Up(_)));
        let record = self.record(to);
        record.turn += 1;
        if let Some(index) = record.turn.checked_rem(up.len()) {
            return self.on_channel(env, up[index], |channel, env| {
                channel.send(message, kind, env.net.clock());
                Ok(())
            });
        }
        record.waiting.push((message, kind));
        if !self.any(to, |_| true) {
            let count = if self.setup.release.since_2_10 { self.setup.conns_per_peer } else { 1 };
            (0..count).for_each(|_| self.connect(env, to));
        }
    }

    fn packet(&mut self, env: &mut Env<'_>, id: SocketId, packet: Packet) {
        match packet.event() {
            Ok(event) => self.cm_event(env, id, event),
            Err(_) if self.deaf => env.net.abandon(id),
            Err(request) => self.passive(env, id, request),
        }
    }

    fn poll(&mut self, env: &mut Env<'_>, id: SocketId, queue: Queue) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let completion = connection.queue_pair.as_ref().and_then(|qp| qp.borrow_mut().poll(queue));
        let invalidating = matches!(completion, Some(Completion::Received(_, _, Some(_))));
        require!(!invalidating, "a message invalidated a key of the C driver's");
        match (completion, &connection.stage) {
            (Some(Completion::Received(_, bytes, _)), Stage::Up(_)) => {
                self.receive(env, id, &bytes)
            }
            (Some(Completion::Received(_, bytes, _)), _) => {
                connection.early.push(bytes);
                env.net.notify(id);
            }
            (Some(Completion::Sent), _) => self.on_channel(env, id, |channel, env| {
                channel.sent(env);
                Ok(())
            }),
            (Some(Completion::Failed(failure)), Stage::Up(_)) => {
                note!("#{id}: {failure}");
                if !(self.has_written_late && failure.status == WcStatus::REM_ACCESS_ERR) {
                    verdicts::completion(self.setup.profile.name, failure);
                }
                self.close(env, id, false);
            }
            _ => {}
        }
    }

    fn work(&mut self, env: &mut Env<'_>, id: SocketId) {
        let (now, timeout) = (env.net.clock(), self.setup.release.timeout);
        let Some(Connection { stage, give_up, .. }) = self.connections.get(&id) else { return };
        let (overdue, again) = match stage {
            Stage::Up(channel) => (channel.is_overdue(now), now.after(Seconds(timeout / 4))),
            _ => (now >= *give_up, *give_up),
        };
        if overdue {
            return self.close(env, id, false);
        }
        env.net.wake(id, again);
        self.on_channel(env, id, |_, _| Ok(()));
    }

    fn unpark(&mut self, env: &mut Env<'_>) -> bool {
        let Some((id, request)) = self.parked.pop() else { return false };
        self.on_channel(env, id, |channel, env| channel.deliver(env, &request));
        true
    }

    fn suffer(&mut self, env: &mut Env<'_>, fault: Fault, lasting: Option<Micros>) {
        let begins = lasting.is_some();
        match fault {
            Fault::Disconnect if begins => self.close_all(env),
            Fault::Reject(why) => self.rejects = begins.then_some(why),
            Fault::Deaf => self.deaf = begins,
            Fault::WriteLate => (self.writes_late, self.has_written_late) = (begins, true),
            _ => {}
        }
    }

    fn stop(&mut self, env: &mut Env<'_>) {
        self.stopping = true;
        self.close_all(env);
    }

    fn is_idle(&self) -> bool {
        let idle = |stage: &Stage| matches!(stage, Stage::Up(channel) if channel.is_idle());
        self.connections.values().all(|connection| idle(&connection.stage))
    }

    fn is_stopped(&self) -> bool {
        self.connections.is_empty()
    }

    fn credits_at_rest(&self) -> Vec<(SocketId, [u8; 3])> {
        let credits = |(id, connection): (&SocketId, &Connection)| match &connection.stage {
            Stage::Up(channel) => Some((*id, [channel.depth, channel.credits, channel.owed])),
            _ => None,
        };
        self.connections.iter().filter_map(credits).collect()
    }

    fn check_released(&self) {
        require!(self.nic.borrow().census() == [0; 3], "the model of Lustre leaked");
    }
}
