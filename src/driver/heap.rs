// SPDX-License-Identifier: GPL-2.0

//! The memory that the core borrows.

use kernel::prelude::*;
use proto::{NoMemory, Storage};

use crate::os::without_io;

pub(crate) struct Heap;

impl Storage for Heap {
    type Array<T> = KVVec<T>;

    fn array<T>(len: usize, mut element: impl FnMut() -> T) -> Result<KVVec<T>, NoMemory> {
        let mut array =
            without_io(|| KVVec::with_capacity(len, GFP_KERNEL)).map_err(|_| NoMemory)?;
        (0..len).try_for_each(|_| array.push_within_capacity(element())).map_err(|_| NoMemory)?;
        Ok(array)
    }
}
