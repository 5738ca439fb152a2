// SPDX-License-Identifier: GPL-2.0

//! A node that runs this driver. It follows `interface.rs`, `connection.rs` and `setup.rs` of
//! `src/driver` call for call, and decides nothing itself.

use std::collections::{BTreeMap, BTreeSet};

use proto::{
    handshake::{Agreement, Rejection, RejectCause, Request},
    limits,
    wire::{ByteOrder, Endpoint},
    Action, TransferKind, Cause, ConnWork, CmEvent, CmStep, Context, Delivery, Attempt, Errno, Health,
    Instant, Outcome, Outgoing, Refusal, Report, Seconds,
};

use super::{endpoint, Driver, Env, Fault, SocketId};
use crate::{
    check::verdicts,
    driver::{self, Core, Pools},
    report::{note, require},
    verbs::{share, Queue, Shared},
    Call, Config, Heap, Link, Message,
};

const REFILL_PAUSE: Seconds = Seconds(1);

type Peer = proto::Peer<Message, SocketId, Heap>;
type Waiting = proto::Queue<Outgoing<Message>, Heap>;

struct Connection {
    core: Core,
    peer: usize,
    active: bool,
    refill_after: Instant,
    parked: usize,
    /// Whether it has had an acceptance that no listener sent.
    misled: bool,
    torn_down: bool,
}

pub(super) struct Native {
    node: usize,
    local: Endpoint,
    config: Config,
    pools: Shared<Pools>,
    peers: BTreeMap<usize, Peer>,
    connections: BTreeMap<SocketId, Connection>,
    parked: Vec<(SocketId, Delivery)>,
    /// The peers whose loss is in the log, and whose return is not.
    reported_lost: BTreeSet<usize>,
    /// What new connections start with.
    fault: Option<(Call, u32)>,
    stopping: bool,
    device_gone: bool,
}

impl Native {
    pub(super) fn new(node: usize, local: Endpoint, config: Config) -> Self {
        Self {
            node,
            local,
            config,
            pools: share(Pools::new(config.profile, config.fmr, local.incarnation)),
            peers: BTreeMap::new(),
            connections: BTreeMap::new(),
            parked: Vec::new(),
            reported_lost: BTreeSet::new(),
            fault: None,
            stopping: false,
            device_gone: false,
        }
    }

    fn context(&self, env: &Env<'_>) -> Context {
        Context { now: env.net.clock(), ..self.config.cx }
    }

    fn peer(&mut self, node: usize) -> &mut Peer {
        self.peers.entry(node).or_default()
    }

    fn connection(&mut self, id: SocketId) -> &mut Connection {
        self.connections.get_mut(&id).expect("used a connection that is gone")
    }

    /// Changes a connection, and leaves what follows from that to its worker.
    fn update<R>(
        &mut self,
        env: &mut Env<'_>,
        id: SocketId,
        change: impl FnOnce(&mut Core, &Context) -> R,
    ) -> R {
        let cx = self.context(env);
        let Connection { core, refill_after, .. } = self.connection(id);
        let result = change(core, &cx);
        let refill = if core.ops().wants_refill() { *refill_after } else { Instant::NEVER };
        env.net.wake(id, core.wake_at().min(refill));
        env.net.touch(id);
        result
    }

    /// Makes the calls to the host that a connection asks for.
    fn drive(&mut self, env: &mut Env<'_>, id: SocketId) {
        let cx = self.context(env);
        while let Some(action) = self.connection(id).core.next_action(&cx) {
            match action {
                Action::Finish(message, outcome) => self.finish(env, message, outcome),
                Action::Deliver(delivery) => {
                    let Connection { core, parked, .. } = self.connection(id);
                    *parked += 1;
                    let depth = core.status().sizes.map_or(0, |sizes| sizes.depth);
                    require!(*parked <= depth.into(), "LNet holds more deliveries than the depth");
                    if env.host.parking {
                        self.parked.push((id, delivery));
                    } else {
                        self.answer(env, id, delivery);
                    }
                }
            }
        }
        self.update(env, id, |_, _| {});
        self.forget_if_done(id);
    }

