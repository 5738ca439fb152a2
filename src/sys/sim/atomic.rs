// SPDX-License-Identifier: GPL-2.0

//! Atomics. One task runs at a time, so no ordering is needed.

use std::sync::atomic::{self, Ordering::Relaxed};

pub struct AtomicU64(atomic::AtomicU64);

impl AtomicU64 {
    pub const fn new(value: u64) -> Self {
        Self(atomic::AtomicU64::new(value))
    }

    pub fn load(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn store(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    pub fn swap(&self, value: u64) -> u64 {
        self.0.swap(value, Relaxed)
    }

    pub fn replace_if(&self, old: u64, new: u64) -> bool {
        self.0.compare_exchange(old, new, Relaxed, Relaxed).is_ok()
    }

    pub fn fetch_increment(&self) -> u64 {
        self.0.fetch_add(1, Relaxed)
    }
}

pub struct AtomicFlag(atomic::AtomicBool);

impl AtomicFlag {
    pub const fn new(value: bool) -> Self {
        Self(atomic::AtomicBool::new(value))
    }

    pub fn load(&self) -> bool {
        self.0.load(Relaxed)
    }

    pub fn store(&self, value: bool) {
        self.0.store(value, Relaxed);
    }

    pub fn swap(&self, value: bool) -> bool {
        self.0.swap(value, Relaxed)
    }
}
