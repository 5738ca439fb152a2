// SPDX-License-Identifier: GPL-2.0

//! A sleeping lock.

use core::ops::{Deref, DerefMut};

use crate::{backend, prelude::*};

/// A mutex and the value that it guards, made by [`new_mutex!`](crate::new_mutex). It allocates
/// the part that must stay in place, and so can itself be moved.
pub struct Mutex<T>(backend::Mutex<T>);

/// Holds a [`Mutex`] until it is dropped.
pub struct MutexGuard<'a, T>(backend::MutexGuard<'a, T>);

/// Makes a `Result<Mutex<T>>`. Each place that does so is a lock class of its own, for lockdep.
#[macro_export]
macro_rules! new_mutex {
    ($value:expr) => {
        $crate::Mutex::new($value, $crate::lock_class!())
    };
}

impl<T: Unpin> Mutex<T> {
    #[doc(hidden)]
    pub fn new(value: T, class: backend::LockClass) -> Result<Self> {
        backend::new_mutex(value, class).map(Self).ok_or(ENOMEM)
    }

    /// Sleeps until the value is the caller's alone.
    pub fn lock(&self) -> MutexGuard<'_, T> {
        MutexGuard(self.0.lock())
    }

    /// Gives `None` instead of sleeping.
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock().map(MutexGuard)
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Unpin> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}
