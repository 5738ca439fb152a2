// SPDX-License-Identifier: GPL-2.0

//! The virtual clock, the machines, and when each connection's hardware and handlers get a turn.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    net::Ipv4Addr,
};

use proto::Instant;

use super::{
    cm::{Packet, State},
    endpoint, Fault,
};
use crate::{
    verbs::{Progress, Queue, QueuePair, Response, Shared},
    Job, Rng, CONTEXT,
};

/// Microseconds, since the start of a run or as a duration.
pub type Micros = u64;
/// One second.
pub const SECOND: Micros = 1_000_000;

/// The connection manager's RNR timer, and RoCE's acknowledgement timeout.
const RNR_WAIT: Micros = 655_360;
const ACK_WAIT: Micros = 536_870;

/// One end of a connection, or of an attempt at one.
pub(crate) type SocketId = usize;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Activity {
    Execute,
    PollSend,
    PollReceive,
    Manage,
    Work,
}

const ACTIVITIES: usize = 5;

pub(super) enum Event {
    Activity(SocketId, Activity),
    /// The worker is due, unless it has been asked for another time since.
    Timer(SocketId, Instant),
    /// The tasks of a node get a turn.
    Turn(usize),
    /// One of them can run, unless the node has asked for another time since.
    Alarm(usize, Micros),
    Packet(SocketId, Packet),
    Send {
        from: usize,
        to: usize,
        job: Job,
    },
    Begin(usize, Fault, Micros),
    End(usize, Fault),
    Unpark(usize),
    Impostor {
        node: usize,
        claimed: usize,
        until: Micros,
    },
}

