// SPDX-License-Identifier: GPL-2.0

//! A value on the heap.

use core::{
    mem::MaybeUninit,
    ops::{Deref, DerefMut},
};

use crate::{backend, prelude::*, NumaNode};

/// An owned value in physically contiguous memory, which stays in place when the box moves.
pub struct Box<T: ?Sized>(backend::Box<T>);

impl<T> Box<T> {
    /// Moves `value` to the heap.
    pub fn new(value: T) -> Result<Self> {
        Ok(Self::new_uninit()?.write(value))
    }

    /// Makes room for a value, on `node` if that has any.
    pub fn new_uninit_on(node: NumaNode) -> Result<Box<MaybeUninit<T>>> {
        backend::new_box(node.0).map(Box).ok_or(ENOMEM)
    }

    /// Makes room for a value.
    pub fn new_uninit() -> Result<Box<MaybeUninit<T>>> {
        Self::new_uninit_on(NumaNode::default())
    }
}

impl<T> Box<MaybeUninit<T>> {
    /// Fills the room.
    pub fn write(mut self, value: T) -> Box<T> {
        MaybeUninit::write(&mut self, value);
        // SAFETY: It has just been written.
        unsafe { self.assume_init() }
    }

    /// Takes the room for filled.
    ///
    /// # Safety
    ///
    /// It must hold a valid `T`.
    pub unsafe fn assume_init(self) -> Box<T> {
        // SAFETY: The two types have one layout, and the caller vouches for the value.
        unsafe { Box::from_raw(Self::into_raw(self).cast()) }
    }
}

impl<T: ?Sized> Box<T> {
    /// Passes the value's ownership to a pointer.
    pub fn into_raw(this: Self) -> *mut T {
        backend::Box::into_raw(this.0)
    }

    /// Takes the ownership back.
    ///
    /// # Safety
    ///
    /// `raw` must be from [`Self::into_raw`], perhaps unsized since, and must not be used again.
    pub unsafe fn from_raw(raw: *mut T) -> Self {
        // SAFETY: The pointer owns an allocation of the back end's box, as the caller guarantees.
        Self(unsafe { backend::Box::from_raw(raw) })
    }
}

impl<T: ?Sized> Deref for Box<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: ?Sized> DerefMut for Box<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

/// Boxes a value as a trait object, as in `box_dyn!(value => dyn Trait)`. Coercing the box itself
/// would need an unstable feature.
#[macro_export]
macro_rules! box_dyn {
    ($value:expr => $object:ty) => {
        $crate::Box::new($value).map(|boxed| {
            let raw = $crate::Box::into_raw(boxed);
            let raw: *mut $object = raw;
            // SAFETY: The pointer is from `into_raw`, and a coercion can only have unsized it.
            unsafe { $crate::Box::from_raw(raw) }
        })
    };
}
