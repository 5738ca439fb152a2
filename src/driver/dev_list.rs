// SPDX-License-Identifier: GPL-2.0

//! The addresses on which the driver listens, and the start and shutdown of NIs on them.

use core::{fmt::Display, net::SocketAddrV4, ops::Deref};

use proto::Nid;
use sys::{new_mutex, prelude::*, Mutex, Owner, Scheduler};

use crate::{
    address::Address,
    config,
    dev::Dev,
    handle::handle,
    ni::{Ni, NiInner, Upcalls},
    verbs::Verbs,
};

handle! {
    /// A reference to the driver.
    pub struct Driver<U: Upcalls>(Arc<DriverInner>);
}

/// What a [`Driver`] refers to.
pub struct DriverInner<U: Upcalls> {
    /// Each once for every NI on it that is not yet fully shut down.
    devs: Mutex<Vec<Dev<U>>>,
    scheduler: Scheduler,
}

impl<U: Upcalls> Driver<U> {
    /// One with no NI.
    pub fn new(scheduler: Scheduler) -> Result<Self> {
        config::report_idle_options::<U>();
        Arc::new(DriverInner { devs: new_mutex!(Vec::new())?, scheduler }).map(Self)
    }

    /// Starts an NI on the network interface `name`. A failure is explained in the log.
    pub fn start(
        &self,
        ulp: U,
        namespace: <U::Verbs as Verbs>::Namespace,
        nid: Nid,
        name: &dyn Display,
    ) -> Result<StartedNi<U>> {
        let socket = SocketAddrV4::new(nid.address(), config::service_port::<U>()?);
        let mut devs = self.devs.lock();
        devs.reserve(1)?;
        let dev = match devs
            .iter()
            .find(|dev| dev.address.namespace == namespace && dev.address.socket == socket)
        {
            Some(dev) => dev.clone(),
            None => Dev::open(Address::new(namespace, socket, self.scheduler.clone())?, name)?,
        };
        devs.push(dev.clone())?;
        let (ni, owner) =
            Ni::new(ulp, nid, dev.address.clone()).inspect_err(|_| release(&mut devs, &dev))?;
        drop(devs);
        let started = StartedNi { ni, owner, dev, driver: self.clone() };
        match started.dev.add(&started.ni) {
            Ok(()) => Ok(started),
            Err(error) => {
                started.shutdown();
                Err(error)
            }
        }
    }

    /// Visits each address once, with the list locked.
    pub(crate) fn for_each_dev<E>(
        &self,
        visit: impl FnMut(&Dev<U>) -> Result<(), E>,
    ) -> Result<(), E> {
        let devs = self.devs.lock();
        let is_first =
            |(index, dev): &(usize, &Dev<U>)| !devs.iter().take(*index).any(|other| other == *dev);
        devs.iter().enumerate().filter(is_first).map(|(_, dev)| dev).try_for_each(visit)
    }
}

/// Gives up one use of `dev`, and shuts it down if that was the last.
fn release<U: Upcalls>(devs: &mut Vec<Dev<U>>, dev: &Dev<U>) {
    let mut found = false;
    devs.retain(|other| other != dev || core::mem::replace(&mut found, true));
    if !devs.contains(dev) {
        dev.shutdown();
    }
}

/// A running NI.
#[must_use = "it must be shut down"]
pub struct StartedNi<U: Upcalls> {
    ni: Ni<U>,
    owner: Owner<NiInner<U>>,
    dev: Dev<U>,
    driver: Driver<U>,
}

impl<U: Upcalls> StartedNi<U> {
    /// Closes its connections, and waits until nothing uses the upper layer.
    pub fn shutdown(self) {
        let Self { ni, owner, dev, driver } = self;
        dev.nis.remove(&ni);
        ni.stop();
        drop(ni);
        owner.shutdown();
        // Last, so that the listener has no connection left to wait for.
        release(&mut driver.devs.lock(), &dev);
    }
}

impl<U: Upcalls> Deref for StartedNi<U> {
    type Target = Ni<U>;

    fn deref(&self) -> &Ni<U> {
        &self.ni
    }
}
