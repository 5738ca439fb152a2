// SPDX-License-Identifier: GPL-2.0

//! One local address: its listener, its RDMA device, and whether its link is up.
//!
//! Interfaces of different networks can share a port. Its worker follows the device as it goes and
//! comes back.

use core::{
    fmt::Display,
    net::{Ipv4Addr, SocketAddrV4},
};

use proto::{
    handshake::{Rejection, RejectCause, Request},
    wire::ByteOrder,
    Cause, Errno, Instant, Nid, Seconds,
};
use sys::{
    log, new_mutex, prelude::*, without_io, AtomicFlag, AtomicU64, Mutex, Runnable, Scheduler,
    Task, Urgency,
};

use super::{
    adapter::Adapter, config, errno, error, handle::handle, seats::Seats, Host, Interface,
};
use crate::{
    os::{
        counters::Counter,
        net::{Namespace, Observer, Watch},
        options, with_privileged_ports,
    },
    rdma::{Call, Listener, ListenerEvent, Receptionist},
};

/// How often to look for the address's device while there is none, or `dev_failover` is set.
const REBIND_PERIOD: Seconds = Seconds(1);
/// How long a pool's stock may go unused.
const TRIM_PERIOD: Seconds = Seconds(300);

/// Dropping this waits for every connection on the adapter, so no lock may be held.
struct Binding {
    // Before `listener`, which waits for it.
    adapter: Arc<Adapter>,
    listener: Listener,
}

struct State<H: Host> {
    binding: Option<Binding>,
    interfaces: Vec<Interface<H>>,
    /// Interfaces that have been added and are not yet fully stopped.
    users: usize,
    /// None once the port is retired.
    watch: Option<Watch>,
    up: bool,
    trim_at: Instant,
}

handle! {
    /// A reference to a port.
    pub(super) struct Port<H>(Arc<PortInner<H>>);
}

pub(super) struct PortInner<H: Host> {
    pub(super) namespace: Namespace,
    pub(super) address: SocketAddrV4,
    pub(super) scheduler: Scheduler,
    pub(super) seats: Seats,
    /// The depth and fragments of the last offer that was logged as too large.
    last_excess: AtomicU64,
    state: Mutex<State<H>>,
    /// The binding must be given up. Set by handlers that cannot wait for that.
    unbind: AtomicFlag,
    /// The device has reported a fatal error, and no port change since.
    fatal: AtomicFlag,
    task: Task<Self>,
}

impl<H: Host> Port<H> {
    /// Listens on `address`, of the interface `name`. A failure is explained in the log.
    pub(super) fn open(
        namespace: Namespace,
        address: SocketAddrV4,
        name: &dyn Display,
        scheduler: Scheduler,
    ) -> Result<Self> {
        let state = State {
            binding: None,
            interfaces: Vec::new(),
            users: 0,
            watch: None,
            up: true,
            trim_at: config::now().after(TRIM_PERIOD),
        };
        let port = Self(Arc::new(PortInner {
            namespace,
            address,
            task: Task::new(scheduler.clone(), Urgency::Ordinary)?,
            scheduler,
            seats: Seats::new()?,
            last_excess: AtomicU64::new(0),
            state: new_mutex!(state)?,
            unbind: AtomicFlag::new(false),
            fatal: AtomicFlag::new(false),
        })?);
        // Before binding, since it takes RTNL.
        let watch = Watch::new(port.clone())?;
        let binding = port.bind().inspect_err(|error| {
            let why = match errno(*error) {
                Errno::ENODEV | Errno::EADDRNOTAVAIL => "it has no RDMA device",
                Errno::EADDRINUSE => "the port is in use; the service option chooses another",
                Errno::EOPNOTSUPP => "its RDMA device cannot fast-register 1 MiB",
                _ => "the RDMA core refused",
            };
            log::always!(Error, "cannot listen on {address} of {name}: {why} ({})", errno(*error));
        })?;
        let mut state = port.state.lock();
        (state.binding, state.watch) = (Some(binding), Some(watch));
        drop(state);
        Ok(port)
    }

