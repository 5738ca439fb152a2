// SPDX-License-Identifier: GPL-2.0

//! A node that runs the crate `driver`. Each event becomes a task of its kernel.

use std::{
    cell::{Cell, RefCell},
    mem,
    rc::Rc,
};

use driver::{debugfs, verbs::DeviceEvent, Ni, StartedNi};
use proto::{Balance, Cause, Errno, Health, Nid, Outcome, TransferKind};
use sys::{
    backend::{Context, Kernel},
    WorkQueues,
};

use super::{cm::Packet, endpoint, Driver, Env, Fault, SocketId};
use crate::{
    platform::{Platform, SimUlp},
    report::require,
    verbs::Queue,
    Config, Message,
};

/// The module, while it is loaded.
struct Loaded {
    ni: StartedNi<SimUlp>,
    driver: driver::Driver<SimUlp>,
    queues: WorkQueues,
}

pub(crate) struct RustNode {
    pub(super) platform: Rc<Platform>,
    loaded: RefCell<Option<Loaded>>,
    /// How many calls from the upper layer or the administrator have not returned.
    calls: Rc<Cell<u32>>,
}

/// The value of `key` in a line of debugfs.
pub fn value<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
}

impl RustNode {
    pub(super) fn new(node: usize, config: &Config, env: &mut Env<'_>) -> Self {
        let rng = &mut env.net.rng;
        let platform = Platform::new(node, config, Kernel::new(rng.bits()), rng.bits());
        platform.conditions().vectors = rng.pick(&[1, 4]);
        platform.kernel.configure(|kernel| kernel.preemption = rng.pick(&[0, 3, 10, 40]));
        let this = Self { platform, loaded: RefCell::new(None), calls: Rc::default() };
        let loaded = this.enter(env, || {
            let queues = WorkQueues::new().ok()?;
            let driver = driver::Driver::new(queues.scheduler()).ok()?;
            let ni = driver.start(SimUlp::new(&this.platform), 0, endpoint(node, 0).nid, &"sim");
            Some(Loaded { ni: ni.ok()?, driver, queues })
        });
        this.loaded.replace(Some(loaded.expect("the driver starts")));
        this
    }

    /// Runs `work` on the platform, which has the network and the host meanwhile.
    pub(super) fn enter<R>(&self, env: &mut Env<'_>, work: impl FnOnce() -> R) -> R {
        let swap = |env: &mut Env<'_>| {
            mem::swap(env.net, &mut self.platform.net.borrow_mut());
            mem::swap(env.host, &mut self.platform.host.borrow_mut());
        };
        self.platform.kernel.advance(env.net.kernel_time());
        swap(env);
        let result = self.platform.enter(work);
        swap(env);
        result
    }

    /// Runs at most so many tasks, each until it is suspended.
    pub(super) fn run(&self, env: &mut Env<'_>, steps: u32) {
        self.enter(env, || (0..steps).all(|_| self.platform.kernel.step()));
    }

    /// Runs until every call has returned, or has to wait for time to pass.
    pub(super) fn finish_calls(&self, env: &mut Env<'_>) {
        self.enter(env, || while self.calls.get() > 0 && self.platform.kernel.step() {});
    }

    fn call(&self, context: Context, call: impl FnOnce() + 'static) {
        let calls = self.calls.clone();
        calls.set(calls.get() + 1);
        self.platform.kernel.spawn(context, None, move || {
            call();
            calls.set(calls.get() - 1);
        });
    }

    /// The NI, unless it is being shut down.
    pub(super) fn ni(&self) -> Option<Ni<SimUlp>> {
        self.loaded.borrow().as_ref().map(|loaded| Ni::clone(&loaded.ni))
    }

    /// Reads a file. No task may be holding a lock that this needs.
    pub(super) fn debugfs(&self, name: &str) -> String {
        let mut text = String::new();
        let file = debugfs::files::<SimUlp>().into_iter().find(|file| file.0.to_str() == Ok(name));
        let (_, show) = file.expect("no such file");
        if let Some(Loaded { driver, .. }) = &*self.loaded.borrow() {
            self.platform.enter(|| show(driver, &mut text)).expect("a string takes anything");
        }
        text
    }

    pub(super) fn send_to(&self, env: &mut Env<'_>, to: Nid, message: Message, kind: TransferKind) {
        match self.ni() {
            Some(ni) => self.call(Context::Sender, move || SimUlp::send(&ni, to, message, kind)),
            None => {
                let outcome = Outcome::Failed(Errno::ESHUTDOWN, Health::LocalDropped);
                env.host.finalize(message, outcome, env.net.clock());
            }
        }
    }

    /// Handles a packet as the CM does: one at a time for each socket.
    pub(super) fn handle(&self, env: &mut Env<'_>, socket: SocketId, packet: Packet) {
        let platform = self.platform.clone();
        env.net.set_handling(socket, true);
        self.platform.kernel.spawn(Context::CmEvent, None, move || {
            let id = platform.ids.borrow().get(&socket).cloned();
            match packet.event() {
                Ok(event) => id.into_iter().for_each(|id| id.handle(event)),
                Err(request) => platform.connect_request(socket, request),
            }
            platform.net.borrow_mut().set_handling(socket, false);
        });
    }

    fn remove_device(&self, env: &mut Env<'_>) {
        self.platform.conditions().device = None;
        self.platform.raise(DeviceEvent::Removal);
        for socket in env.net.live_sockets(self.platform.node) {
            env.net.deliver(socket, Packet::Local(proto::CmEvent::DeviceRemoval));
        }
    }
}

