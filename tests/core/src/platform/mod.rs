// SPDX-License-Identifier: GPL-2.0

//! What the crate `driver` runs on: a kernel, a module, verbs and an upper layer.
//!
//! Where `src/rdma` would refuse a call, these report it and go on, so that the device gets to
//! answer too.

mod cm;
mod device;
mod landing;
mod mapping;
mod qp;
mod ulp;

pub(crate) use cm::{CmId, IdState};
pub(crate) use device::Pd;
pub use device::SimVerbs;
pub use mapping::Mapping;
pub use ulp::{Lent, SimUlp};

use std::{
    cell::{RefCell, RefMut},
    collections::BTreeMap,
    mem,
    rc::Rc,
};

use driver::{verbs::DeviceEvent, Counter, Module, Rx};
use proto::{
    options::{LndTunables, NetTunables, Opt},
    Errno, Failure, Nid,
};
use sys::{
    backend::{debug_log, Context, Kernel},
    prelude::{Error, Result, EIO},
};

use crate::{
    check::verdicts,
    cluster::{Host, Micros, Net, SocketId},
    raw::field,
    report::{note, require},
    verbs::{share, Nic, Shared},
    Config, Rng,
};

/// Of `log::Level`.
const WARNING: u8 = 4;
const NOTICE: u8 = 5;

/// A call that can be made to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Call {
    PostReceive,
    Copy,
    Map,
    Attach,
    Invalidate,
    Register,
    Write,
    Send,
    /// Counted by work requests. Those before the one that fails still run.
    Post,
    /// Resolving a route, connecting or accepting.
    Cm,
}

impl Call {
    /// Those that an established connection makes.
    pub const ALL: [Self; 9] = {
        use Call::*;
        [PostReceive, Copy, Map, Attach, Invalidate, Register, Write, Send, Post]
    };
}

/// What becomes of the markers that drain a QP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Markers {
    /// They complete.
    #[default]
    Complete,
    /// They cannot be posted, as on mlx5 after a fatal error.
    Refused,
    /// They never complete.
    Lost,
}

/// The state of a node's surroundings. A test may change it at any time.
pub struct Conditions {
    /// What the upper layer says of the NI.
    pub tunables: (NetTunables, LndTunables),
    /// Whether the upper layer takes messages.
    pub ready: bool,
    /// Whether it fails each delivery.
    pub refuses_deliveries: bool,
    /// The RDMA device that the address is on, by number.
    pub device: Option<u32>,
    /// What allocating a PD, and listening, fail with.
    pub pd_error: Option<Errno>,
    /// See `pd_error`.
    pub listen_error: Option<Errno>,
    /// Whether the device's port is active.
    pub port_active: bool,
    /// Whether the network interface is up.
    pub carrier: bool,
    /// The device's completion vectors.
    pub vectors: u32,
    /// The CPU that takes its interrupts, if not any.
    pub interrupt_cpu: Option<u32>,
    /// Source ports above this are in use.
    pub highest_free_port: u16,
    /// Fails this call once, with `EIO`, after so many have succeeded.
    pub fault: Option<(Call, u32)>,
    /// What `fault` is set to for each new QP.
    pub recurring_fault: Option<(Call, u32)>,
    /// Whether the allocations of `refill_work` fail.
    pub refills_fail: bool,
    /// Until when they sleep, on the kernel's clock.
    pub refills_sleep_until: Micros,
    /// Until when those of a CM handler do, which makes a connection's reserve.
    pub handlers_sleep_until: Micros,
    /// Until when deregistering an MR sleeps.
    pub deregs_sleep_until: Micros,
    /// Until when disconnecting sleeps, as it does on iWARP while an attempt is under way.
    pub disconnects_sleep_until: Micros,
    /// Until when the call to connect sleeps, and what it then returns, as on siw.
    pub connect_call: (Micros, Result<(), Errno>),
    /// Whether all buffers are in a GPU's memory.
    pub device_memory: bool,
    /// Whether the upper layer asks for mappings to fail.
    pub fail_loc: bool,
    /// See the type.
    pub markers: Markers,
    /// Set if the peer may name any key, and so make this end's own requests fail.
    pub peer_abuses_keys: bool,
}

