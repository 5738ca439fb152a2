// SPDX-License-Identifier: GPL-2.0

//! The simulator's fixed seeds.

use sim::seeds;

#[test]
fn the_first_seeds_pass() {
    seeds::survey(0..100).unwrap_or_else(|report| panic!("{report}"));
}

#[test]
fn the_other_fixed_seeds_pass() {
    seeds::survey(100..8000).unwrap_or_else(|report| panic!("{report}"));
}

#[test]
fn a_seed_replays_exactly() {
    let [first, other, again] = [3, 4, 3].map(seeds::replay);
    assert!(first.len() > 100 && first == again && first != other);
}
