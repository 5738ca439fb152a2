// SPDX-License-Identifier: GPL-2.0

//! One local address, as its NIs and their connections see it.

use core::net::SocketAddrV4;

use sys::{new_mutex, prelude::*, Mutex, Scheduler};

use crate::{admission::AcceptLimiter, dev_resources::DevResources, verbs::Verbs};

pub(crate) struct Address<V: Verbs> {
    pub(crate) namespace: V::Namespace,
    /// With the port that is listened on, and connected to.
    pub(crate) socket: SocketAddrV4,
    pub(crate) scheduler: Scheduler,
    pub(crate) limiter: AcceptLimiter,
    /// `None` while the address has no device. Nobody sleeps under this lock, or takes another.
    resources: Mutex<Option<Arc<DevResources<V>>>>,
}

impl<V: Verbs> Address<V> {
    pub(crate) fn new(
        namespace: V::Namespace,
        socket: SocketAddrV4,
        scheduler: Scheduler,
    ) -> Result<Arc<Self>> {
        let (limiter, resources) = (AcceptLimiter::new()?, new_mutex!(None)?);
        Arc::new(Self { namespace, socket, scheduler, limiter, resources })
    }

    pub(crate) fn resources(&self) -> Option<Arc<DevResources<V>>> {
        self.resources.lock().clone()
    }

    pub(crate) fn has_resources(&self, these: &Arc<DevResources<V>>) -> bool {
        self.resources.lock().as_ref().is_some_and(|own| Arc::ptr_eq(own, these))
    }

    pub(crate) fn replace_resources(
        &self,
        new: Option<Arc<DevResources<V>>>,
    ) -> Option<Arc<DevResources<V>>> {
        core::mem::replace(&mut self.resources.lock(), new)
    }
}