/// What the driver has told its surroundings.
#[derive(Default)]
pub struct Observed {
    /// The kernel's log.
    pub log: Vec<String>,
    /// Lustre's debug log, each line after its mask.
    pub debug_log: Vec<String>,
    /// Each `trace_connection`, as its state and cause.
    pub connection_events: Vec<(String, String)>,
    /// How many messages were traced as received, and as sent.
    pub traced_messages: [usize; 2],
    /// How many of those sent had a checksum.
    pub checksums: usize,
    /// The last `link_changed`.
    pub link: Option<bool>,
    /// Each `peer_down`, with its seconds of silence.
    pub peers_down: Vec<(Nid, Option<u32>)>,
    /// A bit for each CPU that has polled.
    pub polling_cpus: u32,
    /// A bit for each CPU that has delivered.
    pub parsing_cpus: u32,
    /// Calls that posted a chain of receives, and of sends; and how often a CQ was armed.
    pub posts: [usize; 2],
    /// See `posts`.
    pub arms: usize,
    /// DMA maps and unmaps of messages: with no lock held, and under one.
    pub dma_calls: [usize; 2],
    /// The most messages that were delivered in one batch.
    pub longest_batch: usize,
    /// The NUMA node of the last buffers, and of the last MR.
    pub numa_nodes: [Option<i32>; 2],
    /// The last CQ's vector.
    pub vector: u32,
    /// The last address resolution's source port, and its limit in milliseconds.
    pub resolution: (u16, u32),
    /// The last route's type of service.
    pub tos: Option<u8>,
    /// The last handshake's `retry_count` and `rnr_retry_count`.
    pub retries: (u8, u8),
    /// How often an address has been bound.
    pub binds: u32,
    /// Whether a CPU has been offline, so that work may have been queued on any other.
    pub(crate) lost_a_cpu: bool,
    /// The peers whose loss is in the log, and whose return is not.
    lost: Vec<String>,
}

/// One node's.
pub struct Platform {
    /// Its kernel.
    pub kernel: Kernel,
    /// Its adapter.
    pub nic: Shared<Nic>,
    pub(crate) node: usize,
    /// The cluster's, and the node's own. They are swapped in while its tasks run.
    pub(crate) net: RefCell<Net>,
    pub(crate) host: RefCell<Host>,
    pub(crate) ids: RefCell<BTreeMap<SocketId, Rc<IdState>>>,
    /// Deliveries that the upper layer keeps for later.
    pub(crate) parked: RefCell<Vec<driver::Arrival<Rx<SimUlp>>>>,
    listeners: RefCell<Vec<Rc<cm::ListenerState>>>,
    watchers: RefCell<Vec<device::Watcher>>,
    /// How many tasks may bind ports below 1024.
    privileged: RefCell<u32>,
    options: RefCell<Vec<i32>>,
    counters: RefCell<Vec<isize>>,
    conditions: RefCell<Conditions>,
    observed: RefCell<Observed>,
}

thread_local! {
    static CURRENT: RefCell<Option<Rc<Platform>>> = const { RefCell::new(None) };
}

/// The platform that the caller runs on. A lone [`End`](crate::End) runs on none.
fn current() -> Option<Rc<Platform>> {
    CURRENT.with_borrow(Clone::clone)
}

