// SPDX-License-Identifier: GPL-2.0

//! One local NID: finds a connection for each message, and makes connections as needed.

use proto::{
    handshake::{Agreement, RejectCause, Rejection, Request},
    options::{Opt, Settings},
    wire::Endpoint,
    Addition, Attempt, Cause, CloseReason, Errno, Health, Nid, Outcome, Outgoing, Report, Seconds,
    TransferKind, Verdict,
};
use sys::{clock, log, prelude::*, with_noio, AtomicFlag, AtomicU64, MutexGuard, Owner, Ref};

use crate::{
    address::Address,
    admission::AcceptPermit,
    config,
    conn::{self, Arrival, Conn, ConnInfo, ConnOwner, Core, Waiting, WorkFns},
    errno::{errno, error},
    handle::handle,
    heap::Heap,
    peer::{Bucket, Peer, Peers},
    resources::ConnResources,
    ulp::Ulp,
    verbs::{ConnectRequest, Mapping, Verbs},
};

/// The calls into the upper layer that may sleep for any time, and may call the driver. They come
/// with no lock held: from `rx_work`, `done_work` and `abort_work`, or from the upper layer's own
/// call to [`Route::launch_tx`] or [`Rx::recv`].
pub trait Upcalls: Ulp {
    /// Announces a batch of messages. Each that it takes must be answered, now or later, except the
    /// one for which it fails.
    fn parse(
        ni: &Ni<Self>,
        from: Nid,
        arrivals: &mut impl Iterator<Item = Arrival<Rx<Self>>>,
    ) -> Result<(), Errno>;
    /// Takes back a message that was sent, or given as an answer.
    fn finalize(ni: &Ni<Self>, message: Self::Message, outcome: Outcome);
    /// `silent_for` is `None` if the peer was never heard.
    fn peer_down(&self, peer: Nid, silent_for: Option<Seconds>);
}

/// A message that has arrived, while the upper layer decides what to do with it.
pub struct Rx<U: Upcalls>(conn::Rx<Ni<U>>);

impl<U: Upcalls> Rx<U> {
    /// Gives the pages to fill or, for a GET, to send. With none, the message is dropped.
    pub fn recv(this: Box<Self>, message: Option<U::Message>) {
        Conn::<Ni<U>>::recv(this, message);
    }
}

impl<U: Upcalls> From<conn::Rx<Ni<U>>> for Rx<U> {
    fn from(rx: conn::Rx<Ni<U>>) -> Self {
        Self(rx)
    }
}

impl<U: Upcalls> AsMut<conn::Rx<Ni<U>>> for Rx<U> {
    fn as_mut(&mut self) -> &mut conn::Rx<Ni<U>> {
        &mut self.0
    }
}

/// The way to one peer. It keeps the NI, by a count that only that peer's senders share if there is
/// a connection.
pub struct Route<U: Upcalls> {
    to: Nid,
    via: Result<Conn<Ni<U>>, Ni<U>>,
}

impl<U: Upcalls> Route<U> {
    /// Sends a message. It comes back through [`Upcalls::finalize`], perhaps before this returns.
    pub fn launch_tx(self, message: U::Message, kind: TransferKind) {
        let outgoing = Outgoing { message: Mapping::new(message), kind, since: config::now() };
        match &self.via {
            Ok(conn) => {
                if let Some(outgoing) = conn.queue_tx(outgoing) {
                    conn.ni.launch_after(self.to, outgoing, Some(conn.clone()));
                }
            }
            Err(ni) => ni.launch_after(self.to, outgoing, None),
        }
    }

    /// Gives back a message that cannot be sent.
    pub fn fail(self, message: U::Message, errno: Errno) {
        let ni = self.via.as_ref().map_or_else(|ni| ni, |conn| &conn.ni);
        ni.finalize(self.to, Mapping::new(message), Outcome::local(errno));
    }
}

/// The outcome of a message that never left this node.
fn dropped(error: Error) -> Outcome {
    Outcome::Failed(errno(error), Health::LocalDropped)
}

#[cold]
fn report_failure(peer: Nid, outcome: Outcome) {
    if let Some((reason, errno)) = outcome.reason() {
        log::limited!(Messages, Warning, "a message to or from {peer} failed: {reason} ({errno})");
    }
}