    fn forget_if_done(&mut self, id: SocketId) {
        let Connection { core, torn_down, parked, .. } = self.connection(id);
        if *torn_down && *parked == 0 {
            driver::check_at_rest(core, 0);
            self.connections.remove(&id);
        }
    }

    fn answer(&mut self, env: &mut Env<'_>, id: SocketId, delivery: Delivery) {
        let Delivery { header, transfer_kind, token } = delivery;
        let message = env.host.answer(&header, transfer_kind, env.net.clock());
        self.connection(id).parked -= 1;
        if let Some((message, outcome)) =
            self.update(env, id, |core, cx| core.answer(token, message, cx))
        {
            self.finish(env, message, outcome);
        }
    }

    fn finish(&mut self, env: &mut Env<'_>, message: Message, outcome: Outcome) {
        let (tag, now) = (message.tag, env.net.clock());
        env.host.finalize(message, outcome, now);
        if let Some((to, job)) = env.host.resend(tag, outcome) {
            let message = env.host.start(to, job, now);
            self.send(env, to, message, job.transfer_kind);
        }
    }

    fn dispatch(&mut self, env: &mut Env<'_>, to: usize, mut outgoing: Outgoing<Message>) {
        while let Some(&id) = self.peer(to).route() {
            match self.update(env, id, |core, cx| core.send(outgoing, cx)) {
                Ok(()) => return,
                Err(Refusal::Failed(message, outcome)) => {
                    return self.finish(env, message, outcome)
                }
                Err(Refusal::Closed(again)) => outgoing = again,
            }
            self.peer(to).closing(&id);
        }
        let (settings, cx) = (self.config.settings, self.context(env));
        let mut attempts = self.peer(to).attempts(outgoing.since, &settings, &cx);
        let refused = match attempts.try_for_each(|dial| self.dial(env, to, dial)) {
            Err(errno) if !self.peer(to).is_usable() => Some((outgoing, errno)),
            _ => self.peer(to).hold(outgoing).err(),
        };
        if let Some((outgoing, errno)) = refused {
            self.finish(env, outgoing.message, Outcome::Failed(errno, Health::LocalDropped));
        }
    }

    fn dial(&mut self, env: &mut Env<'_>, to: usize, dial: Attempt) -> Result<(), Errno> {
        let (id, local, settings) = (env.net.open(self.node, to), self.local, self.config.settings);
        let core = |link| Core::dial(link, local, endpoint(to, 0).nid, settings, dial);
        self.add_connection(id, to, true, core).inspect_err(|_| env.net.close(id))?;
        note!("#{id}: dials node {to} with {:?}", dial.offer.params);
        self.update(env, id, |_, _| {});
        Ok(())
    }

    fn add_connection(
        &mut self,
        id: SocketId,
        peer: usize,
        active: bool,
        core: impl FnOnce(Link) -> Core,
    ) -> Result<(), Errno> {
        if self.stopping {
            return Err(Errno::ESHUTDOWN);
        }
        if self.device_gone {
            return Err(Errno::ENETDOWN);
        }
        self.peer(peer).add(id, active).map_err(|_| Errno::ENOMEM)?;
        let mut link = Link::new(&self.pools);
        (link.number, link.fault) = (id, self.fault);
        let connection = Connection {
            core: core(link),
            peer,
            active,
            refill_after: Instant::AT_ONCE,
            parked: 0,
            misled: false,
            torn_down: false,
        };
        self.connections.insert(id, connection);
        Ok(())
    }

