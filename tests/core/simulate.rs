// SPDX-License-Identifier: GPL-2.0

//! Runs the simulator beyond the seeds of the test suite, or shows one run.

use std::{
    io::{stdout, Write},
    process::ExitCode,
};

use sim::seeds;

const USAGE: &str = "usage: simulate soak [COUNT [FIRST]]\n       simulate replay SEED";
/// Seeds between two lines of progress.
const BATCH: u64 = 10_000;

fn soak(count: u64, first: u64) -> ExitCode {
    let end = first.saturating_add(count);
    for start in (first..end).step_by(BATCH as usize) {
        let stop = end.min(start.saturating_add(BATCH));
        if let Err(report) = seeds::survey(start..stop) {
            eprintln!("{report}");
            return ExitCode::FAILURE;
        }
        println!("seeds {first} to {} passed", stop - 1);
    }
    ExitCode::SUCCESS
}

fn replay(seed: u64) -> ExitCode {
    // A pager may close the pipe early.
    _ = writeln!(stdout(), "{}", seeds::replay(seed).join("\n"));
    ExitCode::from(u8::from(!seeds::run(seed).is_empty()))
}

fn main() -> ExitCode {
    let mut arguments = std::env::args().skip(1);
    let command = arguments.next();
    let numbers: Result<Vec<u64>, _> = arguments.map(|number| number.parse()).collect();
    match (command.as_deref(), numbers.as_deref()) {
        (Some("soak"), Ok([])) => soak(u64::MAX, 0),
        (Some("soak"), Ok(&[count])) => soak(count, 0),
        (Some("soak"), Ok(&[count, first])) => soak(count, first),
        (Some("replay"), Ok(&[seed])) => replay(seed),
        _ => {
            eprintln!("{USAGE}");
            ExitCode::from(2)
        }
    }
}
