// SPDX-License-Identifier: GPL-2.0

//! Runs the simulator beyond the seeds of the test suite, shows one run, or measures many peers.

use std::{
    io::{stdout, Write},
    process::ExitCode,
};

use sim::{scale, seeds};

const USAGE: &str = "usage: simulate soak [COUNT [FIRST]]
       simulate replay SEED
       simulate scale PEERS    (from 100 to 20000)";
const SCALE_OPERATIONS: usize = 90_000;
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

fn measure(peers: usize) -> ExitCode {
    let costs = scale::measure(peers, SCALE_OPERATIONS);
    println!("nanoseconds_per_operation={:.0}", costs.nanoseconds_per_operation);
    println!("events_per_operation={:.2}", costs.events_per_operation);
    println!("allocations_per_operation={:.4}", costs.allocations_per_operation);
    println!("core_bytes_per_connection={:.0}", costs.core_bytes_per_connection);
    println!("idle_wakes_per_hour={:.1}", costs.idle_wakes_per_hour);
    ExitCode::SUCCESS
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
        (Some("scale"), Ok(&[peers @ 100..=20_000])) => measure(peers as usize),
        _ => {
            eprintln!("{USAGE}");
            ExitCode::from(2)
        }
    }
}
