// SPDX-License-Identifier: GPL-2.0

//! One local NID: finds a connection for each message, and makes connections as needed.

use proto::{
    handshake::{Agreement, Rejection, RejectCause, Request},
    options::Settings,
    wire::Endpoint,
    TransferKind, Cause, Attempt, Errno, Health, Nid, Outcome, Outgoing, Queue, Refusal,
};
use sys::{clock, log, prelude::*, without_io, AtomicFlag, AtomicU64, Lender, Loan};

use super::{
    config,
    connection::{Connection, Core},
    errno, error,
    handle::handle,
    heap::Heap,
    link::{Cargo, Link},
    obituary::Obituary,
    peers::{Peer, Peers},
    port::Port,
    seats::Seat,
    Host,
};
use crate::{
    os::{options, Bounce, DmaDevice},
    rdma::{Call, Mapping},
};

type Waiting<H> = Queue<Outgoing<Cargo<H>>, Heap>;

handle! {
    /// A loan of an interface, which stopping it waits for.
    pub(crate) struct Interface<H>(Loan<InterfaceInner<H>>);
}

pub(crate) struct InterfaceInner<H: Host> {
    pub(crate) host: H,
    pub(super) local: Endpoint,
    pub(super) port: Port<H>,
    pub(super) peers: Peers<H>,
    /// The device that the interface started on, if it does real DMA.
    pub(crate) dma_device: Option<DmaDevice>,
    /// Spreads connections over CPUs.
    turn: AtomicU64,
    /// Read under a bucket's lock. Stopping then takes each lock, and so misses no connection.
    stopping: AtomicFlag,
}

impl<H: Host> Interface<H> {
    /// An interface, and its lender.
    pub(super) fn new(
        host: H,
        nid: Nid,
        port: Port<H>,
    ) -> Result<(Self, Lender<InterfaceInner<H>>)> {
        let lender = Lender::new(InterfaceInner {
            host,
            local: Endpoint::new(nid, clock::wall_micros(), options::remote_invalidation() != 0),
            dma_device: port
                .adapter()
                .and_then(|adapter| adapter.domain.device().hold_dma_device()),
            port,
            peers: Peers::new()?,
            turn: AtomicU64::new(0),
            stopping: AtomicFlag::new(false),
        })?;
        Ok((Self(Loan::clone(&lender)), lender))
    }

    pub(crate) fn nid(&self) -> Nid {
        self.local.nid
    }

    pub(super) fn settings(&self) -> Settings {
        let (net, lnd) = self.host.tunables();
        Settings::new(&net, &lnd)
    }

    /// Sends a message to the next hop `to`. It comes back through [`Host::finish`].
    pub(crate) fn send(&self, to: Nid, message: H::Message, transfer_kind: TransferKind) {
        let message = Mapping::new(Bounce::new(message));
        self.dispatch(to, Outgoing { message, transfer_kind, since: config::now() });
    }

    fn dispatch(&self, to: Nid, mut outgoing: Outgoing<Cargo<H>>) {
        let mut closed = None;
        loop {
            let mut bucket = self.peers.lock(to);
            let route = bucket.get(to).and_then(|peer| {
                closed.iter().for_each(|connection| peer.closing(connection));
                peer.route().cloned()
            });
            let Some(connection) = route else {
                let refused = without_io(|| match bucket.get_or_add(to) {
                    Ok(peer) => self.hold(peer, to, outgoing),
                    Err(error) => Some((outgoing, error)),
                });
                bucket.tidy(to);
                drop(bucket);
                if let Some((outgoing, error)) = refused {
                    self.finish(
                        outgoing.message,
                        Outcome::Failed(errno(error), Health::LocalDropped),
                    );
                }
                return;
            };
            drop(bucket);
            match connection.send(outgoing) {
                Ok(()) => return,
                Err(Refusal::Failed(cargo, outcome)) => return self.finish(cargo, outcome),
                Err(Refusal::Closed(again)) => (outgoing, closed) = (again, Some(connection)),
            }
        }
    }

    /// Keeps a message until there is a connection, and dials if nobody has. Hands the message
    /// back if neither can be done.
    fn hold(
        &self,
        peer: &mut Peer<H>,
        nid: Nid,
        outgoing: Outgoing<Cargo<H>>,
    ) -> Option<(Outgoing<Cargo<H>>, Error)> {
        let settings = self.settings();
        let mut attempts = peer.attempts(outgoing.since, &settings, &config::context::<H>());
        let result = attempts.try_for_each(|dial| self.dial(peer, nid, settings, dial));
        match result {
            Err(error) if !peer.is_usable() => Some((outgoing, error)),
            _ => peer.hold(outgoing).err().map(|(outgoing, why)| (outgoing, error(why))),
        }
    }

    fn dial(&self, peer: &mut Peer<H>, nid: Nid, settings: Settings, dial: Attempt) -> Result {
        let core = |link| Core::dial(link, self.local, nid, settings, dial);
        self.add_connection(peer, nid, None, dial.offer.params.depth, core)?.update(|_, _| {});
        Ok(())
    }

    /// The peer's bucket is locked, so whoever stops the interface or takes its device away will
    /// find the new connection.
    fn add_connection(
        &self,
        peer: &mut Peer<H>,
        nid: Nid,
        seat: Option<Seat>,
        depth: u8,
        core: impl FnOnce(Link<H>) -> Core<H>,
    ) -> Result<Connection<H>> {
        if self.stopping.load() {
            return Err(error(Errno::ESHUTDOWN));
        }
        let adapter = self.port.adapter().ok_or(error(Errno::ENETDOWN))?;
        let placement = self.host.place(nid, self.turn.fetch_increment() as u32);
        let link = Link::new(adapter, nid, placement, config::fmr_policy(&self.host));
        let connection = Connection::new(self, nid, seat, depth, core(link))?;
        peer.add(connection.clone(), connection.is_dialled()).map_err(|_| ENOMEM)?;
        Ok(connection)
    }

