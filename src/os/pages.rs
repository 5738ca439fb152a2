// SPDX-License-Identifier: GPL-2.0

//! Pages that belong to somebody else.

use core::{iter, mem::MaybeUninit};

use bindings::ffi::c_int;
use sys::prelude::*;

pub(crate) const PAGE_SIZE: u32 = bindings::C_PAGE_SIZE;

/// Something whose pages a device may be given.
///
/// # Safety
///
/// The pages of a span must stay allocated, and out of reach of Rust references, until `self` is
/// dropped or borrowed mutably. Moving `self` must not affect them.
pub(crate) unsafe trait Pages {
    fn span(&self) -> Span<'_>;
}

/// How to map memory that is not the host's, such as a GPU's. `map` returns the number of entries
/// that it made, 0 if the pages are ordinary after all, or a negative error number.
pub(crate) struct DeviceMemory {
    pub(crate) map: ListOperation,
    pub(crate) unmap: ListOperation,
}

type ListOperation = unsafe extern "C" fn(
    *mut bindings::device,
    *mut bindings::scatterlist,
    c_int,
    bindings::dma_data_direction,
) -> c_int;

/// Bytes in a list of pages.
///
/// # Invariants
///
/// `vectors` describe allocated memory, of at least `skip + len` bytes, that no reference points to.
#[derive(Clone, Copy)]
pub(crate) struct Span<'a> {
    vectors: &'a [bindings::bio_vec],
    skip: u32,
    len: u32,
    device_memory: Option<&'static DeviceMemory>,
}

impl<'a> Span<'a> {
    pub(crate) const EMPTY: Self = Self { vectors: &[], skip: 0, len: 0, device_memory: None };

    /// # Safety
    ///
    /// The invariants must hold for `'a`. The functions of `device_memory` must be safe to call in
    /// place of `dma_map_sg` and `dma_unmap_sg`.
    pub(crate) unsafe fn new(
        vectors: &'a [bindings::bio_vec],
        skip: u32,
        len: u32,
        device_memory: Option<&'static DeviceMemory>,
    ) -> Self {
        Self { vectors, skip, len, device_memory }
    }

    pub(crate) fn len(&self) -> u32 {
        self.len
    }

    /// At most its first `len` bytes.
    fn first(self, len: u32) -> Self {
        Self { len: self.len.min(len), ..self }
    }

    /// At most its first pages that hold `len` bytes, if it starts with a whole page.
    pub(crate) fn first_pages(self, len: u32) -> Self {
        self.first(len.checked_next_multiple_of(PAGE_SIZE).unwrap_or(u32::MAX))
    }

    pub(crate) fn device_memory(&self) -> Option<&'static DeviceMemory> {
        self.device_memory
    }

    /// The parts of the vectors that the span covers, none of them empty.
    pub(crate) fn pieces(&self) -> impl Iterator<Item = bindings::bio_vec> + 'a {
        let (mut vectors, mut skip, mut left) = (self.vectors.iter(), self.skip, self.len);
        iter::from_fn(move || {
            while left > 0 {
                let vector = vectors.next()?;
                if skip < vector.bv_len {
                    let bv_len = left.min(vector.bv_len.wrapping_sub(skip));
                    let bv_offset = vector.bv_offset.wrapping_add(skip);
                    (skip, left) = (0, left.wrapping_sub(bv_len));
                    return Some(bindings::bio_vec { bv_len, bv_offset, ..*vector });
                }
                skip = skip.wrapping_sub(vector.bv_len);
            }
            None
        })
    }

    /// Whether two pieces meet anywhere but at a boundary of pages of size `page`, a power of two.
    pub(crate) fn has_gaps(&self, page: u32) -> bool {
        let end_of = |piece: bindings::bio_vec| piece.bv_offset.wrapping_add(piece.bv_len);
        let mut pieces = self.pieces();
        let first_end = pieces.next().map_or(0, end_of);
        let (joints, _) = pieces.fold((0, first_end), |(joints, end), next| {
            (joints | end | next.bv_offset, end_of(next))
        });
        joints & page.wrapping_sub(1) != 0
    }

    /// An iterator over the `len` bytes at `offset`.
    fn iterate(&self, offset: usize, len: usize, is_source: bool) -> Result<bindings::iov_iter> {
        let end = offset.checked_add(len).filter(|end| *end <= self.len as usize).ok_or(EFAULT)?;
        let skip = self.skip as usize;
        let start = skip.wrapping_add(offset);
        let mut iterator = MaybeUninit::uninit();
        // SAFETY: `iov_iter_bvec` initialises the iterator. The vectors hold `skip + end` bytes.
        unsafe {
            bindings::iov_iter_bvec(
                iterator.as_mut_ptr(),
                is_source.into(),
                self.vectors.as_ptr(),
                self.vectors.len(),
                skip.wrapping_add(end),
            );
            if start > 0 {
                bindings::iov_iter_advance(iterator.as_mut_ptr(), start);
            }
            Ok(iterator.assume_init())
        }
    }

    /// Fills `to` from the bytes at `offset`.
    pub(crate) fn read(&self, offset: usize, to: &mut [u8]) -> Result {
        if to.is_empty() {
            return Ok(());
        }
        let mut from = self.iterate(offset, to.len(), true)?;
        // SAFETY: Both sides are valid for that length, and by the invariants do not overlap.
        let copied =
            unsafe { bindings::_copy_from_iter(to.as_mut_ptr().cast(), to.len(), &mut from) };
        (copied == to.len()).then_some(()).ok_or(EFAULT)
    }

    /// Overwrites the bytes at `offset` with `from`.
    pub(crate) fn write(&self, offset: usize, from: &[u8]) -> Result {
        // SAFETY: A slice is valid, and by the invariants no reference points into the span.
        unsafe { self.write_raw(offset, from.as_ptr(), from.len()) }
    }

    /// The same, from memory that a device may be writing.
    ///
    /// # Safety
    ///
    /// `from` must be valid for reads of `len` bytes, and be outside the span.
    pub(crate) unsafe fn write_raw(&self, offset: usize, from: *const u8, len: usize) -> Result {
        if len == 0 {
            return Ok(());
        }
        let mut to = self.iterate(offset, len, false)?;
        // SAFETY: Both sides are valid for that length, and do not overlap.
        let copied = unsafe { bindings::_copy_to_iter(from.cast(), len, &mut to) };
        (copied == len).then_some(()).ok_or(EFAULT)
    }
}
