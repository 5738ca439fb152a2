// SPDX-License-Identifier: GPL-2.0

//! The driver's resources for one connection, with pools that a test controls.

use std::rc::Rc;

use driver::{ConnResources, DevResources, Heap, Placement};
use proto::{
    wire::{Fragment, Header, RemoteBuf},
    Area, BufferId, ConnOps, CreateError, DeviceLimits, Errno, MrState, Nid, QueueSizes, Role,
    SgOffset, Shortage,
};
use sys::{backend::Kernel, NumaNode, WorkQueues};

use crate::{
    platform::{CmId, IdState, Mapping, Pd, Platform, SimUlp},
    verbs::{Nic, QueuePair, Shared},
    Call, Config,
};

/// Lets only so many more allocations succeed, outside a cluster.
pub fn allow_allocations(count: u64) {
    Kernel::current().configure(|kernel| kernel.allocations_left = count);
}

/// The [`ConnOps`] of an [`End`](crate::End). Its pools grow the moment that they are found empty.
pub struct Ops {
    /// Withholds MRs beyond so many, until the test says otherwise.
    pub mr_limit: Option<usize>,
    /// Withholds scatterlists likewise.
    pub no_tables: bool,
    pub(crate) resources: ConnResources<SimUlp>,
    pub(crate) platform: Rc<Platform>,
    pub(crate) id: Rc<IdState>,
    attached: usize,
    // Last, since it waits for the pools.
    _queues: WorkQueues,
}

impl Ops {
    pub(crate) fn new(config: &Config, peer: Nid) -> Self {
        let platform = Platform::new(0, config, Kernel::current(), 0);
        let queues = WorkQueues::new().ok().expect("there is memory");
        let pd = Pd::new(&platform, 0, Rc::default());
        let dev = platform.enter(|| DevResources::new::<SimUlp>(pd, &queues.scheduler()));
        let placement = Placement { cpt: 0, cpus: 1, cpu: 0 };
        let (dev, lands) = (dev.ok().expect("there is memory"), config.landing_areas > 0);
        let mut resources = ConnResources::new(dev, peer, placement, config.fmr, lands);
        let id = resources.id.insert(CmId::lone(&platform)).state().clone();
        Self {
            mr_limit: None,
            no_tables: false,
            resources,
            platform,
            id,
            attached: 0,
            _queues: queues,
        }
    }

    /// Its adapter.
    pub fn nic(&self) -> std::cell::Ref<'_, Nic> {
        self.platform.nic.borrow()
    }

    /// Its surroundings.
    pub fn platform(&self) -> &Platform {
        &self.platform
    }

    /// Its queue pair, once it has one.
    pub fn queue_pair(&self) -> Option<Shared<QueuePair>> {
        self.id.queue_pair.borrow().clone()
    }

    /// How many receives are posted.
    pub fn receives_posted(&self) -> usize {
        self.queue_pair().map_or(0, |queue_pair| queue_pair.borrow().receives_posted())
    }

    /// Fails `call` once, with `EIO`, after so many have succeeded.
    pub fn fail(&self, call: Call, successes: u32) {
        self.platform.conditions().fault = Some((call, successes));
    }

    /// Whether that failure is still to come.
    pub fn will_fail(&self) -> bool {
        self.platform.conditions().fault.is_some()
    }

    pub(crate) fn is_destroyed(&self) -> bool {
        self.queue_pair().is_some_and(|queue_pair| queue_pair.borrow().is_destroyed())
    }

    /// Tries `take` again after each refill that it starts: of bounce buffers, and of its own pool.
    fn with_refills<R>(
        &mut self,
        mut take: impl FnMut(&mut ConnResources<SimUlp>) -> Result<R, Shortage>,
    ) -> Result<R, Shortage> {
        let kernel = &self.platform.kernel;
        let mut tries = (0..3).map(|_| {
            let result = take(&mut self.resources);
            while let Some(turn) = kernel.next_turn() {
                kernel.advance(turn);
                kernel.step();
            }
            result
        });
        tries.find(|result| !matches!(result, Err(Shortage::Later))).unwrap_or(Err(Shortage::Later))
    }
}

macro_rules! pass_on {
    ($(fn $name:ident(&mut self $(, $argument:ident: $type:ty)*) $(-> $result:ty)?;)*) => {$(
        fn $name(&mut self $(, $argument: $type)*) $(-> $result)? {
            self.resources.$name($($argument),*)
        }
    )*};
}

impl ConnOps for Ops {
    type Message = Mapping;
    type Storage = Heap;

