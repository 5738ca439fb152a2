// SPDX-License-Identifier: GPL-2.0

//! The pointers that verbs return.

use core::ptr::NonNull;

use sys::prelude::*;

/// What a verb returned, unless it is an error pointer.
pub(super) fn created<T>(pointer: *mut T) -> Result<NonNull<T>> {
    match i32::try_from(pointer.addr() as isize) {
        Ok(errno @ Error::MIN..0) => Err(Error::from_errno(errno)),
        _ => NonNull::new(pointer).ok_or(ENOMEM),
    }
}
