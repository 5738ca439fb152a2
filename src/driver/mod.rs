// SPDX-License-Identifier: GPL-2.0

//! Carries out what `proto` decides, for a [`Host`].
//!
//! # Lock order
//!
//! The list of ports; a bucket of peers; a port, or a connection; a pool. The connection manager's
//! handler mutexes come before all but the first. The host is called with no lock held, except for
//! the questions that [`Host`] marks as harmless.

#![forbid(unsafe_code)]

mod adapter;
mod config;
mod connection;
mod fmr;
mod handle;
mod heap;
mod host;
mod interface;
mod link;
mod obituary;
mod peers;
mod pool;
mod port;
mod report;
mod seats;
mod setup;

pub(crate) use config::{lnd_options, net_options, resolve_tunables, timeout};
pub(crate) use connection::Receive;
pub(crate) use host::{Host, Placement};
pub(crate) use interface::Interface;

use core::{fmt::Display, net::SocketAddrV4, ops::Deref};

use proto::{Cause, Errno, Nid};
use sys::{new_mutex, prelude::*, Lender, Mutex, Scheduler, WorkQueues};

use crate::{
    os::{debugfs::Folder, net::Namespace},
    rdma,
};
use handle::handle;
use interface::InterfaceInner;
use port::Port;

fn errno(error: Error) -> Errno {
    Errno::new(error.to_errno())
}

/// The error for `errno`, which `sys` may have no name for.
pub(crate) fn error(errno: Errno) -> Error {
    Error::from_errno(errno.get())
}

/// What the driver keeps for the life of the module. The fields are dropped in this order.
pub(crate) struct Service<H: Host> {
    /// The module's debugfs folder, to which the host may add files.
    #[cfg_attr(lnet, expect(dead_code, reason = "the LND adds none"))]
    pub(crate) folder: Folder,
    pub(crate) driver: Driver<H>,
    _work: WorkQueues,
}

impl<H: Host> Service<H> {
    pub(crate) fn new(module: &core::ffi::CStr) -> Result<Self> {
        rdma::check_stack()?;
        config::report_idle_options();
        let work = WorkQueues::new()?;
        let scheduler = work.scheduler();
        let driver = Driver(Arc::new(DriverInner { ports: new_mutex!(Vec::new())?, scheduler })?);
        let mut folder = Folder::new(module);
        report::publish(&mut folder, &driver)?;
        Ok(Self { folder, driver, _work: work })
    }
}

handle! {
    /// The addresses on which the driver is listening.
    pub(crate) struct Driver<H>(Arc<DriverInner<H>>);
}

pub(crate) struct DriverInner<H: Host> {
    ports: Mutex<Vec<Port<H>>>,
    scheduler: Scheduler,
}

impl<H: Host> Driver<H> {
    /// Starts an interface on the network interface `name`. A failure is explained in the log.
    pub(crate) fn start(
        &self,
        host: H,
        namespace: Namespace,
        nid: Nid,
        name: &dyn Display,
    ) -> Result<Started<H>> {
        let address = SocketAddrV4::new(nid.address(), config::service_port()?);
        let mut ports = self.ports.lock();
        ports.reserve(1)?;
        let port = match ports.iter().find(|port| port.is_at(&namespace, address)) {
            Some(port) => port.clone(),
            None => {
                let port = Port::open(namespace, address, name, self.scheduler.clone())?;
                ports.push(port.clone())?;
                port
            }
        };
        let added = Interface::new(host, nid, port.clone()).and_then(|added| {
            // A tuple is dropped in order: the loan, then the lender that waits for it.
            port.add(&added.0).map(|()| added)
        });
        let (interface, _lender) =
            added.inspect_err(|_| Self::retire_if_unused(&mut ports, &port))?;
        Ok(Started { interface, _lender, _claim: Claim { driver: self.clone(), port } })
    }

    fn retire_if_unused(ports: &mut Vec<Port<H>>, port: &Port<H>) {
        if port.retire_if_unused() {
            ports.retain(|other| other != port);
        }
    }
}

/// A running interface. Dropping it closes its connections, and waits until nothing uses the host.
pub(crate) struct Started<H: Host> {
    interface: Interface<H>,
    // After `interface`, which it waits for.
    _lender: Lender<InterfaceInner<H>>,
    // Last, so that the port's listener has no connection left to wait for.
    _claim: Claim<H>,
}

struct Claim<H: Host> {
    driver: Driver<H>,
    port: Port<H>,
}

impl<H: Host> Deref for Started<H> {
    type Target = Interface<H>;

    fn deref(&self) -> &Self::Target {
        &self.interface
    }
}

impl<H: Host> Drop for Started<H> {
    fn drop(&mut self) {
        self.interface.port.remove(&self.interface);
        self.interface.stop();
        self.interface.disconnect(Nid::ANY, Cause::Requested);
    }
}

impl<H: Host> Drop for Claim<H> {
    fn drop(&mut self) {
        self.port.release();
        Driver::retire_if_unused(&mut self.driver.ports.lock(), &self.port);
    }
}
