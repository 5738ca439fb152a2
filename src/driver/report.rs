// SPDX-License-Identifier: GPL-2.0

//! The driver's state as text, in debugfs.

use core::fmt::{self, Write};

use kernel::{prelude::*, sync::Arc};

use super::{connection::Connection, Driver, Host};
use crate::{
    os::{
        counters,
        debugfs::{File, Folder},
    },
    rdma::QueuePair,
};

pub(super) fn publish<H: Host>(folder: &mut Folder, driver: &Arc<Driver<H>>) -> Result {
    folder.add(c"counters", 0o400, Arc::new(Counters, GFP_KERNEL)?)?;
    folder.add(c"connections", 0o400, Arc::new(Connections(driver.clone()), GFP_KERNEL)?)
}

struct Counters;

impl File for Counters {
    fn show(&self, out: &mut dyn Write) -> fmt::Result {
        counters::ALL
            .iter()
            .try_for_each(|(counter, name)| writeln!(out, "{name} {}", counter.sum()))
    }
}

struct Connections<H: Host>(Arc<Driver<H>>);

impl<H: Host> File for Connections<H> {
    fn show(&self, out: &mut dyn Write) -> fmt::Result {
        for interface in self.0.ports.lock().iter().flat_map(|port| port.interfaces()) {
            interface
                .peers
                .find_connection(|connection| describe(connection, out).err())
                .map_or(Ok(()), Err)?;
        }
        Ok(())
    }
}

fn describe<H: Host>(connection: &Connection<H>, out: &mut dyn Write) -> fmt::Result {
    let mut state = connection.state.lock();
    let status = state.core.status();
    let role = if connection.dialled { "dialled" } else { "accepted" };
    write!(
        out,
        "local={} peer={} state={} role={role}",
        connection.interface.nid(),
        connection.peer,
        status.state
    )?;
    if let Some((terms, credits)) = status.agreed {
        write!(out, " version={} depth={} frags={}", terms.version, terms.depth, terms.fragments)?;
        write!(
            out,
            " credits={} peer_credits={} owed={}",
            credits.ours, credits.theirs, credits.owed
        )?;
        write!(out, " transfers={} mtu={}", status.transfers, state.mtu)?;
    }
    if let Some(sizes) = status.sizes {
        write!(out, " sends={} gather={}", sizes.sends, sizes.gather)?;
    }
    let link = state.core.fabric();
    if let Some(adapter) = link.adapter() {
        let device = adapter.domain.device();
        let vector = link.placement.cpu.checked_rem(device.completion_vectors()).unwrap_or(0);
        write!(out, " device={} vector={vector}", device.name())?;
    }
    if let Some(number) = link.queue_pair.as_ref().and_then(QueuePair::number) {
        write!(out, " qp={number}")?;
    }
    writeln!(out)
}
