// SPDX-License-Identifier: GPL-2.0

//! The generator's operations, as its headers describe them.

use proto::{
    wire::{Header, Operation},
    Nid,
};

pub(crate) const MIB: u32 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Job {
    pub(crate) id: u64,
    pub(crate) len: u32,
    /// In an acknowledgement: the receiver found wrong bytes.
    pub(crate) corrupt: bool,
}

impl Job {
    pub(crate) fn new(id: u64, len: u32) -> Self {
        Self { id, len, corrupt: false }
    }

    /// The operation and the job of an IMMEDIATE, PUT_REQ or GET_REQ.
    pub(crate) fn of(message: &[u8]) -> (Operation, Self) {
        let header = Header(message[48..120].try_into().unwrap());
        let detail = header.detail();
        let job = Self {
            id: u64::from_le_bytes(detail[..8].try_into().unwrap()),
            len: u32::from_le_bytes(detail[8..12].try_into().unwrap()),
            corrupt: detail[15] != 0,
        };
        (header.operation().expect("an unknown operation"), job)
    }

    pub(crate) fn header(&self, operation: Operation) -> Header {
        let mut detail = [0; Header::DETAIL_LEN];
        detail[..8].copy_from_slice(&self.id.to_le_bytes());
        detail[8..12].copy_from_slice(&self.len.to_le_bytes());
        detail[15] = self.corrupt.into();
        let payload = if operation == Operation::Put { self.len } else { 0 };
        Header::new(Nid(0), Nid(0), operation, payload, &detail)
    }

    pub(crate) fn bytes(&self) -> Vec<u8> {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let mut word = self.id.wrapping_add(1).wrapping_mul(ODD).rotate_left(29);
        let mut bytes = vec![0; self.len.next_multiple_of(8) as usize];
        for chunk in bytes.chunks_exact_mut(8) {
            word = word.wrapping_add(ODD);
            chunk.copy_from_slice(&word.to_le_bytes());
        }
        bytes.truncate(self.len as usize);
        bytes
    }
}
