// SPDX-License-Identifier: GPL-2.0

//! The C driver's reading of the wire, by offsets.

use std::fmt;

use proto::wire::{ByteOrder, Endpoint, Fragment};

use crate::raw::{field, kind::*};

const MAGIC: u32 = 0x0be9_1b91;
const HEADER_LEN: usize = 48;

pub(super) const RACE: u8 = 1;
pub(super) const FATAL: u8 = 3;
pub(super) const UNCOMPAT: u8 = 4;
pub(super) const STALE: u8 = 5;
pub(super) const RDMA_FRAGS: u8 = 6;
pub(super) const QUEUE_SIZE: u8 = 7;

/// Each type, its name and its least length.
const KINDS: [(u8, &str, usize); 10] = [
    (CONNREQ, "CONNREQ", 56),
    (CONNACK, "CONNACK", 56),
    (NOOP, "NOOP", 48),
    (IMMEDIATE, "IMMEDIATE", 120),
    (PUT_REQ, "PUT_REQ", 128),
    (PUT_NAK, "PUT_NAK", 60),
    (PUT_ACK, "PUT_ACK", 72),
    (PUT_DONE, "PUT_DONE", 60),
    (GET_REQ, "GET_REQ", 136),
    (GET_DONE, "GET_DONE", 60),
];

fn checksum(message: &[u8], signed_char: bool) -> u32 {
    let mut sum = 0u32;
    for (at, &byte) in message.iter().enumerate() {
        let byte = if (12..16).contains(&at) { 0 } else { byte };
        let extension = if signed_char && byte >= 0x80 { 0xffff_ff00 } else { 0 };
        sum = sum.rotate_left(1).wrapping_add(extension | u32::from(byte));
    }
    sum.max(1)
}

fn put(bytes: &mut [u8], order: ByteOrder, value: u64) {
    bytes.copy_from_slice(&value.to_le_bytes()[..bytes.len()]);
    if order == ByteOrder::Big {
        bytes.reverse();
    }
}

/// Fills in the checksum of a message.
pub(super) fn sign(message: &mut [u8], order: ByteOrder, signed_char: bool) {
    let sum = checksum(message, signed_char);
    put(&mut message[12..16], order, sum.into());
}

pub(crate) fn has_magic_and_version(bytes: &[u8]) -> bool {
    let magics = [MAGIC.to_le_bytes(), MAGIC.to_be_bytes()];
    bytes.len() >= 6
        && magics.iter().any(|magic| bytes.starts_with(magic))
        && matches!(field(bytes, 4, 2), 0x11 | 0x12)
}

/// Makes the checks on every received message, and returns it without its padding.
pub(crate) fn check(
    bytes: &[u8],
    signed_char: bool,
    fragments: u16,
) -> Result<&[u8], &'static str> {
    if bytes.len() < HEADER_LEN || !has_magic_and_version(bytes) {
        return Err("its header is short or unknown");
    }
    let &(.., least) = KINDS.iter().find(|kind| kind.0 == bytes[6]).ok_or("its type is unknown")?;
    let message = bytes.get(..field(bytes, 8, 4) as usize).filter(|message| message.len() >= least);
    let message = message.ok_or("its length is wrong")?;
    let sum = field(message, 12, 4) as u32;
    if sum != 0 && sum != checksum(message, signed_char) {
        return Err("its checksum is wrong");
    }
    if field(message, 16, 8) == u64::MAX {
        return Err("it has no source");
    }
    if matches!(message[6], PUT_ACK | GET_REQ) {
        let count = field(message, least - 4, 4) as usize;
        if !(1..=fragments.into()).contains(&count) || least + 12 * count > message.len() {
            return Err("its descriptor is wrong");
        }
    }
    Ok(message)
}

/// Whether a checked message goes from `source` to `target`.
pub(crate) fn is_between(message: &[u8], source: Endpoint, target: Endpoint) -> bool {
    [16, 24, 32, 40].map(|at| field(message, at, 8))
        == [source.nid.0, source.incarnation, target.nid.0, target.incarnation]
}

/// The key and the fragments of a checked message, if it has a descriptor.
pub(crate) fn descriptor(message: &[u8]) -> Option<(u32, Vec<Fragment>)> {
    let at = match message[6] {
        PUT_ACK => 64,
        GET_REQ => 128,
        _ => return None,
    };
    let fragment = |index| {
        let at = at + 8 + 12 * index;
        Fragment { len: field(message, at, 4) as u32, address: field(message, at + 4, 8) }
    };
    let count = field(message, at + 4, 4) as usize;
    Some((field(message, at, 4) as u32, (0..count).map(fragment).collect()))
}

/// What follows the body of a checked message.
pub(crate) fn trailer(message: &[u8]) -> &[u8] {
    let least = KINDS.iter().find(|kind| kind.0 == message[6]).map_or(0, |kind| kind.2);
    let fragments = descriptor(message).map_or(0, |(_, fragments)| fragments.len());
    &message[if message[6] == IMMEDIATE { message.len() } else { least + 12 * fragments }..]
}

/// The private data of a reject.
pub(super) struct Reject {
    pub(super) version: u16,
    pub(super) why: u8,
    pub(super) incarnation: u64,
    pub(super) depth: u16,
    pub(super) fragments: u16,
}

impl Reject {
    pub(super) fn read(data: &[u8]) -> Option<Self> {
        has_magic_and_version(data).then(|| Self {
            version: field(data, 4, 2) as u16,
            why: data[6],
            incarnation: field(data, 8, 8),
            depth: field(data, 16, 2) as u16,
            fragments: field(data, 18, 2) as u16,
        })
    }

    pub(super) fn write(&self, order: ByteOrder) -> [u8; 24] {
        let mut data = [0; 24];
        for (place, value) in [
            (0..4, MAGIC.into()),
            (4..6, self.version.into()),
            (6..7, self.why.into()),
            (8..16, self.incarnation),
            (16..18, self.depth.into()),
            (18..20, self.fragments.into()),
            (20..24, 4096),
        ] {
            put(&mut data[place], order, value);
        }
        data
    }
}

/// A message in a few words, for the trace.
pub(crate) struct Summary<'a>(pub(crate) &'a [u8]);

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = self.0;
        let known = |(kind, _, least): &&(u8, _, usize)| bytes.len() >= *least && bytes[6] == *kind;
        let Some(&(kind, name, _)) = KINDS.iter().find(known) else {
            return write!(f, "{} bytes of nonsense", bytes.len());
        };
        write!(f, "{name} ")?;
        match kind {
            IMMEDIATE | PUT_REQ | GET_REQ => {
                write!(f, "for {} ", u32::from_le_bytes(bytes[80..84].try_into().unwrap()))?;
            }
            PUT_NAK | PUT_DONE | GET_DONE => write!(f, "status {} ", field(bytes, 56, 4) as i32)?,
            _ => {}
        }
        write!(f, "({} bytes, {} credits)", bytes.len(), bytes[7])
    }
}
