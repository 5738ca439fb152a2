// SPDX-License-Identifier: GPL-2.0

//! Shared ownership with an owner who waits for the others.

use core::ops::Deref;

use crate::{prelude::*, Completion};

struct Shared<T> {
    value: T,
    // After `value`, so that the owner hears only once it has been dropped.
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

/// Hands out [`Ref`]s. Dropping it does what [`shutdown`](Self::shutdown) does.
pub struct Owner<T> {
    own: Ref<T>,
    wait: Wait,
}

impl<T> Owner<T> {
    /// Moves `value` to the heap.
    pub fn new(value: T) -> Result<Self> {
        let done = Arc::new(Completion::new()?)?;
        let shared = Arc::new(Shared { value, _returned: Signal(done.clone()) })?;
        Ok(Self { own: Ref(shared), wait: Wait(done) })
    }

    /// Sleeps until every [`Ref`], and the value, have been dropped.
    pub fn shutdown(self) {
        drop(self.own);
        drop(self.wait);
    }
}

impl<T> Deref for Owner<T> {
    type Target = Ref<T>;

    fn deref(&self) -> &Ref<T> {
        &self.own
    }
}
