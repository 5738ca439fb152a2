// SPDX-License-Identifier: GPL-2.0

//! The fuzzers' harnesses, on seeded input.

use std::panic::catch_unwind;

use sim::{fuzz, Rng};

use crate::codec::vectors;

#[test]
fn the_codec_agrees_with_the_second_reading_on_damaged_messages() {
    let (mut rng, vectors) = (Rng(1), vectors().collect::<Vec<_>>());
    let mut parsed = 0;
    for (_, _, vector) in vectors.iter().cycle().take(50_000) {
        let mut bytes = vector.clone();
        for _ in 0..rng.below(6) {
            let (at, any) = (rng.below(bytes.len() as u32) as usize, rng.bits() as u8);
            bytes[at] = rng.pick(&[0, 1, 0xff, any]);
        }
        if rng.one_in(4) {
            bytes.resize(rng.below(300) as usize, rng.bits() as u8);
        }
        let verdict = catch_unwind(|| fuzz::codec(&bytes));
        parsed += u32::from(verdict.unwrap_or_else(|_| panic!("failed on {bytes:02x?}")));
    }
    assert!((10_000..40_000).contains(&parsed), "{parsed} parsed: the inputs test too little");
}

#[test]
fn a_connection_survives_any_events() {
    let (mut established, mut successes, mut writes, mut invalidations) = (0, 0, 0, 0);
    let mut slots = [0, 0];
    for seed in 0..10_000 {
        let mut rng = Rng(seed);
        let bytes: Vec<_> = (0..600).map(|_| rng.bits() as u8).collect();
        let reach = catch_unwind(|| fuzz::connection(&bytes));
        let reach = reach.unwrap_or_else(|_| panic!("seed {seed} failed"));
        established += usize::from(reach.established);
        (successes, writes) = (successes + reach.successes, writes + reach.writes);
        invalidations += reach.remote_invalidations;
        slots = [0, 1].map(|kind| slots[kind] + reach.slots[kind]);
    }
    let reach = [established, successes, writes];
    assert!(reach.iter().all(|count| *count > 5000), "{reach:?}: the inputs test too little");
    assert!(invalidations > 1000, "{invalidations} remote invalidations test too little");
    assert!(slots.iter().all(|count| *count > 100), "{slots:?} slots test too little");
}
