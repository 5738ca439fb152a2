// SPDX-License-Identifier: GPL-2.0

//! Scatterlists, and their mapping for DMA.

use bindings::ffi::c_int;
use proto::{wire::Fragment, MrSize, Role};
use sys::{prelude::*, AtomicU64, Linked, NumaNode};

use super::{
    device::{Device, Pd},
    mr::Mr,
};
use crate::os::{DeviceMemory, Span};

/// Names a QP. No two have the same.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Serial(u64);

impl Serial {
    pub(super) const NONE: Self = Self(0);

    pub(super) fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_increment())
    }
}

/// How far a mapping's MR has come, once every work request that has been added has run.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Registration {
    Loaded,
    Registered,
    Invalidated,
}

/// So many entries fill 8 KiB, and one more would double the allocation.
const HEAD: usize = 256;
/// The last of them is the link to the tail.
const IN_HEAD: usize = HEAD - 1;
const TAIL: usize = MrSize::MAX_PAGES as usize - IN_HEAD;

/// Sets as many `entries` as there are `pieces`, and returns that number.
///
/// # Safety
///
/// Each piece must be of a live page.
unsafe fn set_pages(
    entries: &mut [bindings::scatterlist],
    pieces: impl Iterator<Item = bindings::bio_vec>,
) -> usize {
    let mut count = 0_usize;
    for (entry, piece) in entries.iter_mut().zip(pieces) {
        // SAFETY: Zeros are how `sg_init_table` initialises an entry, and the page is alive.
        unsafe {
            // An earlier mapping may have left the end mark, or swiotlb's.
            *entry = core::mem::zeroed();
            bindings::c_sg_set_page(entry, piece.bv_page, piece.bv_len, piece.bv_offset);
        }
        count = count.wrapping_add(1);
    }
    count
}

/// A scatterlist that is long enough for any message, and the state of its mapping.
///
/// # Invariants
///
/// In a mapping, the first `entries` of the list are mapped for the device of `pd`, as so many
/// `segments`. No QP but `qp`, which is of that PD, and none of its chains after number `last_chain`,
/// uses them or `mr`. Without a `qp` there is no `mr`. Outside a mapping, nothing is mapped.
pub(crate) struct SgTable {
    head: Vec<bindings::scatterlist>,
    tail: Vec<bindings::scatterlist>,
    entries: c_int,
    segments: usize,
    device_memory: Option<&'static DeviceMemory>,
    pub(super) role: Role,
    pub(super) pd: Option<Arc<Pd>>,
    pub(super) qp: Option<Serial>,
    pub(super) last_chain: u64,
    pub(super) mr: Option<(Linked<Mr>, Registration)>,
}

// SAFETY: The page pointers in the list are only used on behalf of the mapping that owns those pages.
unsafe impl Send for SgTable {}

impl SgTable {
    pub(super) fn new(node: NumaNode) -> Result<Self> {
        let list = |len| Vec::with_capacity_on(len, node)?.filled(len, || Ok(Default::default()));
        let (mut head, mut tail) = (list(HEAD)?, list(TAIL)?);
        // SAFETY: The head has `HEAD` entries, and the tail's stay where they are.
        unsafe { bindings::c_sg_chain(head.as_mut_ptr(), HEAD as u32, tail.as_mut_ptr()) };
        Ok(Self {
            head,
            tail,
            entries: 0,
            segments: 0,
            device_memory: None,
            role: Role::Source,
            pd: None,
            qp: None,
            last_chain: 0,
            mr: None,
        })
    }

    fn direction(&self) -> bindings::dma_data_direction {
        match self.role {
            Role::Source => bindings::DMA_TO_DEVICE,
            Role::Sink => bindings::DMA_FROM_DEVICE,
        }
    }

    /// Takes one pass, since for 1 MiB this is the driver's longest step.
    fn fill(&mut self, span: &Span<'_>) -> Result {
        let mut pieces = span.pieces();
        let head = self.head.get_mut(..IN_HEAD).ok_or(EINVAL)?;
        // SAFETY: By its invariants, a span's pages are alive.
        let count = unsafe {
            set_pages(head, &mut pieces).saturating_add(set_pages(&mut self.tail, &mut pieces))
        };
        let last = match count.checked_sub(1).filter(|_| pieces.next().is_none()) {
            Some(index @ ..IN_HEAD) => self.head.get_mut(index),
            Some(index) => self.tail.get_mut(index.wrapping_sub(IN_HEAD)),
            None => None,
        };
        // SAFETY: The entry is initialised, and is not the link.
        unsafe { bindings::c_sg_init_marker(last.ok_or(EMSGSIZE)?, 1) };
        self.entries = count as c_int;
        Ok(())
    }

