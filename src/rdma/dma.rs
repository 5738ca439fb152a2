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
/// What is chained to them for a longer message. The link takes the place of one entry.
const TAIL: usize = MrSize::MAX_PAGES as usize + 1 - HEAD;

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
        Ok(Self {
            head: list(HEAD)?,
            tail: list(TAIL)?,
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

    fn fill(&mut self, span: &Span<'_>) -> Result {
        let count = span.pieces().count();
        if !(1..=MrSize::MAX_PAGES as usize).contains(&count) {
            return Err(EMSGSIZE);
        }
        self.entries = count as c_int;
        let (head, tail, in_head) =
            (self.head.as_mut_ptr(), self.tail.as_mut_ptr(), self.in_head());
        // SAFETY: The two have `HEAD` and `TAIL` entries, and stay where they are.
        unsafe {
            bindings::sg_init_table(head, count.min(HEAD) as u32);
            if count > HEAD {
                bindings::sg_init_table(tail, count.saturating_sub(in_head) as u32);
                bindings::c_sg_chain(head, HEAD as u32, tail);
            }
        }
        let entries = self.head.iter_mut().take(in_head).chain(self.tail.iter_mut());
        for (entry, piece) in entries.zip(span.pieces()) {
            // SAFETY: The entry is initialised, and the piece is of a live page.
            unsafe { bindings::c_sg_set_page(entry, piece.bv_page, piece.bv_len, piece.bv_offset) };
        }
        Ok(())
    }

    /// How many entries come before those of `tail`.
    fn in_head(&self) -> usize {
        if self.entries as usize > HEAD {
            HEAD - 1
        } else {
            HEAD
        }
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
        let entry = match index.checked_sub(self.in_head()) {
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
