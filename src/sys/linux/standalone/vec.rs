// SPDX-License-Identifier: GPL-2.0

//! A growable array on `kvmalloc`.

use core::{
    marker::PhantomData,
    mem,
    ops::{Deref, DerefMut},
    ptr::NonNull,
};

use super::{AllocError, MIN_ALIGN, NO_NODE};

/// # Invariants
///
/// `start` is from `kvmalloc`, with room for `capacity` elements, or dangles if that is 0. The first
/// `len` of them are valid.
pub struct Vec<T> {
    start: NonNull<T>,
    len: usize,
    capacity: usize,
    _owns: PhantomData<T>,
}

// SAFETY: The array owns its elements, and any thread may free memory.
unsafe impl<T: Send> Send for Vec<T> {}
// SAFETY: A shared array offers only shared elements.
unsafe impl<T: Sync> Sync for Vec<T> {}

/// `node` is a [`NumaNode`](crate::NumaNode)'s number.
pub(crate) fn new_vec<T>(capacity: usize, flags: u32, node: i32) -> Option<Vec<T>> {
    let mut vec = Vec::new();
    (capacity == 0 || vec.grow(capacity, flags, node).is_ok()).then_some(vec)
}

impl<T> Vec<T> {
    #[expect(clippy::new_without_default, reason = "only the interface's array makes one")]
    pub const fn new() -> Self {
        Self { start: NonNull::dangling(), len: 0, capacity: 0, _owns: PhantomData }
    }

    pub fn reserve(&mut self, additional: usize, flags: u32) -> Result<(), AllocError> {
        let needed = self.len.checked_add(additional).ok_or(AllocError)?;
        if needed > self.capacity {
            self.grow(needed.max(self.capacity.saturating_mul(2)), flags, NO_NODE)?;
        }
        Ok(())
    }

    /// `capacity` exceeds the present one.
    fn grow(&mut self, capacity: usize, flags: u32, node: i32) -> Result<(), AllocError> {
        const { assert!(align_of::<T>() <= MIN_ALIGN) };
        // `kvmalloc` warns of anything larger.
        let size = capacity.checked_mul(size_of::<T>()).filter(|size| *size <= i32::MAX as usize);
        // SAFETY: The node is a valid one, or none.
        let start = unsafe { bindings::c_kvmalloc_node(size.ok_or(AllocError)?, flags, node) };
        let start = NonNull::new(start.cast::<T>()).ok_or(AllocError)?;
        // SAFETY: The new block is another, and larger.
        unsafe { start.copy_from_nonoverlapping(self.start, self.len) };
        // The elements have moved, so dropping the old array only frees its block.
        *self = Self { start, len: mem::take(&mut self.len), capacity, _owns: PhantomData };
        Ok(())
    }

    pub fn push_within_capacity(&mut self, value: T) -> Result<(), T> {
        if self.len == self.capacity {
            return Err(value);
        }
        // SAFETY: The place is within the room, and holds no element.
        unsafe { self.start.add(self.len).write(value) };
        self.len = self.len.wrapping_add(1);
        Ok(())
    }

    pub fn pop(&mut self) -> Option<T> {
        self.len = self.len.checked_sub(1)?;
        // SAFETY: The element is valid, and is no longer counted.
        Some(unsafe { self.start.add(self.len).read() })
    }

    pub fn clear(&mut self) {
        self.truncate(0);
    }

    fn truncate(&mut self, len: usize) {
        let Some(tail) = self.get_mut(len..).map(core::ptr::from_mut) else { return };
        self.len = len;
        // SAFETY: Those elements are valid, and are no longer counted.
        unsafe { tail.drop_in_place() };
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&mut T) -> bool) {
        let mut kept = 0;
        for index in 0..self.len {
            if self.get_mut(index).is_some_and(&mut keep) {
                self.swap(kept, index);
                kept = kept.wrapping_add(1);
            }
        }
        self.truncate(kept);
    }

    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.start.as_ptr()
    }
}

impl<T> Deref for Vec<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: By the invariants.
        unsafe { core::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T> DerefMut for Vec<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: By the invariants.
        unsafe { core::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl<T> Drop for Vec<T> {
    fn drop(&mut self) {
        self.clear();
        if self.capacity > 0 {
            // SAFETY: The block is from `kvmalloc`, and is not used again.
            unsafe { bindings::kvfree(self.start.as_ptr().cast()) };
        }
    }
}
