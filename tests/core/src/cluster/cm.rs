// SPDX-License-Identifier: GPL-2.0

//! The connection manager, as on InfiniBand and RoCE.

use proto::{CmEvent, Errno, Seconds, Stage};

use super::net::{Event, Micros, Net, Power, SocketId, SECOND};
use crate::verbs::{QueuePair, Shared};

/// The receiver of private data is always given the most that the packet holds.
const REQUEST_DATA: usize = 56;
const REPLY_DATA: usize = 196;
const REJECT_DATA: usize = 148;

const REJECT_TIMEOUT: i32 = 4;
const REJECT_NO_LISTENER: i32 = 8;
const REJECT_CONSUMER: i32 = 28;

/// How long a lost packet takes to be sent again.
const RESEND: Micros = 4 * SECOND;
/// So many DREQs can be outstanding. The others wait, and are cancelled if their id is destroyed.
const OUTSTANDING: Micros = 128;
const DISCONNECT_TIME: Micros = SECOND / 200;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Idle,
    Requested,
    Called,
    Accepted,
    Connected,
    /// It has sent a DREQ.
    Disconnecting,
    /// The far end has rejected or disconnected.
    Ended,
    /// Its driver has let go of it.
    Gone,
}

pub(crate) enum Packet {
    /// An event that arises on this node.
    Local(CmEvent<'static>),
    Request(Vec<u8>),
    Reply(Vec<u8>),
    /// The handshake's last message.
    Ready,
    Reject(i32, Vec<u8>),
    Disconnect,
    DisconnectReply,
    /// The time to send a DREQ that was lost, or had to wait.
    DisconnectDue,
}

impl Packet {
    /// The event that it raises. A request goes to the listener instead.
    pub(crate) fn event(&self) -> Result<CmEvent<'_>, &[u8]> {
        Ok(match self {
            Self::Request(data) => return Err(data),
            Self::Local(event) => *event,
            Self::Reply(data) => CmEvent::Established(data),
            Self::Ready => CmEvent::Established(&[]),
            Self::Reject(reason, data) => CmEvent::Rejected(*reason, data),
            Self::Disconnect | Self::DisconnectReply => CmEvent::Disconnected,
            Self::DisconnectDue => unreachable!("the driver does not hear of it"),
        })
    }
}

fn padded(data: &[u8], len: usize) -> Vec<u8> {
    assert!(data.len() <= len, "too much private data");
    let mut data = data.to_vec();
    data.resize(len, 0);
    data
}

impl Net {
    pub(super) fn deliver(&mut self, id: SocketId, packet: Packet) {
        // The flushes that a reject causes can be heard before the reject itself.
        if matches!(packet, Packet::Reject(..)) && self.cut_until(id) <= self.now {
            self.fail_queue_pair(id);
        }
        self.sockets[id].inbox.push_back(packet);
        self.touch(id);
    }

    fn tell_far(&mut self, id: SocketId, packet: Packet) {
        if let Some(far) = self.sockets[id].far {
            self.deliver(far, packet);
        }
    }

    fn fail_queue_pair(&mut self, id: SocketId) {
        self.sockets[id].queue_pair.iter().for_each(|queue_pair| queue_pair.borrow_mut().fail());
    }

    pub(crate) fn resolve_address(&mut self, id: SocketId, limit: Seconds) {
        if self.machines[self.sockets[id].node].power == Power::Off {
            return self.abandon(id);
        }
        if self.cut_until(id) <= self.now && self.machines[self.peer_of(id)].power != Power::Off {
            return self.deliver(id, Packet::Local(CmEvent::AddressResolved));
        }
        let timeout = Packet::Local(CmEvent::Failed(Stage::Address, Errno::ETIMEDOUT));
        self.schedule(Micros::from(limit.0) * SECOND, Event::Packet(id, timeout));
    }

    pub(crate) fn resolve_route(&mut self, id: SocketId) {
        self.deliver(id, Packet::Local(CmEvent::RouteResolved));
    }

    /// Makes `node` hear a request from `peer`, and returns the socket that it comes on.
    pub(super) fn call(&mut self, node: usize, peer: usize, request: &[u8]) -> SocketId {
        let id = self.open(node, peer);
        self.sockets[id].state = State::Called;
        self.deliver(id, Packet::Request(padded(request, REQUEST_DATA)));
        id
    }

    pub(crate) fn connect(&mut self, id: SocketId, queue_pair: &Shared<QueuePair>, request: &[u8]) {
        let far = self.call(self.sockets[id].peer, self.sockets[id].node, request);
        self.sockets[far].far = Some(id);
        let socket = &mut self.sockets[id];
        (socket.far, socket.state) = (Some(far), State::Requested);
        socket.queue_pair = Some(queue_pair.clone());
    }

