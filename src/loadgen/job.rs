// SPDX-License-Identifier: GPL-2.0

//! One operation: how it is described to the peer, and the bytes that it moves.

use proto::wire::{Header, MAX_PAYLOAD};
use sys::{prelude::*, with_noio, NumaNode};

use crate::os::{PageBuffer, Pages, PAGE_SIZE};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Task {
    Ping,
    Put,
    Get,
}

/// How a buffer lies in its pages, on both ends.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) len: u32,
    /// Where it starts in its first page.
    pub(super) offset: u16,
    /// Whether it also starts late in every eighth page, as far as a message's 257 pages allow.
    pub(super) gaps: bool,
    /// Pages that come before it in its descriptor.
    pub(super) skip: u16,
}

pub(super) const MAX_SKIP: u16 = 512;

/// What the per-operation part of a header carries.
#[derive(Clone, Copy)]
pub(super) struct Job {
    /// Unique on the node that started it. It also seeds the bytes.
    pub(super) id: u64,
    pub(super) shape: Shape,
    /// In an acknowledgement: the receiver found wrong bytes.
    pub(super) corrupt: bool,
}

const CHUNK: usize = 512;

impl Job {
    pub(super) fn encode(&self) -> [u8; Header::DETAIL_LEN] {
        let mut bytes = [0; Header::DETAIL_LEN];
        bytes[0..8].copy_from_slice(&self.id.to_le_bytes());
        bytes[8..12].copy_from_slice(&self.shape.len.to_le_bytes());
        bytes[12..14].copy_from_slice(&self.shape.offset.to_le_bytes());
        bytes[14] = self.shape.gaps.into();
        bytes[15] = self.corrupt.into();
        bytes[16..18].copy_from_slice(&self.shape.skip.to_le_bytes());
        bytes
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let (id, rest) = bytes.split_first_chunk()?;
        let (len, rest) = rest.split_first_chunk()?;
        let (offset, rest) = rest.split_first_chunk()?;
        let (&[gaps, corrupt], rest) = rest.split_first_chunk()?;
        let shape = Shape {
            len: u32::from_le_bytes(*len),
            offset: u16::from_le_bytes(*offset),
            gaps: gaps != 0,
            skip: u16::from_le_bytes(*rest.first_chunk()?),
        };
        (shape.len <= MAX_PAYLOAD && shape.skip <= MAX_SKIP).then_some(Self {
            id: u64::from_le_bytes(*id),
            shape,
            corrupt: corrupt != 0,
        })
    }

    /// A zeroed buffer of the job's shape.
    pub(super) fn sink(&self) -> Result<PageBuffer> {
        const GAP: u32 = 24;
        let Shape { len, offset, gaps, skip } = self.shape;
        // The gaps take up to 32 * GAP bytes, which an offset must leave in the 257th page.
        let first = if gaps { u32::from(offset) % 3072 } else { offset.into() };
        let (first, skipped) = match u32::from(skip) {
            0 => (first, 0),
            pages => (0, pages.saturating_mul(PAGE_SIZE).saturating_add(first)),
        };
        let start = |page: usize| match page.checked_sub(skip.into()) {
            Some(0) => first,
            Some(page) if gaps && page % 8 == 1 => GAP,
            _ => 0,
        };
        with_noio(|| {
            PageBuffer::new(len.saturating_add(skipped), NumaNode::default(), start)?
                .skipping(skipped)
        })
    }

    /// A buffer of the job's shape, with its bytes.
    pub(super) fn source(&self) -> Result<PageBuffer> {
        let buffer = self.sink()?;
        self.for_each_chunk(|offset, chunk| buffer.span().write(offset, chunk))?;
        Ok(buffer)
    }

    /// Whether `buffer` holds the job's bytes.
    pub(super) fn verify(&self, buffer: &PageBuffer) -> bool {
        let mut found = [0; CHUNK];
        let compared = self.for_each_chunk(|offset, expected| {
            let found = found.get_mut(..expected.len()).ok_or(EINVAL)?;
            buffer.span().read(offset, found)?;
            (found == expected).then_some(()).ok_or(EIO)
        });
        compared.is_ok()
    }

    /// Every word depends on the job and on its own place, so misplaced bytes are wrong bytes.
    fn for_each_chunk(&self, mut visit: impl FnMut(usize, &[u8]) -> Result) -> Result {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let len = self.shape.len as usize;
        let mut word = self.id.wrapping_add(1).wrapping_mul(ODD).rotate_left(29);
        let mut chunk = [0; CHUNK];
        (0..len).step_by(CHUNK).try_for_each(|offset| {
            for bytes in chunk.chunks_exact_mut(size_of::<u64>()) {
                word = word.wrapping_add(ODD);
                bytes.copy_from_slice(&word.to_le_bytes());
            }
            visit(offset, chunk.get(..len.saturating_sub(offset)).unwrap_or(&chunk))
        })
    }
}
