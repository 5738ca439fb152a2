// SPDX-License-Identifier: GPL-2.0

//! One connection: its lock, its worker, and its traffic with the host.
//!
//! Decisions and posts are made under the lock, so the order on the wire is the order decided.
//! Only the completion handler and the worker call the host, and only after unlocking.

use proto::{
    Action, BufferId, Cause, ConnWork, Context, Delivery, Errno, Failure, Instant, Nid, Outgoing,
    Refusal, Seconds, RxToken, Verb, WcStatus,
};
use sys::{log, new_mutex, prelude::*, Disposal, Mutex, Runnable, Task, Urgency};

use super::{
    config, errno,
    handle::handle,
    link::{Cargo, Link},
    obituary::Obituary,
    seats::Seat,
    Host, Interface,
};
use crate::{
    os::{counters::Counter, trace, Bounce},
    rdma::{
        CmEvent, CmId, Completed, Completion, CompletionQueue, Endpoint, Handler, Mapping, Opcode,
        QueuePair,
    },
};

/// How long to leave the allocator alone after it has failed.
const REFILL_PAUSE: Seconds = Seconds(1);

pub(super) type Core<H> = proto::Connection<Link<H>>;

pub(super) struct State<H: Host> {
    pub(super) core: Core<H>,
    /// The path MTU in bytes.
    pub(super) mtu: u32,
    /// When the worker is due to run.
    due: Instant,
    refill_after: Instant,
    /// Whether its peer has been told that it is established.
    in_use: bool,
    /// One for each message that the peer may have with the host.
    receives: Vec<Box<Receive<H>>>,
}

handle! {
    /// A reference to a connection.
    pub(super) struct Connection<H>(Arc<ConnectionInner<H>>);
}

pub(super) struct ConnectionInner<H: Host> {
    pub(super) interface: Interface<H>,
    pub(super) peer: Nid,
    /// None if this end dialled.
    seat: Option<Seat>,
    /// The depth that this end set out with.
    pub(super) wanted_depth: u8,
    pub(super) state: Mutex<State<H>>,
    task: Task<Self>,
    remains: Disposal<(Option<CompletionQueue>, Option<CmId>)>,
}

/// A message that has arrived, while the host decides what to do with it.
///
/// It keeps only memory alive: the connection can close meanwhile.
pub(crate) struct Receive<H: Host>(Option<(Connection<H>, RxToken)>);

impl<H: Host> Receive<H> {
    /// Gives the pages to fill or, for a GET, to send. With none, the message is dropped.
    pub(crate) fn answer(mut this: Box<Self>, message: Option<H::Message>) {
        let Some((connection, token)) = this.0.take() else { return };
        let cargo = message.map(|message| Mapping::new(Bounce::new(message)));
        let ended = connection.update(|state, cx| {
            let _ = state.receives.push_within_capacity(this);
            state.core.answer(token, cargo, cx)
        });
        if let Some((cargo, outcome)) = ended {
            connection.interface.finish(cargo, outcome);
        }
    }
}

impl<H: Host> Connection<H> {
    /// Nothing happens on it until the first [`update`](Self::update).
    pub(super) fn new(
        interface: &Interface<H>,
        peer: Nid,
        seat: Option<Seat>,
        depth: u8,
        core: Core<H>,
    ) -> Result<Self> {
        let receives = Vec::from_fn(depth.into(), || Box::new(Receive(None)))?;
        let state = State {
            core,
            mtu: 0,
            due: Instant::NEVER,
            refill_after: Instant::AT_ONCE,
            in_use: false,
            receives,
        };
        let remains = Disposal::new(interface.port.scheduler.clone())?;
        let connection = ConnectionInner {
            interface: interface.clone(),
            peer,
            seat,
            wanted_depth: depth,
            state: new_mutex!(state)?,
            task: Task::new(interface.port.scheduler.clone(), Urgency::Reclaim)?,
            remains,
        };
        Arc::new(connection).map(Self)
    }

    pub(super) fn is_dialled(&self) -> bool {
        self.seat.is_none()
    }

    /// Changes the state under the lock, and leaves what follows from that to the worker.
    pub(super) fn update<R>(&self, change: impl FnOnce(&mut State<H>, &Context) -> R) -> R {
        let cx = config::context::<H>();
        let mut state = self.state.lock();
        let result = change(&mut state, &cx);
        self.set_alarm(&mut state, cx.now);
        result
    }

    /// Like `update`, but makes the calls to the host that follow, and so may sleep for long.
    fn drive(&self, change: impl FnOnce(&mut Core<H>, &Context)) {
        let mut cx = config::context::<H>();
        let mut state = self.state.lock();
        change(&mut state.core, &cx);
        while state.core.has_actions() {
            let Some(action) = state.core.next_action(&cx) else { break };
            match action {
                Action::Finish(cargo, outcome) => {
                    drop(state);
                    self.interface.finish(cargo, outcome);
                }
                Action::Deliver(delivery) => {
                    let receive = state.receives.pop();
                    drop(state);
                    if let Err(errno) = self.deliver(delivery, receive) {
                        self.close(Cause::Undeliverable(errno));
                    }
                }
            }
            cx.now = config::now();
            state = self.state.lock();
        }
        self.set_alarm(&mut state, cx.now);
    }

    fn deliver(&self, delivery: Delivery, receive: Option<Box<Receive<H>>>) -> Result<(), Errno> {
        let Delivery { header, transfer_kind, token } = delivery;
        let mut receive = receive.ok_or(Errno::ENOMEM)?;
        receive.0 = Some((self.clone(), token));
        H::deliver(&self.interface, self.peer, &header, transfer_kind, receive)
    }

