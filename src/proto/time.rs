// SPDX-License-Identifier: GPL-2.0

//! Time as the caller reports it.

use core::fmt;

/// A point on a monotonic clock, in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(pub u64);

impl Instant {
    /// Earlier than any reading of the clock.
    pub const AT_ONCE: Self = Self(0);
    /// Later than any reading of the clock.
    pub const NEVER: Self = Self(u64::MAX);

    /// The instant that is `delay` later.
    #[inline]
    pub fn after(self, delay: Seconds) -> Self {
        Self(self.0.saturating_add(u64::from(delay.0).saturating_mul(1000)))
    }

    /// The instant that is `millis` later. The caller's clock may well be coarser.
    #[inline]
    pub(crate) fn after_millis(self, millis: u64) -> Self {
        Self(self.0.saturating_add(millis))
    }

    /// Milliseconds since `earlier`, or 0 if that is in fact later.
    #[inline]
    pub fn millis_since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    /// Whole seconds since `earlier`.
    pub fn since(self, earlier: Self) -> Seconds {
        Seconds(u32::try_from(self.millis_since(earlier) / 1000).unwrap_or(u32::MAX))
    }
}

/// A duration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seconds(pub u32);

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} s", self.0)
    }
}
