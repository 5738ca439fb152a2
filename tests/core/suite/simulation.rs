// SPDX-License-Identifier: GPL-2.0

//! The simulator's fixed seeds.

use sim::seeds;

#[test]
fn the_first_seeds_pass() {
    seeds::survey(0..100).unwrap_or_else(|report| panic!("{report}"));
}

#[test]
fn the_other_fixed_seeds_pass() {
    seeds::survey(100..2000).unwrap_or_else(|report| panic!("{report}"));
}

/// A seed that passes proves little unless hard things happen in it.
#[test]
fn the_other_fixed_seeds_come_to_the_hard_cases() {
    let mut missing = vec![
        "Lustre (version 1)",
        "Lustre (big-endian)",
        "Lustre (64 KiB pages)",
        "gets Nak(WcStatus(10))",
        "failed with RETRY_EXC_ERR",
        "driver's reason 1",
        "driver's reason 5",
        "it wants depth",
        "fragments, and",
        "not up yet",
        "cause restarted",
        "timed out after",
        "Post is made to fail",
        "Register is made to fail",
        "failed on this node (ENOMEM)",
        "address resolution got no answer",
        "len: 1048576",
        ", invalidating 0x",
    ];
    for seed in 100..2000 {
        let trace = seeds::replay(seed).concat();
        missing.retain(|words| !trace.contains(words));
        if missing.is_empty() {
            break;
        }
    }
    assert_eq!(missing, [""; 0]);
}

#[test]
fn a_seed_replays_exactly() {
    let [first, other, again] = [3, 4, 3].map(seeds::replay);
    assert!(first.len() > 100 && first == again && first != other);
}
