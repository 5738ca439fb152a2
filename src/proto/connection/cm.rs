// SPDX-License-Identifier: GPL-2.0

//! Making a connection, and the connection manager's events.

use super::{
    attempt::{Attempt, Connecting, Side, RESOLVE_LIMIT},
    channel::{Channel, Tables},
    landing::Landing,
    ConnWork, Connection, Context, Phase,
};
use crate::{
    handshake::{Agreement, ConnParams, Offer, PrivateData},
    options::Settings,
    storage::Queue,
    wire::{Endpoint, Reject},
    BufferId, Cause, ConnOps, CreateError, Errno, Instant, Nid, QueueSizes, Seconds, Stage,
};

/// The RDMA core can miss an ARP reply that comes very fast, and then looks again only when its
/// time is up. So an address is asked for in short turns.
const ADDRESS_TURN: Seconds = Seconds(1);

const IB_CM_REJ_INVALID_SERVICE_ID: i32 = 8;
const IB_CM_REJ_STALE_CONN: i32 = 10;

/// An event from the connection manager.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CmEvent<'a> {
    /// The peer's address is resolved.
    AddressResolved,
    /// A path to it is known.
    RouteResolved,
    /// The connection is up. The active side gets the listener's private data.
    Established(&'a [u8]),
    /// The peer refused, with the transport's reason and its driver's private data, if any.
    Rejected(i32, &'a [u8]),
    /// A stage failed.
    Failed(Stage, Errno),
    /// The peer does not answer. RoCE also reports so that its neighbour entry has changed.
    Unreachable(Errno),
    /// The peer disconnected.
    Disconnected,
    /// The device is being removed.
    DeviceRemoval,
}

/// What to ask of the connection manager in answer to an event, from its handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CmStep {
    /// Nothing.
    Handled,
    /// Nothing; the event makes no sense in this state.
    Ignored,
    /// Resolve the route, for at most this long.
    ResolveRoute(Seconds),
    /// Connect with this private data.
    Connect(PrivateData),
}

impl<F: ConnOps> Connection<F> {
    /// A connection that this end makes to `peer`.
    pub fn active(
        ops: F,
        local: Endpoint,
        peer: Nid,
        settings: Settings,
        attempt: Attempt,
    ) -> Self {
        Self::new(ops, local, peer, settings, Phase::Waiting(attempt))
    }

    /// A connection for a request that was judged acceptable. [`accept`](Self::accept) comes next.
    pub fn passive(ops: F, agreement: Agreement, settings: Settings, cx: &Context) -> Self {
        let connecting =
            Connecting { side: Side::Passive(agreement), stage: Stage::Handshake, since: cx.now };
        Self::new(ops, agreement.local, agreement.peer.nid, settings, Phase::Connecting(connecting))
    }

    /// Creates the queues, and returns the private data to accept with. With `None`, refuse.
    pub fn accept(&mut self, cx: &Context) -> Option<PrivateData> {
        let Phase::Connecting(Connecting { side: Side::Passive(mut agreement), .. }) = self.phase
        else {
            return None;
        };
        agreement.params.depth = self.open(agreement.params, cx)?;
        self.enter(Side::Passive(agreement), Stage::Handshake, cx);
        Some(agreement.acceptance(cx.checksum))
    }

    /// Whether data has come although the connection manager has not reported the connection.
    /// The handshake's last message may then be lost, and the manager needs a prompt.
    pub fn is_overtaken(&self) -> bool {
        matches!(self.phase, Phase::Connecting(Connecting { side: Side::Passive(_), .. }))
            && !self.early.is_empty()
    }

    /// Handles an event. Any may come in any state.
    pub fn cm_event(&mut self, event: CmEvent<'_>, cx: &Context) -> CmStep {
        self.disconnected |=
            matches!(event, CmEvent::Disconnected | CmEvent::Rejected(..) | CmEvent::DeviceRemoval);
        let connecting = match self.phase {
            Phase::Connecting(connecting) => Some((connecting.side, connecting.stage)),
            Phase::Waiting(_) | Phase::Established => None,
            Phase::Draining(_) | Phase::Destroying(_) | Phase::Closed => return CmStep::Handled,
        };
        match (event, connecting) {
            (CmEvent::AddressResolved, Some((side, Stage::Address))) => {
                self.enter(side, Stage::Route, cx);
                return CmStep::ResolveRoute(RESOLVE_LIMIT);
            }
            (CmEvent::RouteResolved, Some((Side::Active(attempt), Stage::Route))) => {
                return self.request(attempt, cx).map_or(CmStep::Handled, CmStep::Connect);
            }
            (CmEvent::Established(answer), Some((side, Stage::Handshake))) => {
                match self.establish(side, answer, cx) {
                    Ok(()) => self.receive_early(cx),
                    Err(cause) => self.close(cause),
                }
            }
            (CmEvent::Rejected(reason, data), Some((Side::Active(attempt), Stage::Handshake))) => {
                self.close(rejection(reason, data, attempt.offer));
            }
            (CmEvent::Failed(Stage::Address, Errno::ETIMEDOUT), Some((_, Stage::Address))) => {
                self.work = Some(ConnWork::Resolve(ADDRESS_TURN));
            }
            (CmEvent::Failed(failed, errno), Some((_, stage))) if failed == stage => {
                self.close(Cause::Unreachable(stage, errno));
            }
            (CmEvent::Unreachable(errno), Some((_, stage))) => {
                self.close(Cause::Unreachable(stage, errno));
            }
            // A failed ARP is enough to raise this, so the device's own retries decide.
            (CmEvent::Unreachable(_), None) => {
                self.channel.iter_mut().for_each(|channel| channel.probe_at = cx.now);
                self.resume(cx);
            }
            // An active side that gives up after our acceptance does so with a reject.
            (CmEvent::Rejected(..), Some((Side::Passive(_), _)) | None)
            | (CmEvent::Disconnected, _) => self.close(Cause::Disconnected),
            (CmEvent::DeviceRemoval, _) => self.close(Cause::DeviceGone),
            _ => return CmStep::Ignored,
        }
        CmStep::Handled
    }

