// SPDX-License-Identifier: GPL-2.0

//! Pages that are mapped for DMA.

use core::mem::{self, ManuallyDrop};

use bindings::ffi::c_int;
use sys::prelude::*;

use super::{
    qp::{Invalidation, Life, Qp},
    queues::Serial,
    mr::fingerprint,
    Device, Mr, MAX_PAGES,
};
use crate::os::{counters::Counter, trace, DeviceMemory, Pages, Span};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    ToDevice,
    FromDevice,
}

impl Direction {
    pub(super) fn as_raw(self) -> bindings::dma_data_direction {
        match self {
            Self::ToDevice => bindings::DMA_TO_DEVICE,
            Self::FromDevice => bindings::DMA_FROM_DEVICE,
        }
    }
}

/// What a mapping needs beyond its pages. It is kept apart so that a message stays small to move.
pub(crate) struct Table(Box<Dma>);

impl Table {
    pub(crate) fn new() -> Result<Self> {
        let dma = Dma {
            list: Vec::from_fn(MAX_PAGES as usize, || Ok(Default::default()))?,
            entries: 0,
            segments: 0,
            direction: Direction::ToDevice,
            device_memory: None,
            queue: Serial::NONE,
            last_chain: 0,
            mr: None,
        };
        Ok(Self(Box::new(dma)?))
    }

    /// Describes `span`, and returns the number of entries.
    fn fill(&mut self, span: &Span<'_>) -> Result<c_int> {
        let count = span.pieces().count();
        let entries = self.0.list.get_mut(..count).filter(|_| count > 0).ok_or(EMSGSIZE)?;
        // SAFETY: There are `count` entries.
        unsafe { bindings::sg_init_table(entries.as_mut_ptr(), count as u32) };
        for (entry, piece) in entries.iter_mut().zip(span.pieces()) {
            // SAFETY: The entry is initialised, and the piece is of a live page.
            unsafe { bindings::c_sg_set_page(entry, piece.bv_page, piece.bv_len, piece.bv_offset) };
        }
        Ok(count as c_int)
    }
}

/// How far a mapping's region has come, once everything staged has run.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Registration {
    Loaded,
    Registered,
    Invalidated,
}

/// # Invariants
///
/// In a [`Mapping`], the first `entries` of `list` are mapped for the device of `queue`, as `segments`
/// runs. No chain of `queue` after number `last_chain`, and no other queue pair, uses them or
/// `mr`. In a [`Table`], nothing is mapped and there is no `mr`.
pub(super) struct Dma {
    /// Long enough for any message.
    list: Vec<bindings::scatterlist>,
    entries: c_int,
    segments: usize,
    pub(super) direction: Direction,
    device_memory: Option<&'static DeviceMemory>,
    pub(super) queue: Serial,
    pub(super) last_chain: u64,
    pub(super) mr: Option<(Mr, Registration)>,
}

// SAFETY: The page pointers in `list` are only used on behalf of the `Mapping` that owns those pages.
unsafe impl Send for Dma {}

impl Dma {
    /// The address and length of run `index`.
    pub(super) fn segment(&self, index: usize) -> Option<(u64, u32)> {
        if let Some((mr, _)) = &self.mr {
            return (index == 0).then(|| mr.extent());
        }
        self.mapped_segment(index)
    }

    fn mapped_segment(&self, index: usize) -> Option<(u64, u32)> {
        let entry = self.list.get(index).filter(|_| index < self.segments)?;
        // SAFETY: The entry is mapped.
        Some(unsafe { (bindings::c_sg_dma_address(entry), bindings::c_sg_dma_len(entry)) })
    }

    fn mapped_segments(&self) -> impl Iterator<Item = (u64, u32)> + '_ {
        (0..self.segments).filter_map(|index| self.mapped_segment(index))
    }

    /// Whether a peer may be able to write to the pages once everything staged has run.
    fn is_open(&self) -> bool {
        self.direction == Direction::FromDevice
            && matches!(self.mr, Some((_, Registration::Registered)))
    }

    /// # Safety
    ///
    /// `device` must be that of `queue`, and must no longer be able to reach the pages.
    unsafe fn unmap(&mut self, device: &Device) {
        let (list, direction) = (self.list.as_mut_ptr(), self.direction.as_raw());
        // SAFETY: This mirrors the call that mapped the entries, with their original count.
        unsafe {
            match self.device_memory {
                Some(memory) => {
                    (memory.unmap)(device.dma_device(), list, self.entries, direction);
                }
                None => bindings::c_ib_dma_unmap_sg(device.as_raw(), list, self.entries, direction),
            }
        }
    }
}

