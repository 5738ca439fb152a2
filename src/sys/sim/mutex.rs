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
    /// See [`Held::polled`]. The simulated kernel's own locks have none.
    polled: Option<AtomicFlag>,
}

pub struct MutexGuard<'a, T> {
    value: sync::MutexGuard<'a, T>,
    mutex: &'a Mutex<T>,
}

pub fn new_mutex<T>(value: T, class: LockClass) -> Option<Mutex<T>> {
    kernel::allocate(size_of::<T>(), GFP_KERNEL)
        .then(|| Mutex { polled: Some(AtomicFlag::new(false)), ..Mutex::new(value, class) })
}

impl<T> Mutex<T> {
    /// One that is part of the simulated kernel, and so takes no allocation.
    pub fn new(value: T, class: LockClass) -> Self {
        Self { value: sync::Mutex::new(value), class, polled: None }
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.set_polled(kernel::with(|state| state.order.check(&state.current, self.class)));
        kernel::preempt();
        loop {
            match self.acquire() {
                Some(guard) => return guard,
                None => kernel::block(self, self.class, None),
            }
        }
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        kernel::preempt();
        self.acquire()
    }

    fn acquire(&self) -> Option<MutexGuard<'_, T>> {
        let value = match self.value.try_lock() {
            Ok(value) => value,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        let held =
            Held { class: self.class, polled: self.polled.as_ref().is_some_and(AtomicFlag::load) };
        kernel::with(|state| state.current.held.push(held));
        Some(MutexGuard { value, mutex: self })
    }

    fn set_polled(&self, polled: bool) {
        self.polled.iter().filter(|_| polled).for_each(|flag| flag.store(true));
    }
}

impl<T> Drop for MutexGuard<'_, T> {
    fn drop(&mut self) {
        kernel::with(|state| {
            let held = &mut state.current.held;
            if let Some(index) = held.iter().rposition(|held| held.class == self.mutex.class) {
                self.mutex.set_polled(held.remove(index).polled);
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
