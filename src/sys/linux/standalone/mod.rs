// SPDX-License-Identifier: GPL-2.0

//! The back end for kernels without a usable `kernel` crate. It needs only `core`, and the helpers
//! in `bindings/standalone.h`.

mod arc;
mod boxed;
mod map;
mod module;
mod mutex;
mod print;
mod vec;

pub use arc::{new_arc, Arc};
pub use bindings::{C_GFP_KERNEL as GFP_KERNEL, C_GFP_NOWAIT as GFP_NOWAIT};
pub(crate) use boxed::new_box;
pub use boxed::Box;
pub use map::{Map, MapEntry};
pub use module::{modinfo, Loaded};
pub use mutex::{new_mutex, LockClass, LockClassKey, Mutex, MutexGuard};
pub use print::print;
pub(crate) use vec::new_vec;
pub use vec::Vec;

/// There was no memory.
pub struct AllocError;

const NO_NODE: i32 = bindings::C_NUMA_NO_NODE;
/// The alignment of any block from `kmalloc` or `kvmalloc`.
const MIN_ALIGN: usize = 8;
