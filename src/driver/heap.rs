// SPDX-License-Identifier: GPL-2.0

//! The memory that the core borrows.

use proto::{NoMemory, Storage};
use sys::{prelude::*, without_io};

pub(crate) struct Heap;

impl Storage for Heap {
    type Array<T> = Vec<T>;

    fn array<T>(len: usize, mut element: impl FnMut() -> T) -> Result<Vec<T>, NoMemory> {
        without_io(|| Vec::from_fn(len, || Ok(element()))).map_err(|_| NoMemory)
    }
}
