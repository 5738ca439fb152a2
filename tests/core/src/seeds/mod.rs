// SPDX-License-Identifier: GPL-2.0

//! Runs seeds, and says what went wrong in them.

mod plan;

use std::{fmt::Write, ops::Range};

use crate::{findings, report::FINDING, trace};

/// How many lines of trace a failure shows.
const CONTEXT_LINES: usize = 60;
/// A survey stops after so many seeds have failed.
const ENOUGH_FAILURES: usize = 100;

/// What the checkers find in the run that `seed` decides.
pub fn run(seed: u64) -> Vec<String> {
    findings(|| plan::cluster(seed).finish())
}

/// The whole trace of that run.
pub fn replay(seed: u64) -> Vec<String> {
    trace(|| _ = run(seed))
}

/// Runs `seeds`. An error shows how the first failure came about, and lists each different finding.
pub fn survey(seeds: Range<u64>) -> Result<(), String> {
    let runs = seeds.map(|seed| (seed, run(seed)));
    let failures: Vec<_> =
        runs.filter(|(_, found)| !found.is_empty()).take(ENOUGH_FAILURES).collect();
    let Some(&(first, _)) = failures.first() else { return Ok(()) };

    let lines = replay(first);
    let end = lines.iter().position(|line| line.contains(FINDING)).map_or(0, |at| at + 1);
    let mut report = format!("seed {first} failed. The end of its trace:\n");
    for line in &lines[end.saturating_sub(CONTEXT_LINES)..end] {
        _ = writeln!(report, "{line}");
    }
    let mut listed = Vec::new();
    for (seed, found) in &failures {
        for finding in found {
            if !listed.contains(&finding) {
                listed.push(finding);
                _ = writeln!(report, "seed {seed}: {finding}");
            }
        }
    }
    Err(format!("{report}Replay it with: cargo run -q --example simulate -- replay {first}"))
}
