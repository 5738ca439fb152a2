// SPDX-License-Identifier: GPL-2.0

//! The reference back end: Rust for Linux. No other file uses the `kernel` crate.
//!
//! `bindings/probes/rfl.rs` compiles this file alone, to learn whether a kernel's Rust is usable.

use core::{alloc::Layout, ffi::CStr, fmt, mem::MaybeUninit, pin::Pin};

pub use kernel::{
    self,
    alloc::{
        flags::{GFP_KERNEL, GFP_NOWAIT},
        KBox as Box, KVVec as Vec,
    },
    rbtree::{RBTree as Map, RBTreeNode as MapEntry},
    sync::{Arc, MutexGuard},
};
use kernel::{
    alloc::{
        allocator::{KVmalloc, Kmalloc},
        Allocator, Flags, NumaNode,
    },
    prelude::InPlaceInit,
    sync::{LockClassKey, UniqueArc},
};

pub type Mutex<T> = Pin<Box<kernel::sync::Mutex<T>>>;
pub type LockClass = (&'static CStr, Pin<&'static LockClassKey>);

#[doc(hidden)]
#[macro_export]
macro_rules! lock_class {
    () => {
        ($crate::backend::kernel::optional_name!(), $crate::backend::kernel::static_lock_class!())
    };
}

pub fn new_mutex<T>(value: T, (name, key): LockClass) -> Option<Mutex<T>> {
    Box::pin_init(kernel::sync::Mutex::new(value, name, key), GFP_KERNEL).ok()
}

pub fn new_arc<T>(make: impl FnOnce() -> T) -> Option<Arc<T>> {
    Some(UniqueArc::new_uninit(GFP_KERNEL).ok()?.write(make()).into())
}

fn numa_node(node: i32) -> NumaNode {
    NumaNode::new(node).unwrap_or(NumaNode::NO_NODE)
}

pub(crate) fn new_box<T>(node: i32) -> Option<Box<MaybeUninit<T>>> {
    let room = Kmalloc::alloc(Layout::new::<T>(), GFP_KERNEL, numa_node(node)).ok()?;
    // SAFETY: The room is from the box's allocator, with the layout of its type.
    Some(unsafe { Box::from_raw(room.as_ptr().cast()) })
}

pub(crate) fn new_vec<T>(capacity: usize, flags: Flags, node: i32) -> Option<Vec<T>> {
    let room = KVmalloc::alloc(Layout::array::<T>(capacity).ok()?, flags, numa_node(node)).ok()?;
    // SAFETY: The room is from the vector's allocator, for `capacity` elements, and holds none.
    Some(unsafe { Vec::from_raw_parts(room.as_ptr().cast(), 0, capacity) })
}

pub fn print(level: u8, line: fmt::Arguments<'_>) {
    match level {
        ..=2 => kernel::pr_crit!("{}\n", line),
        3 => kernel::pr_err!("{}\n", line),
        4 => kernel::pr_warn!("{}\n", line),
        5 => kernel::pr_notice!("{}\n", line),
        6.. => kernel::pr_info!("{}\n", line),
    }
}

/// Declares the module, at the root of its crate. The type is a [`Module`](crate::Module).
#[macro_export]
macro_rules! module {
    (type: $type:ty, name: $name:tt, description: $description:tt,) => {
        struct Loaded(Option<$type>);

        impl Drop for Loaded {
            fn drop(&mut self) {
                self.0.take().into_iter().for_each($crate::Module::exit);
            }
        }

        impl $crate::backend::kernel::Module for Loaded {
            fn init(
                _: &'static $crate::backend::kernel::ThisModule,
            ) -> $crate::backend::kernel::error::Result<Self> {
                <$type as $crate::Module>::init().map(|module| Self(Some(module))).map_err(
                    |error| $crate::backend::kernel::error::Error::from_errno(error.to_errno()),
                )
            }
        }

        $crate::backend::kernel::prelude::module! {
            type: Loaded,
            name: $name,
            description: $description,
            license: "GPL",
        }
    };
}
