// SPDX-License-Identifier: GPL-2.0

//! A box on `kmalloc`.

use core::{
    marker::PhantomData,
    mem::{ManuallyDrop, MaybeUninit},
    ops::{Deref, DerefMut},
    ptr::NonNull,
};

use super::{GFP_KERNEL, MIN_ALIGN};

/// # Invariants
///
/// The pointer is from `kmalloc`, and is the only one to a valid `T`. For a size of 0 it is
/// `ZERO_SIZE_PTR`, which is aligned and which `kfree` accepts.
pub struct Box<T: ?Sized>(NonNull<T>, PhantomData<T>);

// SAFETY: The box owns its value, and any thread may free memory.
unsafe impl<T: ?Sized + Send> Send for Box<T> {}
// SAFETY: A shared box offers only a shared value.
unsafe impl<T: ?Sized + Sync> Sync for Box<T> {}

impl<T: ?Sized> Unpin for Box<T> {}

/// `node` is a [`NumaNode`](crate::NumaNode)'s number.
pub(crate) fn new_box<T>(node: i32) -> Option<Box<MaybeUninit<T>>> {
    const { assert!(align_of::<T>() <= MIN_ALIGN) };
    // SAFETY: The node is a valid one, or none.
    let raw = unsafe { bindings::c_kmalloc_node(size_of::<T>(), GFP_KERNEL, node) };
    Some(Box(NonNull::new(raw.cast())?, PhantomData))
}

impl<T: ?Sized> Box<T> {
    pub fn into_raw(this: Self) -> *mut T {
        ManuallyDrop::new(this).0.as_ptr()
    }

    /// # Safety
    ///
    /// The invariant must hold for `raw`.
    pub unsafe fn from_raw(raw: *mut T) -> Self {
        // SAFETY: A pointer to a valid value is not null.
        Self(unsafe { NonNull::new_unchecked(raw) }, PhantomData)
    }
}

impl<T: ?Sized> Deref for Box<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: By the invariant.
        unsafe { self.0.as_ref() }
    }
}

impl<T: ?Sized> DerefMut for Box<T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: By the invariant.
        unsafe { self.0.as_mut() }
    }
}

impl<T: ?Sized> Drop for Box<T> {
    fn drop(&mut self) {
        // SAFETY: By the invariant. The pointer is not used again.
        unsafe {
            self.0.drop_in_place();
            bindings::kfree(self.0.as_ptr().cast());
        }
    }
}
