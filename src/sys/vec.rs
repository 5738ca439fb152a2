// SPDX-License-Identifier: GPL-2.0

//! A growable array.

use core::ops::{Deref, DerefMut};

use crate::{backend, prelude::*, NumaNode};

/// An array on the heap, which need not be physically contiguous. It moves only when it grows.
pub struct Vec<T>(backend::Vec<T>);

impl<T> Vec<T> {
    /// An empty one, with no allocation.
    pub const fn new() -> Self {
        Self(backend::Vec::new())
    }

    /// An empty one with room for exactly `capacity` elements.
    pub fn with_capacity(capacity: usize) -> Result<Self> {
        Self::with_capacity_on(capacity, NumaNode::default())
    }

    /// The same, on `node` if that has the memory.
    pub fn with_capacity_on(capacity: usize, node: NumaNode) -> Result<Self> {
        backend::new_vec(capacity, backend::GFP_KERNEL, node.0).map(Self).ok_or(ENOMEM)
    }

    /// The same, without waiting for memory to be reclaimed.
    pub fn with_capacity_nowait(capacity: usize) -> Result<Self> {
        backend::new_vec(capacity, backend::GFP_NOWAIT, NumaNode::default().0)
            .map(Self)
            .ok_or(ENOMEM)
    }

    /// One of `len` elements, made in order.
    pub fn from_fn(len: usize, element: impl FnMut() -> Result<T>) -> Result<Self> {
        Self::with_capacity(len)?.filled(len, element)
    }

    /// Appends `count` elements, for which there must be room.
    pub fn filled(mut self, count: usize, mut element: impl FnMut() -> Result<T>) -> Result<Self> {
        (0..count).try_for_each(|_| self.push_within_capacity(element()?))?;
        Ok(self)
    }

    /// Makes room for so many more elements.
    pub fn reserve(&mut self, additional: usize) -> Result {
        self.0.reserve(additional, backend::GFP_KERNEL).map_err(|_| ENOMEM)
    }

    /// Appends `value`, or drops it if there is no memory.
    pub fn push(&mut self, value: T) -> Result {
        self.reserve(1)?;
        self.push_within_capacity(value)
    }

    /// Appends `value`, or drops it and fails with `ENOSPC` if there is no room. Never allocates.
    pub fn push_within_capacity(&mut self, value: T) -> Result {
        self.0.push_within_capacity(value).map_err(|_| ENOSPC)
    }

    /// Removes the last element.
    pub fn pop(&mut self) -> Option<T> {
        self.0.pop()
    }

    /// Drops every element, and keeps the room.
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Drops the elements that `keep` does not want, and keeps the order of the rest.
    pub fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        self.0.retain(|element| keep(element));
    }

    /// The start of the room. Unlike a slice's pointer, it stays good across a push that fits.
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.0.as_mut_ptr()
    }
}

impl<T> Default for Vec<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Deref for Vec<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> DerefMut for Vec<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}