handle! {
    /// A reference to an NI, which its shutdown waits for.
    pub struct Ni<U: Upcalls>(Ref<NiInner>);
}

/// What an [`Ni`] refers to.
pub struct NiInner<U: Upcalls> {
    /// Its owner.
    pub ulp: U,
    local: Endpoint,
    pub(crate) address: Arc<Address<U::Verbs>>,
    pub(crate) peers: Peers<Ni<U>>,
    /// Numbers the connections, and so spreads them over CPUs.
    next_serial: AtomicU64,
    /// Read under a bucket's lock. Stopping then takes each lock, and so misses no connection.
    stopping: AtomicFlag,
}

impl<U: Upcalls> Ni<U> {
    pub(crate) fn new(
        ulp: U,
        nid: Nid,
        address: Arc<Address<U::Verbs>>,
    ) -> Result<(Self, Owner<NiInner<U>>)> {
        let invites = config::is_set::<U>(Opt::remote_invalidation);
        let local = Endpoint::new(nid, clock::wall_micros(), invites);
        let owner = Owner::new(NiInner {
            ulp,
            local: if config::is_set::<U>(Opt::landing_areas) { local.marked() } else { local },
            address,
            peers: Peers::new()?,
            next_serial: AtomicU64::new(0),
            stopping: AtomicFlag::new(false),
        })?;
        Ok((Self(Ref::clone(&owner)), owner))
    }

    /// Its NID.
    pub fn nid(&self) -> Nid {
        self.local.nid
    }

    /// Looks at the PD of its device, if it has one just now.
    pub fn inspect_pd<R>(&self, look: impl FnOnce(&<U::Verbs as Verbs>::Pd) -> R) -> Option<R> {
        self.address.resources().map(|dev| look(dev.pd()))
    }

    /// The way to the next hop `to`.
    pub fn route(&self, to: Nid) -> Route<U> {
        let conn = self.peers.lock(to).get(to).and_then(|peer| peer.route().cloned());
        Route { to, via: conn.ok_or_else(|| self.clone()) }
    }

    /// Finds a connection other than the one that has `closed`, or keeps the message for one.
    #[inline(never)]
    fn launch_after(
        &self,
        to: Nid,
        mut outgoing: Outgoing<U::Mapping>,
        mut closed: Option<Conn<Self>>,
    ) {
        let mut bucket = self.peers.lock(to);
        let mut has_room = false;
        loop {
            let route = bucket.get(to).and_then(|peer| {
                closed.iter().for_each(|conn| peer.closing(conn));
                peer.route().cloned()
            });
            if has_room && route.is_none() {
                return self.hold(bucket, to, outgoing);
            }
            drop(bucket);
            has_room = route.is_none();
            bucket = match route {
                Some(conn) => {
                    let Some(again) = conn.queue_tx(outgoing) else { return };
                    (outgoing, closed) = (again, Some(conn));
                    self.peers.lock(to)
                }
                None => match self.peers.lock_with_room(to, Addition::Message) {
                    Ok(bucket) => bucket,
                    Err(error) => return self.finalize(to, outgoing.message, dropped(error)),
                },
            };
        }
    }

    /// Keeps a message until there is a connection, and connects if nobody has.
    fn hold(
        &self,
        mut bucket: MutexGuard<'_, Bucket<Self>>,
        nid: Nid,
        outgoing: Outgoing<U::Mapping>,
    ) {
        let (settings, since) = (self.settings(), outgoing.since);
        if bucket.get(nid).is_some_and(|peer| peer.is_unanswering(&settings)) {
            drop(bucket);
            let outcome = Outcome::Failed(Errno::EHOSTUNREACH, Health::NetworkTimeout);
            return self.finalize(nid, outgoing.message, outcome);
        }
        let held = match bucket.get(nid) {
            Some(peer) => peer
                .hold(outgoing)
                .map(|()| peer.attempts(since, &settings, &config::context::<U>())),
            None => Err(outgoing),
        };
        drop(bucket);
        let attempts = match held {
            Ok(attempts) => attempts,
            Err(outgoing) => {
                return self.finalize(nid, outgoing.message, dropped(error(Errno::ENOBUFS)))
            }
        };
        self.connect_all(nid, settings, attempts);
    }

