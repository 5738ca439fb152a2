// SPDX-License-Identifier: GPL-2.0

//! The module's options, in the core's terms.

use proto::{
    options::{self as rules, BadOption, Clamp, LndTunables, NetTunables, Settings},
    Context, DeviceLimits, FmrPolicy, Instant, QueueSizes, Seconds,
};
use sys::{clock, log, prelude::*, AtomicU64};

use super::Host;
use crate::{os::options, rdma::Retries};

pub(crate) fn net_options() -> NetTunables {
    NetTunables {
        credits: options::credits(),
        peer_credits: options::peer_credits(),
        peer_buffer_credits: options::peer_buffer_credits(),
        peer_timeout: options::peer_timeout(),
    }
}

/// The casts are C's, so that both drivers show the same values for the same options.
pub(crate) fn lnd_options() -> LndTunables {
    LndTunables {
        peer_credits_hiw: options::peer_credits_hiw() as u32,
        map_on_demand: options::map_on_demand() as u32,
        concurrent_sends: options::concurrent_sends() as u32,
        fmr_pool_size: options::fmr_pool_size() as u32,
        fmr_flush_trigger: options::fmr_flush_trigger() as u32,
        fmr_cache: options::fmr_cache() as u32,
        conns_per_peer: options::conns_per_peer() as u16,
        ntx: options::ntx() as u16,
        tos: options::tos() as i16,
    }
}

fn refuse(option: BadOption) -> Error {
    log::always!(Error, "{option}");
    EINVAL
}

/// The tunables in effect for an interface that was given these. A failure is explained in the log.
pub(crate) fn resolve_tunables(
    net: NetTunables,
    lnd: Option<LndTunables>,
) -> Result<(NetTunables, LndTunables)> {
    let module = net_options();
    let given = lnd.unwrap_or_else(lnd_options);
    // `lnetctl` passes the module's value on already clamped.
    let defaulted =
        [-1, NetTunables::UNSET.resolve(&module).peer_credits].contains(&net.peer_credits);
    let peer_credits = if defaulted { module.peer_credits } else { net.peer_credits };

    let net = net.resolve(&module);
    let lnd = given.resolve(&lnd_options(), &net);
    rules::check(&net, &lnd).map_err(refuse)?;
    rules::forced_mtu(options::ib_mtu()).map_err(refuse)?;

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

pub(super) fn report_gather(limits: &DeviceLimits) {
    static LOGGED: Logged = Logged::new();
    let given = options::wrq_sge();
    LOGGED.report(Clamp::new("wrq_sge", given as i32, QueueSizes::max_sge(given, limits).into()));
}

pub(super) fn fmr_policy<H: Host>(host: &H) -> Option<FmrPolicy> {
    (options::use_fmr_pool() != 0)
        .then(|| FmrPolicy::new(&host.tunables().1, H::partitions() as u32))
}

pub(super) fn service_port() -> Result<u16> {
    rules::service_port(options::service()).map_err(refuse)
}

pub(super) fn forced_mtu() -> Option<u16> {
    rules::forced_mtu(options::ib_mtu()).ok().flatten()
}

pub(crate) fn timeout<H: Host>() -> Seconds {
    rules::period(options::timeout()).unwrap_or_else(H::default_timeout)
}

pub(super) fn now() -> Instant {
    Instant(clock::millis())
}

pub(super) fn context<H: Host>() -> Context {
    Context {
        now: now(),
        timeout: timeout::<H>(),
        keepalive: rules::period(options::keepalive()),
        checksum: options::cksum() != 0,
        max_sge: options::wrq_sge(),
    }
}

pub(super) fn retries() -> Retries {
    static LOGGED: [Logged; 2] = [const { Logged::new() }; 2];
    let limit = |logged: &Logged, name, given| {
        let used = rules::retry_limit(given);
        logged.report(Clamp::new(name, given, used.into()));
        used
    };
    Retries {
        unacknowledged: limit(&LOGGED[0], "retry_count", options::retry_count()),
        receiver_not_ready: limit(&LOGGED[1], "rnr_retry_count", options::rnr_retry_count()),
    }
}

/// Says so if an option that does nothing here has been set.
pub(super) fn report_idle_options() {
    let fmr = (options::use_fmr_pool() == 0).then_some("it needs use_fmr_pool=1");
    for (name, value, default, reason) in [
        ("nscheds", options::nscheds(), 0, Some("the RDMA core's workers handle completions")),
        ("ntx", options::ntx(), 512, Some("each connection has its own send buffers")),
        ("fmr_pool_size", options::fmr_pool_size(), 512, fmr),
        ("fmr_flush_trigger", options::fmr_flush_trigger(), 384, fmr),
        ("fmr_cache", options::fmr_cache(), 1, fmr),
    ] {
        if let Some(reason) = reason.filter(|_| value != default) {
            log::always!(Info, "{name}={value} has no effect: {reason}");
        }
    }
}
