// SPDX-License-Identifier: GPL-2.0

//! The driver's state as text, in debugfs. `Documentation/state.md` describes it.

use core::fmt::{self, Write};

use proto::Nid;
use sys::prelude::*;

use super::{config, connection::Connection, peers::Peer, port::Port, Driver, Host, Interface};
use crate::os::{
    counters,
    debugfs::{File, Folder},
};

type Describe<H> = fn(&Port<H>, &mut dyn Write) -> fmt::Result;

pub(super) fn publish<H: Host>(folder: &mut Folder, driver: &Driver<H>) -> Result {
    let files: [(_, Describe<H>); 4] = [
        (c"interfaces", interfaces),
        (c"peers", peers),
        (c"connections", connections),
        (c"pools", pools),
    ];
    for (name, describe) in files {
        folder.add(name, 0o400, EachPort(driver.clone(), describe))?;
    }
    folder.add(c"counters", 0o400, Counters)
}

struct Counters;

impl File for Counters {
    fn show(&self, out: &mut dyn Write) -> fmt::Result {
        counters::ALL
            .iter()
            .try_for_each(|(counter, name)| writeln!(out, "{name} {}", counter.sum()))
    }
}

struct EachPort<H: Host>(Driver<H>, Describe<H>);

impl<H: Host> File for EachPort<H> {
    fn show(&self, out: &mut dyn Write) -> fmt::Result {
        self.0.ports.lock().iter().try_for_each(|port| (self.1)(port, out))
    }
}

fn interfaces<H: Host>(port: &Port<H>, out: &mut dyn Write) -> fmt::Result {
    for interface in port.interfaces() {
        let (link, settings) = (if port.is_up() { "up" } else { "down" }, interface.settings());
        write!(out, "local={} link={link}", interface.nid())?;
        if let Some(adapter) = port.adapter() {
            write!(out, " device={}", adapter.domain.device().name())?;
        }
        writeln!(
            out,
            " peer_credits={} concurrent_sends={} conns_per_peer={} timeout={} accepted={}",
            settings.depth,
            settings.concurrent_sends,
            settings.conns_per_peer,
            config::timeout::<H>().0,
            port.seats.taken()
        )?;
    }
    Ok(())
}

fn peers<H: Host>(port: &Port<H>, out: &mut dyn Write) -> fmt::Result {
    for interface in port.interfaces() {
        for bucket in interface.peers.buckets() {
            bucket.lock().all().try_for_each(|(nid, each)| peer(&interface, *nid, each, out))?;
        }
    }
    Ok(())
}

fn peer<H: Host>(
    interface: &Interface<H>,
    nid: Nid,
    peer: &Peer<H>,
    out: &mut dyn Write,
) -> fmt::Result {
    let (history, now) = (peer.history(), config::now());
    write!(
        out,
        "local={} peer={nid} state={} connections={} waiting={} flaps={}",
        interface.nid(),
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

fn connections<H: Host>(port: &Port<H>, out: &mut dyn Write) -> fmt::Result {
    port.interfaces().try_for_each(|interface| {
        interface.peers.find_connection(|each| connection(each, out).err()).map_or(Ok(()), Err)
    })
}

fn connection<H: Host>(connection: &Connection<H>, out: &mut dyn Write) -> fmt::Result {
    let mut state = connection.state.lock();
    let status = state.core.status();
    let role = if connection.is_dialled() { "dialled" } else { "accepted" };
    write!(
        out,
        "local={} peer={} state={} role={role}",
        connection.interface.nid(),
        connection.peer,
        status.state
    )?;
    if let Some((params, credits)) = status.agreed {
        write!(out, " version={} depth={} frags={}", params.version, params.depth, params.fragments)?;
        write!(
            out,
            " credits={} peer_credits={} owed={} reply_slots={}",
            credits.ours, credits.theirs, credits.owed, credits.reply_slots
        )?;
        write!(out, " transfers={} mtu={}", status.transfers, state.mtu)?;
        write!(out, " remote_invalidation={}", u8::from(status.invalidates_remotely))?;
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
    let link = state.core.ops();
    if let Some(adapter) = link.adapter() {
        let device = adapter.domain.device();
        let vector = link.placement.cpu.checked_rem(device.completion_vectors()).unwrap_or(0);
        write!(out, " device={} vector={vector}", device.name())?;
    }
    if let Some(number) = link.queue_pair_number() {
        write!(out, " qp={number}")?;
    }
    writeln!(out)
}

fn pools<H: Host>(port: &Port<H>, out: &mut dyn Write) -> fmt::Result {
    let Some(adapter) = port.adapter() else { return Ok(()) };
    let (address, device) = (port.address.ip(), adapter.domain.device().name());
    for (partition, pools) in adapter.partitions.iter().enumerate() {
        let (regions, tables) = (pools.regions.stock(), pools.tables.stock());
        write!(out, "address={address} device={device} partition={partition}")?;
        writeln!(
            out,
            " idle_regions={} idle_tables={} dirty_regions={} exhausted={} failing={}",
            regions.idle,
            tables.idle,
            pools.fmr.count(),
            regions.exhausted.saturating_add(tables.exhausted),
            u8::from(regions.failing || tables.failing)
        )?;
    }
    Ok(())
}
