// SPDX-License-Identifier: GPL-2.0

//! A mutex that suspends its task.

use core::ops::{Deref, DerefMut};
use std::sync::{self, TryLockError};

use super::{kernel, rules::Held, GFP_KERNEL};
use crate::AtomicFlag;

/// Where the mutex was made.
pub type LockClass = &'static str;

#[doc(hidden)]
#[macro_export]
macro_rules! lock_class {
    () => {
        concat!(file!(), ":", line!(), ":", column!())
    };
}

pub struct Mutex<T> {
    value: sync::Mutex<T>,
    class: LockClass,
    /// See [`Held::polled`].
    polled: AtomicFlag,
}

pub struct MutexGuard<'a, T> {
    value: sync::MutexGuard<'a, T>,
    mutex: &'a Mutex<T>,
}

pub fn new_mutex<T>(value: T, class: LockClass) -> Option<Mutex<T>> {
    kernel::allocate(size_of::<T>(), GFP_KERNEL).then(|| Mutex::new(value, class))
}

impl<T> Mutex<T> {
    /// One that is part of the simulated kernel, and so takes no allocation.
    pub fn new(value: T, class: LockClass) -> Self {
        Self { value: sync::Mutex::new(value), class, polled: AtomicFlag::new(false) }
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        if kernel::with(|state| state.order.check(&state.current, self.class)) {
            self.polled.store(true);
        }
        kernel::preempt();
        let value = loop {
            match self.value.try_lock() {
                Ok(value) => break value,
                Err(TryLockError::Poisoned(poisoned)) => break poisoned.into_inner(),
                Err(TryLockError::WouldBlock) => kernel::block(self, self.class, None),
            }
        };
        let held = Held { class: self.class, polled: self.polled.load() };
        kernel::with(|state| state.current.held.push(held));
        MutexGuard { value, mutex: self }
    }
}

impl<T> Drop for MutexGuard<'_, T> {
    fn drop(&mut self) {
        kernel::with(|state| {
            let held = &mut state.current.held;
            if let Some(index) = held.iter().rposition(|held| held.class == self.mutex.class) {
                self.mutex.polled.store(held.remove(index).polled);
            }
        });
        kernel::wake_one(self.mutex);
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}
