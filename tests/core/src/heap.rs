// SPDX-License-Identifier: GPL-2.0

//! Storage that can run out.

use std::{cell::Cell, iter::repeat_with};

use proto::{NoMemory, Storage};

thread_local! {
    static ALLOWANCE: Cell<usize> = const { Cell::new(usize::MAX) };
}

/// The allocator of every simulated node on this thread.
pub struct Heap;

impl Heap {
    /// Lets only so many more allocations succeed.
    pub fn allow(allocations: usize) {
        ALLOWANCE.set(allocations);
    }
}

impl Storage for Heap {
    type Array<T> = Vec<T>;

    fn array<T>(len: usize, element: impl FnMut() -> T) -> Result<Vec<T>, NoMemory> {
        ALLOWANCE.set(ALLOWANCE.get().checked_sub(1).ok_or(NoMemory)?);
        Ok(repeat_with(element).take(len).collect())
    }
}