    fn bind(&self) -> Result<Binding> {
        let mut listener =
            with_privileged_ports(|| Listener::bind(&self.namespace, self.address, self.clone()))?;
        if !listener.device().can_register() {
            return Err(error(Errno::EOPNOTSUPP));
        }
        let adapter = Adapter::new(listener.device(), H::partitions())?;
        config::report_gather(&adapter.limits());
        listener.listen()?;
        Ok(Binding { adapter, listener })
    }

    pub(super) fn is_at(&self, namespace: &Namespace, address: SocketAddrV4) -> bool {
        self.namespace == *namespace && self.address == address
    }

    pub(super) fn adapter(&self) -> Option<Arc<Adapter>> {
        self.state.lock().binding.as_ref().map(|binding| binding.adapter.clone())
    }

    pub(super) fn add(&self, interface: &Interface<H>) -> Result {
        let mut state = self.state.lock();
        without_io(|| state.interfaces.push(interface.clone()))?;
        state.users = state.users.saturating_add(1);
        drop(state);
        interface.host.link_changed(self.is_up());
        Task::schedule(&self.0, 0);
        Ok(())
    }

    /// Sends no more calls or notices to `interface`.
    pub(super) fn remove(&self, interface: &Interface<H>) {
        self.state.lock().interfaces.retain(|other| other != interface);
    }

    /// Notes that a removed interface has fully stopped.
    pub(super) fn release(&self) {
        let mut state = self.state.lock();
        state.users = state.users.saturating_sub(1);
    }

    /// Stops listening if no interface is left, and says whether it has.
    pub(super) fn retire_if_unused(&self) -> bool {
        let mut state = self.state.lock();
        if state.users > 0 {
            return false;
        }
        // The binding goes first: the watch takes RTNL, whose holder may be removing the device.
        let leftovers = (state.binding.take(), state.watch.take());
        // A timer set for later would keep the module until then.
        Task::schedule(&self.0, 0);
        drop(state);
        drop(leftovers);
        true
    }

