// SPDX-License-Identifier: GPL-2.0

//! A connection's means: the core's [`ConnOps`], on real verbs.

use core::{marker::PhantomData, mem};

use proto::{
    wire::{Fragment, Header, Kind, RemoteBuf},
    BufferId, DeviceLimits, Errno, ConnOps, FmrPolicy, MrState, Nid, SgOffset, QueueSizes, Role,
    Shortage,
};
use sys::{prelude::*, without_io};

use super::{
    adapter::{Adapter, IdleRegion, Pools},
    errno,
    fmr::FmrPool,
    heap::Heap,
    Host, Placement,
};
use crate::{
    os::{trace, Bounce, Pages},
    rdma::{CmId, Direction, Mapping, QueuePair, Region, Sizes, Table},
};

/// A host's message while the driver has it.
pub(super) type Cargo<H> = Mapping<Bounce<<H as Host>::Message>>;

/// Which pools have been found empty.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Wants {
    regions: bool,
    tables: bool,
}

/// An order to restock pools, for a thread that may sleep.
pub(super) struct Refill {
    adapter: Arc<Adapter>,
    partition: usize,
    wants: Wants,
}

impl Refill {
    pub(super) fn run(self) -> Result {
        let pools = self.adapter.pools(self.partition)?;
        if self.wants.tables {
            pools.tables.refill(Table::new)?;
        }
        if self.wants.regions {
            pools.regions.refill(|| self.adapter.new_region())?;
        }
        Ok(())
    }
}

/// What lets a connection finish a transfer each way when nothing can be allocated.
///
/// A source gives back what it took without the peer's help, and can do without a region, so one
/// region serves both. It needs a table of its own, because a sink keeps one until the peer acts.
#[derive(Default)]
struct Reserve {
    region: Option<IdleRegion>,
    source_table: Option<Table>,
    sink_table: Option<Table>,
}

impl Reserve {
    fn table(&mut self, direction: Direction) -> &mut Option<Table> {
        match direction {
            Direction::ToDevice => &mut self.source_table,
            Direction::FromDevice => &mut self.sink_table,
        }
    }
}

pub(super) struct Link<H> {
    pub(super) id: Option<CmId>,
    pub(super) queue_pair: Option<QueuePair>,
    adapter: Option<Arc<Adapter>>,
    peer: Nid,
    pub(super) placement: Placement,
    /// Set if sources use the FMR pool.
    fmr: Option<FmrPolicy>,
    reserve: Reserve,
    wants: Wants,
    _host: PhantomData<fn(H)>,
}

impl<H: Host> Link<H> {
    pub(super) fn new(
        adapter: Arc<Adapter>,
        peer: Nid,
        placement: Placement,
        fmr: Option<FmrPolicy>,
    ) -> Self {
        Self {
            id: None,
            queue_pair: None,
            adapter: Some(adapter),
            peer,
            placement,
            fmr,
            reserve: Reserve::default(),
            wants: Wants::default(),
            _host: PhantomData,
        }
    }

    pub(super) fn adapter(&self) -> Option<&Adapter> {
        self.adapter.as_deref()
    }

    pub(super) fn queue_pair_number(&self) -> Option<u32> {
        self.queue_pair.as_ref().map(QueuePair::number)
    }

    pub(super) fn trace_arrival(&self, buffer: BufferId) {
        trace_message(self.peer, false, self.received(buffer));
    }

    pub(super) fn wants_refill(&self) -> bool {
        self.wants != Wants::default()
    }

    pub(super) fn take_refill(&mut self) -> Option<Refill> {
        let wants = Some(mem::take(&mut self.wants)).filter(|wants| *wants != Wants::default())?;
        Some(Refill { adapter: self.adapter.clone()?, partition: self.placement.partition, wants })
    }

    /// Lets go of the device. The id must be dropped with the connection unlocked.
    pub(super) fn detach(&mut self) -> Option<CmId> {
        self.queue_pair.as_mut().map(QueuePair::detach);
        self.reserve = Reserve::default();
        self.wants = Wants::default();
        self.adapter = None;
        self.id.take()
    }

    fn pools(&self) -> Option<&Pools> {
        self.adapter()?.pools(self.placement.partition).ok()
    }

    fn queue_pair(&mut self) -> Result<&mut QueuePair, Errno> {
        self.queue_pair.as_mut().ok_or(Errno::ENODEV)
    }

    fn put_table(&mut self, table: Table, direction: Direction) {
        if let (Some(spare), Some(pools)) =
            (self.reserve.table(direction).replace(table), self.pools())
        {
            pools.tables.put(spare);
        }
    }

