// SPDX-License-Identifier: GPL-2.0

//! The memory that `proto`'s containers use.

use proto::{NoMemory, Storage};
use sys::{prelude::*, with_noio, NumaNode};

/// May wait for reclaim, but starts no I/O.
pub struct Heap;

impl Storage for Heap {
    type Array<T> = Vec<T>;
    type Node = NumaNode;

    fn array<T>(
        len: usize,
        node: NumaNode,
        element: impl FnMut() -> T,
    ) -> Result<Vec<T>, NoMemory> {
        fill(with_noio(|| Vec::with_capacity_on(len, node)), len, element)
    }
}

/// Never waits, and so can be used under a connection's lock.
pub(crate) struct NoWait;

impl Storage for NoWait {
    type Array<T> = Vec<T>;
    type Node = ();

    fn array<T>(len: usize, (): (), element: impl FnMut() -> T) -> Result<Vec<T>, NoMemory> {
        fill(Vec::with_capacity_nowait(len), len, element)
    }
}

fn fill<T>(
    room: Result<Vec<T>>,
    len: usize,
    mut element: impl FnMut() -> T,
) -> Result<Vec<T>, NoMemory> {
    room.and_then(|room| room.filled(len, || Ok(element()))).map_err(|_| NoMemory)
}
