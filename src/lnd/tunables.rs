// SPDX-License-Identifier: GPL-2.0

//! Tunables, between LNet's structures and the core's.

use driver::{config, Ulp};
use proto::options::{LndTunables, NetTunables};

use crate::lnet::{self, ReleaseFields};

/// The version of LNet's structure that these conversions know.
const VERSION: u32 = 1;

pub(super) fn read_net(net: &lnet::NetTunables) -> NetTunables {
    NetTunables {
        credits: net.lct_max_tx_credits,
        peer_credits: net.lct_peer_tx_credits,
        peer_buffer_credits: net.lct_peer_rtr_credits,
        peer_timeout: net.lct_peer_timeout,
    }
}

pub(super) fn write_net(net: &mut lnet::NetTunables, values: &NetTunables) {
    net.lct_max_tx_credits = values.credits;
    net.lct_peer_tx_credits = values.peer_credits;
    net.lct_peer_rtr_credits = values.peer_buffer_credits;
    net.lct_peer_timeout = values.peer_timeout;
}

pub(super) fn read_lnd<U: Ulp>(lnd: &lnet::LndTunables) -> LndTunables {
    LndTunables {
        peer_credits_hiw: lnd.lnd_peercredits_hiw,
        // The older ioctl interface marks "unset" so.
        map_on_demand: match lnd.lnd_map_on_demand {
            u32::MAX => config::lnd_options::<U>().map_on_demand,
            value => value,
        },
        concurrent_sends: lnd.lnd_concurrent_sends,
        fmr_pool_size: lnd.lnd_fmr_pool_size,
        fmr_flush_trigger: lnd.lnd_fmr_flush_trigger,
        fmr_cache: lnd.lnd_fmr_cache,
        conns_per_peer: lnd.lnd_conns_per_peer,
        ntx: lnd.lnd_ntx,
        tos: lnd.tos().unwrap_or_else(|| config::lnd_options::<U>().tos),
    }
}

pub(super) fn write_lnd<U: Ulp>(values: &LndTunables) -> lnet::LndTunables {
    let mut lnd =
        lnet::LndTunables::default().with_timeout_and_tos(config::timeout::<U>().0, values.tos);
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
pub(super) fn defaults<U: Ulp>(net: &mut lnet::NetTunables) -> lnet::LndTunables {
    write_net(net, &read_net(net).resolve(&config::net_options::<U>()));
    write_lnd::<U>(&config::lnd_options::<U>())
}
