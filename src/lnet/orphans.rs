// SPDX-License-Identifier: GPL-2.0

//! The safety net for a message that is dropped instead of finalized.
//!
//! Finalizing sleeps and calls back into the driver, so `Drop` cannot do it. The message waits for
//! a worker instead, on a list threaded through its own `msg_list`, which is idle while we have it.

use core::{mem::offset_of, ptr::NonNull};

use driver::Counter;
use sys::prelude::*;

use crate::os::counters;

/// # Safety
///
/// The caller must owe LNet the finalization of `message`, and must not use it again.
pub(super) unsafe fn adopt(message: NonNull<bindings::lnet_msg>) {
    counters::add(Counter::Dropped, 1);
    // SAFETY: The message is ours, so its `msg_list` is idle. A `list_head` has room for an `llist_node`.
    unsafe {
        bindings::c_orphans_add((&raw mut (*message.as_ptr()).msg_list).cast());
        bindings::c_orphans_schedule();
    }
}

/// Waits until the worker is idle.
pub(super) fn flush() {
    // SAFETY: No preconditions.
    unsafe { bindings::c_orphans_flush() }
}

/// # Safety
///
/// Must run only as the orphans' work, which makes it the list's only consumer.
#[no_mangle]
unsafe extern "C" fn o2ib_finalize_orphans(_work: *mut bindings::work_struct) {
    // SAFETY: Only this work takes from the list, and it never runs twice at once.
    while let Some(node) = NonNull::new(unsafe { bindings::c_orphans_del_first() }) {
        // SAFETY: `adopt` put the node there, and passed on the duty to finalize its message.
        unsafe {
            let message = node.byte_sub(offset_of!(bindings::lnet_msg, msg_list));
            bindings::lnet_finalize(message.as_ptr().cast(), EIO.to_errno());
        }
    }
}
