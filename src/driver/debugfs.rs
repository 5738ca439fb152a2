// SPDX-License-Identifier: GPL-2.0

//! The driver's state, for debugfs and `lctl`. `Documentation/state.md` describes the files.

use core::{
    ffi::CStr,
    fmt::{self, Write},
};

use proto::Nid;

use crate::{
    config,
    conn::{Conn, ConnOwner},
    counter::Counter,
    dev::Dev,
    dev_list::Driver,
    ni::{Ni, Upcalls},
    peer::Peer,
    ulp::Module,
    verbs::Pd,
};

/// Writes a file's contents.
pub type Show<U> = fn(&Driver<U>, &mut dyn Write) -> fmt::Result;

/// The files, by name.
pub fn files<U: Upcalls>() -> [(&'static CStr, Show<U>); 5] {
    [
        (c"interfaces", |driver, out| driver.for_each_dev(|dev| interfaces(dev, out))),
        (c"peers", |driver, out| driver.for_each_dev(|dev| peers(dev, out))),
        (c"connections", |driver, out| driver.for_each_dev(|dev| connections(dev, out))),
        (c"pools", |driver, out| driver.for_each_dev(|dev| pools(dev, out))),
        (c"counters", |_, out| {
            Counter::ALL.iter().try_for_each(|(counter, name)| {
                writeln!(out, "{name} {}", U::Module::counted(*counter))
            })
        }),
    ]
}

/// The peer at `index` among those that have connections or messages, and its number of connections.
pub fn peer_at<U: Upcalls>(ni: &Ni<U>, mut index: usize) -> Option<(Nid, usize)> {
    ni.peers.buckets().find_map(|bucket| {
        let bucket = bucket.lock();
        let mut active = bucket.all().filter(|(_, peer)| !peer.is_idle());
        let (nid, peer) =
            active.find(|_| index.checked_sub(1).map(|less| index = less).is_none())?;
        Some((*nid, peer.connections().count()))
    })
}

/// The peer and path MTU of the connection at `index` among the established ones.
pub fn connection_at<U: Upcalls>(ni: &Ni<U>, index: usize) -> Option<(Nid, u32)> {
    let established = |conn: Conn<Ni<U>>| {
        let state = conn.state.lock();
        state.core.is_established().then_some((conn.info.peer, state.mtu))
    };
    ni.peers.conns().filter_map(established).nth(index)
}

fn interfaces<U: Upcalls>(dev: &Dev<U>, out: &mut dyn Write) -> fmt::Result {
    for ni in dev.nis.iter() {
        let (link, settings) = (if dev.is_up() { "up" } else { "down" }, ni.settings());
        write!(out, "local={} link={link}", ni.nid())?;
        if let Some(resources) = dev.address.resources() {
            write!(out, " device={}", resources.pd().device_name())?;
        }
        writeln!(
            out,
            " peer_credits={} concurrent_sends={} conns_per_peer={} timeout={} accepted={}",
            settings.depth,
            settings.concurrent_sends,
            settings.conns_per_peer,
            config::timeout::<U>().0,
            dev.address.limiter.taken()
        )?;
    }
    Ok(())
}

fn peers<U: Upcalls>(dev: &Dev<U>, out: &mut dyn Write) -> fmt::Result {
    for ni in dev.nis.iter() {
        for bucket in ni.peers.buckets() {
            bucket.lock().all().try_for_each(|(nid, each)| peer(&ni, *nid, each, out))?;
        }
    }
    Ok(())
}

fn peer<U: Upcalls>(ni: &Ni<U>, nid: Nid, peer: &Peer<Ni<U>>, out: &mut dyn Write) -> fmt::Result {
    let (history, now) = (peer.history(), config::now());
    write!(
        out,
        "local={} peer={nid} state={} connections={} waiting={} flaps={}",
        ni.nid(),
        peer.state(),
        peer.connections().count(),
        peer.waiting(),
        history.flaps(now)
    )?;
    if let Some((word, when)) = history.last_error {
        write!(out, " last_error={word} last_error_age={}", now.since(when).0)?;
    }
    writeln!(out)
}

fn connections<U: Upcalls>(dev: &Dev<U>, out: &mut dyn Write) -> fmt::Result {
    dev.nis.iter().try_for_each(|ni| ni.peers.conns().try_for_each(|conn| connection(&conn, out)))
}

fn connection<U: Upcalls>(conn: &Conn<Ni<U>>, out: &mut dyn Write) -> fmt::Result {
    let mut state = conn.state.lock();
    let status = state.core.status();
    let role = if conn.info.permit.is_none() { "dialled" } else { "accepted" };
    write!(
        out,
        "local={} peer={} state={} role={role}",
        conn.ni.nid(),
        conn.info.peer,
        status.state
    )?;
    if let Some((params, credits)) = status.agreed {
        write!(
            out,
            " version={} depth={} frags={}",
            params.version, params.depth, params.fragments
        )?;
        write!(
            out,
            " credits={} peer_credits={} owed={} reply_slots={}",
            credits.ours, credits.theirs, credits.owed, credits.reply_slots
        )?;
        write!(out, " transfers={} mtu={}", status.transfers, state.mtu)?;
        write!(out, " remote_invalidation={}", u8::from(status.invalidates_remotely))?;
        write!(out, " landing={} landing_areas={}", u8::from(status.landing.0), status.landing.1)?;
    }
    if let Some(sizes) = status.sizes {
        write!(out, " sends={} gather={}", sizes.sends, sizes.max_sge)?;
    }
    if let Some((sends, requests)) = status.free {
        write!(out, " free_sends={sends} free_requests={requests}")?;
    }
    if let Some((since, wait)) = status.oldest {
        write!(out, " waiting_for={} waited={}", wait.word(), config::now().since(since).0)?;
    }
    if let Some(cause) = status.cause {
        write!(out, " last_error={}", cause.word())?;
    }
    let ops = state.core.ops();
    if let Some(pd) = ops.pd() {
        write!(out, " device={} vector={}", pd.device_name(), ops.vector())?;
    }
    write!(out, " partition={} cpu={}", conn.info.placement.cpt, conn.info.placement.cpu)?;
    if let Some(number) = ops.qp_number() {
        write!(out, " qp={number}")?;
    }
    writeln!(out)
}

fn pools<U: Upcalls>(dev: &Dev<U>, out: &mut dyn Write) -> fmt::Result {
    let Some(resources) = dev.address.resources() else { return Ok(()) };
    let (address, device) = (dev.address.socket.ip(), resources.pd().device_name());
    for (cpt, pools) in resources.cpts.iter().enumerate() {
        let all @ [mrs, tables, bounces] =
            [pools.mrs.stats(), pools.tables.stats(), pools.bounces.stats()];
        write!(out, "address={address} device={device} partition={cpt}")?;
        write!(
            out,
            " idle_regions={} idle_tables={} dirty_regions={} exhausted={} failing={}",
            mrs.idle,
            tables.idle,
            pools.fmr.count(),
            all.iter().map(|stats| stats.exhausted).fold(0, u64::saturating_add),
            u8::from(all.iter().any(|stats| stats.failing)),
        )?;
        let areas = pools.areas.stats();
        writeln!(out, " idle_bounces={} idle_landing_areas={}", bounces.idle, areas.idle)?;
    }
    Ok(())
}
