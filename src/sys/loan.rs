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

/// A counted reference to a [`Lender`]'s value.
pub struct Loan<T>(Arc<Shared<T>>);

impl<T> Clone for Loan<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Loan<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.value
    }
}

/// Lends a value. Dropping this sleeps until every [`Loan`], and the value, have been dropped.
pub struct Lender<T> {
    loan: Loan<T>,
    _wait: Wait,
}

impl<T> Lender<T> {
    /// Moves `value` to the heap.
    pub fn new(value: T) -> Result<Self> {
        let done = Arc::new(Completion::new()?)?;
        let shared = Arc::new(Shared { value, _returned: Signal(done.clone()) })?;
        Ok(Self { loan: Loan(shared), _wait: Wait(done) })
    }
}

impl<T> Deref for Lender<T> {
    type Target = Loan<T>;

    fn deref(&self) -> &Loan<T> {
        &self.loan
    }
}
