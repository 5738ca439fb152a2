// SPDX-License-Identifier: GPL-2.0

//! Between the error numbers of `sys` and those of `proto`.

use proto::Errno;
use sys::prelude::*;

/// The same number, as `proto` has it.
pub fn errno(error: Error) -> Errno {
    Errno::new(error.to_errno())
}

/// The same number, as `sys` has it.
pub fn error(errno: Errno) -> Error {
    Error::from_errno(errno.get())
}
