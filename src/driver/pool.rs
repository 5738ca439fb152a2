// SPDX-License-Identifier: GPL-2.0

//! A stock of things that are slow to make.

use sys::{new_mutex, prelude::*, Mutex};

/// How many are made when the pool is found empty.
const GROWTH: usize = 4;

struct Shelf<T> {
    /// The most recently used is last, and is taken first.
    items: Vec<T>,
    /// The fewest that there have been since the last trim.
    unused: usize,
    exhausted: u64,
    failing: bool,
}

/// A pool's state, for people to read.
pub(super) struct Stock {
    pub(super) idle: usize,
    /// How often it has been found empty.
    pub(super) exhausted: u64,
    /// Whether its last attempt to grow failed.
    pub(super) failing: bool,
}

/// Starts empty, grows on demand, and gives back what goes unused.
pub(super) struct Pool<T> {
    shelf: Mutex<Shelf<T>>,
    growing: Mutex<()>,
}

impl<T: Unpin> Pool<T> {
    pub(super) fn new() -> Result<Self> {
        let shelf = Shelf { items: Vec::new(), unused: 0, exhausted: 0, failing: false };
        Ok(Self { shelf: new_mutex!(shelf)?, growing: new_mutex!(())? })
    }

    pub(super) fn take(&self) -> Option<T> {
        let mut shelf = self.shelf.lock();
        let item = shelf.items.pop();
        shelf.unused = shelf.unused.min(shelf.items.len());
        shelf.exhausted = shelf.exhausted.saturating_add(item.is_none().into());
        item
    }

    /// If the shelf cannot be lengthened at once, the item is destroyed instead.
    pub(super) fn put(&self, item: T) {
        let _ = self.shelf.lock().items.push_nowait(item);
    }

    /// Restocks an empty pool. One thread does so at a time, and the others sleep.
    pub(super) fn refill(&self, make: impl Fn() -> Result<T>) -> Result {
        let _growing = self.growing.lock();
        let wanted = if self.shelf.lock().items.is_empty() { GROWTH } else { 0 };
        let result = (0..wanted).try_for_each(|_| {
            let item = make()?;
            self.shelf.lock().items.push(item)
        });
        self.shelf.lock().failing = result.is_err();
        result
    }

    pub(super) fn stock(&self) -> Stock {
        let shelf = self.shelf.lock();
        Stock { idle: shelf.items.len(), exhausted: shelf.exhausted, failing: shelf.failing }
    }

    /// Destroys as many as nobody has needed since the last call.
    pub(super) fn trim(&self) {
        let unused = self.shelf.lock().unused;
        (0..unused).for_each(|_| drop(self.take()));
        let mut shelf = self.shelf.lock();
        shelf.unused = shelf.items.len();
    }
}
