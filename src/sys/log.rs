// SPDX-License-Identifier: GPL-2.0

//! One-line messages that take any [`core::fmt::Display`] value.

use core::fmt;

use crate::backend;

/// How serious a line is, by syslog's numbers.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Level {
    Critical = 2,
    Error = 3,
    Warning = 4,
    Notice = 5,
    Info = 6,
}

/// Each of these has a rate limit of its own, so that a flood of one does not hide another.
#[derive(Clone, Copy)]
pub enum Topic {
    /// Peers that are lost, or back.
    Peers,
    /// Refusals, and failures that cut nobody off. Any stranger can cause these.
    Strangers,
    /// This node's links, devices and memory.
    Node,
}

/// Whether another line that a peer or device provoked may be logged now.
pub fn within_rate(topic: Topic) -> bool {
    backend::machine::within_rate(topic)
}

/// `WARN_ON_ONCE`: for a broken invariant, which no peer, device or administrator can cause.
#[cold]
pub fn warn_once() {
    backend::machine::warn_once();
}

/// Logs a line, after the module's name.
pub fn write(level: Level, line: fmt::Arguments<'_>) {
    backend::print(level as u8, line);
}

/// Logs a line at a [`Level`], as in `always!(Error, "...")`.
#[macro_export]
macro_rules! always {
    ($level:ident, $($format:tt)+) => {
        $crate::log::write($crate::log::Level::$level, ::core::format_args!($($format)+))
    };
}

/// Like [`always`], at the rate of a [`Topic`], as in `limited!(Node, Error, "...")`.
#[macro_export]
macro_rules! limited {
    ($topic:ident, $level:ident, $($format:tt)+) => {
        if $crate::log::within_rate($crate::log::Topic::$topic) {
            $crate::always!($level, $($format)+)
        }
    };
}

pub use crate::{always, limited};
