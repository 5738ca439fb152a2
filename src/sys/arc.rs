// SPDX-License-Identifier: GPL-2.0

//! A reference-counted value.

use core::ops::Deref;

use crate::{backend, prelude::*};

/// A counted reference. Cloning one is usable in any context; dropping the last frees the value.
pub struct Arc<T>(backend::Arc<T>);

impl<T> Arc<T> {
    /// Moves `value` to the heap.
    pub fn new(value: T) -> Result<Self> {
        Self::new_with(|| value)
    }

    /// Allocates first, so that a failure leaves no value to drop.
    pub fn new_with(make: impl FnOnce() -> T) -> Result<Self> {
        backend::new_arc(make).map(Self).ok_or(ENOMEM)
    }

    /// Whether both refer to one value.
    pub fn ptr_eq(this: &Self, other: &Self) -> bool {
        core::ptr::eq(Self::as_ptr(this), Self::as_ptr(other))
    }

    /// The value's address.
    pub fn as_ptr(this: &Self) -> *const T {
        backend::Arc::as_ptr(&this.0)
    }

    /// Passes this reference's count to a pointer.
    pub fn into_raw(this: Self) -> *const T {
        backend::Arc::into_raw(this.0)
    }

    /// Takes a count back.
    ///
    /// # Safety
    ///
    /// `raw` must be from [`Self::into_raw`] or [`Self::as_ptr`]. Unless the result is forgotten,
    /// the caller must own a count, and give it up.
    pub unsafe fn from_raw(raw: *const T) -> Self {
        // SAFETY: The pointer is to the value of one of the back end's, as the caller guarantees.
        Self(unsafe { backend::Arc::from_raw(raw) })
    }
}

impl<T> Clone for Arc<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Arc<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}
