// SPDX-License-Identifier: GPL-2.0

//! One connection: its lock, its work items, and the two of them that poll and keep time.
//!
//! Decisions and posts are made under the lock, so the order on the wire is the order decided. Until
//! the connection is established, the CM's handler makes its queues under that lock, so polling and
//! the timer only try it. Afterwards nobody sleeps under it.

use core::mem;

use proto::{
    handshake::Agreement, options::Settings, wire::Header, Cause, CloseReason, Connection, Context,
    Errno, Instant, Nid, Outcome, Outgoing, Pending, Queue, Report, RxToken, Seconds, TransferKind,
    Verdict,
};
use sys::{clock, new_mutex, prelude::*, AtomicFlag, Mutex, MutexGuard, NumaNode, QueueKind, Work};

use crate::{
    address::Address,
    admission::AcceptPermit,
    config,
    detached::Detached,
    dev_resources::DevResources,
    handle::handle,
    heap::Heap,
    pool::Pool,
    resources::ConnResources,
    ulp::{Placement, Ulp},
    verbs::{CmId, Pd, Qp, Resource, Verbs},
};

/// How many completions or messages a work item handles before it queues itself again.
pub(crate) const BUDGET: usize = 64;
/// After how many milliseconds a work item tries a connecting connection's lock again.
const RELOCK_DELAY: u64 = 1;

pub(crate) type MappingOf<N> = <<N as ConnOwner>::Ulp as Ulp>::Mapping;
pub(crate) type VerbsOf<N> = <<N as ConnOwner>::Ulp as Ulp>::Verbs;
pub(crate) type Core<N> = Connection<ConnResources<<N as ConnOwner>::Ulp>>;
/// Messages that have waited for a connection.
pub(crate) type Waiting<N> = Queue<Outgoing<MappingOf<N>>, Heap>;

/// The NI that a connection reports to. It is called with the connection unlocked.
pub(crate) trait ConnOwner: Clone + Resource + Sync {
    type Ulp: Ulp;
    /// An [`Rx`] of this owner, as the upper layer knows it.
    type Rx: From<Rx<Self>> + AsMut<Rx<Self>> + Resource;

    fn address(&self) -> &Address<VerbsOf<Self>>;
    /// May be called under the lock too.
    fn settings(&self) -> Settings;
    fn is_stopping(&self) -> bool;

    // These take a bucket's lock, and never call the upper layer.
    fn established(&self, conn: &Conn<Self>, agreement: &Agreement) -> Waiting<Self>;
    fn closing(&self, conn: &Conn<Self>);
    fn ended(
        &self,
        conn: &Conn<Self>,
        reason: &CloseReason,
        log: impl FnOnce(Report),
    ) -> Option<Verdict<MappingOf<Self>, Heap>>;
    fn withdrawn(&self, peer: Nid);

    // These may call it.
    /// Returns whether to call it again.
    fn top_up(&self, peer: Nid) -> bool;
    fn launch_tx(&self, to: Nid, outgoing: Outgoing<MappingOf<Self>>);
    fn parse(
        &self,
        from: Nid,
        arrivals: &mut impl Iterator<Item = Arrival<Self::Rx>>,
    ) -> Result<(), Errno>;
    fn finalize(&self, peer: Nid, message: MappingOf<Self>, outcome: Outcome);
    fn peer_down(&self, peer: Nid, silent_for: Option<Seconds>);
}

/// A message for the upper layer.
pub struct Arrival<R> {
    /// Its header.
    pub header: Header,
    /// How it came.
    pub kind: TransferKind,
    /// What to answer it with.
    pub rx: Box<R>,
}

/// A delivery that awaits its answer. It keeps only memory alive: the connection can close meanwhile.
pub(crate) struct Rx<N: ConnOwner>(pub(crate) Option<(Conn<N>, RxToken)>);

pub(crate) struct State<N: ConnOwner> {
    pub(crate) core: Core<N>,
    /// The path MTU in bytes.
    pub(crate) mtu: u32,
    /// When the timer is due.
    due: Instant,
    /// Until when the CQ is polled and not armed, by `clock::nanos`.
    polls_until: u64,
    /// Whether `rx_work` and `done_work` are queued, or running and sure to look again.
    pub(crate) rx_active: bool,
    pub(crate) done_active: bool,
    /// One for each delivery that the upper layer may hold.
    pub(crate) free_rx: Vec<Box<N::Rx>>,
    /// From `cm_work` and `close_work`: the peer's messages to launch, and what follows from the close.
    pub(crate) waiting: Waiting<N>,
    pub(crate) verdict: Option<Verdict<MappingOf<N>, Heap>>,
    /// Whether its peer has been told that it is established.
    pub(crate) in_use: bool,
    /// Its queues, while they drain.
    pub(crate) stopped: Option<<VerbsOf<N> as Verbs>::Queues>,
    /// For `release_work`: what to drop, and since when; and whether to replace the peer's connections.
    pub(crate) detached: Option<(Detached<VerbsOf<N>>, Instant)>,
    pub(crate) tops_up: bool,
}