/// Owns pages, and keeps them for as long as a device can reach them.
///
/// [`Qp::unmap`] is the only way to get mapped pages back. It succeeds once the last chain
/// that uses them has completed and their region is closed to the peer, or once the queue pair and
/// the region are destroyed. Dropping mapped pages leaks them.
pub(crate) struct Mapping<P> {
    pages: ManuallyDrop<P>,
    pub(super) dma: Option<Box<Dma>>,
}

impl<P: Pages> Mapping<P> {
    pub(crate) fn new(pages: P) -> Self {
        Self { pages: ManuallyDrop::new(pages), dma: None }
    }

    pub(crate) fn pages(&self) -> &P {
        &self.pages
    }

    /// The pages, unless they are mapped.
    pub(crate) fn pages_mut(&mut self) -> Option<&mut P> {
        self.dma.is_none().then_some(&mut *self.pages)
    }

    /// The pages, unless they are mapped.
    pub(crate) fn into_pages(self) -> Option<P> {
        if self.dma.is_some() {
            return None;
        }
        // SAFETY: `self` is not dropped, so the pages are taken once.
        Some(unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).pages) })
    }

    /// A hash of its DMA addresses.
    pub(crate) fn fingerprint(&self) -> u64 {
        fingerprint(self.dma.iter().flat_map(|dma| dma.mapped_segments()))
    }

    /// The direction that it is mapped in.
    pub(crate) fn direction(&self) -> Option<Direction> {
        self.dma.as_ref().map(|dma| dma.direction)
    }

    /// The address and length of a stretch that the device sees as contiguous. A region makes one
    /// such stretch of all the pages.
    pub(crate) fn segment(&self, index: usize) -> Option<(u64, u32)> {
        self.dma.as_ref()?.segment(index)
    }
}

impl<P> Drop for Mapping<P> {
    fn drop(&mut self) {
        if let Some(dma) = self.dma.take() {
            mem::forget(dma);
            Counter::Dropped.add(1);
        } else {
            // SAFETY: The pages are not used again.
            unsafe { ManuallyDrop::drop(&mut self.pages) }
        }
    }
}

impl Qp {
    /// Maps pages for this queue pair. A failure gives the table back.
    pub(crate) fn map<P: Pages>(
        &self,
        mapping: &mut Mapping<P>,
        mut table: Table,
        direction: Direction,
    ) -> Result<(), (Table, Error)> {
        let span = mapping.pages.span();
        let mut map = || {
            let device =
                self.open().ok().filter(|_| mapping.dma.is_none()).ok_or(EINVAL)?.1.device();
            let (entries, list, raw) =
                (table.fill(&span)?, table.0.list.as_mut_ptr(), direction.as_raw());
            // A software device has no way to reach a GPU.
            if let Some(memory) = span.device_memory().filter(|_| !device.dma_device().is_null()) {
                // SAFETY: The list is initialised, and the pages are kept until it is unmapped.
                match unsafe { (memory.map)(device.dma_device(), list, entries, raw) } {
                    0 => {}
                    segments => return Ok((entries, segments, Some(memory))),
                }
            }
            // SAFETY: As above.
            let segments = unsafe { bindings::c_ib_dma_map_sg(device.as_raw(), list, entries, raw) };
            Ok((entries, segments, None))
        };
        let (entries, segments, device_memory) = match map() {
            Ok((entries, segments @ 1.., device_memory)) => (entries, segments as usize, device_memory),
            Ok(_) => return Err((table, EIO)),
            Err(error) => return Err((table, error)),
        };
        let Table(mut dma) = table;
        (dma.entries, dma.segments, dma.direction) = (entries, segments, direction);
        (dma.device_memory, dma.queue, dma.last_chain) = (device_memory, self.serial, 0);
        mapping.dma = Some(dma);
        Ok(())
    }

