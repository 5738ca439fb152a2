// SPDX-License-Identifier: GPL-2.0

//! The wire format written a second time, so that the codec is not its own judge.

use proto::wire::{ByteOrder, Endpoint, Fragment, Header};

/// The codes of `ibm_type`.
#[expect(missing_docs, reason = "each is named as on the wire")]
pub mod kind {
    pub const CONNREQ: u8 = 0xc0;
    pub const CONNACK: u8 = 0xc1;
    pub const NOOP: u8 = 0xd0;
    pub const IMMEDIATE: u8 = 0xd1;
    pub const PUT_REQ: u8 = 0xd2;
    pub const PUT_NAK: u8 = 0xd3;
    pub const PUT_ACK: u8 = 0xd4;
    pub const PUT_DONE: u8 = 0xd5;
    pub const GET_REQ: u8 = 0xd6;
    pub const GET_DONE: u8 = 0xd7;
}

/// The top 24 bits of an incarnation that invites remote invalidation.
pub const INVITATION: u64 = 0xd1_a75e;

/// Opens the trailer of a NOOP.
pub const FEATURES: u32 = 0x0be9_fea7;

/// Writes one sender's messages.
#[derive(Clone, Copy)]
pub struct Encoder {
    /// Its byte order.
    pub order: ByteOrder,
    /// `ibm_version`.
    pub version: u16,
    /// `ibm_credits`.
    pub credits: u8,
    /// The sender.
    pub source: Endpoint,
    /// The receiver.
    pub target: Endpoint,
}

impl Encoder {
    /// Little-endian, version 2.
    pub fn new(source: Endpoint, target: Endpoint) -> Self {
        Self { order: ByteOrder::Little, version: 0x12, credits: 0, source, target }
    }

    /// Integers, each with its size.
    fn fields(&self, fields: &[(u64, usize)]) -> Vec<u8> {
        let field = |&(value, size): &(u64, usize)| match self.order {
            ByteOrder::Little => value.to_le_bytes()[..size].to_vec(),
            ByteOrder::Big => value.to_be_bytes()[8 - size..].to_vec(),
        };
        fields.iter().flat_map(field).collect()
    }

    /// Any message.
    pub fn message(&self, kind: u8, body: &[&[u8]]) -> Vec<u8> {
        let body = body.concat();
        let head = self.fields(&[
            (0x0be9_1b91, 4),
            (self.version.into(), 2),
            (kind.into(), 1),
            (self.credits.into(), 1),
            (48 + body.len() as u64, 4),
            (0, 4),
            (self.source.nid.0, 8),
            (self.source.incarnation, 8),
            (self.target.nid.0, 8),
            (self.target.incarnation, 8),
        ]);
        [head, body].concat()
    }

    /// A CONNREQ or CONNACK.
    pub fn private_data(&self, kind: u8, depth: u16, fragments: u16, size: u32) -> Vec<u8> {
        let fields = [(depth.into(), 2), (fragments.into(), 2), (size.into(), 4)];
        self.message(kind, &[&self.fields(&fields)])
    }

    /// A PUT_NAK, PUT_DONE or GET_DONE.
    pub fn done(&self, kind: u8, cookie: &[u8], status: i32) -> Vec<u8> {
        self.message(kind, &[cookie, &self.fields(&[((status as u32).into(), 4)])])
    }

    /// An IMMEDIATE or PUT_REQ: an LNet header, then a payload or a cookie.
    pub fn request(&self, kind: u8, header: Header, rest: &[u8]) -> Vec<u8> {
        self.message(kind, &[&header.0, rest])
    }

    /// A word of a trailer.
    pub fn word(&self, value: u32) -> Vec<u8> {
        self.fields(&[(value.into(), 4)])
    }

    /// A NOOP with a trailer: its feature bits, serial, last serial heard, count and size of slots,
    /// and key; and its address.
    pub fn features(&self, words: [u32; 6], address: u64) -> Vec<u8> {
        let words = words.map(|word| self.word(word)).concat();
        self.message(kind::NOOP, &[&self.word(FEATURES), &words, &self.fields(&[(address, 8)])])
    }

    /// A descriptor.
    pub fn descriptor(&self, key: u32, fragments: &[Fragment]) -> Vec<u8> {
        let mut fields = vec![(key.into(), 4), (fragments.len() as u64, 4)];
        fields.extend(fragments.iter().flat_map(|f| [(f.len.into(), 4), (f.address, 8)]));
        self.fields(&fields)
    }
}

/// The integer of `size` bytes at an offset in a message of either byte order.
pub fn field(message: &[u8], at: usize, size: usize) -> u64 {
    let (bytes, shift_in) =
        (message[at..at + size].iter(), |sum, byte: &u8| (sum << 8) | u64::from(*byte));
    if message[0] == 0x0b {
        bytes.fold(0, shift_in)
    } else {
        bytes.rfold(0, shift_in)
    }
}
