// SPDX-License-Identifier: GPL-2.0

//! Shared ownership with an owner who waits for the others.

use core::ops::Deref;

use crate::{prelude::*, Completion};

struct Shared<T> {
    value: T,
    // After `value`, so that the lender hears only once it has been dropped.
    _returned: Signal,
}

struct Signal(Arc<Completion>);

impl Drop for Signal {
    fn drop(&mut self) {
        self.0.complete_all();
    }
}

struct Wait(Arc<Completion>);

impl Drop for Wait {
    fn drop(&mut self) {
        self.0.wait();
    }
}

/// A counted reference to a [`Owner`]'s value.
pub struct Ref<T>(Arc<Shared<T>>);

impl<T> Clone for Ref<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Ref<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.value
    }
}

/// Lends a value. Dropping this sleeps until every [`Ref`], and the value, have been dropped.
pub struct Owner<T> {
    owner: Ref<T>,
    _wait: Wait,
}

impl<T> Owner<T> {
    /// Moves `value` to the heap.
    pub fn new(value: T) -> Result<Self> {
        let done = Arc::new(Completion::new()?)?;
        let shared = Arc::new(Shared { value, _returned: Signal(done.clone()) })?;
        Ok(Self { owner: Ref(shared), _wait: Wait(done) })
    }
}

impl<T> Deref for Owner<T> {
    type Target = Ref<T>;

    fn deref(&self) -> &Ref<T> {
        &self.owner
    }
}
