// SPDX-License-Identifier: GPL-2.0

//! An ordered map.

use crate::{backend, prelude::*};

/// A red-black tree, with one allocation for each entry.
pub struct Map<K, V>(backend::Map<K, V>);

/// A key and its value, allocated ahead so that inserting them does not sleep.
pub struct MapEntry<K, V>(backend::MapEntry<K, V>);

impl<K, V> MapEntry<K, V> {
    /// Allocates one.
    pub fn new(key: K, value: V) -> Result<Self> {
        backend::MapEntry::new(key, value, backend::GFP_KERNEL).map(Self).map_err(|_| ENOMEM)
    }

    /// Frees it, but for its value.
    pub fn into_value(self) -> V {
        self.0.to_key_value().1
    }
}

impl<K: Ord, V> Map<K, V> {
    /// The value for `key`.
    pub fn get(&self, key: &K) -> Option<&V> {
        self.0.get(key)
    }

    /// The value for `key`, to change.
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.0.get_mut(key)
    }

    /// Adds an entry, or replaces the one with that key.
    pub fn insert(&mut self, entry: MapEntry<K, V>) {
        self.0.insert(entry.0);
    }

    /// Takes an entry out.
    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.0.remove(key)
    }

    /// The entries, in order of key.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.0.iter()
    }

    /// The entries, in order of key, to change.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&K, &mut V)> {
        self.0.iter_mut()
    }
}

impl<K, V> Default for Map<K, V> {
    fn default() -> Self {
        Self(backend::Map::new())
    }
}
