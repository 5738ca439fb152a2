// SPDX-License-Identifier: GPL-2.0

//! The number of connections between two nodes returns to what was asked.

use sim::{
    cluster::{Cluster, Fault, Software, SECOND},
    Config, Job,
};

use crate::clusters::{exchange, log};

const WANTED: u8 = 16;

/// Two nodes, whose speeds the seed chooses.
fn pair(seed: u64, wanted: [u8; 2]) -> Cluster {
    let software = wanted.map(|conns_per_peer| {
        let mut config = Config { invites: true, ..Config::depth(8) };
        config.settings.conns_per_peer = conns_per_peer;
        Software::Rust(config)
    });
    Cluster::new(seed, &software)
}

fn counts_after(cluster: &mut Cluster, seconds: u64) -> [usize; 2] {
    cluster.run_for(seconds * SECOND);
    [0, 1].map(|node| cluster.connections(node))
}

#[test]
fn when_both_ends_dial_at_once() {
    for seed in 0..40 {
        let mut cluster = pair(seed, [WANTED; 2]);
        (0..2).for_each(|from| cluster.send_after(0, from, 1 - from, Job::immediate(8)));
        assert_eq!(counts_after(&mut cluster, 10), [WANTED.into(); 2], "seed {seed}");
        assert_eq!([log(&cluster, 0), log(&cluster, 1)], ["", ""]);
        cluster.finish();
    }
}

#[test]
fn when_either_end_restarts_while_both_send() {
    for seed in 0..40 {
        let mut cluster = pair(seed, [WANTED; 2]);
        cluster.inject_after(SECOND / 10, seed as usize % 2, Fault::Restart, SECOND / 10);
        for at in (0..700).map(|step| step * SECOND / 200) {
            (0..2).for_each(|from| cluster.send_after(at, from, 1 - from, Job::immediate(8)));
        }
        assert_eq!(counts_after(&mut cluster, 20), [WANTED.into(); 2], "seed {seed}");
    }
}

#[test]
fn after_a_loss_at_either_end() {
    for (dialler, victim) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        let mut cluster = pair(0, [WANTED; 2]);
        exchange(&mut cluster, dialler, 1 - dialler, Job::immediate(8));
        for _ in 0..10 {
            cluster.inject(victim, Fault::BreakQueuePair, 0);
            cluster.run_for(SECOND / 2);
            assert_eq!(cluster.connections(dialler), usize::from(WANTED) - 1);
            assert_eq!(counts_after(&mut cluster, 1), [WANTED.into(); 2]);
        }
        cluster.finish();
    }
}

#[test]
fn but_the_end_that_only_accepts_asks_for_nothing() {
    let mut cluster = pair(0, [2, WANTED]);
    exchange(&mut cluster, 0, 1, Job::immediate(8));
    cluster.inject(1, Fault::BreakQueuePair, 0);
    assert_eq!(counts_after(&mut cluster, 100), [2; 2]);
}

#[test]
fn and_a_peer_that_was_disconnected_stays_so() {
    let mut cluster = pair(0, [WANTED; 2]);
    exchange(&mut cluster, 0, 1, Job::immediate(8));
    cluster.inject(1, Fault::Disconnect, 0);
    assert_eq!(counts_after(&mut cluster, 100), [0; 2]);
}

#[test]
fn a_node_that_stops_tells_more_connections_than_the_cm_takes_at_once() {
    let mut config = Config::depth(8);
    config.settings.conns_per_peer = 100;
    let mut cluster = Cluster::new(0, &[(); 4].map(|()| Software::Rust(config)));
    for client in 1..4 {
        exchange(&mut cluster, client, 0, Job::immediate(8));
    }
    assert_eq!(counts_after(&mut cluster, 10), [300, 100]);
    cluster.inject(0, Fault::Restart, 100 * SECOND);
    cluster.run_for(10 * SECOND);
    assert_eq!([0, 1, 2, 3].map(|node| cluster.connections(node)), [0; 4]);
}