    fn admit(&mut self, env: &mut Env<'_>, id: SocketId, request: &[u8]) -> Result<(), Rejection> {
        let request = Request::parse(request, 1023, true)?;
        if self.stopping {
            return Err(request.reject(RejectCause::NotReady));
        }
        let (caller, settings, cx) = (env.net.peer_of(id), self.config.settings, self.context(env));
        let agreement = request.judge(self.local, &settings)?;
        let seats = || self.connections.values().filter(|connection| !connection.active);
        let own = seats().filter(|connection| connection.peer == caller).count();
        limits::admit(own as u32, seats().count() as u32).map_err(|why| request.reject(why))?;

        let no_resources = request.reject(RejectCause::NoResources);
        let core = |link| Core::passive(link, agreement, settings, &cx);
        self.add_connection(id, caller, false, core).map_err(|_| no_resources)?;
        let acceptance = self.update(env, id, driver::accept).ok_or(no_resources)?;
        env.net.accept(id, self.connection(id).core.ops().queue_pair().unwrap(), &acceptance);
        Ok(())
    }

    fn established(&mut self, env: &mut Env<'_>, id: SocketId, agreement: &Agreement) {
        let (node, mut superseded) = (self.connection(id).peer, Vec::new());
        note!("#{id}: is up with node {node}: {:?}", agreement.params);
        let back = self.peer(node).established(&id, agreement, |old| superseded.push(*old));
        require!(back == self.reported_lost.remove(&node), "a peer's return was misreported");
        for old in superseded {
            self.update(env, old, |core, _| core.close(Cause::Superseded));
        }
        let mut waiting = self.peer(node).take_waiting();
        while let Some(outgoing) = waiting.pop() {
            self.dispatch(env, node, outgoing);
        }
    }

    fn tear_down(&mut self, env: &mut Env<'_>, id: SocketId) {
        let (settings, cx) = (self.config.settings, self.context(env));
        let connection = self.connection(id);
        let (node, cause) = (connection.peer, driver::tear_down(&mut connection.core, &cx).cause);
        connection.torn_down = true;
        let misled = connection.misled;
        env.net.close(id);
        note!("#{id}: has ended: {cause}");
        verdicts::ending(&cause, env.net.is_excused(self.node, node), misled);

        let mut verdict = self.peer(node).ended(&id, &cause, &settings, &cx);
        if let Some(Err(errno)) = verdict.reconnect.map(|dial| self.dial(env, node, dial)) {
            verdict.failed = self.peer(node).take_stranded();
            verdict.outcome = Outcome::Failed(errno, Health::LocalDropped);
        }
        let fresh = verdict.report != Report::Lost || self.reported_lost.insert(node);
        require!(fresh, "a peer's loss was reported twice");
        require!(!verdict.down || env.net.is_excused(self.node, node), "a healthy peer went down");
        self.fail(env, verdict.failed, verdict.outcome);
        self.finish_flush(env);
    }

    fn fail(&mut self, env: &mut Env<'_>, mut waiting: Waiting, outcome: Outcome) {
        while let Some(outgoing) = waiting.pop() {
            self.finish(env, outgoing.message, outcome);
        }
    }

    /// Has a live connection invalidate what is due, or destroys it if there is none.
    fn finish_flush(&mut self, env: &mut Env<'_>) {
        if self.pools.borrow().is_flush_due() {
            match self.connections.iter().find(|(_, other)| other.core.is_established()) {
                Some((&id, _)) => self.update(env, id, Core::resume),
                None => self.pools.borrow_mut().destroy_due(),
            }
        }
    }

    fn refill(&mut self, env: &mut Env<'_>, id: SocketId) {
        let (now, connection) = (env.net.clock(), self.connection(id));
        if now >= connection.refill_after && connection.core.ops().take_refill() {
            if !self.pools.borrow_mut().refill() {
                self.connection(id).refill_after = now.after(REFILL_PAUSE);
            }
            self.update(env, id, Core::resume);
        }
    }

    fn disconnect(&mut self, env: &mut Env<'_>, cause: Cause) {
        let all: Vec<_> = self.peers.values().flat_map(Peer::connections).copied().collect();
        all.into_iter().for_each(|id| self.update(env, id, |core, _| core.close(cause)));
    }
}

