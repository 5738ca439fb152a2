// SPDX-License-Identifier: GPL-2.0

//! A map on the kernel's red-black tree.

use core::{cmp::Ordering, iter, marker::PhantomData, mem, ptr::NonNull};

use bindings::rb_node;

use super::{new_box, AllocError, Box, NO_NODE};

#[repr(C)]
struct Entry<K, V> {
    node: rb_node,
    key: K,
    value: V,
}

/// An entry that is in no tree.
pub struct MapEntry<K, V>(Box<Entry<K, V>>);

// SAFETY: Outside a tree, the node's pointers are never followed.
unsafe impl<K: Send, V: Send> Send for MapEntry<K, V> {}

impl<K, V> MapEntry<K, V> {
    pub fn new(key: K, value: V, _flags: u32) -> Result<Self, AllocError> {
        let mut room = new_box(NO_NODE).ok_or(AllocError)?;
        room.write(Entry { node: rb_node::default(), key, value });
        // SAFETY: The box has just been filled.
        Ok(Self(unsafe { Box::from_raw(Box::into_raw(room).cast()) }))
    }

    pub fn to_key_value(self) -> (K, V) {
        let raw = Box::into_raw(self.0).cast::<mem::MaybeUninit<Entry<K, V>>>();
        // SAFETY: The entry is moved out of its box, which is then freed as one that holds nothing.
        let Entry { key, value, .. } = unsafe { Box::from_raw(raw).assume_init_read() };
        (key, value)
    }
}

/// # Invariants
///
/// Each node of the tree opens an `Entry<K, V>` from a `Box`, which the map owns. No node points to
/// the root, so the map can move.
pub struct Map<K, V> {
    root: bindings::rb_root,
    _owns: PhantomData<(K, V)>,
}

// SAFETY: The map owns its entries.
unsafe impl<K: Send, V: Send> Send for Map<K, V> {}
// SAFETY: A shared map offers only shared entries.
unsafe impl<K: Sync, V: Sync> Sync for Map<K, V> {}

/// Where a key is, or belongs: its node's parent, and which child of that it is.
struct Place<K, V> {
    entry: Option<NonNull<Entry<K, V>>>,
    parent: *mut rb_node,
    is_left: bool,
}

impl<K, V> Map<K, V> {
    #[expect(clippy::new_without_default, reason = "only the interface's map makes one")]
    pub fn new() -> Self {
        Self { root: bindings::rb_root::default(), _owns: PhantomData }
    }

    fn entries(&self) -> impl Iterator<Item = NonNull<Entry<K, V>>> + '_ {
        // SAFETY: The tree is well formed.
        let first = NonNull::new(unsafe { bindings::c_rb_first(&self.root) });
        // SAFETY: The node is in the tree, which the borrow keeps as it is.
        let next = |node: &NonNull<_>| NonNull::new(unsafe { bindings::rb_next(node.as_ptr()) });
        iter::successors(first, next).map(NonNull::cast)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        // SAFETY: The entry is borrowed for as long as the map.
        self.entries().map(|at| unsafe { (&(*at.as_ptr()).key, &(*at.as_ptr()).value) })
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&K, &mut V)> {
        // SAFETY: As for `iter`. Each entry comes once, and the walk reads only its node.
        self.entries().map(|at| unsafe { (&(*at.as_ptr()).key, &mut (*at.as_ptr()).value) })
    }

    /// # Safety
    ///
    /// `entry` must be in this tree.
    unsafe fn unlink(&mut self, entry: NonNull<Entry<K, V>>) -> V {
        // SAFETY: The entry came from a box, which is ours again once it is out of the tree.
        unsafe {
            bindings::rb_erase(entry.as_ptr().cast(), &mut self.root);
            MapEntry(Box::from_raw(entry.as_ptr())).to_key_value().1
        }
    }
}

impl<K: Ord, V> Map<K, V> {
    fn find(&self, key: &K) -> Place<K, V> {
        let (mut parent, mut is_left) = (core::ptr::null_mut(), false);
        let mut next = self.root.rb_node;
        while let Some(entry) = NonNull::new(next.cast::<Entry<K, V>>()) {
            // SAFETY: The entry is in the tree.
            let found = unsafe { entry.as_ref() };
            (parent, is_left) = match key.cmp(&found.key) {
                Ordering::Equal => return Place { entry: Some(entry), parent, is_left },
                order => (next, order.is_lt()),
            };
            next = if is_left { found.node.rb_left } else { found.node.rb_right };
        }
        Place { entry: None, parent, is_left }
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        // SAFETY: The entry is borrowed for as long as the map.
        self.find(key).entry.map(|at| unsafe { &(*at.as_ptr()).value })
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        // SAFETY: The entry is borrowed for as long as the map, and as exclusively.
        self.find(key).entry.map(|at| unsafe { &mut (*at.as_ptr()).value })
    }

    pub fn insert(&mut self, entry: MapEntry<K, V>) {
        self.remove(&entry.0.key);
        let Place { entry: None, parent, is_left } = self.find(&entry.0.key) else { return };
        let node = Box::into_raw(entry.0).cast();
        // SAFETY: The node opens a new entry, and `find` has just found this link empty.
        unsafe {
            let link = match (parent.is_null(), is_left) {
                (true, _) => &raw mut self.root.rb_node,
                (false, true) => &raw mut (*parent).rb_left,
                (false, false) => &raw mut (*parent).rb_right,
            };
            bindings::c_rb_link_node(node, parent, link);
            bindings::rb_insert_color(node, &mut self.root);
        }
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        // SAFETY: The entry is in this tree.
        self.find(key).entry.map(|entry| unsafe { self.unlink(entry) })
    }
}

impl<K, V> Drop for Map<K, V> {
    fn drop(&mut self) {
        while let Some(node) = NonNull::new(self.root.rb_node) {
            // SAFETY: The root is in this tree.
            drop(unsafe { self.unlink(node.cast()) });
        }
    }
}