    fn put_region(&mut self, region: IdleRegion) {
        if let (Some(spare), Some(pools)) = (self.reserve.region.replace(region), self.pools()) {
            pools.regions.put(spare);
        }
    }

    /// The FMR pool and its policy, if a message in `direction` uses it.
    fn fmr_pool(&self, direction: Direction) -> Option<(&FmrPool, &FmrPolicy)> {
        let policy = self.fmr.as_ref().filter(|_| direction == Direction::ToDevice)?;
        Some((&self.pools()?.fmr, policy))
    }

    /// The FMR pool keeps what its sources use, so they leave the reserve alone.
    fn take_region(&mut self, direction: Direction) -> Option<IdleRegion> {
        let own = match self.fmr_pool(direction) {
            Some((pool, policy)) => pool.evict(policy).map(still_valid),
            None => self.reserve.region.take(),
        };
        own.or_else(|| self.pools()?.regions.take())
    }

    fn try_open(&mut self, sizes: &QueueSizes) -> Result {
        let (Some(id), Some(adapter)) = (&self.id, &self.adapter) else { return Err(ENODEV) };
        let reserve = Reserve {
            region: Some(adapter.new_region()?),
            source_table: Some(Table::new()?),
            sink_table: Some(Table::new()?),
        };
        let sizes = Sizes {
            receive_buffers: sizes.receives(),
            send_buffers: sizes.sends,
            send_queue: sizes.send_queue(),
            receive_queue: sizes.receive_queue(),
            completions: sizes.completions(),
            max_sge: sizes.max_sge,
            chain: QueueSizes::MAX_CHAIN,
            vector: self.placement.cpu,
        };
        self.queue_pair = Some(QueuePair::new(id, &adapter.domain, &sizes)?);
        self.reserve = reserve;
        Ok(())
    }

    /// A sink has one key on the wire, so one with gaps is received elsewhere and copied.
    fn avoid_gaps(&self, message: &mut Cargo<H>) -> Result {
        let span = message.pages().span();
        let covered = self.adapter().is_some_and(|adapter| adapter.covers_gaps);
        if covered || span.device_memory().is_some() || !span.has_gaps() {
            return Ok(());
        }
        without_io(|| message.pages_mut().ok_or(EBUSY)?.divert())
    }
}

fn trace_message(peer: Nid, sent: bool, message: &[u8]) {
    let (kind, credits) = Kind::peek(message).map_or(("unknown", 0), |(kind, n)| (kind.name(), n));
    trace::message(peer.0, sent, kind, credits, message.len());
}

fn still_valid(region: Region) -> IdleRegion {
    let key = MrState::Valid(region.key());
    (region, key)
}

impl<H: Host> ConnOps for Link<H> {
    type Message = Cargo<H>;
    type Storage = Heap;

    fn limits(&self) -> DeviceLimits {
        self.adapter()
            .map_or(DeviceLimits { requests: 0, completions: 0, max_sge: 0 }, Adapter::limits)
    }

    fn open(&mut self, sizes: &QueueSizes) -> Result<(), Errno> {
        self.try_open(sizes).map_err(errno)
    }

    fn post_receive(&mut self, buffer: BufferId) -> Result<(), Errno> {
        self.queue_pair()?.post_receive(buffer.0).map_err(errno)
    }

    fn received(&self, buffer: BufferId) -> &[u8] {
        self.queue_pair.as_ref().map_or(&[], |queue_pair| queue_pair.received(buffer.0))
    }

    fn invalidated_with(&self, buffer: BufferId) -> Option<u32> {
        self.queue_pair.as_ref()?.invalidated_with(buffer.0)
    }

    fn header(message: &Cargo<H>) -> Header {
        H::header(message.pages().inner())
    }

    fn len(message: &Cargo<H>) -> u32 {
        message.pages().span().len()
    }

    fn copy_in(
        &mut self,
        message: &mut Cargo<H>,
        buffer: BufferId,
        offset: usize,
    ) -> Result<(), Errno> {
        let span = message.pages().span();
        let payload =
            self.received(buffer).get(offset..).and_then(|rest| rest.get(..span.len() as usize));
        span.write(0, payload.ok_or(Errno::EMSGSIZE)?).map_err(errno)
    }

    fn copy_out(&mut self, message: &Cargo<H>, offset: usize) -> Result<(), Errno> {
        let span = message.pages().span();
        let payload = self
            .send_buffer()?
            .get_mut(offset..)
            .and_then(|rest| rest.get_mut(..span.len() as usize));
        span.read(0, payload.ok_or(Errno::EMSGSIZE)?).map_err(errno)
    }

