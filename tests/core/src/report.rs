// SPDX-License-Identifier: GPL-2.0

//! Where findings and the trace go. Both belong to the thread, as a run does.

use std::{
    cell::{Cell, RefCell},
    panic::{catch_unwind, AssertUnwindSafe},
};

/// Opens a finding's line in a trace.
pub(crate) const FINDING: &str = "FINDING: ";

thread_local! {
    static FINDINGS: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
    static TRACE: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
    /// The time in microseconds, and the node that is acting.
    static SCENE: Cell<(u64, usize)> = const { Cell::new((0, 0)) };
}

/// Adds a line to the trace, if one is being kept.
macro_rules! note {
    ($($words:tt)*) => {
        if $crate::report::is_tracing() {
            $crate::report::record(format_args!($($words)*));
        }
    };
}

/// Reports a finding unless the condition holds.
macro_rules! require {
    ($holds:expr, $($words:tt)*) => {{
        let holds: bool = $holds;
        if !holds {
            $crate::report::flag(format!($($words)*));
        }
    }};
}

pub(crate) use {note, require};

pub(crate) fn is_tracing() -> bool {
    TRACE.with_borrow(Option::is_some)
}

pub(crate) fn set_scene(micros: u64, node: usize) {
    SCENE.set((micros, node));
}

pub(crate) fn record(words: std::fmt::Arguments<'_>) {
    let (micros, node) = SCENE.get();
    let line = format!("{:4}.{:06} node {node}  {words}", micros / 1_000_000, micros % 1_000_000);
    TRACE.with_borrow_mut(|trace| trace.as_mut().map(|lines| lines.push(line)));
}

/// Reports something that must never happen. Outside [`findings`] it panics.
pub(crate) fn flag(finding: String) {
    note!("{FINDING}{finding}");
    FINDINGS.with_borrow_mut(|findings| match findings {
        Some(known) if known.contains(&finding) => {}
        Some(known) => known.push(finding),
        None => panic!("{finding}"),
    });
}

/// Runs `run` past whatever the checkers find, so that a fault's consequences show as well.
pub fn findings(run: impl FnOnce()) -> Vec<String> {
    FINDINGS.set(Some(Vec::new()));
    if let Err(panic) = catch_unwind(AssertUnwindSafe(run)) {
        let words = panic.downcast_ref::<String>().map(String::as_str);
        flag(format!("panic: {}", words.or(panic.downcast_ref().copied()).unwrap_or("?")));
    }
    FINDINGS.take().unwrap_or_default()
}

/// What happens during `run`, line by line.
pub fn trace(run: impl FnOnce()) -> Vec<String> {
    TRACE.set(Some(Vec::new()));
    set_scene(0, 0);
    run();
    TRACE.take().unwrap_or_default()
}