impl Drop for RustNode {
    fn drop(&mut self) {
        // Unloading would sleep.
        mem::forget((self.loaded.take(), self.platform.parked.take()));
    }
}

impl Driver for RustNode {
    fn as_rust(&self) -> Option<&RustNode> {
        Some(self)
    }

    fn send(&mut self, env: &mut Env<'_>, to: usize, message: Message, kind: TransferKind) {
        self.send_to(env, endpoint(to, 0).nid, message, kind);
    }

    fn packet(&mut self, env: &mut Env<'_>, id: SocketId, packet: Packet) {
        self.handle(env, id, packet);
    }

    fn poll(&mut self, env: &mut Env<'_>, id: SocketId, queue: Queue) {
        let state = self.platform.ids.borrow().get(&id).cloned();
        let Some(state) = state else {
            return require!(env.net.sockets[id].queue_pair.is_none(), "a QP outlived its CM id");
        };
        _ = (0..env.net.rng.pick(&[1, 1, 4, 200])).all(|_| state.complete(queue));
    }

    fn work(&mut self, _: &mut Env<'_>, _: SocketId) {
        unreachable!("its timers are its kernel's");
    }

    fn unpark(&mut self, env: &mut Env<'_>) -> bool {
        let parked = &mut *self.platform.parked.borrow_mut();
        if parked.is_empty() {
            return false;
        }
        let arrival = parked.swap_remove(env.net.rng.below(parked.len() as u32) as usize);
        let platform = self.platform.clone();
        self.call(Context::Sender, move || SimUlp::recv(&platform, arrival));
        true
    }