impl Platform {
    /// One whose options and tunables make the driver act as `config` says.
    pub fn new(node: usize, config: &Config, kernel: Kernel, seed: u64) -> Rc<Self> {
        let Config { settings, cx, profile, fmr, invites, .. } = *config;
        let net = NetTunables { peer_credits: settings.depth.into(), ..NetTunables::UNSET };
        let lnd = LndTunables {
            peer_credits_hiw: settings.high_water.into(),
            map_on_demand: settings.fragments.into(),
            concurrent_sends: settings.concurrent_sends.into(),
            fmr_pool_size: fmr.map_or(0, |fmr| fmr.size),
            fmr_flush_trigger: fmr.map_or(0, |fmr| fmr.flush_trigger),
            fmr_cache: fmr.is_some_and(|fmr| fmr.caches).into(),
            conns_per_peer: settings.conns_per_peer.into(),
            ntx: 0,
            tos: settings.tos.map_or(-1, i16::from),
        };
        let conditions = Conditions {
            tunables: (net, lnd),
            ready: true,
            refuses_deliveries: false,
            device: Some(0),
            pd_error: None,
            listen_error: None,
            port_active: true,
            carrier: true,
            vectors: 4,
            interrupt_cpu: None,
            highest_free_port: u16::MAX,
            fault: None,
            recurring_fault: None,
            refills_fail: false,
            refills_sleep_until: 0,
            handlers_sleep_until: 0,
            deregs_sleep_until: 0,
            disconnects_sleep_until: 0,
            connect_call: (0, Ok(())),
            device_memory: false,
            fail_loc: false,
            markers: Markers::Complete,
            peer_abuses_keys: false,
        };
        let platform = Self {
            kernel,
            nic: share(Nic::new(profile, seed)),
            node,
            net: RefCell::new(Net::new(Rng(0), 0)),
            host: RefCell::new(Host::new(node, 0, Rng(0))),
            ids: RefCell::default(),
            parked: RefCell::default(),
            listeners: RefCell::default(),
            watchers: RefCell::default(),
            privileged: RefCell::new(0),
            options: RefCell::new(Opt::ALL.iter().map(|option| option.default()).collect()),
            counters: RefCell::new(vec![0; Counter::ALL.len()]),
            conditions: RefCell::new(conditions),
            observed: RefCell::default(),
        };
        platform.set_option(Opt::timeout, cx.timeout.0 as i32);
        platform.set_option(Opt::keepalive, cx.keepalive.map_or(0, |idle| idle.0 as i32));
        platform.set_option(Opt::cksum, cx.checksum.into());
        platform.set_option(Opt::wrq_sge, cx.max_sge as i32);
        platform.set_option(Opt::use_fastreg_gaps, profile.covers_gaps.into());
        platform.set_option(Opt::use_fmr_pool, fmr.is_some().into());
        platform.set_option(Opt::remote_invalidation, invites.into());
        platform.set_option(Opt::landing_areas, config.landing_areas as i32);
        platform.set_option(Opt::busy_poll, config.busy_poll as i32);
        Rc::new(platform)
    }