impl Event {
    fn is_timer(&self) -> bool {
        matches!(self, Self::Timer(..) | Self::Alarm(..))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Power {
    On,
    Stopping,
    Off,
}

pub(super) struct Machine {
    pub(super) power: Power,
    pub(super) stalled_until: Micros,
    pub(super) cut_until: Micros,
    pub(super) loses_ready: bool,
    pub(super) loses_disconnect: bool,
    /// When the CM will be done with the DREQs that it has been given.
    pub(super) disconnects_until: Micros,
    /// Whether a fault excuses the failure of its traffic.
    pub(super) disturbed: bool,
    /// When it was asked for a connection.
    pub(super) calls: Vec<Micros>,
    /// The longest delay of each activity. Uneven ones let one fall far behind the others.
    pace: [u32; ACTIVITIES],
    has_turn: bool,
    alarm: Micros,
}

pub(super) struct Socket {
    pub(super) node: usize,
    pub(super) peer: usize,
    pub(super) far: Option<SocketId>,
    pub(super) state: State,
    pub(super) inbox: VecDeque<Packet>,
    pub(super) queue_pair: Option<Shared<QueuePair>>,
    /// Whether its driver destroys the queue pair itself, after draining it.
    pub(super) adopted: bool,
    /// Whether its driver is handling a packet.
    handling: bool,
    port: u16,
    scheduled: [bool; ACTIVITIES],
    due: Instant,
}

pub(crate) struct Net {
    pub(crate) rng: Rng,
    pub(super) now: Micros,
    pub(super) machines: Vec<Machine>,
    pub(super) sockets: Vec<Socket>,
    events: BTreeMap<(Micros, u64), Event>,
    serial: u64,
    timers: usize,
}

impl Net {
    pub(crate) fn new(mut rng: Rng, nodes: usize) -> Self {
        let machine = |_| Machine {
            power: Power::On,
            stalled_until: 0,
            cut_until: 0,
            loses_ready: false,
            loses_disconnect: false,
            disconnects_until: 0,
            disturbed: false,
            calls: Vec::new(),
            has_turn: false,
            alarm: Micros::MAX,
            pace: [(); ACTIVITIES].map(|()| rng.pick(&[2, 20, 200, 2000])),
        };
        let machines = (0..nodes).map(machine).collect();
        Self {
            rng,
            now: 0,
            machines,
            sockets: vec![],
            events: BTreeMap::new(),
            serial: 0,
            timers: 0,
        }
    }

    /// Makes every machine as fast as any can be.
    pub(super) fn hurry(&mut self) {
        self.machines.iter_mut().for_each(|machine| machine.pace = [2; ACTIVITIES]);
    }

    /// The time as the nodes read it.
    pub(crate) fn clock(&self) -> Instant {
        Instant(CONTEXT.now.0 + self.now / 1000)
    }

    /// The time as their kernels keep it.
    pub(super) fn kernel_time(&self) -> Micros {
        CONTEXT.now.0 * 1000 + self.now
    }

    /// The node that has `address`.
    pub(crate) fn node_at(&self, address: Ipv4Addr) -> Option<usize> {
        let bits = |node| endpoint(node, 0).nid.address().to_bits();
        let node = (address.to_bits().checked_sub(bits(0))? / (bits(1) - bits(0))) as usize;
        (node < self.machines.len() && bits(node) == address.to_bits()).then_some(node)
    }

    pub(crate) fn adopt(&mut self, id: SocketId) {
        self.sockets[id].adopted = true;
    }

    pub(crate) fn set_port(&mut self, id: SocketId, port: u16) {
        self.sockets[id].port = port;
    }

    pub(crate) fn remote_port(&self, id: SocketId) -> u16 {
        self.sockets[self.sockets[id].far.unwrap_or(id)].port
    }

    pub(crate) fn set_queue_pair(&mut self, id: SocketId, queue_pair: Option<Shared<QueuePair>>) {
        self.sockets[id].queue_pair = queue_pair;
    }

    pub(crate) fn set_handling(&mut self, id: SocketId, handling: bool) {
        self.sockets[id].handling = handling;
        self.touch(id);
    }

    /// Whether the connection manager still knows the socket.
    pub(crate) fn is_live(&self, id: SocketId) -> bool {
        self.sockets[id].state != State::Gone
    }

    /// Gives the tasks of `node` a turn once its kernel's clock shows `at`.
    pub(super) fn arrange_turn(&mut self, node: usize, at: Micros) {
        let (wait, machine) = (at.saturating_sub(self.kernel_time()), &mut self.machines[node]);
        if wait > 0 && at < machine.alarm {
            machine.alarm = at;
            self.schedule(wait, Event::Alarm(node, at));
        } else if wait == 0 && !mem::replace(&mut machine.has_turn, true) {
            let delay = self.rng.below(machine.pace[Activity::Work as usize]);
            self.schedule(1 + Micros::from(delay), Event::Turn(node));
        }
    }

    /// Returns whether the alarm is still the node's.
    pub(super) fn ring(&mut self, node: usize, at: Micros) -> bool {
        let alarm = &mut self.machines[node].alarm;
        (*alarm == at).then(|| *alarm = Micros::MAX).is_some()
    }

    /// Starts a turn, or puts it off and returns false.
    pub(super) fn begin_turn(&mut self, node: usize) -> bool {
        let stall = self.machines[node].stalled_until.saturating_sub(self.now);
        if stall > 0 {
            self.schedule(stall, Event::Turn(node));
        }
        self.machines[node].has_turn = stall > 0;
        stall == 0
    }

    /// Whether a fault excuses failures between these nodes.
    pub(crate) fn is_excused(&self, a: usize, b: usize) -> bool {
        self.machines[a].disturbed || self.machines[b].disturbed
    }

    /// The node that a socket leads to.
    pub(crate) fn peer_of(&self, id: SocketId) -> usize {
        self.sockets[id].peer
    }

    pub(crate) fn open(&mut self, node: usize, peer: usize) -> SocketId {
        self.sockets.push(Socket {
            node,
            peer,
            far: None,
            state: State::Idle,
            inbox: VecDeque::new(),
            queue_pair: None,
            adopted: false,
            handling: false,
            port: 1023,
            scheduled: [false; ACTIVITIES],
            due: Instant::NEVER,
        });
        self.sockets.len() - 1
    }

    pub(super) fn schedule(&mut self, delay: Micros, event: Event) {
        self.serial += 1;
        self.timers += usize::from(event.is_timer());
        self.events.insert((self.now + delay, self.serial), event);
    }

    /// Moves the clock to the next event, unless that comes after `limit`.
    pub(super) fn next_event(&mut self, limit: Micros) -> Option<Event> {
        let ((at, _), event) =
            self.events.first_entry().filter(|entry| entry.key().0 <= limit)?.remove_entry();
        self.timers -= usize::from(event.is_timer());
        self.now = at;
        Some(event)
    }

    /// Whether only timers are left.
    pub(super) fn is_quiet(&self) -> bool {
        self.events.len() == self.timers
    }

    fn arrange(&mut self, id: SocketId, activity: Activity) {
        let socket = &mut self.sockets[id];
        if !mem::replace(&mut socket.scheduled[activity as usize], true) {
            let delay = self.rng.below(self.machines[socket.node].pace[activity as usize]);
            self.schedule(1 + Micros::from(delay), Event::Activity(id, activity));
        }
    }

    /// Has the socket's worker run at `at`. As in the kernel, its timer only moves earlier.
    pub(crate) fn wake(&mut self, id: SocketId, at: Instant) {
        if at >= self.sockets[id].due {
            return;
        }
        self.sockets[id].due = at;
        match at.millis_since(self.clock()) {
            0 => self.arrange(id, Activity::Work),
            millis => self.schedule(millis * 1000, Event::Timer(id, at)),
        }
    }

    pub(super) fn fire(&mut self, id: SocketId, at: Instant) {
        if self.sockets[id].due == at {
            self.arrange(id, Activity::Work);
        }
    }

    /// Gives a turn to whatever the socket has to do.
    pub(crate) fn touch(&mut self, id: SocketId) {
        let socket = &self.sockets[id];
        let queue_pair = socket.queue_pair.as_ref().map(|queue_pair| queue_pair.borrow());
        let has = |test: fn(&QueuePair) -> bool| queue_pair.as_deref().is_some_and(test);
        let wanted = [
            (Activity::Execute, has(QueuePair::has_work)),
            (Activity::PollSend, has(|qp| qp.has_completion(Queue::Send))),
            (Activity::PollReceive, has(|qp| qp.has_completion(Queue::Receive))),
            (Activity::Manage, !socket.inbox.is_empty() && !socket.handling),
        ];
        drop(queue_pair);
        for (activity, wanted) in wanted {
            if wanted {
                self.arrange(id, activity);
            }
        }
    }

    /// When packets will cross between the ends of a socket again.
    pub(super) fn cut_until(&self, id: SocketId) -> Micros {
        let Socket { node, peer, .. } = self.sockets[id];
        self.machines[node].cut_until.max(self.machines[peer].cut_until)
    }

    /// Starts an activity, or puts it off and returns false. A stall stops only the CPUs.
    pub(super) fn begin(&mut self, id: SocketId, activity: Activity) -> bool {
        let socket = &self.sockets[id];
        let stalled_until = self.machines[socket.node].stalled_until;
        let not_before = match (activity, socket.inbox.front()) {
            (Activity::Execute, _) => 0,
            (Activity::Manage, Some(packet)) if !matches!(packet, Packet::Local(_)) => {
                stalled_until.max(self.cut_until(id))
            }
            _ => stalled_until,
        };
        if not_before > self.now {
            let jitter = Micros::from(self.rng.below(100));
            self.schedule(not_before - self.now + jitter, Event::Activity(id, activity));
            return false;
        }
        let socket = &mut self.sockets[id];
        socket.scheduled[activity as usize] = false;
        if activity == Activity::Work {
            socket.due = Instant::NEVER;
        }
        true
    }

    /// Runs a few of the socket's work requests.
    pub(super) fn execute(&mut self, id: SocketId) {
        let Some(near) = self.sockets[id].queue_pair.clone() else { return };
        let far = self.sockets[id].far.filter(|_| self.cut_until(id) <= self.now);
        let remote = far.and_then(|far| self.sockets[far].queue_pair.clone());
        for _ in 0..self.rng.pick(&[1, 1, 4, 32]) {
            let progress = match &remote {
                Some(remote) => near.borrow_mut().execute(&mut *remote.borrow_mut()),
                None => near.borrow_mut().execute(&mut Response::Silence),
            };
            let wait = match progress {
                Progress::Ran => continue,
                Progress::Idle => break,
                Progress::NotReady => RNR_WAIT,
                Progress::Unanswered => ACK_WAIT,
            };
            self.sockets[id].scheduled[Activity::Execute as usize] = true;
            self.schedule(wait, Event::Activity(id, Activity::Execute));
            break;
        }
        far.into_iter().for_each(|far| self.touch(far));
    }

    /// The sockets of `node` that its driver has not closed.
    pub(super) fn live_sockets(&self, node: usize) -> Vec<SocketId> {
        let live = |socket: &Socket| socket.node == node && socket.state != State::Gone;
        (0..self.sockets.len()).filter(|id| live(&self.sockets[*id])).collect()
    }

    /// One of them, the newest most often: it is the likeliest to be in its handshake.
    pub(super) fn pick_socket(&mut self, node: usize) -> Option<SocketId> {
        let sockets = self.live_sockets(node);
        let newest = *sockets.last()?;
        Some(if self.rng.one_in(2) { newest } else { self.rng.pick(&sockets) })
    }
}
