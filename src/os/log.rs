// SPDX-License-Identifier: GPL-2.0

//! One-line messages that take any [`core::fmt::Display`] value.

/// Each of these has a rate limit of its own, so that a flood of one does not hide another.
#[derive(Clone, Copy)]
pub(crate) enum Topic {
    /// Peers that are lost, or back.
    Peers,
    /// Refusals, and failures that cut nobody off. Any stranger can cause these.
    Callers,
    /// This node's links, devices and memory.
    Node,
}

kernel::static_assert!((Topic::Node as u32) < bindings::C_LOG_LIMITS);

/// Whether another line that a peer or device provoked may be logged now.
pub(crate) fn within_rate(topic: Topic) -> bool {
    // SAFETY: The last topic is within the C array, as asserted above.
    unsafe { bindings::c_ratelimit(topic as u32) }
}

/// Logs a line with one of the kernel's macros, as in `always!(pr_err, "...")`.
macro_rules! always {
    ($level:ident, $($format:tt)+) => {
        ::kernel::$level!("{}\n", ::core::format_args!($($format)+))
    };
}

/// Like [`always`], at the rate of a [`Topic`], as in `limited!(Node, pr_err, "...")`.
macro_rules! limited {
    ($topic:ident, $level:ident, $($format:tt)+) => {
        if $crate::os::log::within_rate($crate::os::log::Topic::$topic) {
            $crate::os::log::always!($level, $($format)+)
        }
    };
}

pub(crate) use {always, limited};