    fn suffer(&mut self, env: &mut Env<'_>, fault: Fault, lasting: Option<u64>) {
        let (platform, begins) = (&self.platform, lasting.is_some());
        let until = env.net.kernel_time() + lasting.unwrap_or(0);
        match fault {
            Fault::ExhaustPools => platform.conditions().refills_fail = begins,
            Fault::SlowRefill if begins => platform.conditions().refills_sleep_until = until,
            Fault::SlowDereg if begins => platform.conditions().deregs_sleep_until = until,
            Fault::NoMemory(rate) => {
                let rate = if begins { rate } else { 0 };
                platform.kernel.configure(|kernel| kernel.failing_allocations = rate);
            }
            Fault::FailCall(call, successes) => {
                let conditions = &mut *platform.conditions();
                conditions.fault = begins.then_some((call, successes));
                conditions.recurring_fault = conditions.fault;
            }
            Fault::Markers(fate) => {
                platform.conditions().markers = if begins { fate } else { Default::default() };
            }
            Fault::OfflineCpu(cpu) => {
                platform.kernel.configure(|kernel| kernel.offline_cpu = begins.then_some(cpu));
                platform.observed().lost_a_cpu |= begins;
            }
            Fault::ReadState if begins => {
                if let Some(driver) = self.loaded.borrow().as_ref().map(|it| it.driver.clone()) {
                    platform.kernel.spawn(Context::Process, None, move || {
                        for (_, show) in debugfs::files() {
                            show(&driver, &mut String::new()).expect("a string takes anything");
                        }
                    });
                }
            }
            Fault::RefuseDeliveries => platform.conditions().refuses_deliveries = begins,
            Fault::UnknownEvent if begins => {
                let id = env.net.pick_socket(platform.node);
                if let Some(id) = id.and_then(|id| platform.ids.borrow().get(&id).cloned()) {
                    platform.kernel.spawn(Context::CmEvent, None, move || id.handle_unknown(99));
                }
            }
            Fault::Disconnect if begins => {
                if let Some(ni) = self.ni() {
                    self.call(Context::Process, move || {
                        _ = ni.disconnect(Nid::ANY, Cause::Requested)
                    });
                }
            }
            Fault::RemoveDevice if begins => self.remove_device(env),
            Fault::RemoveDevice => platform.conditions().device = Some(0),
            _ => {}
        }
    }

    fn stop(&mut self, _: &mut Env<'_>) {
        let Some(Loaded { ni, driver, queues }) = self.loaded.take() else { return };
        self.platform.conditions().ready = false;
        self.call(Context::Process, move || {
            ni.shutdown();
            drop(driver);
            queues.shutdown();
        });
    }

    fn is_idle(&self) -> bool {
        let idle = |line: &str| {
            value(line, "state") == Some("established") && value(line, "waiting_for").is_none()
        };
        self.platform.kernel.is_idle()
            && (self.loaded.borrow().is_none() || !self.platform.listening().is_empty())
            && self.debugfs("connections").lines().all(idle)
    }

    fn is_stopped(&self) -> bool {
        self.loaded.borrow().is_none() && self.platform.kernel.is_idle()
    }

    fn credits_at_rest(&self) -> Vec<(SocketId, [u8; 3])> {
        let check = |line: &str| {
            let number = |key| value(line, key).and_then(|it| it.parse::<usize>().ok()).expect(key);
            let [depth, ours, theirs, owed, reply_slots] =
                ["depth", "credits", "peer_credits", "owed", "reply_slots"]
                    .map(|key| number(key) as u8);
            let socket = number("qp") - 1;
            let id = &self.platform.ids.borrow()[&socket];
            id.credits.borrow().check_at_rest(Balance { ours, theirs, owed, reply_slots });
            require!(number("transfers") == 0, "a transfer was left over");
            let sends = number("sends");
            require!(
                [number("free_sends"), number("free_requests")] == [sends, 4 * sends],
                "a send slot was lost"
            );
            let posted = id.queue_pair.borrow().as_ref().map(|qp| qp.borrow().has_all_receives());
            require!(posted == Some(true), "a receive buffer was lost");
            (socket, [depth, ours, owed])
        };
        require!(self.platform.nic.borrow().census()[1] == 0, "a mapping was left over");
        self.debugfs("connections").lines().map(check).collect()
    }

    fn check_released(&self) {
        let platform = &self.platform;
        require!(
            platform.nic.borrow().census() == [0; 3],
            "a queue pair, a mapping or an MR leaked"
        );
        require!(!platform.is_pinned() && platform.ids.borrow().is_empty(), "a CM id leaked");
        require!(platform.kernel.next_turn().is_none(), "work outlived the module");
    }
}
