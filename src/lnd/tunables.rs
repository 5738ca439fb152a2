// SPDX-License-Identifier: GPL-2.0

//! Tunables, between LNet's structures and the core's.

use proto::options::{LndTunables, NetTunables};
use sys::prelude::*;

use super::{Arrival, Network};
use crate::{
    driver,
    lnet::{self, ReleaseFields, Starting},
};

/// The version of LNet's structure that these conversions know.
const VERSION: u32 = 1;

fn read_net(net: &lnet::NetTunables) -> NetTunables {
    NetTunables {
        credits: net.lct_max_tx_credits,
        peer_credits: net.lct_peer_tx_credits,
        peer_buffer_credits: net.lct_peer_rtr_credits,
        peer_timeout: net.lct_peer_timeout,
    }
}

fn write_net(net: &mut lnet::NetTunables, values: &NetTunables) {
    net.lct_max_tx_credits = values.credits;
    net.lct_peer_tx_credits = values.peer_credits;
    net.lct_peer_rtr_credits = values.peer_buffer_credits;
    net.lct_peer_timeout = values.peer_timeout;
}

fn read_lnd(lnd: &lnet::LndTunables) -> LndTunables {
    LndTunables {
        peer_credits_hiw: lnd.lnd_peercredits_hiw,
        // The older ioctl interface marks "unset" so.
        map_on_demand: match lnd.lnd_map_on_demand {
            u32::MAX => driver::lnd_options().map_on_demand,
            value => value,
        },
        concurrent_sends: lnd.lnd_concurrent_sends,
        fmr_pool_size: lnd.lnd_fmr_pool_size,
        fmr_flush_trigger: lnd.lnd_fmr_flush_trigger,
        fmr_cache: lnd.lnd_fmr_cache,
        conns_per_peer: lnd.lnd_conns_per_peer,
        ntx: lnd.lnd_ntx,
        tos: lnd.tos().unwrap_or_else(|| driver::lnd_options().tos),
    }
}

fn write_lnd(values: &LndTunables) -> lnet::LndTunables {
    let mut lnd = lnet::LndTunables::default()
        .with_timeout_and_tos(driver::timeout::<Network>().0, values.tos);
    lnd.lnd_version = VERSION;
    lnd.lnd_peercredits_hiw = values.peer_credits_hiw;
    lnd.lnd_map_on_demand = values.map_on_demand;
    lnd.lnd_concurrent_sends = values.concurrent_sends;
    lnd.lnd_fmr_pool_size = values.fmr_pool_size;
    lnd.lnd_fmr_flush_trigger = values.fmr_flush_trigger;
    lnd.lnd_fmr_cache = values.fmr_cache;
    lnd.lnd_conns_per_peer = values.conns_per_peer;
    lnd.lnd_ntx = values.ntx;
    lnd
}

/// The LND's own stay unclamped, because they depend on the `peer_credits` that is still to come.
pub(super) fn defaults(net: &mut lnet::NetTunables) -> lnet::LndTunables {
    write_net(net, &read_net(net).resolve(&driver::net_options()));
    write_lnd(&driver::lnd_options())
}

/// Replaces a starting interface's tunables with those in effect.
pub(super) fn settle(ni: &mut Starting<'_, Arrival>) -> Result {
    let (mut stored, lnd) = ni.tunables();
    let (net, lnd) = driver::resolve_tunables(read_net(&stored), lnd.as_ref().map(read_lnd))?;
    write_net(&mut stored, &net);
    ni.set_tunables(stored, write_lnd(&lnd));
    Ok(())
}

pub(super) fn read(
    (net, lnd): (lnet::NetTunables, lnet::LndTunables),
) -> (NetTunables, LndTunables) {
    (read_net(&net), read_lnd(&lnd))
}
