// SPDX-License-Identifier: GPL-2.0

//! The device, and what is allocated on it.

use std::{cell::Cell, net::Ipv4Addr, rc::Rc};

use driver::verbs::{self, NetdevHandler, Verbs};
use proto::{DeviceLimits, MrState};
use send_wrapper::SendWrapper;
use sys::{
    backend::{kernel, Context, Wait},
    prelude::{Result, ENOMEM},
    NumaNode, QueueKind,
};

use super::{cm, current, landing::LandingArea, qp, Platform};
use crate::verbs::Segments;

/// The simulator's [`Verbs`].
pub struct SimVerbs;

/// An allocation for the driver, outside the crate `sys`.
pub(super) fn allocate() -> Result {
    kernel::allocate(0, true).then_some(()).ok_or(ENOMEM)
}

/// The same, for something that a pool holds.
fn allocate_pooled() -> Result {
    let refills = kernel::context() == Context::Work(QueueKind::Dev);
    if let Some(platform) = current().filter(|_| refills) {
        let until = platform.conditions().refills_sleep_until;
        kernel::sleep(Wait::Memory, until.saturating_sub(kernel::now()));
        if platform.conditions().refills_fail {
            return Err(ENOMEM);
        }
    }
    if let Some(platform) = current().filter(|_| kernel::context() == Context::CmEvent) {
        let until = platform.conditions().handlers_sleep_until;
        kernel::sleep(Wait::Memory, until.saturating_sub(kernel::now()));
    }
    allocate()
}

/// A scatterlist, or a bounce buffer. The [`Mapping`](super::Mapping) has what is in it.
pub struct Pooled(());

pub(super) type Watcher = Rc<dyn Fn()>;

/// Unregisters its handler when it is dropped.
pub struct Watch(SendWrapper<(Rc<Platform>, Watcher)>);

impl Drop for Watch {
    fn drop(&mut self) {
        kernel::might_sleep(Wait::Work);
        let (platform, notify) = &*self.0;
        platform.watchers.borrow_mut().retain(|other| !Rc::ptr_eq(other, notify));
    }
}

impl Verbs for SimVerbs {
    type Namespace = u32;
    type Watch = Watch;
    type Listener = cm::Listener;
    type Pd = Pd;
    type Mr = Mr;
    type SgTable = Pooled;
    type Bounce = Pooled;
    type LandingArea = LandingArea;
    type CmId = cm::CmId;
    type Qp = qp::Qp;
    type Queues = qp::Queues;
    type Destroyed = qp::Destroyed;

    fn alloc_sg_table(_: NumaNode) -> Result<Pooled> {
        allocate_pooled().map(Pooled)
    }

    fn alloc_bounce(_: NumaNode) -> Result<Pooled> {
        allocate_pooled().map(Pooled)
    }

    fn with_privileged_ports<R>(work: impl FnOnce() -> Result<R>) -> Result<R> {
        allocate()?;
        let platform = current().expect("it runs on a platform");
        *platform.privileged.borrow_mut() += 1;
        let result = work();
        *platform.privileged.borrow_mut() -= 1;
        result
    }

    fn watch(handler: impl NetdevHandler) -> Result<Watch> {
        allocate()?;
        let platform = current().expect("it runs on a platform");
        let notify: Watcher = Rc::new(move || handler.netdev_changed());
        platform.watchers.borrow_mut().push(notify.clone());
        Ok(Watch(SendWrapper::new((platform, notify))))
    }

    fn is_live(_: &u32, _: Ipv4Addr) -> bool {
        current().is_some_and(|platform| platform.conditions().carrier)
    }
}

pub(super) struct PdState {
    pub(super) platform: Rc<Platform>,
    device: u32,
    /// How many PDs its listener has.
    siblings: Rc<Cell<u32>>,
}

impl Drop for PdState {
    fn drop(&mut self) {
        kernel::might_sleep(Wait::Verbs);
        self.siblings.set(self.siblings.get() - 1);
        kernel::wake(&*self.siblings);
    }
}

/// A protection domain.
#[derive(Clone)]
pub struct Pd(pub(super) SendWrapper<Rc<PdState>>);

impl Pd {
    pub(crate) fn new(platform: &Rc<Platform>, device: u32, siblings: Rc<Cell<u32>>) -> Self {
        siblings.set(siblings.get() + 1);
        Self(SendWrapper::new(Rc::new(PdState { platform: platform.clone(), device, siblings })))
    }
}

impl verbs::Pd<SimVerbs> for Pd {
    type Name = String;

    fn device_name(&self) -> String {
        format!("sim{}", self.0.device)
    }

    fn limits(&self) -> DeviceLimits {
        self.0.platform.nic.borrow().profile.limits
    }

    fn vectors(&self) -> u32 {
        self.0.platform.conditions().vectors
    }

    fn can_register_gaps(&self) -> bool {
        self.0.platform.nic.borrow().profile.covers_gaps
    }

    fn is_iwarp(&self) -> bool {
        self.0.platform.nic.borrow().profile.is_iwarp
    }

    fn delays_chains(&self) -> bool {
        self.0.platform.nic.borrow().profile.delays_chains
    }

    fn signals_local_requests(&self) -> bool {
        !self.0.platform.nic.borrow().profile.invalidates_in_post()
    }

    fn alloc_landing_area(&self, node: NumaNode) -> Result<LandingArea> {
        self.alloc_mr(false, false, node).map(LandingArea::new)
    }

    fn is_port_active(&self) -> bool {
        self.0.platform.conditions().port_active
    }

    fn alloc_mr(&self, gaps: bool, cached: bool, node: NumaNode) -> Result<Mr> {
        kernel::might_sleep(Wait::Verbs);
        allocate_pooled()?;
        assert!(!gaps || self.can_register_gaps(), "asked for an MR that the device lacks");
        self.0.platform.observed().numa_nodes[1] = Some(node.get());
        let state = MrState::Free(self.0.platform.nic.borrow_mut().create_mr());
        Ok(Mr {
            pd: self.clone(),
            state,
            gaps,
            cached,
            covers: SendWrapper::new(None),
            then_unmap: SendWrapper::new(None),
        })
    }
}

/// A memory region.
pub struct Mr {
    pub(super) pd: Pd,
    /// As it will be once everything staged has run.
    pub(super) state: MrState,
    pub(super) gaps: bool,
    pub(super) cached: bool,
    /// The source that it is still registered for.
    pub(super) covers: SendWrapper<Option<Segments>>,
    /// The pages of its landing area, once that has been dropped.
    pub(super) then_unmap: SendWrapper<Option<Segments>>,
}

impl Mr {
    pub(super) fn key(&self) -> u32 {
        let (MrState::Free(key) | MrState::Valid(key)) = self.state;
        key
    }
}

pub(super) fn fingerprint(segments: &Segments) -> u64 {
    segments.iter().fold(0, |hash, it| hash.rotate_left(5) ^ it.address ^ u64::from(it.len))
}

impl verbs::Mr for Mr {
    fn state(&self) -> MrState {
        self.state
    }

    fn fingerprint(&self) -> u64 {
        (*self.covers).as_ref().map_or(0, fingerprint)
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        let platform = &self.pd.0.platform;
        let until = platform.conditions().deregs_sleep_until;
        kernel::sleep(Wait::Verbs, until.saturating_sub(kernel::now()));
        if !std::thread::panicking() {
            let nic = &mut *platform.nic.borrow_mut();
            nic.destroy_mr(self.key());
            if let Some(segments) = &*self.then_unmap {
                nic.unmap(segments);
                nic.landing_areas -= 1;
            }
        }
    }
}
