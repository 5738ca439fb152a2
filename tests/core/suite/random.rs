// SPDX-License-Identifier: GPL-2.0

//! Seeded schedules: traffic both ways, in any order, on small queues, with and without faults.

use std::panic::catch_unwind;

use proto::{wire::Version, Carrier, Cause, Errno, FmrPolicy, Health, Outcome};
use sim::{Call, Config, Job, Layout, Move, Pair, Rng};

use crate::{failed, received, SENT};

fn config(rng: &mut Rng, version: Version, depth: u8) -> Config {
    let mut config = Config { version, ..Config::depth(depth) };
    config.settings.concurrent_sends = rng.pick(&[1, 2, 16]);
    config.settings.high_water = rng.pick(&[depth / 2, depth - 1]);
    config.cx.gather = rng.pick(&[1, 2, 30]);
    config.cx.checksum = rng.one_in(4);
    config.device.region_limit = rng.pick(&[None, Some(1), Some(3)]);
    config.device.fmr =
        rng.pick(&[None, Some(FmrPolicy { size: 8, flush_trigger: 3, caches: true })]);
    config
}

fn job(rng: &mut Rng) -> Job {
    let carrier = rng.pick(&[Carrier::Immediate, Carrier::Put, Carrier::Get]);
    let limit = if carrier == Carrier::Immediate { 3976 } else { rng.pick(&[9000, 70_000]) };
    let len = 1 + rng.below(limit);
    let part = rng.below(len);
    Job::new(carrier, len).matching(rng.pick(&[Some(len), Some(len), Some(part), Some(0), None]))
}

/// The outcomes at the sender and at the receiver when nothing goes wrong.
fn expected(job: Job) -> [Option<Outcome>; 2] {
    match (job.carrier, job.matched) {
        (Carrier::Get, None) => [failed(Errno::ENODATA, Health::RemoteError), None],
        (Carrier::Get, Some(len)) => [received(len), SENT],
        (_, matched) => [SENT, matched.and_then(received)],
    }
}

fn run(seed: u64, faulty: bool) {
    let rng = &mut Rng(seed);
    let version = if rng.one_in(4) { Version::V1 } else { Version::V2 };
    let depth = if version == Version::V1 { 8 } else { rng.pick(&[1, 2, 3, 8]) };
    let listener_depth = rng.pick(&[depth, 32]);
    let mut pair = Pair::connect(config(rng, version, depth), config(rng, version, listener_depth));
    // Uneven odds let one kind of event fall far behind the others.
    let moves: Vec<_> = (Move::ALL.into_iter().flat_map(|what| [(0, what), (1, what)]))
        .flat_map(|choice| vec![choice; rng.pick(&[1, 4, 16])])
        .collect();

    let mut jobs = Vec::new();
    for _ in 0..3000 {
        let side = rng.below(2) as usize;
        let end = pair.end(side);
        match rng.below(1000) {
            0..25 => {
                let gaps = Layout::Gaps(300 + rng.below(3000));
                let pages = Layout::Pages(rng.below(4096));
                end.layout = rng.pick(&[Layout::Contiguous, pages, gaps]);
                let job = job(rng);
                jobs.push((side, end.send(job), job));
            }
            25..30 => end.parking = rng.one_in(2),
            30..70 => _ = end.unpark(rng.below(3) as usize),
            70..75 => {
                end.device().no_tables = rng.one_in(3);
                end.core.resume(&end.cx);
            }
            75..77 if faulty => end.device().fault = Some((rng.pick(&Call::ALL), rng.below(10))),
            77 if faulty && rng.one_in(8) => end.core.close(Cause::Requested),
            78 if faulty => end.cx.now.0 += u64::from(rng.below(30_000)),
            _ => {
                let (side, what) = rng.pick(&moves);
                pair.step(side, what);
            }
        }
    }

    for end in [&mut pair.a, &mut pair.b] {
        (end.parking, end.device().no_tables) = (false, false);
        while end.unpark(0) {}
        end.core.resume(&end.cx);
    }
    pair.finish();
    for (side, tag, job) in jobs {
        let outcomes = [pair.end(side).outcome(tag), pair.end(1 - side).outcome(tag)];
        for (outcome, expected) in outcomes.into_iter().zip(expected(job)) {
            let excused = faulty && !matches!(outcome, Some(Outcome::Done { .. }));
            assert!(outcome == expected || excused, "{job:?} ended in {outcomes:?}");
        }
    }
    for cause in [pair.a.cause, pair.b.cause].into_iter().flatten() {
        let own_doing = matches!(cause, Cause::Protocol(_) | Cause::Local(_, Errno::EFAULT));
        assert!(faulty && !own_doing, "closed: {cause}");
    }
}

fn run_seeds(faulty: bool) {
    for seed in 0..300 {
        assert!(catch_unwind(|| run(seed, faulty)).is_ok(), "seed {seed} failed");
    }
}

#[test]
fn every_schedule_delivers_everything() {
    run_seeds(false);
}

#[test]
fn every_schedule_with_faults_ends_each_message_with_its_bytes_or_an_error() {
    run_seeds(true);
}
