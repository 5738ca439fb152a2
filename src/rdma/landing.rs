// SPDX-License-Identifier: GPL-2.0

//! A landing area: pages of our own that a peer may write to at any time, and their MR.
//!
//! Each page is mapped by itself, since a part of a scatterlist cannot be synced.

use core::mem;

use bindings::ffi::c_int;
use driver::Counter;
use proto::limits::LANDING_AREA;
use sys::{prelude::*, NumaNode};

use super::{device::Pd, mr::Mr};
use crate::os::{counters, PageBuffer, Pages, Span, PAGE_SIZE};

/// The CPU writes too, when it zeroes the pages for the next connection.
const DIRECTION: bindings::dma_data_direction = bindings::DMA_BIDIRECTIONAL;

/// Dropping it sleeps.
///
/// # Invariants
///
/// Each entry of `list` is a whole page of `pages`, with the address at which it is mapped for the
/// device of `mr`. No reference points into the pages. Unless `is_open`, the MR is free, and no
/// uncompleted work request names it.
pub(crate) struct LandingArea {
    pub(super) mr: Mr,
    pages: PageBuffer,
    list: Vec<bindings::scatterlist>,
    is_open: bool,
}

// SAFETY: The pointers in `list` are to `pages`, which any thread may use.
unsafe impl Send for LandingArea {}

/// A page's address for the CPU, and for the device.
type Addresses = (*mut u8, u64);

impl LandingArea {
    pub(super) fn new(pd: &Arc<Pd>, node: NumaNode) -> Result<Self> {
        let count = LANDING_AREA.div_ceil(PAGE_SIZE);
        let mut this = Self {
            pages: PageBuffer::new(count.saturating_mul(PAGE_SIZE), node, |_| 0)?,
            list: Vec::with_capacity_on(count as usize, node)?,
            mr: Mr::new(pd, false, false, node)?,
            is_open: false,
        };
        let device = pd.device().as_raw();
        for piece in this.pages.span().pieces() {
            let mut entry = bindings::scatterlist::default();
            // SAFETY: The page is ours, and is in the kernel's mapping. The entry is zeroed.
            unsafe {
                let page = bindings::c_page_address(piece.bv_page);
                let address =
                    bindings::c_ib_dma_map_single(device, page, PAGE_SIZE as usize, DIRECTION);
                if bindings::c_ib_dma_mapping_error(device, address) != 0 {
                    return Err(ENOMEM);
                }
                bindings::c_sg_set_page(&mut entry, piece.bv_page, PAGE_SIZE, 0);
                bindings::c_sg_set_dma(&mut entry, address, PAGE_SIZE);
            }
            this.list.push_within_capacity(entry)?;
        }
        // SAFETY: The list has so many entries, and is not empty.
        unsafe { bindings::c_sg_init_marker(this.list.as_mut_ptr(), count) };
        this.load().map(|()| this)
    }

    fn load(&mut self) -> Result {
        let (list, count) = (self.list.as_mut_ptr(), self.list.len() as c_int);
        let (mr, page_size) = (self.mr.as_raw(), self.mr.pd.mr_size.page);
        // SAFETY: The entries are mapped for the MR's device, and no work request names the MR.
        let loaded =
            unsafe { bindings::ib_map_mr_sg(mr, list, count, core::ptr::null_mut(), page_size) };
        (loaded == count).then_some(()).ok_or(EMSGSIZE)
    }

    /// Loads its MR, which may then be registered. Its last peer knows the next key, but not the address.
    pub(super) fn open(&mut self) -> Result<&mut Mr> {
        if mem::replace(&mut self.is_open, true) {
            return Err(EBUSY);
        }
        counters::add(Counter::LandingAreas, 1);
        self.load()?;
        // SAFETY: By the invariants, since it was not open.
        unsafe { self.mr.randomise_address() };
        Ok(&mut self.mr)
    }

    /// Zeroes it, so that a peer which writes less than it claims exposes no other peer's bytes.
    ///
    /// # Safety
    ///
    /// It must have been opened, its MR must be free, and no uncompleted work request may name that.
    pub(super) unsafe fn closed(&mut self) {
        self.is_open = false;
        counters::add(Counter::LandingAreas, -1);
        for addresses in self.addresses(0) {
            // SAFETY: It is a whole page of ours.
            unsafe {
                self.with_cpu_access(addresses, PAGE_SIZE, |page| {
                    page.write_bytes(0, PAGE_SIZE as usize)
                })
            }
        }
    }

    fn addresses(&self, first_page: u32) -> impl Iterator<Item = Addresses> + '_ {
        // SAFETY: By the invariants.
        self.list.iter().skip(first_page as usize).map(|entry| unsafe {
            (bindings::c_sg_virt(entry).cast(), bindings::c_sg_dma_address(entry))
        })
    }

    /// # Safety
    ///
    /// The `len` bytes at those addresses must be within one of its pages.
    unsafe fn with_cpu_access<R>(
        &self,
        (bytes, address): Addresses,
        len: u32,
        access: impl FnOnce(*mut u8) -> R,
    ) -> R {
        let (device, len) = (self.mr.pd.device().as_raw(), len as usize);
        // SAFETY: That range is mapped.
        unsafe { bindings::c_ib_dma_sync_single_for_cpu(device, address, len, DIRECTION) };
        let result = access(bytes);
        // SAFETY: As above.
        unsafe { bindings::c_ib_dma_sync_single_for_device(device, address, len, DIRECTION) };
        result
    }

    /// Copies the `len` bytes at `offset` to the start of `to`. Nothing is ever parsed in place.
    pub(super) fn copy_to(&self, to: Span<'_>, offset: u32, len: u32) -> Result {
        let (mut skip, mut done) = (offset % PAGE_SIZE, 0_u32);
        for (page, address) in self.addresses(offset / PAGE_SIZE) {
            let piece = PAGE_SIZE.wrapping_sub(skip).min(len.wrapping_sub(done));
            if piece == 0 {
                break;
            }
            let start = (page.wrapping_add(skip as usize), address.wrapping_add(skip.into()));
            // SAFETY: The piece is within that page, and no span of another's covers it.
            unsafe {
                self.with_cpu_access(start, piece, |from| {
                    to.write_raw(done as usize, from, piece as usize)
                })
            }?;
            (skip, done) = (0, done.wrapping_add(piece));
        }
        (done == len).then_some(()).ok_or(EFAULT)
    }
}

impl Drop for LandingArea {
    fn drop(&mut self) {
        // SAFETY: It is being dropped. Whoever opened it has kept it until the QP was destroyed.
        if unsafe { self.mr.deregister() }.is_err() && self.is_open {
            // Its key still works.
            return mem::forget(mem::take(&mut self.pages));
        }
        counters::add(Counter::LandingAreas, isize::from(self.is_open).wrapping_neg());
        let device = self.mr.pd.device().as_raw();
        for (_, address) in self.addresses(0) {
            // SAFETY: This mirrors the mapping call, and no key leads to the page any more.
            unsafe {
                bindings::c_ib_dma_unmap_single(device, address, PAGE_SIZE as usize, DIRECTION)
            };
        }
    }
}
