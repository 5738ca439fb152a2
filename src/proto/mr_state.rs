// SPDX-License-Identifier: GPL-2.0

//! The life of a memory region's key.
//!
//! One rule suits every provider: register only a free region; invalidate only a valid one, by its
//! exact key; step the key at each registration. A region whose state is unknown has no `MrState`, and
//! is destroyed. The one exception is a sink that the peer may have invalidated, which is
//! invalidated again.

/// What the device knows of a region, once everything posted has run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MrState {
    /// Not registered: new, or invalidated under this key.
    Free(u32),
    /// Registered under this key.
    Valid(u32),
}

impl MrState {
    /// The key that must be invalidated before the region is registered again.
    pub(crate) fn valid(self) -> Option<u32> {
        match self {
            Self::Free(_) => None,
            Self::Valid(key) => Some(key),
        }
    }

    /// The key of the next registration. Only the low byte is ours to change.
    pub fn next(self) -> u32 {
        let (Self::Free(key) | Self::Valid(key)) = self;
        (key & !0xff) | (key.wrapping_add(1) & 0xff)
    }
}
