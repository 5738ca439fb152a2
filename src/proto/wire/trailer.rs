// SPDX-License-Identifier: GPL-2.0

//! Trailers: what this driver adds after a message's body, where C sends and reads nothing.

use super::{
    bytes::{Reader, Writer},
    Fragment, Kind, Malformed, RemoteBuf,
};

/// Opens the trailer of a NOOP.
const FEATURES_MAGIC: u32 = 0x0be9_fea7;
/// In the trailer of a GET_REQ or PUT_ACK.
const STAYS_OPEN: u32 = 1;

/// A landing area: slots of one size, back to back under one key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Slots {
    /// How many there are. With none, there is no area.
    pub count: u32,
    /// The size of each.
    pub size: u32,
    /// The remote key.
    pub key: u32,
    /// Where the first one starts.
    pub address: u64,
}

impl Slots {
    /// The first `len` bytes of a slot.
    pub(crate) fn window(&self, slot: u8, len: u32) -> RemoteBuf {
        let offset = u64::from(slot).wrapping_mul(self.size.into());
        let address = self.address.wrapping_add(offset);
        RemoteBuf { key: self.key, fragment: Fragment { address, len } }
    }
}

/// What an end offers, and the present state of that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Features {
    /// One for each feature. Unknown ones mean nothing.
    pub bits: u32,
    /// Counts the changes of `lent`.
    pub serial: u32,
    /// The last `serial` that it has heard from the other end.
    pub heard: u32,
    /// Where the other end may write the payloads of its PUT_REQs.
    pub lent: Slots,
}

impl Features {
    /// Landing areas: `lent`, [`Trailer::Slot`] and [`Trailer::StaysOpen`].
    pub const LANDING: u32 = 1;
}

/// A message's trailer. It means something only to an end that has offered its feature.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trailer {
    /// Of a NOOP.
    Features(Features),
    /// Of a PUT_REQ: its payload has been written to this lent slot.
    Slot(u32),
    /// Of a GET_REQ or PUT_ACK: the sink's key must not be invalidated.
    StaysOpen,
}

impl Trailer {
    /// Reads what follows the body of a message of `kind`. Bytes that are no trailer are ignored.
    #[inline]
    pub(super) fn parse(kind: Kind, r: &mut Reader<'_>) -> Option<Self> {
        let first = r.u32().ok()?;
        match kind {
            Kind::Noop if first == FEATURES_MAGIC => Self::features(r).ok().map(Self::Features),
            Kind::PutReq => Some(Self::Slot(first)),
            Kind::GetReq | Kind::PutAck if first & STAYS_OPEN != 0 => Some(Self::StaysOpen),
            _ => None,
        }
    }

    fn features(r: &mut Reader<'_>) -> Result<Features, Malformed> {
        let (bits, serial, heard) = (r.u32()?, r.u32()?, r.u32()?);
        let lent = Slots { count: r.u32()?, size: r.u32()?, key: r.u32()?, address: r.u64()? };
        Ok(Features { bits, serial, heard, lent })
    }

    pub(super) fn emit(&self, writer: &mut Writer<'_>) {
        match *self {
            Self::Features(Features { bits, serial, heard, lent }) => {
                for word in [FEATURES_MAGIC, bits, serial, heard, lent.count, lent.size, lent.key] {
                    writer.u32(word);
                }
                writer.u64(lent.address);
            }
            Self::Slot(slot) => writer.u32(slot),
            Self::StaysOpen => writer.u32(STAYS_OPEN),
        }
    }
}
