// SPDX-License-Identifier: GPL-2.0

//! An ordered map.

use crate::{backend, prelude::*};

/// A red-black tree, with one allocation for each entry.
pub struct Map<K, V>(backend::Map<K, V>);

impl<K: Ord, V> Map<K, V> {
    /// The value for `key`.
    pub fn get(&self, key: &K) -> Option<&V> {
        self.0.get(key)
    }

    /// The value for `key`, to change.
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.0.get_mut(key)
    }

    /// Adds an entry, or replaces the one with that key. A failure changes nothing.
    pub fn insert(&mut self, key: K, value: V) -> Result {
        self.0.try_create_and_insert(key, value, backend::GFP_KERNEL).map(drop).map_err(|_| ENOMEM)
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