/// The functions of the work items that call the CM or the upper layer.
pub(crate) struct WorkFns<N: ConnOwner> {
    pub(crate) rx: fn(Arc<ConnInner<N>>),
    pub(crate) done: fn(Arc<ConnInner<N>>),
    pub(crate) abort: fn(Arc<ConnInner<N>>),
    pub(crate) cm: fn(Arc<ConnInner<N>>),
    pub(crate) close: fn(Arc<ConnInner<N>>),
    pub(crate) release: fn(Arc<ConnInner<N>>),
}

/// What is fixed about a connection from the start.
pub(crate) struct ConnInfo {
    pub(crate) peer: Nid,
    /// Higher than that of any earlier connection of its NI.
    pub(crate) serial: u64,
    pub(crate) placement: Placement,
    /// The depth that this end set out with.
    pub(crate) wanted_depth: u8,
    /// `None` on the active side.
    pub(crate) permit: Option<AcceptPermit>,
}

handle! {
    /// A reference to a connection.
    pub(crate) struct Conn<N: ConnOwner>(Arc<ConnInner>);
}

pub(crate) struct ConnInner<N: ConnOwner> {
    pub(crate) ni: N,
    pub(crate) info: ConnInfo,
    pub(crate) state: Mutex<State<N>>,
    /// Set under the lock, and never cleared.
    pub(crate) was_established: AtomicFlag,
    /// Finalizing returns buffers and tables here, after the connection has left its device too.
    pub(crate) bounces: Pool<<VerbsOf<N> as Verbs>::Bounce>,
    pub(crate) tables: Pool<<VerbsOf<N> as Verbs>::SgTable>,
    /// Whether the device has a vector for each CPU of the CPT, so that its events spread the work.
    follows_events: bool,
    poll_work: Work<Self>,
    timer_work: Work<Self>,
    rx_work: Work<Self>,
    done_work: Work<Self>,
    abort_work: Work<Self>,
    cm_work: Work<Self>,
    close_work: Work<Self>,
    release_work: Work<Self>,
}

impl<N: ConnOwner> From<Arc<ConnInner<N>>> for Conn<N> {
    fn from(inner: Arc<ConnInner<N>>) -> Self {
        Self(inner)
    }
}

impl<N: ConnOwner> Conn<N> {
    /// Nothing happens on it until the first [`update`](Self::update). Sleeps.
    pub(crate) fn new(
        ni: &N,
        info: ConnInfo,
        dev: &DevResources<VerbsOf<N>>,
        core: Core<N>,
        fns: WorkFns<N>,
    ) -> Result<Self> {
        let node = NumaNode::of_cpu(info.placement.cpu);
        let new_rx = || Ok(Box::new_uninit_on(node)?.write(Rx(None).into()));
        let state = State {
            core,
            mtu: 0,
            due: Instant::NEVER,
            polls_until: 0,
            rx_active: false,
            done_active: false,
            free_rx: Vec::from_fn(info.wanted_depth.into(), new_rx)?,
            waiting: Queue::default(),
            verdict: None,
            in_use: false,
            stopped: None,
            detached: None,
            tops_up: false,
        };
        let scheduler = &ni.address().scheduler;
        let pools = dev.cpts.get(info.placement.cpt).ok_or(EINVAL)?;
        let conn = ConnInner {
            ni: ni.clone(),
            state: new_mutex!(state)?,
            was_established: AtomicFlag::new(false),
            bounces: pools.bounces.clone(),
            tables: pools.tables.clone(),
            follows_events: dev.pd().vectors() >= info.placement.cpus,
            info,
            poll_work: Work::new(scheduler, QueueKind::Io, |conn| Self(conn).poll_work())?,
            timer_work: Work::new(scheduler, QueueKind::Timer, |conn| Self(conn).timer_work())?,
            rx_work: Work::new(scheduler, QueueKind::Rx, fns.rx)?,
            done_work: Work::new(scheduler, QueueKind::Done, fns.done)?,
            abort_work: Work::new(scheduler, QueueKind::Done, fns.abort)?,
            cm_work: Work::new(scheduler, QueueKind::Cm, fns.cm)?,
            close_work: Work::new(scheduler, QueueKind::Close, fns.close)?,
            release_work: Work::new(scheduler, QueueKind::Dev, fns.release)?,
        };
        Arc::new(conn).map(Self)
    }