    /// The mapping's state, if it is ours and could take `mr`.
    fn vacancy<'a, P>(&self, mapping: &'a mut Mapping<P>, mr: &Mr) -> Option<&'a mut Dma> {
        let ours = self.open().is_ok_and(|(_, pd)| Arc::ptr_eq(pd, &mr.pd));
        mapping
            .dma
            .as_deref_mut()
            .filter(|dma| ours && dma.queue == self.serial && dma.mr.is_none())
    }

    /// Attaches a region that is still registered for exactly this source's DMA addresses, or gives
    /// it back if it is not.
    pub(crate) fn reattach<P: Pages>(
        &self,
        mapping: &mut Mapping<P>,
        mr: Mr,
    ) -> Result<(), Mr> {
        let dma = self.vacancy(mapping, &mr).filter(|dma| {
            dma.direction == Direction::ToDevice
                && dma.mapped_segments().eq(mr.covers.iter().copied())
        });
        let Some(dma) = dma else { return Err(mr) };
        dma.mr = Some((mr, Registration::Registered));
        Counter::CacheHits.add(1);
        Ok(())
    }

    /// Loads `mr` with the mapped pages, or gives it back if it cannot cover them all.
    pub(crate) fn attach<P: Pages>(
        &self,
        mapping: &mut Mapping<P>,
        mut mr: Mr,
    ) -> Result<(), Mr> {
        let Some(dma) = self.vacancy(mapping, &mr) else { return Err(mr) };
        mr.covers.clear();
        let (list, segments) = (dma.list.as_mut_ptr(), dma.segments as c_int);
        let page_size = mr.pd.device().mr_page_size();
        // SAFETY: The runs are mapped for the region's device. By the invariant of `Mr`, no
        // request is using it, and no peer can follow its old key to the new pages.
        let loaded = unsafe {
            bindings::ib_map_mr_sg(mr.as_raw(), list, segments, core::ptr::null_mut(), page_size)
        };
        if loaded != segments {
            return Err(mr);
        }
        dma.mr = Some((mr, Registration::Loaded));
        Ok(())
    }

    /// Counts a sink's region as closed, if the message in receive buffer `index` invalidated it
    /// after its registration had completed.
    pub(crate) fn closed_by_peer<P: Pages>(&self, mapping: &mut Mapping<P>, index: u16) -> Result {
        let Invalidation { key, last_chain } = self.invalidation(index).ok_or(EINVAL)?;
        let dma = mapping.dma.as_mut().filter(|dma| {
            dma.queue == self.serial && dma.is_open() && dma.last_chain <= last_chain
        });
        let mr = dma.and_then(|dma| dma.mr.as_mut());
        let (_, state) = mr.filter(|(mr, _)| mr.key() == key).ok_or(EINVAL)?;
        *state = Registration::Invalidated;
        Counter::RemoteInvalidations.add(1);
        trace::mr("invalidated-by-peer", key, 0);
        Ok(())
    }

    /// Unmaps the pages, if the device is done with them; otherwise does nothing.
    ///
    /// Returns the table, and the region unless it had to be destroyed to close it. If the device
    /// refuses that, the pages stay mapped for ever.
    pub(crate) fn unmap<P: Pages>(
        &self,
        mapping: &mut Mapping<P>,
    ) -> Option<(Table, Option<Mr>)> {
        let device = self.pd.as_ref()?.device();
        let settled = |dma: &Dma| self.sends.has_completed(dma.last_chain) && !dma.is_open();
        let quiet = matches!(self.life, Life::Quiet);
        let mut dma =
            mapping.dma.take_if(|dma| dma.queue == self.serial && (quiet || settled(dma)))?;

        let reusable = settled(&dma);
        let mut spare = None;
        if let Some((mut mr, state)) = dma.mr.take() {
            let opened = dma.direction == Direction::FromDevice && state != Registration::Loaded;
            match (dma.direction, state) {
                (Direction::ToDevice, Registration::Registered) => {
                    mr.remember(dma.mapped_segments())
                }
                _ => mr.covers.clear(),
            }
            // A key works through every queue pair of the domain, so destroying this one did not
            // close the region.
            if reusable {
                spare = Some(mr);
            } else if mr.destroy().is_err() && opened {
                dma.queue = Serial::NONE;
                mapping.dma = Some(dma);
                return None;
            }
            Counter::RegionsOpen.add(if opened { -1 } else { 0 });
        }
        // SAFETY: Its chains have completed or will never run, and the region is closed or gone.
        // That is all that verbs offer: `Documentation/architecture.md` lists, as limits, how hfi1
        // and Soft-RoCE fall short of it.
        unsafe { dma.unmap(device) };
        Some((Table(dma), spare))
    }
}