    /// The timer only ever moves earlier, so a message's own deadline does not touch it.
    fn set_alarm(&self, state: &mut State<H>, now: Instant) {
        let mut wake = state.core.wake_at();
        if state.core.ops().wants_refill() {
            wake = wake.min(state.refill_after);
        }
        if wake < state.due {
            state.due = wake;
            Task::schedule(&self.0, wake.millis_since(now));
        }
    }

    pub(super) fn send(&self, outgoing: Outgoing<Cargo<H>>) -> Result<(), Refusal<Cargo<H>>> {
        self.update(|state, cx| state.core.send(outgoing, cx))
    }

    pub(super) fn close(&self, cause: Cause) {
        self.update(|state, _| state.core.close(cause));
    }

    fn refill(&self) {
        let refill = {
            let mut state = self.state.lock();
            let allowed = config::now() >= state.refill_after;
            allowed.then(|| state.core.ops().take_refill()).flatten()
        };
        let Some(result) = refill.map(|refill| refill.run()) else { return };
        if let Err(error) = result {
            log::limited!(
                Node,
                Warning,
                "cannot make more memory regions ({}); transfers will take turns",
                errno(error)
            );
        }
        self.update(|state, cx| {
            if result.is_err() {
                state.refill_after = cx.now.after(REFILL_PAUSE);
            }
            state.core.resume(cx);
        });
    }

    /// Stops posting, disconnects, drains, destroys the queues and the regions in use, and unmaps.
    /// Only then may the messages go back. This waits for a call to the host that the completion
    /// handler is making, but not for a receive that the host has parked.
    fn tear_down(&self) -> Option<Obituary> {
        let queues = self.state.lock().core.ops().queue_pair.as_mut().and_then(QueuePair::stop);
        let (destroyed, completions) = queues.map(|queues| queues.destroy()).unzip();
        let (obituary, id) = {
            let mut state = self.state.lock();
            if let (Some(queue_pair), Some(proof)) =
                (&mut state.core.ops().queue_pair, destroyed)
            {
                queue_pair.stopped(proof);
            }
            let obituary = state.core.torn_down().map(|ending| {
                let link = state.core.ops();
                let device = link.adapter().map(|adapter| adapter.domain.device().name());
                Obituary { ending, device, queue_pair: link.queue_pair_number() }
            });
            // A timer set for later would keep the connection alive until then.
            state.due = Instant::AT_ONCE;
            Task::schedule(&self.0, 0);
            (obituary, state.core.ops().detach())
        };
        self.remains.dispose((completions, id));
        obituary
    }

    fn trace(&self, state: &str, cause: &str) {
        let qp = self.state.lock().core.ops().queue_pair_number();
        trace::connection(self.peer.0, qp.unwrap_or(0), state, cause);
    }

    fn request_failed(&self, core: &mut Core<H>, opcode: Opcode, status: u32, vendor: u32) {
        let verb = match opcode {
            Opcode::Receive => Verb::Receive,
            Opcode::Send => Verb::Send,
            Opcode::Write => Verb::Write,
            Opcode::Register => Verb::Register,
            Opcode::Invalidate => Verb::Invalidate,
        };
        let failure = Failure { verb, status: WcStatus(status), vendor };
        let qp = core.ops().queue_pair_number().unwrap_or(0);
        trace::error(self.peer.0, qp, verb.name(), failure.status.name(), vendor);
        let counter =
            if failure.is_flush() { Counter::FlushedRequests } else { Counter::FailedRequests };
        counter.add(1);
        core.request_failed(failure);
    }
}

impl<H: Host> Runnable for ConnectionInner<H> {
    fn task(&self) -> &Task<Self> {
        &self.task
    }

    fn run(this: Arc<Self>) {
        let this = &Connection(this);
        this.state.lock().due = Instant::NEVER;
        let next_work = || this.state.lock().core.next_work(&config::context::<H>());
        while let Some(work) = next_work() {
            match work {
                ConnWork::Attempt(limit) => {
                    this.trace("dialling", "none");
                    this.resolve_address(limit);
                }
                ConnWork::Established(agreement) => {
                    this.trace("established", "none");
                    this.report_small_queues();
                    this.state.lock().in_use = true;
                    this.interface.established(this, &agreement);
                }
                ConnWork::Teardown => {
                    // Senders must not queue for the lock while regions are destroyed under it.
                    if this.state.lock().in_use {
                        this.interface.closing(this);
                    }
                    // The drain comes first, since it can bring the real cause to light.
                    if let Some(obituary) = this.tear_down() {
                        this.trace("closed", obituary.ending.cause.word());
                        this.interface.ended(this, &obituary);
                    }
                    this.interface.port.connection_closed();
                }
            }
        }
        this.refill();
        this.drive(|_, _| {});
    }
}

impl<H: Host> Endpoint for Connection<H> {
    fn cm_event(&self, event: CmEvent<'_>, handler: &Handler<'_>) {
        self.handle_event(event, handler);
    }

    fn completion(&self, completion: Completion) {
        self.drive(|core, cx| {
            match core
                .ops()
                .queue_pair
                .as_mut()
                .map(|queue_pair| queue_pair.complete(completion))
            {
                Some(Completed::Chain) => core.chain_completed(cx),
                Some(Completed::Receive(buffer)) => {
                    core.ops().trace_arrival(BufferId(buffer));
                    core.received(BufferId(buffer), cx);
                    if core.is_overtaken() {
                        core.ops().id.iter().for_each(|id| id.notify_established());
                    }
                }
                Some(Completed::Failed { opcode, status, vendor }) => {
                    self.request_failed(core, opcode, status, vendor)
                }
                None => {}
            }
        });
    }
}
