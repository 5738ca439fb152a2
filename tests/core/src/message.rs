// SPDX-License-Identifier: GPL-2.0

//! LNet messages whose every byte can be checked.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::LazyLock,
};

use proto::{wire::Header, Role, TransferKind};

use crate::{report::require, Rng};

/// The longest LNet payload.
pub const MIB: u32 = 1 << 20;
/// What a sink holds until it is written.
pub(crate) const BLANK: u8 = 0xee;
const DROP: u32 = u32::MAX;

/// Names a job on both of its ends, and chooses its payload.
pub type Tag = u32;

/// Payloads are cut from this, which makes them as cheap as a copy.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let (mut rng, mut noise) = (Rng(0), Vec::new());
    while noise.len() < (MIB + PAYLOADS) as usize {
        noise.extend_from_slice(&rng.bits().to_le_bytes());
    }
    noise
});
/// How many different payloads there are. A prime, so that different nodes' tags rarely share one.
const PAYLOADS: u32 = 65_521;

pub(crate) fn payload(tag: Tag, len: u32) -> &'static [u8] {
    &NOISE[(tag % PAYLOADS * 7919 % PAYLOADS) as usize..][..len as usize]
}

/// The first `len` bytes of the payload of `tag`. No two stretches are alike.
pub fn pattern(tag: Tag, len: u32) -> Vec<u8> {
    payload(tag, len).to_vec()
}

/// How a buffer lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// In adjacent pages, which a device may merge.
    Contiguous,
    /// In scattered pages, starting this far into the first.
    Pages(u32),
    /// In pieces of this size, each starting a page. Unless they are whole pages, that leaves gaps.
    Gaps(u32),
}

/// One exchange. The LNet header tells the receiver how to answer it.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    /// How it goes.
    pub kind: TransferKind,
    /// The size of the sender's buffer.
    pub len: u32,
    /// The size of the receiver's buffer, or none if nothing matches.
    pub matched: Option<u32>,
}

impl Job {
    /// A job that the receiver matches in full.
    pub fn new(kind: TransferKind, len: u32) -> Self {
        Self { kind, len, matched: Some(len) }
    }

    /// An IMMEDIATE.
    pub fn immediate(len: u32) -> Self {
        Self::new(TransferKind::Immediate, len)
    }

    /// A PUT by RDMA.
    pub fn put(len: u32) -> Self {
        Self::new(TransferKind::Put, len)
    }

    /// A GET by RDMA.
    pub fn get(len: u32) -> Self {
        Self::new(TransferKind::Get, len)
    }

    /// The same job with another buffer at the receiver.
    pub fn matching(self, matched: Option<u32>) -> Self {
        Self { matched, ..self }
    }

    /// Its LNet header.
    pub fn header(&self, tag: Tag) -> Header {
        let (operation, len) = if self.kind == TransferKind::Get { (2, 0) } else { (1, self.len) };
        let mut bytes = [0; Header::LEN];
        for (at, word) in
            [(24, operation), (28, len), (32, tag), (36, self.matched.unwrap_or(DROP))]
        {
            bytes[at..at + 4].copy_from_slice(&word.to_le_bytes());
        }
        Header(bytes)
    }

    /// The tag and the size of the receiver's buffer, as `header` gives them.
    pub(crate) fn read(header: &Header) -> (Tag, Option<u32>) {
        let word = |at: usize| u32::from_le_bytes(header.0[at..at + 4].try_into().unwrap());
        (word(32), Some(word(36)).filter(|len| *len != DROP))
    }
}

/// A message's memory, which a device can go on pointing at.
pub(crate) struct Pages {
    pub(crate) bytes: RefCell<Vec<u8>>,
    pub(crate) mapped: Cell<bool>,
    pub(crate) finalized: Cell<bool>,
    /// Each region that lets a peer write to them holds a clone.
    pub(crate) openings: Rc<()>,
}

impl Pages {
    /// A write by the device.
    pub(crate) fn write(&self, at: usize, bytes: &[u8]) {
        require!(!self.finalized.get(), "a write landed after its message was finalized");
        require!(self.mapped.get(), "a write landed in pages that are not mapped");
        self.bytes.borrow_mut()[at..at + bytes.len()].copy_from_slice(bytes);
    }
}

/// A buffer that the host has lent to a driver.
pub struct Message {
    pub(crate) tag: Tag,
    pub(crate) header: Header,
    pub(crate) role: Role,
    pub(crate) layout: Layout,
    pub(crate) pages: Rc<Pages>,
    /// Whether the peer started its job.
    pub(crate) incoming: bool,
}

impl Message {
    fn new(tag: Tag, header: Header, role: Role, len: u32, layout: Layout) -> Self {
        let bytes = match role {
            Role::Source => pattern(tag, len),
            Role::Sink => vec![BLANK; len as usize],
        };
        let pages = Pages {
            bytes: RefCell::new(bytes),
            mapped: Cell::new(false),
            finalized: Cell::new(false),
            openings: Rc::new(()),
        };
        Self { tag, header, role, layout, pages: Rc::new(pages), incoming: false }
    }

    /// The sender's buffer for `job`.
    pub fn request(tag: Tag, job: Job, layout: Layout) -> Self {
        let role = if job.kind == TransferKind::Get { Role::Sink } else { Role::Source };
        Self::new(tag, job.header(tag), role, job.len, layout)
    }

    /// The receiver's buffer for a job that came by `kind`.
    pub(crate) fn answer(tag: Tag, kind: TransferKind, len: u32, layout: Layout) -> Self {
        let role = if kind == TransferKind::Get { Role::Source } else { Role::Sink };
        Self { incoming: true, ..Self::new(tag, Header([0; Header::LEN]), role, len, layout) }
    }

    /// Whole pages, to receive in place of a sink with gaps.
    pub(crate) fn bounce(len: u32) -> Self {
        Self::new(0, Header([0; Header::LEN]), Role::Sink, len, Layout::Pages(0))
    }

    pub(crate) fn len(&self) -> u32 {
        self.pages.bytes.borrow().len() as u32
    }
}
