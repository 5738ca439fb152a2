// SPDX-License-Identifier: GPL-2.0

//! Every message that `explain` knows, and what it means.
//!
//! Formats are written as in [`super::format`]. These field names have a meaning of their own:
//! `peer` (a NID), `address`, `device`, `qp` and `cq` (hexadecimal), `qp_decimal`, and those that
//! [`Completion::read`](super::completion::Completion::read) takes. Lines whose other fields differ
//! make separate findings, unless the field's name starts with `_`.

mod c_driver;
mod devices;
mod rust_driver;
mod storage;

use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind};

use super::format::{Format, Match};

pub(super) use c_driver::{NETERROR, REPORTER as C_DRIVER};
pub(super) use devices::{MLX4_ETHERNET, MLX5, MLX5_ETHERNET};
pub(super) use rust_driver::{OTHER_CAUSE, REPORTER as RUST_DRIVER};
pub(super) use storage::NVME_TARGET;

/// The kind of every finding about a failed work request.
pub(super) const COMPLETION: &str = "completion";

/// A failure other than a work request's. Its texts may name the fields of its format.
pub(super) struct Problem {
    pub(super) kind: &'static str,
    /// What the line itself says.
    pub(super) says: &'static str,
    /// What is inferred. If empty, the line counts only as the sequel of another.
    pub(super) cause: &'static str,
    pub(super) check: &'static str,
    /// Kinds of finding that take this line in as their sequel, if they come just before.
    pub(super) follows: &'static [&'static str],
}

const fn problem(
    kind: &'static str,
    says: &'static str,
    cause: &'static str,
    check: &'static str,
) -> Problem {
    Problem { kind, says, cause, check, follows: &[] }
}

impl Problem {
    const fn following(self, follows: &'static [&'static str]) -> Self {
        Self { follows, ..self }
    }
}

/// A report that takes several lines.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Parts {
    /// A header and four rows.
    Mlx5Dump,
    /// A line with the side, and one with the syndromes.
    Mlx5Debug,
    /// A summary, and the entry's words.
    Mlx4Dump,
}

#[derive(Clone, Copy)]
pub(super) enum Meaning {
    /// A work request failed; the format implies this operation.
    Failed(Option<&'static str>),
    Problem(&'static Problem),
    /// The first line of a longer report.
    Opens(Parts),
    /// Its last.
    Closes(Parts),
    /// The Rust driver's preamble to a `Cause`.
    Cause,
    /// A problem whose `reason` is the rest of the line.
    Reason(&'static Problem),
    /// A lost peer is back.
    Recovered,
    /// Lustre left out `count` lines like the one before.
    Skipped,
    /// Syslog has the next message `count` times.
    RepeatsNext,
    /// Syslog had the previous line `count` more times.
    RepeatedLast,
}

const FAILED: Meaning = Meaning::Failed(None);

/// Formats with their meanings. Of those that fit at one place, the first counts.
type Table = &'static [(&'static str, Meaning)];

const SYSLOG: Table = &[
    ("last message repeated {count:d} time", Meaning::RepeatedLast),
    ("message repeated {count:d} times: [", Meaning::RepeatsNext),
];

pub(super) struct Message {
    format: Format,
    pub(super) reporter: &'static str,
    pub(super) meaning: Meaning,
}

fn compile(&(reporter, table): &(&'static str, Table)) -> impl Iterator<Item = Message> {
    table.iter().map(move |&(text, meaning)| Message {
        format: Format::new(text),
        reporter,
        meaning,
    })
}

pub(super) struct Catalog {
    messages: Vec<Message>,
    anchors: AhoCorasick,
    /// For each anchor, the messages that can start where it does.
    candidates: Vec<Vec<usize>>,
    causes: Vec<Message>,
    /// What the Rust driver may put after a cause.
    tail: Format,
}

impl Catalog {
    pub(super) fn new() -> Self {
        let others = [(C_DRIVER, c_driver::TABLE), (RUST_DRIVER, rust_driver::TABLE), ("", SYSLOG)];
        let tables = devices::TABLES.iter().chain(storage::TABLES).chain(&others);
        let messages: Vec<_> = tables.flat_map(compile).collect();
        let anchors = || messages.iter().map(|message| message.format.anchor);
        let prefixes_of = |anchor: &str| {
            (0..)
                .zip(anchors())
                .filter(|(_, other)| anchor.starts_with(other))
                .map(|m| m.0)
                .collect()
        };
        Self {
            candidates: anchors().map(prefixes_of).collect(),
            anchors: AhoCorasick::builder()
                .match_kind(MatchKind::LeftmostLongest)
                .kind(Some(AhoCorasickKind::DFA))
                .build(anchors())
                .expect("the anchors are few and short"),
            causes: compile(&(RUST_DRIVER, rust_driver::CAUSES)).collect(),
            tail: Format::new(rust_driver::TAIL),
            messages,
        }
    }

    /// The first message whose anchor starts within `range`.
    pub(super) fn find<'a>(
        &self,
        text: &'a str,
        mut range: Range<usize>,
    ) -> Option<(&Message, Match<'a>)> {
        while !range.is_empty() {
            let anchor = self.anchors.find(Input::new(text).range(range.start..))?;
            if anchor.start() >= range.end {
                break;
            }
            for message in self.candidates[anchor.pattern()].iter().map(|at| &self.messages[*at]) {
                if let Some(found) = message.format.read(text, anchor.start()) {
                    return Some((message, found));
                }
            }
            range.start = anchor.start() + 1;
        }
        None
    }

    /// The Rust driver's cause that starts at `offset`.
    pub(super) fn cause<'a>(&self, text: &'a str, offset: usize) -> Option<(Meaning, Match<'a>)> {
        self.causes.iter().find_map(|cause| Some((cause.meaning, cause.format.read(text, offset)?)))
    }

    /// Splits the device, and perhaps the queue pair, from the end of the Rust driver's cause.
    pub(super) fn split_tail<'a>(&self, cause: &'a str) -> (&'a str, &'a str, Option<u32>) {
        let tail_at = |(at, _): (usize, &str)| {
            if let Some(tail) = self.tail.read(cause, at) {
                return Some((&cause[..at], tail.get("device")?, tail.decimal("qp_decimal")));
            }
            // An errno's name stands in brackets too.
            let device = cause[at + 2..].split_once(')')?.0;
            let is_device =
                device.starts_with(|c: char| c.is_ascii_lowercase()) && !device.contains(' ');
            is_device.then_some((&cause[..at], device, None))
        };
        cause.match_indices(" (").find_map(tail_at).unwrap_or((cause, "", None))
    }
}
