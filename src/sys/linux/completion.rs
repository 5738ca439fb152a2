// SPDX-License-Identifier: GPL-2.0

//! Waiting for another thread.

use core::{cell::UnsafeCell, mem::MaybeUninit};

use crate::prelude::*;

/// A `struct completion`.
///
/// # Invariants
///
/// The box's contents are initialised.
pub struct Completion(Box<UnsafeCell<MaybeUninit<bindings::completion>>>);

// SAFETY: A completion has its own lock, and is not tied to a thread.
unsafe impl Send for Completion {}
// SAFETY: As for `Send`.
unsafe impl Sync for Completion {}

/// How a wait ended.
#[allow(missing_docs)]
pub enum Waited {
    Completed,
    TimedOut,
    Interrupted,
}

impl Completion {
    /// One that nobody has completed.
    pub fn new() -> Result<Self> {
        let this = Self(Box::new(UnsafeCell::new(MaybeUninit::uninit()))?);
        // SAFETY: The cell is valid for writes, and stays in its box.
        unsafe { bindings::c_init_completion(this.as_raw()) };
        Ok(this)
    }

    fn as_raw(&self) -> *mut bindings::completion {
        self.0.get().cast()
    }

    /// Ends one wait, now or later. Usable in any context.
    pub fn complete(&self) {
        // SAFETY: By the invariant.
        unsafe { bindings::complete(self.as_raw()) }
    }

    /// Ends every wait, now and later. Usable in any context.
    pub fn complete_all(&self) {
        // SAFETY: By the invariant.
        unsafe { bindings::complete_all(self.as_raw()) }
    }

    /// Sleeps until it is completed.
    pub fn wait(&self) {
        // SAFETY: By the invariant.
        unsafe { bindings::wait_for_completion(self.as_raw()) }
    }

    /// Sleeps until it is completed, a signal comes, or `millis` have passed.
    pub fn wait_interruptible(&self, millis: u32) -> Waited {
        // SAFETY: By the invariant.
        match unsafe {
            bindings::c_wait_for_completion_interruptible_timeout(self.as_raw(), millis)
        } {
            1.. => Waited::Completed,
            0 => Waited::TimedOut,
            _ => Waited::Interrupted,
        }
    }
}
