// SPDX-License-Identifier: GPL-2.0

//! Atomics in the kernel's memory model. They are usable in any context.

use core::cell::UnsafeCell;

/// An `atomic64_t`.
pub struct AtomicU64(UnsafeCell<u64>);

// SAFETY: Every access is atomic.
unsafe impl Sync for AtomicU64 {}

impl AtomicU64 {
    /// One that holds `value`.
    pub const fn new(value: u64) -> Self {
        Self(UnsafeCell::new(value))
    }

    #[inline]
    fn as_raw(&self) -> *mut bindings::atomic64_t {
        self.0.get().cast()
    }

    /// With acquire ordering.
    #[inline]
    pub fn load(&self) -> u64 {
        // SAFETY: The pointer is to an aligned word that is only used atomically.
        unsafe { bindings::c_atomic64_read_acquire(self.as_raw()) }
    }

    /// With release ordering.
    #[inline]
    pub fn store(&self, value: u64) {
        // SAFETY: As for `load`.
        unsafe { bindings::c_atomic64_set_release(self.as_raw(), value) }
    }

    /// Returns the old value. Fully ordered.
    #[inline]
    pub fn swap(&self, value: u64) -> u64 {
        // SAFETY: As for `load`.
        unsafe { bindings::c_atomic64_xchg(self.as_raw(), value) }
    }

    /// Stores `new` if the value is `old`, and says whether it was. Fully ordered if so.
    #[inline]
    pub fn replace_if(&self, old: u64, new: u64) -> bool {
        // SAFETY: As for `load`.
        unsafe { bindings::c_atomic64_cmpxchg(self.as_raw(), old, new) == old }
    }

    /// Adds 1, wrapping, and returns the old value. Fully ordered.
    #[inline]
    pub fn fetch_increment(&self) -> u64 {
        // SAFETY: As for `load`.
        unsafe { bindings::c_atomic64_fetch_inc(self.as_raw()) }
    }
}

/// A boolean, ordered as an [`AtomicU64`] is.
pub struct AtomicFlag(AtomicU64);

impl AtomicFlag {
    /// One that holds `value`.
    pub const fn new(value: bool) -> Self {
        Self(AtomicU64::new(value as u64))
    }

    /// See [`AtomicU64::load`].
    #[inline]
    pub fn load(&self) -> bool {
        self.0.load() != 0
    }

    /// See [`AtomicU64::store`].
    #[inline]
    pub fn store(&self, value: bool) {
        self.0.store(value.into());
    }

    /// See [`AtomicU64::swap`].
    #[inline]
    pub fn swap(&self, value: bool) -> bool {
        self.0.swap(value.into()) != 0
    }
}
