// SPDX-License-Identifier: GPL-2.0

//! One-line messages that take any [`core::fmt::Display`] value.

/// Whether another line that a peer or device provoked may be logged now.
pub(crate) fn within_rate() -> bool {
    // SAFETY: No preconditions.
    unsafe { bindings::c_ratelimit() }
}

/// Logs a line with one of the kernel's macros, as in `always!(pr_err, "...")`.
macro_rules! always {
    ($level:ident, $($format:tt)+) => {
        ::kernel::$level!("{}\n", ::core::format_args!($($format)+))
    };
}

/// Like [`always`], at a limited rate.
macro_rules! limited {
    ($level:ident, $($format:tt)+) => {
        if $crate::os::log::within_rate() {
            $crate::os::log::always!($level, $($format)+)
        }
    };
}

pub(crate) use {always, limited};
