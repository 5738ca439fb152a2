// SPDX-License-Identifier: GPL-2.0

//! Storage that can run out.

use std::{cell::Cell, iter::repeat_with};

use proto::{NoMemory, Storage};

thread_local! {
    static ALLOWANCE: Cell<usize> = const { Cell::new(usize::MAX) };
    static GRANTED: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

/// The allocator of every simulated node on this thread.
pub struct Heap;

impl Heap {
    /// Lets only so many more allocations succeed.
    pub fn allow(allocations: usize) {
        ALLOWANCE.set(allocations);
    }

    /// The allocations so far, and their bytes.
    pub(crate) fn granted() -> (usize, usize) {
        GRANTED.get()
    }
}

impl Storage for Heap {
    type Array<T> = Vec<T>;

    fn array<T>(len: usize, element: impl FnMut() -> T) -> Result<Vec<T>, NoMemory> {
        ALLOWANCE.set(ALLOWANCE.get().checked_sub(1).ok_or(NoMemory)?);
        let (allocations, bytes) = GRANTED.get();
        GRANTED.set((allocations + 1, bytes + len * size_of::<T>()));
        Ok(repeat_with(element).take(len).collect())
    }
}