    /// Changes the state under the lock, and queues the work that follows.
    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut State<N>, &Context) -> R) -> R {
        self.update_locked(self.state.lock(), change)
    }

    /// As [`update`](Self::update), for a `work` item that may not wait for memory. If the lock's
    /// holder might, nothing changes, and `work` runs again soon.
    fn try_update<R>(
        &self,
        work: &Work<ConnInner<N>>,
        change: impl FnOnce(&mut State<N>, &Context) -> R,
    ) -> Option<R> {
        let state = if self.was_established.load() {
            Some(self.state.lock())
        } else {
            self.state.try_lock()
        };
        if state.is_none() {
            work.schedule_if_idle(&self.0, RELOCK_DELAY);
        }
        state.map(|state| self.update_locked(state, change))
    }

    fn update_locked<R>(
        &self,
        mut state: MutexGuard<'_, State<N>>,
        change: impl FnOnce(&mut State<N>, &Context) -> R,
    ) -> R {
        let result = change(&mut state, &config::context::<N::Ulp>());
        self.queue_pending(&mut state);
        result
    }

    /// As [`update`](Self::update), for a work item that takes its `next` message. While there is
    /// one, all that can follow is room for a delivery, or a closed connection's timer running out.
    pub(crate) fn take<R>(&self, next: impl FnOnce(&mut State<N>) -> Option<R>) -> Option<R> {
        let mut state = self.state.lock();
        let taken = next(&mut state);
        let can_deliver = !state.rx_active && state.core.pending().rx;
        if taken.is_none() || can_deliver || state.core.is_closed() {
            self.queue_pending(&mut state);
        }
        taken
    }

    #[inline(never)]
    fn queue_pending(&self, state: &mut State<N>) {
        let Pending { rx, done, .. } = state.core.pending();
        if (done || !state.waiting.is_empty()) && !mem::replace(&mut state.done_active, true) {
            self.queue_near(&self.done_work);
        }
        if rx && !mem::replace(&mut state.rx_active, true) {
            self.queue_near(&self.rx_work);
        }
        if !state.core.is_steady() || state.core.wake_at() < state.due {
            self.queue_occasional(state);
        }
    }

    /// What most messages do without: a NOOP, a step in the connection's life, and the timer.
    #[inline(never)]
    fn queue_occasional(&self, state: &mut State<N>) {
        let cx = config::context::<N::Ulp>();
        if !state.rx_active && !state.done_active {
            state.core.unblock_peer(&cx);
        }
        let Pending { abort, cm, .. } = state.core.pending();
        if abort {
            self.queue_abort();
        }
        if cm {
            let work = if self.was_established.load() { &self.close_work } else { &self.cm_work };
            work.schedule_if_idle(&self.0, 0);
        }
        // The timer only ever moves earlier, so a message's own deadline does not touch it. One
        // that is no longer needed would keep the connection alive, and so is run out at once.
        let wake = match state.core.wake_at() {
            Instant::NEVER if state.core.is_closed() && state.due != Instant::NEVER => {
                Instant::AT_ONCE
            }
            wake => wake,
        };
        if wake < state.due {
            state.due = wake;
            self.timer_work.schedule(&self.0, wake.millis_since(cx.now));
        }
    }

    /// Queues `work` on this CPU if that is in the connection's CPT, or else on its home CPU.
    #[inline(never)]
    fn queue_near(&self, work: &Work<ConnInner<N>>) {
        let (here, home) = (sys::current_cpu(), self.info.placement);
        let is_near = here == home.cpu || N::Ulp::cpt_of(here) == Some(home.cpt);
        work.queue_on(&self.0, if is_near { here } else { home.cpu });
    }

    /// Usable in any context.
    pub(crate) fn queue_poll(&self) {
        if self.follows_events {
            self.queue_near(&self.poll_work);
        } else {
            self.poll_work.queue_on(&self.0, self.info.placement.cpu);
        }
    }

    pub(crate) fn queue_abort(&self) {
        self.queue_near(&self.abort_work);
    }

    pub(crate) fn queue_release(&self) {
        self.release_work.schedule(&self.0, 0);
    }

    /// Has `release_work` run in `millis`, unless it is due already.
    pub(crate) fn queue_release_in(&self, millis: u64) {
        self.release_work.schedule_if_idle(&self.0, millis);
    }

    pub(crate) fn close(&self, cause: Cause) {
        self.update(|state, _| state.core.close(cause));
    }

    /// Acts on a batch of completions, posts what they allow, and arms the CQ.
    ///
    /// With `busy_poll` it queues itself again instead. That leaves the lock and the CPU to others
    /// between two looks, and the workqueue reschedules if it has to.
    fn poll_work(&self) {
        let again = self.try_update(&self.poll_work, |State { core, polls_until, .. }, cx| {
            let batch = (0..BUDGET)
                .map_while(|_| core.ops().poll().map(|completed| core.completed(completed, cx)));
            let count = batch.count();
            if core.is_overtaken() {
                core.ops().id.iter().for_each(CmId::notify_established);
            }
            core.resume(cx);
            let period = config::busy_poll::<N::Ulp>();
            let polls_on = period > 0 && core.is_established() && {
                let now = clock::nanos();
                if count > 0 {
                    *polls_until = now.saturating_add(period);
                }
                now < *polls_until
            };
            count == BUDGET || polls_on || core.ops().qp.as_mut().is_some_and(Qp::arm)
        });
        if again == Some(true) {
            self.queue_poll();
        }
    }

    fn timer_work(&self) {
        self.try_update(&self.timer_work, |state, cx| {
            state.due = Instant::NEVER;
            state.core.on_timer(cx);
        });
    }
}