    fn map(&mut self, message: &mut Mapping, role: Role) -> Result<(), Shortage> {
        if self.no_tables && driver::verbs::Mapping::role(message).is_none() {
            return Err(Shortage::Later);
        }
        self.with_refills(|resources| resources.map(message, role))
    }

    fn attach_mr(&mut self, message: &mut Mapping) -> Result<MrState, Shortage> {
        if self.mr_limit.is_some_and(|limit| self.attached >= limit) {
            return Err(Shortage::Later);
        }
        self.with_refills(|resources| resources.attach_mr(message)).inspect(|_| self.attached += 1)
    }

    fn open_area(&mut self, area: Area) -> Result<Option<RemoteBuf>, Errno> {
        let open = |resources: &mut ConnResources<_>| {
            resources.open_area(area).map_err(Shortage::Never)?.ok_or(Shortage::Later)
        };
        match self.with_refills(open) {
            Err(Shortage::Never(errno)) => Err(errno),
            opened => Ok(opened.ok()),
        }
    }

    fn attach_cached(&mut self, message: &mut Mapping) -> Option<MrState> {
        self.resources.attach_cached(message).inspect(|_| self.attached += 1)
    }

    fn release(&mut self, message: &mut Mapping, key: Option<MrState>) {
        self.attached -= usize::from(message.has_mr());
        self.resources.release(message, key);
    }

    fn unmap(&mut self, message: &mut Mapping) {
        self.resources.unmap(message);
    }

    fn limits(&self) -> DeviceLimits {
        self.resources.limits()
    }

    fn is_iwarp(&self) -> bool {
        self.resources.is_iwarp()
    }

    fn delays_chains(&self) -> bool {
        self.resources.delays_chains()
    }

    fn allows_landing(&self) -> bool {
        self.resources.allows_landing()
    }

    fn can_land(message: &Mapping) -> bool {
        ConnResources::<SimUlp>::can_land(message)
    }

    fn node(&self) -> NumaNode {
        self.resources.node()
    }

    fn received(&self, buffer: BufferId) -> &[u8] {
        self.resources.received(buffer)
    }

    fn invalidated_with(&self, buffer: BufferId) -> Option<u32> {
        self.resources.invalidated_with(buffer)
    }

    fn is_flush_due(&self) -> bool {
        self.resources.is_flush_due()
    }

    fn header(message: &Mapping) -> Header {
        ConnResources::<SimUlp>::header(message)
    }

    fn len(message: &Mapping) -> u32 {
        ConnResources::<SimUlp>::len(message)
    }

    fn segment(message: &Mapping, index: usize) -> Option<Fragment> {
        ConnResources::<SimUlp>::segment(message, index)
    }

    pass_on! {
        fn create_queues(&mut self, sizes: &QueueSizes) -> Result<u32, CreateError>;
        fn alloc_buffers(&mut self, sizes: &QueueSizes) -> Result<(), Errno>;
        fn add_recv_wr(&mut self, buffer: BufferId) -> Result<(), Errno>;
        fn post_recv(&mut self) -> Result<(), Errno>;
        fn copy_landed(&mut self, message: &mut Mapping, area: Area, slot: u8, len: u32) -> Result<(), Errno>;
        fn close_area(&mut self, area: Area) -> Result<(), Errno>;
        fn release_area(&mut self, area: Area);
        fn copy_in(&mut self, message: &mut Mapping, from: BufferId, at: usize) -> Result<(), Errno>;
        fn copy_out(&mut self, message: &Mapping, at: usize) -> Result<(), Errno>;
        fn closed_by_peer(&mut self, message: &mut Mapping, buffer: BufferId) -> bool;
        fn secret(&mut self) -> u32;
        fn flush_cache(&mut self);
        fn stage_flush(&mut self, room: u16) -> Result<u16, Errno>;
        fn flushed(&mut self);
        fn add_inv_wr(&mut self, message: &mut Mapping, key: u32) -> Result<(), Errno>;
        fn invalidate_at_once(&mut self, message: &mut Mapping) -> Result<bool, Errno>;
        fn add_reg_wr(&mut self, message: &mut Mapping, key: u32) -> Result<(), Errno>;
        fn add_write_wr(&mut self, message: &mut Mapping, from: SgOffset, to: RemoteBuf) -> Result<(), Errno>;
        fn send_buffer(&mut self) -> Result<&mut [u8], Errno>;
        fn add_send_wr(&mut self, len: usize, invalidates: Option<u32>) -> Result<(), Errno>;
        fn post_send(&mut self, signalled: bool) -> Result<(), Errno>;
    }
}
