// SPDX-License-Identifier: GPL-2.0

//! LNet messages whose every byte can be checked.

use std::{cell::RefCell, rc::Rc};

use proto::{
    wire::{Fragment, Header, Operation},
    Carrier, Nid, Outcome, Role,
};

use crate::Rng;

/// The longest LNet payload.
pub const MIB: u32 = 1 << 20;
const PAGE: u32 = 4096;
/// What a sink holds until it is written.
const BLANK: u8 = 0xee;
const DROP: u32 = u32::MAX;

/// Names a job on both of its ends, and seeds its payload.
pub type Tag = u32;

pub(crate) type Memory = Rc<RefCell<Vec<u8>>>;

/// The first `len` bytes of the payload of `tag`. No two stretches are alike.
pub fn pattern(tag: Tag, len: u32) -> Vec<u8> {
    let mut rng = Rng(tag.into());
    let mut bytes = vec![0; len.next_multiple_of(8) as usize];
    bytes.chunks_exact_mut(8).for_each(|word| word.copy_from_slice(&rng.bits().to_le_bytes()));
    bytes.truncate(len as usize);
    bytes
}

/// How a buffer lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// In one stretch.
    Contiguous,
    /// In scattered pages, starting this far into the first.
    Pages(u32),
    /// In pieces of this size, with gaps that no region can cover.
    Gaps(u32),
}

impl Layout {
    fn runs(self, mut len: u32) -> Vec<Fragment> {
        let (mut offset, piece) = match self {
            Self::Contiguous => (0, len),
            Self::Pages(offset) => (offset, PAGE),
            Self::Gaps(piece) => (0, piece),
        };
        let mut runs = Vec::new();
        while len > 0 {
            let address = ((runs.len() as u64 + 1) << 32) + u64::from(offset);
            let run = Fragment { address, len: len.min(piece - offset) };
            (len, offset) = (len - run.len, 0);
            runs.push(run);
        }
        runs
    }
}

/// One exchange. The LNet header tells the receiver how to answer it.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    /// How it goes.
    pub carrier: Carrier,
    /// The size of the sender's buffer.
    pub len: u32,
    /// The size of the receiver's buffer, or none if nothing matches.
    pub matched: Option<u32>,
}

impl Job {
    /// A job that the receiver matches in full.
    pub fn new(carrier: Carrier, len: u32) -> Self {
        Self { carrier, len, matched: Some(len) }
    }

    /// An IMMEDIATE.
    pub fn immediate(len: u32) -> Self {
        Self::new(Carrier::Immediate, len)
    }

    /// A PUT by RDMA.
    pub fn put(len: u32) -> Self {
        Self::new(Carrier::Put, len)
    }

    /// A GET by RDMA.
    pub fn get(len: u32) -> Self {
        Self::new(Carrier::Get, len)
    }

    /// The same job with another buffer at the receiver.
    pub fn matching(self, matched: Option<u32>) -> Self {
        Self { matched, ..self }
    }

    /// Its LNet header.
    pub fn header(&self, tag: Tag) -> Header {
        let mut detail = [0; Header::DETAIL_LEN];
        detail[..4].copy_from_slice(&tag.to_le_bytes());
        detail[4..8].copy_from_slice(&self.matched.unwrap_or(DROP).to_le_bytes());
        let (operation, len) = match self.carrier {
            Carrier::Get => (Operation::Get, 0),
            _ => (Operation::Put, self.len),
        };
        Header::new(Nid(1), Nid(2), operation, len, &detail)
    }
}

/// A buffer that the host has lent to a connection.
pub struct Message {
    pub(crate) tag: Tag,
    pub(crate) header: Header,
    pub(crate) role: Role,
    pub(crate) memory: Memory,
    pub(crate) layout: Layout,
    pub(crate) runs: Vec<Fragment>,
    pub(crate) mapped: bool,
    pub(crate) region: Option<usize>,
}

impl Message {
    fn new(tag: Tag, header: Header, role: Role, len: u32, layout: Layout) -> Self {
        let memory = Rc::new(RefCell::new(match role {
            Role::Source => pattern(tag, len),
            Role::Sink => vec![BLANK; len as usize],
        }));
        let runs = layout.runs(len);
        Self { tag, header, role, memory, layout, runs, mapped: false, region: None }
    }

    pub(crate) fn request(tag: Tag, job: Job, layout: Layout) -> Self {
        let role = if job.carrier == Carrier::Get { Role::Sink } else { Role::Source };
        Self::new(tag, job.header(tag), role, job.len, layout)
    }

    pub(crate) fn answer(header: Header, carrier: Carrier, layout: Layout) -> Option<Self> {
        let word = |at: usize| u32::from_le_bytes(header.detail()[at..at + 4].try_into().unwrap());
        let role = if carrier == Carrier::Get { Role::Source } else { Role::Sink };
        (word(4) != DROP).then(|| Self::new(word(0), header, role, word(4), layout))
    }

    pub(crate) fn len(&self) -> u32 {
        self.memory.borrow().len() as u32
    }

    /// The one stretch that a region makes of it.
    pub(crate) fn span(&self) -> Fragment {
        Fragment { address: self.runs[0].address, len: self.len() }
    }

    /// Panics unless it is fit to go back to the host with `outcome`.
    pub(crate) fn check(&self, outcome: Outcome) {
        let tag = self.tag;
        assert!(!self.mapped, "message {tag} finished while mapped");
        if let (Role::Sink, Outcome::Done { received }) = (self.role, outcome) {
            let mut expected = pattern(tag, received);
            expected.resize(self.len().max(received) as usize, BLANK);
            assert!(*self.memory.borrow() == expected, "sink {tag} holds the wrong bytes");
        }
    }
}
