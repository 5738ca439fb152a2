// SPDX-License-Identifier: GPL-2.0

//! Bounds-checked integers in either byte order.

use super::{Malformed, MAGIC};

/// The byte order of a message's sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByteOrder {
    /// Least significant byte first.
    Little,
    /// Most significant byte first.
    Big,
}

impl ByteOrder {
    /// The order in which this machine sends.
    pub const NATIVE: Self = if cfg!(target_endian = "big") { Self::Big } else { Self::Little };
}

pub(super) struct Reader<'a> {
    pub(super) rest: &'a [u8],
    pub(super) order: ByteOrder,
}

impl<'a> Reader<'a> {
    /// Consumes the magic, and learns the byte order from it.
    pub(super) fn after_magic(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Self { rest: bytes, order: ByteOrder::Little };
        match reader.u32()? {
            MAGIC => {}
            magic if magic.swap_bytes() == MAGIC => reader.order = ByteOrder::Big,
            magic => return Err(Malformed::Magic(magic)),
        }
        Ok(reader)
    }

    pub(super) fn bytes<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or(Malformed::Truncated)?;
        self.rest = rest;
        Ok(*bytes)
    }
}

pub(super) struct Writer<'a> {
    buffer: &'a mut [u8],
    order: ByteOrder,
    len: usize,
}

impl<'a> Writer<'a> {
    pub(super) fn new(buffer: &'a mut [u8], order: ByteOrder) -> Self {
        Self { buffer, order, len: 0 }
    }

    /// Counts past the end of the buffer, so that one check in `finish` covers every write.
    pub(super) fn bytes<const N: usize>(&mut self, bytes: &[u8; N]) {
        if let Some(target) = self.buffer.get_mut(self.len..).and_then(<[u8]>::first_chunk_mut) {
            *target = *bytes;
        }
        self.skip(N);
    }

    #[inline]
    pub(super) fn skip(&mut self, len: usize) {
        self.len = self.len.saturating_add(len);
    }

    /// The bytes written, unless they did not fit.
    pub(super) fn finish(self) -> Option<&'a mut [u8]> {
        self.buffer.get_mut(..self.len)
    }
}

macro_rules! integers {
    ($($int:ident)*) => {$(
        impl Reader<'_> {
            #[inline]
            pub(super) fn $int(&mut self) -> Result<$int, Malformed> {
                let bytes = self.bytes()?;
                Ok(match self.order {
                    ByteOrder::Little => $int::from_le_bytes(bytes),
                    ByteOrder::Big => $int::from_be_bytes(bytes),
                })
            }
        }

        impl Writer<'_> {
            #[inline]
            pub(super) fn $int(&mut self, value: $int) {
                self.bytes(&match self.order {
                    ByteOrder::Little => value.to_le_bytes(),
                    ByteOrder::Big => value.to_be_bytes(),
                });
            }
        }
    )*};
}

integers!(u8 u16 u32 i32 u64);