    pub(crate) fn accept(&mut self, id: SocketId, queue_pair: &Shared<QueuePair>, answer: &[u8]) {
        queue_pair.borrow_mut().connect();
        let socket = &mut self.sockets[id];
        (socket.state, socket.queue_pair) = (State::Accepted, Some(queue_pair.clone()));
        self.tell_far(id, Packet::Reply(padded(answer, REPLY_DATA)));
    }

    pub(crate) fn reject(&mut self, id: SocketId, data: &[u8]) {
        self.refuse(id, REJECT_CONSUMER, data);
    }

    fn refuse(&mut self, id: SocketId, reason: i32, data: &[u8]) {
        self.abandon(id);
        self.tell_far(id, Packet::Reject(reason, padded(data, REJECT_DATA)));
    }

    /// `rdma_notify`: data has come, so the active side must be ready.
    pub(crate) fn notify(&mut self, id: SocketId) {
        self.deliver(id, Packet::Ready);
    }

    /// Refuses a request for which nothing listens.
    pub(crate) fn refuse_unheard(&mut self, id: SocketId) {
        if self.is_live(id) {
            self.refuse(id, REJECT_NO_LISTENER, &[]);
        }
    }

    /// `rdma_disconnect`.
    pub(crate) fn disconnect(&mut self, id: SocketId) {
        if self.sockets[id].state != State::Connected {
            return;
        }
        self.sockets[id].state = State::Disconnecting;
        let machine = &mut self.machines[self.sockets[id].node];
        machine.disconnects_until = machine.disconnects_until.max(self.now) + DISCONNECT_TIME;
        let backlog = machine.disconnects_until - self.now;
        let lost = Micros::from(machine.loses_disconnect) * RESEND;
        match backlog.saturating_sub(OUTSTANDING * DISCONNECT_TIME) + lost {
            0 => self.tell_far(id, Packet::Disconnect),
            delay => self.schedule(delay, Event::Packet(id, Packet::DisconnectDue)),
        }
    }

    /// Disconnects, or gives up the handshake, and destroys the id.
    pub(crate) fn close(&mut self, id: SocketId) {
        match self.sockets[id].state {
            State::Requested => self.refuse(id, REJECT_TIMEOUT, &[]),
            State::Called | State::Accepted => self.reject(id, &[]),
            State::Connected => self.tell_far(id, Packet::Disconnect),
            State::Idle | State::Disconnecting | State::Ended | State::Gone => {}
        }
        self.abandon(id);
    }

    /// Lets go of a socket without a word to the far end.
    pub(crate) fn abandon(&mut self, id: SocketId) {
        let socket = &mut self.sockets[id];
        socket.state = State::Gone;
        if socket.adopted {
            self.fail_queue_pair(id);
            self.touch(id);
        } else {
            socket.queue_pair.take().inspect(|queue_pair| queue_pair.borrow_mut().destroy());
        }
    }

    /// Handles the socket's next packet, and returns it if the driver must hear of it.
    pub(super) fn next_packet(&mut self, id: SocketId) -> Option<Packet> {
        use State::*;
        let packet = self.sockets[id].inbox.pop_front()?;
        // The CM answers even for an id that it no longer has.
        if matches!(packet, Packet::Disconnect)
            && self.machines[self.sockets[id].node].power != Power::Off
        {
            self.tell_far(id, Packet::DisconnectReply);
        }
        self.sockets[id].state = match (&packet, self.sockets[id].state) {
            (_, Gone) => return None,
            (Packet::Local(_), state) => state,
            (Packet::Request(_), Called) => return self.is_heard(id).then_some(packet),
            (Packet::Reply(_), Requested) => {
                self.send_ready(id);
                Connected
            }
            (Packet::Ready, Accepted) => Connected,
            (Packet::Reject(..), Requested | Accepted | Connected) => {
                self.fail_queue_pair(id);
                Ended
            }
            (Packet::Disconnect, Accepted | Connected | Disconnecting)
            | (Packet::DisconnectReply, Disconnecting) => Ended,
            (Packet::DisconnectDue, Disconnecting) => {
                self.tell_far(id, Packet::Disconnect);
                return None;
            }
            _ => return None,
        };
        Some(packet)
    }

    /// Whether a listener gets the request on `id`.
    fn is_heard(&mut self, id: SocketId) -> bool {
        let machine = &mut self.machines[self.sockets[id].node];
        machine.calls.push(self.now);
        match machine.power {
            Power::Off => self.abandon(id),
            Power::Stopping if self.rng.one_in(2) => self.refuse(id, REJECT_NO_LISTENER, &[]),
            Power::Stopping | Power::On => return true,
        }
        false
    }

    fn send_ready(&mut self, id: SocketId) {
        let socket = &self.sockets[id];
        socket.queue_pair.iter().for_each(|queue_pair| queue_pair.borrow_mut().connect());
        let Some(far) = socket.far.filter(|_| !self.machines[socket.peer].loses_ready) else {
            return;
        };
        if self.rng.one_in(10) {
            self.schedule(RESEND, Event::Packet(far, Packet::Ready));
        } else {
            self.deliver(far, Packet::Ready);
        }
    }
}
