// SPDX-License-Identifier: GPL-2.0

//! A counted reference on `refcount_t`, which saturates instead of overflowing.

use core::{cell::UnsafeCell, marker::PhantomData, mem, ops::Deref, ptr::NonNull};

use super::{new_box, Box, NO_NODE};

#[repr(C)]
struct Counted<T> {
    count: UnsafeCell<bindings::refcount_t>,
    value: T,
}

/// # Invariants
///
/// The pointer is a `Box`'s, and this owns one of its counts.
pub struct Arc<T>(NonNull<Counted<T>>, PhantomData<T>);

// SAFETY: The count is atomic. Other threads get to share the value, and the last drops it.
unsafe impl<T: Send + Sync> Send for Arc<T> {}
// SAFETY: A shared one can be cloned, so as for `Send`.
unsafe impl<T: Send + Sync> Sync for Arc<T> {}

impl<T> Unpin for Arc<T> {}

pub fn new_arc<T>(make: impl FnOnce() -> T) -> Option<Arc<T>> {
    let room = new_box::<Counted<T>>(NO_NODE)?;
    let raw = NonNull::new(Box::into_raw(room))?.cast();
    let count = bindings::refcount_t { refs: bindings::atomic_t { counter: 1 } };
    // SAFETY: The room is ours, and is for this type.
    unsafe { raw.write(Counted { count: UnsafeCell::new(count), value: make() }) };
    Some(Arc(raw, PhantomData))
}

impl<T> Arc<T> {
    fn count(&self) -> *mut bindings::refcount_t {
        self.0.as_ptr().cast()
    }

    pub fn as_ptr(this: &Self) -> *const T {
        // SAFETY: Our count keeps the allocation.
        unsafe { &raw const (*this.0.as_ptr()).value }
    }

    pub fn into_raw(this: Self) -> *const T {
        Self::as_ptr(&mem::ManuallyDrop::new(this))
    }

    /// # Safety
    ///
    /// `raw` must be from [`Self::as_ptr`], and must come with a count.
    pub unsafe fn from_raw(raw: *const T) -> Self {
        // SAFETY: `raw` points to that field of a live `Counted<T>`.
        let counted = unsafe {
            NonNull::new_unchecked(raw.cast_mut()).byte_sub(mem::offset_of!(Counted<T>, value))
        };
        Self(counted.cast(), PhantomData)
    }
}

impl<T> Clone for Arc<T> {
    fn clone(&self) -> Self {
        // SAFETY: Our count keeps the allocation, and is not 0.
        unsafe { bindings::c_refcount_inc(self.count()) };
        Self(self.0, PhantomData)
    }
}

impl<T> Deref for Arc<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: Our count keeps the value, and nobody borrows it mutably.
        unsafe { &*Self::as_ptr(self) }
    }
}

impl<T> Drop for Arc<T> {
    fn drop(&mut self) {
        // SAFETY: This gives up our count. Whoever gives up the last owns the box, and is ordered
        // after all the others.
        unsafe {
            if bindings::c_refcount_dec_and_test(self.count()) {
                drop(Box::from_raw(self.0.as_ptr()));
            }
        }
    }
}
