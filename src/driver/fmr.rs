// SPDX-License-Identifier: GPL-2.0

//! The FMR pool of one CPT, behind its lock.

use proto::{DirtyMrs, FmrPolicy};
use sys::{new_mutex, prelude::*, AtomicFlag, Linked, Mutex};

use crate::{heap::NoWait, verbs::Mr};

pub(crate) struct FmrPool<M> {
    /// Nobody sleeps under this lock, or takes another.
    dirty: Mutex<DirtyMrs<Linked<M>, NoWait>>,
    /// Lets every connection look for work without taking the lock.
    due: AtomicFlag,
}

impl<M: Mr> FmrPool<M> {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self { dirty: new_mutex!(DirtyMrs::default())?, due: AtomicFlag::new(false) })
    }

    fn with<R>(&self, change: impl FnOnce(&mut DirtyMrs<Linked<M>, NoWait>) -> R) -> R {
        let mut dirty = self.dirty.lock();
        let result = change(&mut dirty);
        self.due.store(dirty.is_due());
        result
    }

    /// Returns whether that started a flush, or the MR if there is no memory to note it in.
    pub(crate) fn keep(&self, mr: Linked<M>, policy: &FmrPolicy) -> Result<bool, Linked<M>> {
        let fingerprint = mr.fingerprint();
        self.with(|dirty| dirty.keep(mr, fingerprint, policy))
    }

    pub(crate) fn find(&self, fingerprint: u64) -> Option<Linked<M>> {
        self.with(|dirty| dirty.find(fingerprint))
    }

    pub(crate) fn evict(&self, policy: &FmrPolicy) -> Option<Linked<M>> {
        self.with(|dirty| dirty.evict(policy))
    }

    /// Returns whether that started a flush.
    pub(crate) fn flush(&self) -> bool {
        self.with(DirtyMrs::flush)
    }

    pub(crate) fn count(&self) -> usize {
        self.dirty.lock().count()
    }

    pub(crate) fn is_due(&self) -> bool {
        self.due.load()
    }

    pub(crate) fn take_due(&self) -> Option<Linked<M>> {
        self.is_due().then(|| self.with(DirtyMrs::take_due)).flatten()
    }
}