    pub(super) fn start_resolving(&mut self, attempt: Attempt, cx: &Context) -> Instant {
        self.work = Some(ConnWork::Resolve(ADDRESS_TURN));
        self.enter(Side::Active(attempt), Stage::Address, cx);
        self.alarm
    }

    fn enter(&mut self, side: Side, stage: Stage, cx: &Context) {
        let connecting = Connecting { side, stage, since: cx.now };
        self.alarm = connecting.deadline(cx);
        self.phase = Phase::Connecting(connecting);
    }

    fn request(&mut self, mut attempt: Attempt, cx: &Context) -> Option<PrivateData> {
        attempt.offer.params.depth = self.open(attempt.offer.params, cx)?;
        self.enter(Side::Active(attempt), Stage::Handshake, cx);
        Some(attempt.offer.request(self.local, self.peer, cx.checksum))
    }

    /// Creates the queues and returns the depth that they carry, or closes.
    fn open(&mut self, params: ConnParams, cx: &Context) -> Option<u8> {
        match self.create_queues(params, cx) {
            Ok(sizes) => self.sizes = Some(sizes),
            Err(errno) => self.close(Cause::Local("creating a queue pair", errno)),
        }
        self.sizes.map(|sizes| sizes.depth)
    }

    fn create_queues(&mut self, params: ConnParams, cx: &Context) -> Result<QueueSizes, Errno> {
        let limits = self.ops.limits();
        let deep_enough = |sizes: &QueueSizes| sizes.depth >= params.least_depth();
        let sends = self.settings.concurrent_sends;
        let mut sizes = QueueSizes::fit(params.depth, sends, cx.max_sge, &limits)
            .filter(deep_enough)
            .ok_or(Errno::EINVAL)?;
        // Devices refuse sizes that are within the limits they advertise.
        let sizes = loop {
            sizes = match self.ops.create_queues(&sizes) {
                Ok(granted) => break sizes.with_granted(granted),
                Err(CreateError::TooLarge(errno)) => {
                    sizes.smaller().filter(deep_enough).ok_or(errno)?
                }
                Err(CreateError::Failed(errno)) => return Err(errno),
            };
        };
        self.ops.alloc_buffers(&sizes)?;
        self.early = Queue::with_capacity(sizes.receives().into(), self.ops.node())
            .map_err(|_| Errno::ENOMEM)?;
        self.tables = Some(Tables::new(&sizes, &self.ops).map_err(|_| Errno::ENOMEM)?);
        (0..sizes.receives()).try_for_each(|buffer| self.ops.add_recv_wr(BufferId(buffer)))?;
        self.ops.post_recv().map(|()| sizes)
    }

    /// Decodes the messages that overtook the handshake.
    fn receive_early(&mut self, cx: &Context) {
        let mut early = core::mem::take(&mut self.early);
        while let Some(buffer) = early.pop() {
            self.received(buffer, cx);
        }
        self.resume(cx);
    }

    fn establish(&mut self, side: Side, answer: &[u8], cx: &Context) -> Result<(), Cause> {
        let agreement = match side {
            Side::Passive(agreement) => agreement,
            Side::Active(attempt) => {
                attempt.offer.agree(answer, self.local, self.peer).map_err(Cause::Protocol)?
            }
        };
        let (sizes, tables) = self.sizes.zip(self.tables.take()).ok_or(Cause::INCONSISTENT)?;
        let is_active = matches!(side, Side::Active(_));
        let landing = Landing::new(self.ops.allows_landing(), &agreement, is_active);
        let channel = Channel::new(agreement, sizes, tables, landing, &self.settings, cx);
        self.alarm = channel.check_deadlines(cx)?;
        self.channel = Some(channel);
        self.phase = Phase::Established;
        self.work = Some(ConnWork::Established(agreement));
        self.last_heard = Some(cx.now);
        Ok(())
    }
}

fn rejection(reason: i32, data: &[u8], offer: Offer) -> Cause {
    match (Reject::parse(data), reason) {
        (Ok(reject), _) => Cause::Rejected(reject, offer),
        (_, IB_CM_REJ_INVALID_SERVICE_ID) => Cause::NoListener,
        (_, IB_CM_REJ_STALE_CONN) => Cause::StaleQueuePair,
        // iWARP gives an error number for a reason.
        _ if reason == Errno::ECONNREFUSED.get() && data.is_empty() => Cause::NoListener,
        _ => Cause::Declined(reason),
    }
}
