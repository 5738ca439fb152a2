// SPDX-License-Identifier: GPL-2.0

//! A last-in, first-out list that never allocates.

use core::ops::{Deref, DerefMut};

use crate::{prelude::*, NumaNode};

struct Node<T> {
    value: T,
    next: Option<Linked<T>>,
}

/// A boxed value, with the link by which it can join a [`Stack`].
pub struct Linked<T>(Box<Node<T>>);

impl<T> Linked<T> {
    /// Moves `value` to memory of `node`.
    pub fn new(value: T, node: NumaNode) -> Result<Self> {
        Ok(Self(Box::new_uninit_on(node)?.write(Node { value, next: None })))
    }
}

impl<T> Deref for Linked<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T> DerefMut for Linked<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0.value
    }
}

/// The list.
pub struct Stack<T>(Option<Linked<T>>);

impl<T> Stack<T> {
    /// Adds `item`.
    pub fn push(&mut self, mut item: Linked<T>) {
        item.0.next = self.0.take();
        self.0 = Some(item);
    }

    /// Removes the item that was added last.
    pub fn pop(&mut self) -> Option<Linked<T>> {
        let mut item = self.0.take()?;
        self.0 = item.0.next.take();
        Some(item)
    }
}

impl<T> Default for Stack<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Drop for Stack<T> {
    /// Dropping the links would recurse.
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}
