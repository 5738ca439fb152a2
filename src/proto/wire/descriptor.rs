// SPDX-License-Identifier: GPL-2.0

//! Descriptors: where a peer may write.

use super::{
    bytes::{Reader, Writer},
    ByteOrder, Malformed, MAX_FRAGMENTS,
};

const FRAGMENT_LEN: usize = 12;

/// A stretch of a sink.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fragment {
    /// Opaque to the writer; 0 is valid.
    pub address: u64,
    /// Its size in bytes.
    pub len: u32,
}

/// One fragment under one key: every sink that this driver offers, and the target of one write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemoteBuf {
    /// The remote key.
    pub key: u32,
    /// The bytes behind it.
    pub fragment: Fragment,
}

impl RemoteBuf {
    pub(super) fn emit(&self, writer: &mut Writer<'_>) {
        writer.u32(self.key);
        writer.u32(1);
        writer.u32(self.fragment.len);
        writer.u64(self.fragment.address);
    }
}

/// A peer's sink. Up to 3 KiB of fragments stay in the message that brought them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptor {
    /// The remote key of every fragment.
    pub key: u32,
    count: u16,
    start: u16,
    order: ByteOrder,
}

impl Descriptor {
    /// Reads the descriptor that `reader` has reached in a message of `message_len` bytes.
    pub(super) fn parse(reader: &mut Reader<'_>, message_len: usize) -> Result<Self, Malformed> {
        let key = reader.u32()?;
        let claimed = reader.u32()?;
        let count = u16::try_from(claimed)
            .ok()
            .filter(|count| (1..=MAX_FRAGMENTS).contains(count))
            .ok_or(Malformed::Fragments(claimed))?;
        let start = message_len.saturating_sub(reader.rest.len()) as u16;
        let len = usize::from(count).saturating_mul(FRAGMENT_LEN);
        reader.rest = reader.rest.get(len..).ok_or(Malformed::Truncated)?;
        Ok(Self { key, count, start, order: reader.order })
    }

    /// Fragment `index`, read from the `message` that this descriptor was parsed from.
    pub fn fragment(&self, message: &[u8], index: usize) -> Option<Fragment> {
        let fragments = message.get(usize::from(self.start)..)?.chunks_exact(FRAGMENT_LEN);
        let rest = fragments.take(usize::from(self.count)).nth(index)?;
        let mut reader = Reader { rest, order: self.order };
        Some(Fragment { len: reader.u32().ok()?, address: reader.u64().ok()? })
    }

    /// The size of the whole sink.
    pub fn total_len(&self, message: &[u8]) -> u64 {
        (0..usize::from(self.count))
            .filter_map(|index| self.fragment(message, index))
            .fold(0, |total, fragment| total.saturating_add(fragment.len.into()))
    }
}
