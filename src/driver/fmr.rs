// SPDX-License-Identifier: GPL-2.0

//! The FMR pool of one CPU partition, behind its lock.

use proto::{DirtyMrs, FmrPolicy};
use sys::{new_mutex, prelude::*, AtomicFlag, Mutex};

use super::heap::Heap;
use crate::{os::counters::Counter, rdma::Region};

pub(super) struct FmrPool {
    dirty: Mutex<DirtyMrs<Region, Heap>>,
    /// Lets every connection look for work without taking the lock.
    due: AtomicFlag,
}

impl FmrPool {
    pub(super) fn new() -> Result<Self> {
        Ok(Self { dirty: new_mutex!(DirtyMrs::default())?, due: AtomicFlag::new(false) })
    }

    fn with<R>(&self, change: impl FnOnce(&mut DirtyMrs<Region, Heap>) -> R) -> R {
        let mut dirty = self.dirty.lock();
        let result = change(&mut dirty);
        self.due.store(dirty.is_due());
        result
    }

    /// Without memory to note it in, the region is destroyed.
    pub(super) fn keep(&self, region: Region, policy: &FmrPolicy) {
        let fingerprint = region.fingerprint();
        let flushed = self.with(|dirty| dirty.keep(region, fingerprint, policy));
        Counter::Flushes.add(flushed.unwrap_or(false).into());
    }

    pub(super) fn find(&self, fingerprint: u64) -> Option<Region> {
        self.with(|dirty| dirty.find(fingerprint))
    }

    pub(super) fn evict(&self, policy: &FmrPolicy) -> Option<Region> {
        self.with(|dirty| dirty.evict(policy))
    }

    pub(super) fn flush(&self) {
        Counter::Flushes.add(self.with(DirtyMrs::flush).into());
    }

    pub(super) fn count(&self) -> usize {
        self.dirty.lock().count()
    }

    pub(super) fn is_due(&self) -> bool {
        self.due.load()
    }

    pub(super) fn take_due(&self) -> Option<Region> {
        self.is_due().then(|| self.with(DirtyMrs::take_due)).flatten()
    }
}