    fn map(&mut self, message: &mut Cargo<H>, role: Role) -> Result<(), Shortage> {
        if message.direction().is_some() {
            return Ok(());
        }
        let direction = match role {
            Role::Source => Direction::ToDevice,
            Role::Sink => {
                self.avoid_gaps(message).map_err(|error| Shortage::Never(errno(error)))?;
                Direction::FromDevice
            }
        };
        let Some(table) =
            self.reserve.table(direction).take().or_else(|| self.pools()?.tables.take())
        else {
            self.wants.tables = true;
            return Err(Shortage::Later);
        };
        self.queue_pair().map_err(Shortage::Never)?.map(message, table, direction).map_err(
            |(table, error)| {
                self.put_table(table, direction);
                Shortage::Never(errno(error))
            },
        )
    }

    fn attach_mr(&mut self, message: &mut Cargo<H>) -> Result<MrState, Shortage> {
        let Some((region, key)) =
            message.direction().and_then(|direction| self.take_region(direction))
        else {
            self.wants.regions = true;
            return Err(Shortage::Later);
        };
        self.queue_pair().map_err(Shortage::Never)?.attach(message, region).map_err(|region| {
            self.put_region((region, key));
            Shortage::Never(Errno::EMSGSIZE)
        })?;
        Ok(key)
    }

    fn attach_cached(&mut self, message: &mut Cargo<H>) -> Option<MrState> {
        let (pool, _) = self.fmr_pool(Direction::ToDevice)?;
        let (region, key) = still_valid(pool.find(message.fingerprint())?);
        let attached = self.queue_pair.as_ref()?.reattach(message, region);
        attached.map_err(|region| self.put_region((region, key))).ok().map(|()| key)
    }

    fn run(message: &Cargo<H>, index: usize) -> Option<Fragment> {
        message.run(index).map(|(address, len)| Fragment { address, len })
    }

    fn closed_by_peer(&mut self, message: &mut Cargo<H>, buffer: BufferId) -> bool {
        self.queue_pair().is_ok_and(|pair| pair.closed_by_peer(message, buffer.0).is_ok())
    }

    fn secret(&mut self) -> u32 {
        sys::random()
    }

    fn release(&mut self, message: &mut Cargo<H>, key: Option<MrState>) {
        let Some(direction) = message.direction() else { return };
        if let Some((table, region)) =
            self.queue_pair.as_ref().and_then(|queue_pair| queue_pair.unmap(message))
        {
            self.put_table(table, direction);
            match (region.zip(key), self.fmr_pool(direction)) {
                (Some((region, MrState::Valid(_))), Some((pool, policy))) => pool.keep(region, policy),
                (Some(region), _) => self.put_region(region),
                (None, _) => {}
            }
        }
    }

    fn flush_cache(&mut self) {
        self.fmr_pool(Direction::ToDevice).inspect(|(pool, _)| pool.flush());
    }

    fn is_flush_due(&self) -> bool {
        self.fmr_pool(Direction::ToDevice).is_some_and(|(pool, _)| pool.is_due())
    }

    fn stage_flush(&mut self, room: u16) -> Result<u16, Errno> {
        for staged in 0..room {
            let due = self.fmr_pool(Direction::ToDevice).and_then(|(pool, _)| pool.take_due());
            let Some(region) = due else { return Ok(staged) };
            self.queue_pair()?.retire(region).map_err(errno)?;
        }
        Ok(room)
    }

    fn flushed(&mut self) {
        while let Some(region) = self.queue_pair.as_mut().and_then(QueuePair::take_retired) {
            let key = MrState::Free(region.key());
            self.put_region((region, key));
        }
    }

    fn invalidate(&mut self, message: &mut Cargo<H>, key: u32) -> Result<(), Errno> {
        self.queue_pair()?.invalidate(message, key).map_err(errno)
    }

    fn register(&mut self, message: &mut Cargo<H>, key: u32) -> Result<(), Errno> {
        self.queue_pair()?.register(message, key).map_err(errno)
    }

    fn write(&mut self, message: &mut Cargo<H>, from: SgOffset, to: RemoteBuf) -> Result<(), Errno> {
        let RemoteBuf { key, fragment: Fragment { address, len } } = to;
        self.queue_pair()?
            .write(message, (from.index, from.offset), len, (address, key))
            .map_err(errno)
    }

    fn send_buffer(&mut self) -> Result<&mut [u8], Errno> {
        self.queue_pair()?.send_buffer().map_err(errno)
    }

    fn send(&mut self, len: usize, invalidates: Option<u32>) -> Result<(), Errno> {
        let peer = self.peer;
        trace_message(peer, true, self.send_buffer()?.get(..len).unwrap_or_default());
        self.queue_pair()?.send(len, invalidates).map_err(errno)
    }

    fn post(&mut self) -> Result<(), Errno> {
        self.queue_pair()?.post().map_err(errno)
    }
}