impl Driver for Native {
    fn send(&mut self, env: &mut Env<'_>, to: usize, message: Message, transfer_kind: TransferKind) {
        self.dispatch(env, to, Outgoing { message, transfer_kind, since: env.net.clock() });
    }

    fn call(&mut self, env: &mut Env<'_>, id: SocketId, request: &[u8]) {
        if let Err(rejection) = self.admit(env, id, request) {
            note!("#{id}: refuses: {rejection}");
            env.net.reject(id, &rejection.reject.emit(ByteOrder::NATIVE));
        }
    }

    fn cm_event(&mut self, env: &mut Env<'_>, id: SocketId, event: CmEvent<'_>) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        connection.misled |= connection.active && event == CmEvent::Established(&[]);
        match self.update(env, id, |core, cx| driver::cm_event(core, event, cx)) {
            CmStep::Handled | CmStep::Ignored => {}
            CmStep::ResolveRoute(_) => env.net.resolve_route(id),
            CmStep::Connect(request) => {
                let queue_pair = self.connection(id).core.ops().queue_pair();
                env.net.connect(id, queue_pair.expect("connects without queues"), &request);
            }
        }
    }

    fn poll(&mut self, env: &mut Env<'_>, id: SocketId, queue: Queue) {
        let cx = self.context(env);
        let Some(Connection { core, .. }) = self.connections.get_mut(&id) else { return };
        if driver::complete(core, queue, &cx) {
            if core.is_overtaken() {
                env.net.notify(id);
            }
            self.drive(env, id);
        }
    }

    fn work(&mut self, env: &mut Env<'_>, id: SocketId) {
        if !self.connections.contains_key(&id) {
            return;
        }
        let cx = self.context(env);
        while let Some(work) = self.connection(id).core.next_work(&cx) {
            match work {
                ConnWork::Resolve(limit) => env.net.resolve_address(id, limit),
                ConnWork::Established(agreement) => self.established(env, id, &agreement),
                ConnWork::Teardown => self.tear_down(env, id),
            }
        }
        self.refill(env, id);
        self.drive(env, id);
    }

    fn unpark(&mut self, env: &mut Env<'_>) -> bool {
        if self.parked.is_empty() {
            return false;
        }
        let index = env.net.rng.below(self.parked.len() as u32) as usize;
        let (id, delivery) = self.parked.swap_remove(index);
        self.answer(env, id, delivery);
        self.forget_if_done(id);
        true
    }

    fn suffer(&mut self, env: &mut Env<'_>, fault: Fault, begins: bool) {
        match fault {
            Fault::ExhaustPools => self.pools.borrow_mut().set_exhausted(begins),
            Fault::FailCall(call, successes) => {
                self.fault = begins.then_some((call, successes));
                for connection in self.connections.values_mut() {
                    connection.core.ops().fault = self.fault;
                }
            }
            Fault::Disconnect if begins => self.disconnect(env, Cause::Requested),
            Fault::RemoveDevice => {
                self.device_gone = begins;
                if begins {
                    self.disconnect(env, Cause::DeviceGone);
                }
            }
            _ => {}
        }
    }

    fn stop(&mut self, env: &mut Env<'_>) {
        self.stopping = true;
        self.disconnect(env, Cause::Requested);
    }

    fn is_idle(&self) -> bool {
        let idle = |core: &Core| core.is_established() && core.status().oldest.is_none();
        self.connections.values().all(|connection| idle(&connection.core))
    }

    fn is_empty(&self) -> bool {
        self.connections.is_empty() && self.peers.values().all(Peer::is_idle)
    }

    fn credits_at_rest(&mut self, id: SocketId) -> Option<[u8; 3]> {
        let Connection { core, parked, .. } = self.connections.get_mut(&id)?;
        driver::check_at_rest(core, *parked);
        core.status().agreed.map(|(params, balance)| [params.depth, balance.ours, balance.owed])
    }

    fn check_released(&self) {
        self.pools.borrow().check_released();
    }
}