    fn connect_all(&self, nid: Nid, settings: Settings, attempts: impl Iterator<Item = Attempt>) {
        for attempt in attempts {
            if let Err((mut failed, outcome)) = self.connect(nid, settings, attempt) {
                while let Some(outgoing) = failed.pop() {
                    self.finalize(nid, outgoing.message, outcome);
                }
            }
        }
    }

    /// Starts an attempt that the peer has handed out, or returns the messages to fail.
    fn connect(
        &self,
        nid: Nid,
        settings: Settings,
        attempt: Attempt,
    ) -> Result<(), (Waiting<Self>, Outcome)> {
        let core = |ops| Core::<Self>::active(ops, self.local, nid, settings, attempt);
        let conn =
            with_noio(|| self.add_conn(nid, None, &settings, attempt.offer.params.depth, core));
        conn.map(|conn| conn.update(|_, _| {})).map_err(|error| {
            let mut bucket = self.peers.lock(nid);
            let failed = bucket.get(nid).map(Peer::abandon).unwrap_or_default();
            bucket.tidy(nid);
            (failed, dropped(error))
        })
    }

    /// Makes a connection, and adds it to its peer. It is `accepted`, or else dialled. `EEXIST`
    /// means that the request has lost a race. May wait for memory.
    fn add_conn(
        &self,
        nid: Nid,
        accepted: Option<(AcceptPermit, &Agreement)>,
        settings: &Settings,
        wanted_depth: u8,
        core: impl FnOnce(ConnResources<U>) -> Core<Self>,
    ) -> Result<Conn<Self>> {
        let (permit, request) = accepted.unzip();
        let dev = self.address.resources().ok_or(error(Errno::ENETDOWN))?;
        let serial = self.next_serial.fetch_increment();
        let placement = self.ulp.place(nid, serial as u32);
        let (fmr, lands) = (config::fmr_policy(&self.ulp), config::is_set::<U>(Opt::landing_areas));
        let core = core(ConnResources::new(dev.clone(), nid, placement, fmr, lands));
        let fns = WorkFns::<Self> {
            rx: |conn| Conn::from(conn).rx_work(),
            done: |conn| Conn::from(conn).done_work(),
            abort: |conn| Conn::from(conn).abort_work(),
            cm: |conn| Conn::from(conn).cm_work(),
            close: |conn| Conn::from(conn).close_work(),
            release: |conn| Conn::from(conn).release_work(),
        };
        let info = ConnInfo { peer: nid, serial, placement, wanted_depth, permit };
        let conn = Conn::new(self, info, &dev, core, fns)?;

        // Whoever stops the NI or takes its device away takes this lock afterwards, and so finds
        // each connection that passes these checks.
        let mut bucket = self.peers.lock_with_room(nid, Addition::Connection)?;
        let added = if self.stopping.load() {
            Err(error(Errno::ESHUTDOWN))
        } else if !self.address.has_resources(&dev) {
            Err(error(Errno::ENETDOWN))
        } else if request
            .zip(bucket.get(nid))
            .is_some_and(|(request, peer)| peer.wins_race(request, settings, config::now()))
        {
            Err(EEXIST)
        } else {
            let active = conn.info.permit.is_none();
            bucket.get(nid).and_then(|peer| peer.add(conn.clone(), active).ok()).ok_or(ENOMEM)
        };
        bucket.tidy(nid);
        drop(bucket);
        added.map(|()| conn)
    }

    /// Accepts a connection request for this NI.
    ///
    /// Context: the CM's handler.
    pub(crate) fn accept(
        &self,
        request: &Request,
        cm: &mut dyn ConnectRequest<U::Verbs>,
    ) -> Result<(), Rejection> {
        if !self.ulp.is_ready() {
            return Err(request.reject(RejectCause::NotReady));
        }
        let settings = self.settings();
        let agreement = request.judge(self.local, &settings)?;
        let (nid, depth) = (agreement.peer.nid, agreement.params.depth);
        let permit = self
            .address
            .limiter
            .take(*cm.remote_address().ip(), depth)
            .map_err(|why| request.reject(why))?;
        let core = |ops| Core::<Self>::passive(ops, agreement, settings, &config::context::<U>());
        let conn = self.add_conn(nid, Some((permit, &agreement)), &settings, depth, core).map_err(
            |error| {
                request.reject(if error == EEXIST {
                    RejectCause::Race
                } else {
                    RejectCause::NoResources
                })
            },
        )?;
        conn.accept(cm).map_err(|_| request.reject(RejectCause::NoResources))
    }