    /// Answers a connection request for this interface.
    pub(super) fn answer(&self, request: &Request, call: &mut Call<'_>) -> Result<(), Rejection> {
        if !self.host.is_ready() {
            return Err(request.reject(RejectCause::NotReady));
        }
        let settings = self.settings();
        let agreement = request.judge(self.local, &settings)?;
        let depth = agreement.params.depth;
        let seat =
            self.port.seats.take(*call.caller().ip(), depth).map_err(|why| request.reject(why))?;
        let nid = agreement.peer.nid;
        let core = |link| Core::passive(link, agreement, settings, &config::context::<H>());

        let mut bucket = self.peers.lock(nid);
        let connection = bucket
            .get_or_add(nid)
            .and_then(|peer| self.add_connection(peer, nid, Some(seat), depth, core));
        bucket.tidy(nid);
        drop(bucket);
        connection
            .and_then(|connection| connection.accept(call))
            .map_err(|_| request.reject(RejectCause::NoResources))
    }

    pub(super) fn established(&self, connection: &Connection<H>, agreement: &Agreement) {
        let nid = connection.peer;
        let mut bucket = self.peers.lock(nid);
        let Some(peer) = bucket.get(nid) else { return };
        let back = peer.established(connection, agreement, |old| old.close(Cause::Superseded));
        let mut waiting = peer.take_waiting();
        drop(bucket);

        if back {
            log::limited!(Peers, Info, "peer {nid} is back");
        }
        while let Some(outgoing) = waiting.pop() {
            self.dispatch(nid, outgoing);
        }
    }

    pub(super) fn closing(&self, connection: &Connection<H>) {
        if let Some(peer) = self.peers.lock(connection.peer).get(connection.peer) {
            peer.closing(connection);
        }
    }

    pub(super) fn ended(&self, connection: &Connection<H>, obituary: &Obituary) {
        let (nid, cause) = (connection.peer, &obituary.ending.cause);
        let settings = self.settings();
        let mut bucket = self.peers.lock(nid);
        let Some(peer) = bucket.get(nid) else { return };
        let mut verdict = peer.ended(connection, cause, &settings, &config::context::<H>());
        if let Some(Err(error)) = verdict.reconnect.map(|dial| self.dial(peer, nid, settings, dial)) {
            verdict.failed = peer.take_stranded();
            verdict.outcome = Outcome::Failed(errno(error), Health::LocalDropped);
        }
        bucket.tidy(nid);
        drop(bucket);

        obituary.publish(nid, verdict.report);
        if verdict.down {
            let last_heard = connection.state.lock().core.last_heard();
            self.host.peer_down(nid, last_heard.map(|heard| config::now().since(heard)));
        }
        self.fail(verdict.failed, verdict.outcome);
    }

    fn fail(&self, mut waiting: Waiting<H>, outcome: Outcome) {
        while let Some(outgoing) = waiting.pop() {
            self.finish(outgoing.message, outcome);
        }
    }

    /// Gives a message back to the host. No lock may be held.
    pub(super) fn finish(&self, cargo: Cargo<H>, mut outcome: Outcome) {
        let Some(pages) = cargo.into_pages() else {
            return log::limited!(
                Node,
                Critical,
                "the device may still be able to write to a message's pages, so they are kept"
            );
        };
        if let Outcome::Done { received } = outcome {
            if let Err(error) = pages.settle(received) {
                outcome = Outcome::local(errno(error));
            }
        }
        H::finish(self, pages.into_inner(), outcome);
    }

    /// Refuses new connections from now on.
    pub(super) fn stop(&self) {
        self.stopping.store(true);
    }

    /// Closes the connections of `nid`, which may be the wildcard. Returns whether there were any.
    pub(crate) fn disconnect(&self, nid: Nid, cause: Cause) -> bool {
        let mut found = false;
        for bucket in self.peers.buckets() {
            for (_, peer) in
                bucket.lock().active().filter(|(other, _)| [Nid::ANY, *other].contains(&nid))
            {
                found = true;
                peer.connections().for_each(|connection| connection.close(cause));
            }
        }
        found
    }

    /// Has a connection of `partition` look for work. Returns whether there is one.
    pub(super) fn prompt(&self, partition: usize) -> bool {
        self.peers
            .find_connection(|connection| {
                connection.update(|state, cx| {
                    let suits = state.core.is_established()
                        && state.core.ops().placement.partition == partition;
                    suits.then(|| state.core.resume(cx))
                })
            })
            .is_some()
    }

    /// The peer at `index` in a listing, and its number of connections.
    pub(crate) fn peer_at(&self, mut index: usize) -> Option<(Nid, usize)> {
        self.peers.buckets().find_map(|bucket| {
            let mut bucket = bucket.lock();
            let (nid, peer) = bucket.active().find(|_| count_down(&mut index))?;
            Some((nid, peer.connections().count()))
        })
    }

    /// The peer and path MTU of the established connection at `index` in a listing.
    pub(crate) fn connection_at(&self, mut index: usize) -> Option<(Nid, u32)> {
        self.peers.find_connection(|connection| {
            let state = connection.state.lock();
            (state.core.is_established() && count_down(&mut index))
                .then_some((connection.peer, state.mtu))
        })
    }
}

/// Whether `index` has reached zero; if not, steps it.
fn count_down(index: &mut usize) -> bool {
    index.checked_sub(1).map(|less| *index = less).is_none()
}
