// SPDX-License-Identifier: GPL-2.0

//! The FMR pool's policy: a source's region stays registered after use, is found again by its page
//! list, and is invalidated with many others in one batch.
//!
//! Only sources come here. Their regions allow no remote access, and an idle one holds neither
//! pages nor a DMA mapping, so nothing is exposed meanwhile.

use crate::{options::LndTunables, storage::Queue, Storage};

/// The `fmr_` tunables, for one CPU partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FmrPolicy {
    /// With this many dirty regions, the oldest is reused instead of making another.
    pub size: u32,
    /// This many dirty regions start a flush.
    pub flush_trigger: u32,
    /// Whether a dirty region can be found again.
    pub caches: bool,
}

impl FmrPolicy {
    /// Shares the tunables out among `cpts`, with C's lower limits.
    pub fn new(lnd: &LndTunables, cpts: u32) -> Self {
        let share = |total: u32| total.checked_div(cpts).unwrap_or(total);
        Self {
            size: share(lnd.fmr_pool_size).max(256),
            flush_trigger: share(lnd.fmr_flush_trigger).max(192),
            caches: lnd.fmr_cache != 0,
        }
    }
}

struct Entry<R> {
    mr: R,
    /// A hash of its page list, if it may be found by that.
    fingerprint: Option<u64>,
}

/// Idle regions that are still registered, oldest first.
pub struct DirtyMrs<R, S: Storage> {
    entries: Queue<Entry<R>, S>,
    /// How many of the oldest are being flushed.
    due: usize,
}

impl<R, S: Storage> Default for DirtyMrs<R, S> {
    fn default() -> Self {
        Self { entries: Queue::default(), due: 0 }
    }
}

impl<R, S: Storage> DirtyMrs<R, S> {
    /// How many there are.
    pub fn count(&self) -> usize {
        self.entries.len()
    }

    fn undue(&self) -> usize {
        self.entries.len().saturating_sub(self.due)
    }

    /// Keeps a region whose registration and writes have completed, or hands it back if there is no
    /// memory. Returns whether that started a flush.
    pub fn keep(&mut self, mr: R, fingerprint: u64, policy: &FmrPolicy) -> Result<bool, R> {
        if let Some(Ok(larger)) =
            self.entries.next_capacity().map(|it| Queue::with_capacity(it, S::Node::default()))
        {
            self.entries.grow(larger);
        }
        let entry = Entry { mr, fingerprint: policy.caches.then_some(fingerprint) };
        self.entries.push(entry).map_err(|entry| entry.mr)?;
        Ok(self.undue() >= policy.flush_trigger as usize && self.flush())
    }

    /// Takes the region that was kept with this fingerprint, unless it is being flushed.
    pub fn find(&mut self, fingerprint: u64) -> Option<R> {
        let matches = |entry: &Entry<R>| entry.fingerprint == Some(fingerprint);
        let index = self.entries.iter().skip(self.due).position(matches)?;
        self.entries.remove(index.saturating_add(self.due)).map(|entry| entry.mr)
    }

    /// Takes the oldest region, if the pool may not grow.
    pub fn evict(&mut self, policy: &FmrPolicy) -> Option<R> {
        (self.entries.len() >= policy.size as usize).then(|| self.take_oldest()).flatten()
    }

    /// Makes every region due for invalidation. Returns whether any was not already.
    pub fn flush(&mut self) -> bool {
        let started = self.undue() > 0;
        self.due = self.entries.len();
        started
    }

    /// Whether a flush is under way.
    pub fn is_due(&self) -> bool {
        self.due > 0
    }

    /// Takes the next region to invalidate.
    pub fn take_due(&mut self) -> Option<R> {
        self.is_due().then(|| self.take_oldest()).flatten()
    }

    fn take_oldest(&mut self) -> Option<R> {
        self.due = self.due.saturating_sub(1);
        self.entries.pop().map(|entry| entry.mr)
    }
}