    /// Maps `span` for the device of `pd`.
    ///
    /// # Safety
    ///
    /// If this succeeds, the pages must be kept until [`Self::unmap`].
    pub(super) unsafe fn map(&mut self, pd: &Arc<Pd>, span: &Span<'_>, role: Role) -> Result {
        self.fill(span)?;
        (self.role, self.qp, self.last_chain) = (role, None, 0);
        let device = pd.device();
        let (list, entries, direction) = (self.head.as_mut_ptr(), self.entries, self.direction());
        // A software device has no way to reach a GPU.
        let memory = span.device_memory().filter(|_| !device.dma_device().is_null());
        // SAFETY: The list is initialised, and the caller keeps its pages.
        let segments = unsafe {
            let by_gpu = memory
                .map_or(0, |memory| (memory.map)(device.dma_device(), list, entries, direction));
            self.device_memory = memory.filter(|_| by_gpu != 0);
            match by_gpu {
                0 => bindings::c_ib_dma_map_sg(device.as_raw(), list, entries, direction),
                segments => segments,
            }
        };
        self.segments = usize::try_from(segments).ok().filter(|count| *count > 0).ok_or(EIO)?;
        self.pd = Some(pd.clone());
        Ok(())
    }

    /// # Safety
    ///
    /// It must be mapped for `device`, which must no longer be able to reach the pages.
    pub(super) unsafe fn unmap(&mut self, device: &Device) {
        let (list, direction) = (self.head.as_mut_ptr(), self.direction());
        // SAFETY: This mirrors the call that mapped the entries, with their original count.
        unsafe {
            match self.device_memory {
                Some(memory) => {
                    _ = (memory.unmap)(device.dma_device(), list, self.entries, direction)
                }
                None => bindings::c_ib_dma_unmap_sg(device.as_raw(), list, self.entries, direction),
            }
        }
    }

    /// Loads `mr` with the mapped pages. Returns whether it covers them all.
    ///
    /// # Safety
    ///
    /// They must be mapped for the MR's device.
    pub(super) unsafe fn load(&mut self, mr: &mut Mr) -> bool {
        mr.covers.clear();
        let (list, segments) = (self.head.as_mut_ptr(), self.segments as c_int);
        let page_size = mr.pd.mr_size.page;
        // SAFETY: The segments are mapped for the MR's device. By the invariant of `Mr`, no request
        // is using it, and no peer can follow its old key to the new pages.
        unsafe {
            bindings::ib_map_mr_sg(mr.as_raw(), list, segments, core::ptr::null_mut(), page_size)
                == segments
        }
    }

    /// One of its DMA segments. An MR makes one of them all.
    pub(super) fn segment(&self, index: usize) -> Option<Fragment> {
        match &self.mr {
            Some((mr, _)) => (index == 0).then(|| mr.extent()),
            None => self.mapped_segment(index),
        }
    }

    fn mapped_segment(&self, index: usize) -> Option<Fragment> {
        let entry = match index.checked_sub(IN_HEAD) {
            None => self.head.get(index),
            Some(index) => self.tail.get(index),
        };
        let entry = entry.filter(|_| index < self.segments)?;
        // SAFETY: The entry is mapped.
        Some(unsafe {
            Fragment {
                address: bindings::c_sg_dma_address(entry),
                len: bindings::c_sg_dma_len(entry),
            }
        })
    }

    pub(super) fn mapped_segments(&self) -> impl Iterator<Item = Fragment> + '_ {
        (0..self.segments).filter_map(|index| self.mapped_segment(index))
    }

    /// Whether a peer may be able to write to the pages, once every work request has run.
    pub(super) fn is_open(&self) -> bool {
        self.role == Role::Sink && matches!(self.mr, Some((_, Registration::Registered)))
    }

    /// Whether a peer has ever been given the right to.
    pub(super) fn was_opened(&self) -> bool {
        self.role == Role::Sink
            && self.mr.as_ref().is_some_and(|(_, state)| *state != Registration::Loaded)
    }
}