    /// Runs `work` on this platform.
    pub fn enter<R>(self: &Rc<Self>, work: impl FnOnce() -> R) -> R {
        struct Restore(Option<Rc<Platform>>);

        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0.take());
            }
        }

        let _restore = Restore(CURRENT.replace(Some(self.clone())));
        let result = self.kernel.enter(work);
        self.read_log();
        result
    }

    /// Sets a module option.
    pub fn set_option(&self, option: Opt, value: i32) {
        self.options.borrow_mut()[option as usize] = value;
    }

    /// See the type.
    pub fn conditions(&self) -> RefMut<'_, Conditions> {
        self.conditions.borrow_mut()
    }

    /// See the type.
    pub fn observed(&self) -> RefMut<'_, Observed> {
        self.observed.borrow_mut()
    }

    /// Takes the lines that have been logged.
    pub fn take_log(&self) -> Vec<String> {
        self.read_log();
        mem::take(&mut self.observed().log)
    }

    /// The devices that are listened on, by number.
    pub fn listening(&self) -> Vec<u32> {
        let listeners = self.listeners.borrow();
        listeners.iter().filter(|it| it.listening.get()).map(|it| it.device).collect()
    }

    /// Whether any listener, listening or not, or any watch on the interfaces exists.
    pub fn is_pinned(&self) -> bool {
        self.has_listener() || !self.watchers.borrow().is_empty()
    }

    pub(crate) fn has_listener(&self) -> bool {
        !self.listeners.borrow().is_empty()
    }

    /// Raises an event on the device.
    pub fn raise(self: &Rc<Self>, event: DeviceEvent) {
        let platform = self.clone();
        self.kernel.spawn(Context::Interrupt, None, move || {
            let listeners = platform.listeners.borrow();
            listeners.iter().for_each(|listener| listener.device_event(event));
        });
    }

    /// Announces a change to the network interfaces.
    pub fn netdev_changed(self: &Rc<Self>) {
        let platform = self.clone();
        self.kernel.spawn(Context::Process, None, move || {
            platform.watchers.borrow().iter().for_each(|notify| notify());
        });
    }

    fn call(&self, call: Call) -> Result {
        let fault = &mut self.conditions().fault;
        let Some((_, left)) = fault.filter(|(armed, _)| *armed == call) else { return Ok(()) };
        *fault = left.checked_sub(1).map(|left| (call, left));
        fault.map(|_| ()).ok_or(EIO).inspect_err(|_| note!("{call:?} is made to fail"))
    }

    fn is_excused(&self, peer: Nid) -> bool {
        let net = self.net.borrow();
        net.node_at(peer.address()).is_none_or(|peer| net.is_excused(self.node, peer))
    }

    fn read_log(&self) {
        for (level, line) in self.kernel.take_log() {
            // A stray event can say so of a device that stays, and that the kernel's log leaves out.
            if level <= WARNING || line.contains("the local RDMA device is gone") {
                self.host.borrow_mut().complaints.push(line.clone());
            }
            if level == debug_log::LEVEL {
                self.observed().debug_log.push(line);
                continue;
            }
            // A clamp is logged once in a process, and so would make traces differ.
            if level != NOTICE {
                note!("logs: {line}");
            }
            let Observed { log, lost, .. } = &mut *self.observed();
            if let Some((peer, _)) =
                line.strip_prefix("lost peer ").and_then(|it| it.split_once(':'))
            {
                require!(!lost.iter().any(|it| it == peer), "a peer's loss was reported twice");
                lost.push(peer.into());
            } else if let Some(peer) =
                line.strip_prefix("peer ").and_then(|it| it.strip_suffix(" is back"))
            {
                require!(lost.iter().any(|it| it == peer), "a peer that was not lost came back");
                lost.retain(|it| it != peer);
            }
            log.push(line);
        }
    }
}

fn error(errno: Errno) -> Error {
    driver::error(errno)
}

/// The options, counters and tracepoints of the platform that the caller runs on.
pub struct SimModule;

impl Module for SimModule {
    fn option(option: Opt) -> i32 {
        current().map_or(option.default(), |platform| platform.options.borrow()[option as usize])
    }

    fn count(counter: Counter, delta: isize) {
        current().inspect(|platform| platform.counters.borrow_mut()[counter as usize] += delta);
    }

    fn counted(counter: Counter) -> isize {
        current().map_or(0, |platform| platform.counters.borrow()[counter as usize])
    }

    fn trace_connection(peer: Nid, qp: u32, state: &str, cause: &str) {
        let Some(platform) = current() else { return };
        note!("connection with {peer}, QP {qp}: {state}, cause {cause}");
        platform.observed().connection_events.push((state.into(), cause.into()));
        if state == "closed" {
            let id = cm::socket_of(qp).and_then(|id| platform.ids.borrow().get(&id).cloned());
            let (misled, negotiating) =
                id.map_or((false, false), |id| (id.misled.get(), id.negotiating.get()));
            verdicts::ending(cause, platform.is_excused(peer), misled, negotiating);
        }
    }

    fn trace_message(_: Nid, sent: bool, message: &[u8]) {
        let Some(platform) = current() else { return };
        let observed = &mut *platform.observed();
        observed.traced_messages[usize::from(sent)] += 1;
        observed.checksums += usize::from(sent && field(message, 12, 4) != 0);
    }

    fn trace_error(_: Nid, _: u32, _: &Failure) {}
}
