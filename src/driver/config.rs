// SPDX-License-Identifier: GPL-2.0

//! The module's options, in the core's terms.

use kernel::prelude::*;
use proto::{
    options::{self as rules, BadOption, LndTunables, NetTunables},
    Context, Instant, Seconds,
};

use super::Host;
use crate::{
    os::{clock, log, options},
    rdma::Retries,
};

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
    log::always!(pr_err, "{option}");
    EINVAL
}

/// The tunables in effect for an interface that was given these. A failure is explained in the log.
pub(crate) fn resolve_tunables(
    net: NetTunables,
    lnd: Option<LndTunables>,
) -> Result<(NetTunables, LndTunables)> {
    let net = net.resolve(&net_options());
    let lnd = lnd.unwrap_or_else(lnd_options).resolve(&lnd_options(), &net);
    rules::check(&net, &lnd).map_err(refuse)?;
    rules::forced_mtu(options::ib_mtu()).map_err(refuse)?;
    Ok((net, lnd))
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
        gather: options::wrq_sge(),
    }
}

pub(super) fn retries() -> Retries {
    Retries {
        unacknowledged: rules::retry_limit(options::retry_count()),
        receiver_not_ready: rules::retry_limit(options::rnr_retry_count()),
    }
}

/// Says so if an option that does nothing here has been set.
pub(super) fn report_idle_options() {
    const POOLS: &str = "pools grow on demand";
    const NO_FMR: &str = "there is no FMR pool";
    for (name, value, default, reason) in [
        ("nscheds", options::nscheds(), 0, "the RDMA core's workers handle completions"),
        ("ntx", options::ntx(), 512, POOLS),
        ("fmr_pool_size", options::fmr_pool_size(), 512, POOLS),
        ("fmr_flush_trigger", options::fmr_flush_trigger(), 384, NO_FMR),
        ("fmr_cache", options::fmr_cache(), 1, NO_FMR),
    ] {
        if value != default {
            log::always!(pr_info, "{name}={value} has no effect: {reason}");
        }
    }
}
