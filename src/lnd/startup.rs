// SPDX-License-Identifier: GPL-2.0

//! What `lnd_startup` settles before the driver starts an NI: its tunables and its address.

use driver::config;
use proto::{Errno, Nid};
use sys::{log, prelude::*};

use super::{
    tunables,
    ulp::{LnetUlp, Rx},
};
use crate::{
    lnet::{InterfaceName, Starting},
    os::options,
};

/// Replaces the tunables with those in effect.
pub(super) fn resolve_tunables(ni: &mut Starting<'_, Rx>) -> Result {
    let (mut stored, lnd) = ni.tunables();
    let lnd = lnd.as_ref().map(tunables::read_lnd::<LnetUlp>);
    let (net, lnd) = config::resolve_tunables::<LnetUlp>(tunables::read_net(&stored), lnd)?;
    tunables::write_net(&mut stored, &net);
    ni.set_tunables(stored, tunables::write_lnd::<LnetUlp>(&lnd));
    Ok(())
}

/// Binds `ni` to the interface and address that it was given, or else to `ipif_name`.
pub(super) fn choose_address(ni: &mut Starting<'_, Rx>) -> Result<(Nid, InterfaceName)> {
    let address = ni.preset_address().inspect_err(|_| {
        log::always!(Error, "an o2ib NID needs an IPv4 address: the wire format carries no other");
    })?;
    let name = ni.interface_name().or(address.is_none().then(options::ipif_name));
    let chosen = ni.find(|other_name, other_address| {
        name.is_none_or(|name| name == other_name)
            && address.is_none_or(|address| address == other_address)
    });
    let Some(chosen) = chosen else {
        let name = name.map(|name| name.to_bytes().escape_ascii());
        match (name, address) {
            (Some(name), Some(address)) => {
                log::always!(Error, "interface '{name}' is not up with address {address}")
            }
            (Some(name), None) => {
                log::always!(
                    Error,
                    "interface '{name}' does not exist, is down, or has no IPv4 address"
                );
            }
            (None, Some(address)) => {
                log::always!(Error, "no interface is up with address {address}")
            }
            (None, None) => {}
        }
        return Err(driver::error(Errno::ENETDOWN));
    };
    Ok((Nid(ni.bind(&chosen)?), chosen.name()))
}
