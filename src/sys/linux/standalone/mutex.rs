// SPDX-License-Identifier: GPL-2.0

//! The kernel's `struct mutex`.

use core::{
    cell::UnsafeCell,
    ffi::CStr,
    marker::PhantomData,
    mem::MaybeUninit,
    ops::{Deref, DerefMut},
};

/// Lockdep knows a class by the address of its key.
pub struct LockClassKey(UnsafeCell<MaybeUninit<bindings::lock_class_key>>);

// SAFETY: Only lockdep touches the key, under its own lock.
unsafe impl Sync for LockClassKey {}

impl LockClassKey {
    #[expect(clippy::new_without_default, reason = "only a static is of use")]
    pub const fn new() -> Self {
        Self(UnsafeCell::new(MaybeUninit::zeroed()))
    }
}

/// A name that ends in a NUL, and a key.
pub type LockClass = (&'static str, &'static LockClassKey);

#[doc(hidden)]
#[macro_export]
macro_rules! lock_class {
    () => {{
        static KEY: $crate::backend::LockClassKey = $crate::backend::LockClassKey::new();
        (concat!(file!(), ":", line!(), "\0"), &KEY)
    }};
}

struct Locked<T> {
    lock: UnsafeCell<MaybeUninit<bindings::mutex>>,
    value: UnsafeCell<T>,
}

/// # Invariants
///
/// `lock` is initialised, and only its holder touches `value`.
pub struct Mutex<T>(crate::Box<Locked<T>>);

// SAFETY: The lock is not tied to a thread while nobody borrows it.
unsafe impl<T: Send> Send for Mutex<T> {}
// SAFETY: One thread at a time gets the value.
unsafe impl<T: Send> Sync for Mutex<T> {}

pub fn new_mutex<T>(value: T, (name, key): LockClass) -> Option<Mutex<T>> {
    let name = bindings::ffi::char_ptr(CStr::from_bytes_until_nul(name.as_bytes()).ok()?);
    let lock = UnsafeCell::new(MaybeUninit::uninit());
    let locked = crate::Box::new(Locked { lock, value: UnsafeCell::new(value) }).ok()?;
    // SAFETY: The lock is valid for writes, and stays in its box. The name and key are static.
    unsafe { bindings::c_mutex_init(locked.lock.get().cast(), name, key.0.get().cast()) };
    Some(Mutex(locked))
}

impl<T> Mutex<T> {
    pub fn lock(&self) -> MutexGuard<'_, T> {
        // SAFETY: By the invariant.
        unsafe { bindings::c_mutex_lock(self.0.lock.get().cast()) };
        MutexGuard { locked: &self.0, _this_thread: PhantomData }
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        // SAFETY: By the invariant, `lock` is an initialised mutex.
        let taken = unsafe { bindings::c_mutex_trylock(self.0.lock.get().cast()) };
        taken.then(|| MutexGuard { locked: &self.0, _this_thread: PhantomData })
    }
}

/// # Invariants
///
/// This thread holds the lock.
pub struct MutexGuard<'a, T> {
    locked: &'a Locked<T>,
    _this_thread: PhantomData<*mut ()>,
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: The lock is held.
        unsafe { &*self.locked.value.get() }
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: The lock is held.
        unsafe { &mut *self.locked.value.get() }
    }
}

impl<T> Drop for MutexGuard<'_, T> {
    fn drop(&mut self) {
        // SAFETY: This thread holds the lock, and the borrow keeps it until the call is over.
        unsafe { bindings::c_mutex_unlock(self.locked.lock.get().cast()) }
    }
}
