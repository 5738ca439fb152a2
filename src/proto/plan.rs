// SPDX-License-Identifier: GPL-2.0

//! Cuts a transfer into RDMA writes, whatever the shapes of its source and its sink.

use crate::{
    wire::{Fragment, RemoteBuf},
    SgOffset,
};

/// A region costs an invalidate and a register before its one write, so it pays only beyond this.
const WRITES_WITHOUT_MR: usize = 3;

/// Whether a source with these `segments` is worth a region.
pub(crate) fn wants_mr(segments: impl Fn(usize) -> Option<Fragment>, max_sge: u8) -> bool {
    segments(WRITES_WITHOUT_MR.saturating_mul(max_sge.into())).is_some()
}

/// How far a transfer has come.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    source: SgOffset,
    sink: SgOffset,
    remaining: u32,
}

impl Plan {
    pub(crate) fn new(len: u32) -> Self {
        Self { source: SgOffset::default(), sink: SgOffset::default(), remaining: len }
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.remaining == 0
    }

    /// The next write: as much of one sink fragment as `max_sge` runs of the source can fill.
    ///
    /// Returns `None` if either side ends before the transfer does.
    pub(crate) fn next_write(
        &mut self,
        segments: impl Fn(usize) -> Option<Fragment>,
        fragments: impl Fn(usize) -> Option<Fragment>,
        key: u32,
        max_sge: u8,
    ) -> Option<(SgOffset, RemoteBuf)> {
        let target = rest(&mut self.sink, fragments)?;
        let wanted = target.len.min(self.remaining);
        rest(&mut self.source, &segments)?;
        let from = self.source;

        let mut missing = wanted;
        for _ in 0..max_sge {
            if missing == 0 {
                break;
            }
            let taken = rest(&mut self.source, &segments)?.len.min(missing);
            self.source.offset = self.source.offset.checked_add(taken)?;
            missing = missing.checked_sub(taken)?;
        }

        let len = wanted.checked_sub(missing)?;
        self.sink.offset = self.sink.offset.checked_add(len)?;
        self.remaining = self.remaining.checked_sub(len)?;
        Some((from, RemoteBuf { key, fragment: Fragment { address: target.address, len } }))
    }
}

/// Moves `at` past exhausted fragments, and returns what is left of the one it stops in.
fn rest(at: &mut SgOffset, fragments: impl Fn(usize) -> Option<Fragment>) -> Option<Fragment> {
    loop {
        let fragment = fragments(at.index)?;
        let len = fragment.len.saturating_sub(at.offset);
        if len > 0 {
            return Some(Fragment {
                address: fragment.address.wrapping_add(at.offset.into()),
                len,
            });
        }
        *at = SgOffset { index: at.index.checked_add(1)?, offset: 0 };
    }
}