    /// Its interfaces in order of NID. The port is not locked between them.
    pub(super) fn interfaces(&self) -> impl Iterator<Item = Interface<H>> + '_ {
        let after = |last: Option<Nid>| {
            let state = self.state.lock();
            let later = state.interfaces.iter().filter(|interface| Some(interface.nid()) > last);
            later.min_by_key(|interface| interface.nid()).cloned()
        };
        core::iter::successors(after(None), move |last| after(Some(last.nid())))
    }

    pub(super) fn is_up(&self) -> bool {
        self.adapter().is_some_and(|adapter| adapter.domain.device().is_port_active())
            && !self.fatal.load()
            && self.namespace.is_live(*self.address.ip())
    }

    fn report_link(&self) {
        let up = self.is_up();
        if core::mem::replace(&mut self.state.lock().up, up) != up {
            let (address, state) = (self.address.ip(), if up { "up" } else { "down" });
            log::limited!(Node, Warning, "the link of {address} is {state}");
        }
        self.interfaces().for_each(|interface| interface.host.link_changed(up));
    }

    /// Whether the address is on another device now, as after a bond's failover.
    fn has_moved(&self) -> bool {
        let any_port = SocketAddrV4::new(*self.address.ip(), 0);
        let Ok(probe) = Listener::bind(&self.namespace, any_port, self.clone()) else {
            return false;
        };
        let state = self.state.lock();
        state
            .binding
            .as_ref()
            .is_some_and(|binding| **binding.listener.device() != **probe.device())
    }

    /// The connection may have been carrying out a flush of the FMR pool, or have caused one.
    pub(super) fn connection_closed(&self) {
        if self
            .adapter()
            .is_some_and(|adapter| adapter.partitions.iter().any(|pools| pools.fmr.is_due()))
        {
            Task::schedule(&self.0, 0);
        }
    }

    /// Has a live connection invalidate what is due, or destroys it if there is none.
    fn finish_flushes(&self) {
        let Some(adapter) = self.adapter() else { return };
        for (partition, pools) in adapter.partitions.iter().enumerate() {
            if pools.fmr.is_due() && !self.interfaces().any(|interface| interface.prompt(partition))
            {
                while pools.fmr.take_due().is_some() {}
            }
        }
    }

    fn give_up_device(&self) {
        let Some(binding) = self.state.lock().binding.take() else { return };
        let device = binding.adapter.domain.device().name();
        log::limited!(Node, Warning, "{} is leaving RDMA device {device}", self.address.ip());
        self.report_link();
        self.interfaces()
            .for_each(|interface| _ = interface.disconnect(Nid::ANY, Cause::DeviceGone));
        drop(binding);
    }

    fn rebind(&self) {
        let Ok(binding) = self.bind() else { return };
        self.fatal.swap(false);
        let mut state = self.state.lock();
        let unwanted = match state.watch {
            Some(_) => state.binding.replace(binding),
            None => Some(binding),
        };
        drop(state);
        drop(unwanted);
    }

    fn answer(&self, call: &mut Call<'_>) -> Result<(), Rejection> {
        let require_privileged = options::require_privileged_port() != 0;
        let request =
            Request::parse(call.private_data(), call.caller().port(), require_privileged)?;
        let state = self.state.lock();
        let interface =
            state.interfaces.iter().find(|interface| interface.nid() == request.target()).cloned();
        let cause = if state.interfaces.is_empty() {
            RejectCause::NotReady
        } else {
            RejectCause::UnknownNid(request.target())
        };
        drop(state);
        interface.ok_or(request.reject(cause))?.answer(&request, call)
    }

    fn report_refusal(&self, caller: &Ipv4Addr, rejection: &Rejection) {
        Counter::RefusedConnections.add(1);
        if !rejection.cause.is_routine() {
            log::limited!(Callers, Warning, "refused a connection from {caller}: {rejection}");
        } else if matches!(rejection.cause, RejectCause::Depth | RejectCause::Fragments) {
            // Most diallers step down by themselves, and a whole cluster makes the same offer.
            let offer = (u64::from(rejection.asked.depth) << 16) | u64::from(rejection.asked.fragments);
            if self.last_excess.swap(offer) != offer {
                log::limited!(Callers, Info, "refused a connection from {caller}: {rejection}");
            }
        }
    }
}

impl<H: Host> Runnable for PortInner<H> {
    fn task(&self) -> &Task<Self> {
        &self.task
    }

    fn run(this: Arc<Self>) {
        let this = Port(this);
        if this.state.lock().watch.is_none() {
            return;
        }
        let follows = options::dev_failover() != 0;
        if this.unbind.swap(false) || (follows && this.has_moved()) {
            this.give_up_device();
            // A removal that was reported meanwhile was of that device, not of the next.
            this.unbind.swap(false);
        }
        if this.adapter().is_none() {
            this.rebind();
        }
        this.report_link();
        this.finish_flushes();

        let now = config::now();
        let mut state = this.state.lock();
        let due = now >= state.trim_at;
        if due {
            state.trim_at = now.after(TRIM_PERIOD);
        }
        if state.watch.is_some() {
            let next = if state.binding.is_some() && !follows {
                state.trim_at
            } else {
                now.after(REBIND_PERIOD)
            };
            Task::schedule_if_idle(&this.0, next.millis_since(now));
        }
        drop(state);
        this.adapter().filter(|_| due).inspect(|adapter| adapter.trim());
    }
}

impl<H: Host> Receptionist for Port<H> {
    fn call(&self, call: &mut Call<'_>) {
        if let Err(rejection) = self.answer(call) {
            call.reject(&rejection.reject.emit(ByteOrder::NATIVE));
            self.report_refusal(call.caller().ip(), &rejection);
        }
    }

    fn event(&self, event: ListenerEvent) {
        match event {
            ListenerEvent::DeviceRemoval => self.unbind.swap(true),
            ListenerEvent::DeviceFatal => self.fatal.swap(true),
            ListenerEvent::PortChanged => self.fatal.swap(false),
        };
        Task::schedule(&self.0, 0);
    }
}

impl<H: Host> Observer for Port<H> {
    fn network_changed(&self) {
        Task::schedule(&self.0, 0);
    }
}
