// SPDX-License-Identifier: GPL-2.0

//! The module's options, in the core's terms.

use proto::{
    options::{self as rules, BadOption, Clamp, LndTunables, NetTunables, Opt, Settings},
    Context, DeviceLimits, FmrPolicy, Instant, QueueSizes, Seconds,
};
use sys::{clock, log, prelude::*, AtomicU64};

use crate::{
    ulp::{Module, Ulp},
    verbs::Retries,
};

#[inline]
pub(crate) fn option<U: Ulp>(option: Opt) -> i32 {
    U::Module::option(option)
}

pub(crate) fn is_set<U: Ulp>(flag: Opt) -> bool {
    option::<U>(flag) != 0
}

/// The options that LNet keeps for a network.
pub fn net_options<U: Ulp>() -> NetTunables {
    NetTunables {
        credits: option::<U>(Opt::credits),
        peer_credits: option::<U>(Opt::peer_credits),
        peer_buffer_credits: option::<U>(Opt::peer_buffer_credits),
        peer_timeout: option::<U>(Opt::peer_timeout),
    }
}

/// Those that it keeps for an NI. The casts are C's, so that both drivers show the same values.
pub fn lnd_options<U: Ulp>() -> LndTunables {
    LndTunables {
        peer_credits_hiw: option::<U>(Opt::peer_credits_hiw) as u32,
        map_on_demand: option::<U>(Opt::map_on_demand) as u32,
        concurrent_sends: option::<U>(Opt::concurrent_sends) as u32,
        fmr_pool_size: option::<U>(Opt::fmr_pool_size) as u32,
        fmr_flush_trigger: option::<U>(Opt::fmr_flush_trigger) as u32,
        fmr_cache: option::<U>(Opt::fmr_cache) as u32,
        conns_per_peer: option::<U>(Opt::conns_per_peer) as u16,
        ntx: option::<U>(Opt::ntx) as u16,
        tos: option::<U>(Opt::tos) as i16,
    }
}

fn refuse(option: BadOption) -> Error {
    log::always!(Error, "{option}");
    EINVAL
}

/// The tunables in effect for an interface that was given these. A failure is explained in the log.
pub fn resolve_tunables<U: Ulp>(
    net: NetTunables,
    lnd: Option<LndTunables>,
) -> Result<(NetTunables, LndTunables)> {
    let module = net_options::<U>();
    let given = lnd.unwrap_or_else(lnd_options::<U>);
    // `lnetctl` passes the module's value on already clamped.
    let defaulted =
        [-1, NetTunables::UNSET.resolve(&module).peer_credits].contains(&net.peer_credits);
    let peer_credits = if defaulted { module.peer_credits } else { net.peer_credits };

    let net = net.resolve(&module);
    let lnd = given.resolve(&lnd_options::<U>(), &net);
    rules::check(&net, &lnd).map_err(refuse)?;
    rules::forced_mtu(option::<U>(Opt::ib_mtu)).map_err(refuse)?;

    static LOGGED: [Logged; 4] = [const { Logged::new() }; 4];
    let clamps = Clamp::all(peer_credits, &given, &Settings::new(&net, &lnd));
    LOGGED.iter().zip(clamps).for_each(|(logged, clamp)| logged.report(clamp));
    Ok((net, lnd))
}

/// The clamp of one option that was logged last. Every interface meets the same one.
struct Logged(AtomicU64);

impl Logged {
    const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    fn report(&self, clamp: Option<Clamp>) {
        let Some(clamp) = clamp else { return };
        let both = (u64::from(clamp.given as u32) << 32) | u64::from(clamp.used as u32);
        if self.0.swap(both) != both {
            log::always!(Notice, "{clamp}");
        }
    }
}

pub(crate) fn report_max_sge<U: Ulp>(limits: &DeviceLimits) {
    static LOGGED: Logged = Logged::new();
    let given = option::<U>(Opt::wrq_sge) as u32;
    LOGGED.report(Clamp::new("wrq_sge", given as i32, QueueSizes::max_sge(given, limits).into()));
}

pub(crate) fn fmr_policy<U: Ulp>(ulp: &U) -> Option<FmrPolicy> {
    (option::<U>(Opt::use_fmr_pool) != 0)
        .then(|| FmrPolicy::new(&ulp.tunables().1, U::cpts() as u32))
}

pub(crate) fn service_port<U: Ulp>() -> Result<u16> {
    rules::service_port(option::<U>(Opt::service)).map_err(refuse)
}

pub(crate) fn forced_mtu<U: Ulp>() -> Option<u16> {
    rules::forced_mtu(option::<U>(Opt::ib_mtu)).ok().flatten()
}

/// How long a message may take.
pub fn timeout<U: Ulp>() -> Seconds {
    rules::period(option::<U>(Opt::timeout)).unwrap_or_else(U::default_timeout)
}

pub(crate) fn now() -> Instant {
    Instant(clock::millis())
}

pub(crate) fn context<U: Ulp>() -> Context {
    Context {
        now: now(),
        timeout: timeout::<U>(),
        keepalive: rules::period(option::<U>(Opt::keepalive)),
        checksum: option::<U>(Opt::cksum) != 0,
        max_sge: option::<U>(Opt::wrq_sge) as u32,
    }
}

/// The nanoseconds for which to go on polling.
pub(crate) fn busy_poll<U: Ulp>() -> u64 {
    rules::busy_poll(option::<U>(Opt::busy_poll))
}

pub(crate) fn retries<U: Ulp>() -> Retries {
    static LOGGED: [Logged; 2] = [const { Logged::new() }; 2];
    let limit = |logged: &Logged, name, given| {
        let used = rules::retry_limit(given);
        logged.report(Clamp::new(name, given, used.into()));
        used
    };
    Retries {
        retry_count: limit(&LOGGED[0], "retry_count", option::<U>(Opt::retry_count)),
        rnr_retry_count: limit(&LOGGED[1], "rnr_retry_count", option::<U>(Opt::rnr_retry_count)),
    }
}

/// Says so if an option that does nothing here has been set.
pub(crate) fn report_idle_options<U: Ulp>() {
    let fmr = (option::<U>(Opt::use_fmr_pool) == 0).then_some("it needs use_fmr_pool=1");
    for (idle, reason) in [
        (Opt::nscheds, Some("the kernel's per-CPU workers handle completions")),
        (Opt::ntx, Some("each connection has its own send buffers")),
        (Opt::fmr_pool_size, fmr),
        (Opt::fmr_flush_trigger, fmr),
        (Opt::fmr_cache, fmr),
    ] {
        let value = option::<U>(idle);
        if let Some(reason) = reason.filter(|_| value != idle.default()) {
            log::always!(Info, "{}={value} has no effect: {reason}", idle.name());
        }
    }
}