    /// Refuses new connections from now on, and closes the others.
    pub(crate) fn stop(&self) {
        self.stopping.store(true);
        self.disconnect(Nid::ANY, Cause::Requested);
    }

    /// Closes the connections of `nid`, which may be the wildcard. Returns whether there were any.
    pub fn disconnect(&self, nid: Nid, cause: Cause) -> bool {
        let mut found = false;
        // Closing one that is connecting can wait for memory, so the others go first.
        for all in [false, true] {
            for conn in self.peers.conns() {
                if [Nid::ANY, conn.info.peer].contains(&nid) && (all || conn.was_established.load())
                {
                    conn.close(cause);
                    found = true;
                }
            }
        }
        found
    }
}

impl<U: Upcalls> ConnOwner for Ni<U> {
    type Ulp = U;
    type Rx = Rx<U>;

    fn address(&self) -> &Address<U::Verbs> {
        &self.address
    }

    fn settings(&self) -> Settings {
        let (net, lnd) = self.ulp.tunables();
        Settings::new(&net, &lnd)
    }

    fn is_stopping(&self) -> bool {
        self.stopping.load()
    }

    fn established(&self, conn: &Conn<Self>, agreement: &Agreement) -> Waiting<Self> {
        let nid = conn.info.peer;
        let mut bucket = self.peers.lock(nid);
        let Some(peer) = bucket.get(nid) else { return Default::default() };
        // Those that it supersedes are established, so nobody sleeps under their locks.
        if peer.established(conn, agreement, config::now(), |old| old.close(Cause::Superseded)) {
            log::limited!(Peers, Info, "peer {nid} is back");
        }
        peer.take_waiting()
    }

    fn closing(&self, conn: &Conn<Self>) {
        if let Some(peer) = self.peers.lock(conn.info.peer).get(conn.info.peer) {
            peer.closing(conn);
        }
    }

    fn ended(
        &self,
        conn: &Conn<Self>,
        reason: &CloseReason,
        log: impl FnOnce(Report),
    ) -> Option<Verdict<U::Mapping, Heap>> {
        let (nid, settings) = (conn.info.peer, self.settings());
        let mut bucket = self.peers.lock(nid);
        let mut verdict = bucket.get(nid)?.ended(conn, reason, &settings, &config::context::<U>());
        // Under the lock, so that a loss and a return are logged in their order.
        log(verdict.report);
        bucket.tidy(nid);
        drop(bucket);
        if let Some(Err(failed)) =
            verdict.reconnect.map(|attempt| self.connect(nid, settings, attempt))
        {
            (verdict.failed, verdict.outcome) = failed;
        }
        Some(verdict)
    }

    fn withdrawn(&self, nid: Nid) {
        let mut bucket = self.peers.lock(nid);
        bucket.get(nid).into_iter().for_each(Peer::withdrawn);
        bucket.tidy(nid);
    }

    fn top_up(&self, nid: Nid) -> bool {
        let (settings, cx) = (self.settings(), config::context::<U>());
        let attempts = self.peers.lock(nid).get(nid).and_then(|peer| peer.top_up(&settings, &cx));
        attempts.map(|attempts| self.connect_all(nid, settings, attempts)).is_some()
    }

    fn launch_tx(&self, to: Nid, outgoing: Outgoing<U::Mapping>) {
        self.launch_after(to, outgoing, None);
    }

    fn parse(
        &self,
        from: Nid,
        arrivals: &mut impl Iterator<Item = Arrival<Rx<U>>>,
    ) -> Result<(), Errno> {
        U::parse(self, from, arrivals)
    }

    fn finalize(&self, peer: Nid, message: U::Mapping, outcome: Outcome) {
        if matches!(outcome, Outcome::Failed(..)) {
            report_failure(peer, outcome);
        }
        match message.into_message() {
            Some(message) => U::finalize(self, message, outcome),
            None => log::limited!(
                Node,
                Critical,
                "the device may still be able to write to a message's pages, so they are kept"
            ),
        }
    }

    fn peer_down(&self, peer: Nid, silent_for: Option<Seconds>) {
        self.ulp.peer_down(peer, silent_for);
    }
}
