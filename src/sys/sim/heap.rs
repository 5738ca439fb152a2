// SPDX-License-Identifier: GPL-2.0

//! Containers whose allocations can fail.

use core::{
    mem::MaybeUninit,
    ops::{Deref, DerefMut},
};
use std::collections::BTreeMap;
pub use std::{boxed::Box, sync::Arc};

use super::kernel::allocate;

/// Whether an allocation may sleep.
pub type Flags = bool;
pub const GFP_KERNEL: Flags = true;
pub const GFP_NOWAIT: Flags = false;

pub(crate) struct NoMemory;

pub fn new_arc<T>(make: impl FnOnce() -> T) -> Option<Arc<T>> {
    allocate(size_of::<T>(), GFP_KERNEL).then(|| Arc::new(make()))
}

pub(crate) fn new_box<T>(_node: i32) -> Option<Box<MaybeUninit<T>>> {
    allocate(size_of::<T>(), GFP_KERNEL).then(Box::new_uninit)
}

pub(crate) fn new_vec<T>(capacity: usize, flags: Flags, _node: i32) -> Option<Vec<T>> {
    (capacity == 0 || allocate(capacity * size_of::<T>(), flags))
        .then(|| Vec(std::vec::Vec::with_capacity(capacity)))
}

pub struct Vec<T>(std::vec::Vec<T>);

impl<T> Vec<T> {
    pub(crate) const fn new() -> Self {
        Self(std::vec::Vec::new())
    }

    pub(crate) fn reserve(&mut self, additional: usize, flags: Flags) -> Result<(), NoMemory> {
        let fits = self.0.capacity() - self.0.len() >= additional;
        (fits || allocate(additional * size_of::<T>(), flags))
            .then(|| self.0.reserve(additional))
            .ok_or(NoMemory)
    }

    pub(crate) fn push_within_capacity(&mut self, value: T) -> Result<(), T> {
        if self.0.len() == self.0.capacity() {
            return Err(value);
        }
        self.0.push(value);
        Ok(())
    }
}

impl<T> Deref for Vec<T> {
    type Target = std::vec::Vec<T>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T> DerefMut for Vec<T> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

pub struct MapEntry<K, V>(K, V);

impl<K, V> MapEntry<K, V> {
    pub(crate) fn new(key: K, value: V, flags: Flags) -> Result<Self, NoMemory> {
        allocate(size_of::<(K, V)>(), flags).then_some(Self(key, value)).ok_or(NoMemory)
    }

    #[expect(clippy::wrong_self_convention, reason = "Rust for Linux names it so")]
    pub(crate) fn to_key_value(self) -> (K, V) {
        (self.0, self.1)
    }
}

pub struct Map<K, V>(BTreeMap<K, V>);

impl<K, V> Map<K, V> {
    pub(crate) fn new() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord, V> Map<K, V> {
    pub(crate) fn insert(&mut self, MapEntry(key, value): MapEntry<K, V>) {
        self.0.insert(key, value);
    }
}

impl<K, V> Deref for Map<K, V> {
    type Target = BTreeMap<K, V>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<K, V> DerefMut for Map<K, V> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
