// SPDX-License-Identifier: GPL-2.0

//! Cuts a transfer into RDMA writes, whatever the shapes of its source and its sink.

use crate::{
    wire::{Fragment, Window},
    Position,
};

/// A region costs an invalidate and a register before its one write, so it pays only beyond this.
const WRITES_WITHOUT_REGION: usize = 3;

/// Whether a source with these `runs` is worth a region.
pub(crate) fn wants_region(runs: impl Fn(usize) -> Option<Fragment>, gather: u8) -> bool {
    runs(WRITES_WITHOUT_REGION.saturating_mul(gather.into())).is_some()
}

/// How far a transfer has come.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    source: Position,
    sink: Position,
    remaining: u32,
}

impl Plan {
    pub(crate) fn new(len: u32) -> Self {
        Self { source: Position::default(), sink: Position::default(), remaining: len }
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.remaining == 0
    }

    /// The next write: as much of one sink fragment as `gather` runs of the source can fill.
    ///
    /// Returns `None` if either side ends before the transfer does.
    pub(crate) fn next_write(
        &mut self,
        runs: impl Fn(usize) -> Option<Fragment>,
        fragments: impl Fn(usize) -> Option<Fragment>,
        key: u32,
        gather: u8,
    ) -> Option<(Position, Window)> {
        let target = rest(&mut self.sink, fragments)?;
        let wanted = target.len.min(self.remaining);
        rest(&mut self.source, &runs)?;
        let from = self.source;

        let mut missing = wanted;
        for _ in 0..gather {
            if missing == 0 {
                break;
            }
            let taken = rest(&mut self.source, &runs)?.len.min(missing);
            self.source.offset = self.source.offset.checked_add(taken)?;
            missing = missing.checked_sub(taken)?;
        }

        let len = wanted.checked_sub(missing)?;
        self.sink.offset = self.sink.offset.checked_add(len)?;
        self.remaining = self.remaining.checked_sub(len)?;
        Some((from, Window { key, fragment: Fragment { address: target.address, len } }))
    }
}

/// Moves `at` past exhausted fragments, and returns what is left of the one it stops in.
fn rest(at: &mut Position, fragments: impl Fn(usize) -> Option<Fragment>) -> Option<Fragment> {
    loop {
        let fragment = fragments(at.index)?;
        let len = fragment.len.saturating_sub(at.offset);
        if len > 0 {
            return Some(Fragment {
                address: fragment.address.wrapping_add(at.offset.into()),
                len,
            });
        }
        *at = Position { index: at.index.checked_add(1)?, offset: 0 };
    }
}
