// SPDX-License-Identifier: GPL-2.0

//! Known faults of the C driver that take whole nodes. `Cluster::finish` then requires traffic to
//! resume, and nothing to leak.

use proto::{Errno, Health, Outcome};
use sim::{
    cluster::{Cluster, Fault, Software, SECOND},
    lustre::{Release, Setup},
    Call, Config, Job, Layout, Profile, Tag, MIB,
};

use crate::{failed, received};

fn rust(depth: u8, conns_per_peer: u8, profile: Profile) -> Software {
    let mut config = Config { profile, ..Config::depth(depth) };
    config.settings.conns_per_peer = conns_per_peer;
    Software::Rust(config)
}

fn plain() -> Software {
    rust(8, 1, Profile::STRICT)
}

fn lustre(release: Release) -> Software {
    Software::Lustre(Setup::new(release))
}

fn count_failed(cluster: &Cluster, node: usize, tags: &[Tag]) -> usize {
    let failed = |tag: &&Tag| matches!(cluster.outcome(node, **tag), Some(Outcome::Failed(..)));
    tags.iter().filter(failed).count()
}

#[test]
fn a_mebibyte_moves_each_way_with_every_release() {
    for release in Release::ALL {
        for active in 0..2 {
            let mut cluster = Cluster::new(0, &[plain(), lustre(release)]);
            cluster.set_layout(0, Layout::Pages(2048));
            for (from, to) in [(active, 1 - active), (1 - active, active)] {
                let [put, get] =
                    [Job::put(MIB), Job::get(MIB)].map(|job| cluster.send(from, to, job));
                cluster.settle();
                let sinks = [cluster.outcome(to, put), cluster.outcome(from, get)];
                assert_eq!(sinks, [received(MIB); 2], "{release:?}");
            }
            cluster.finish();
        }
    }
}

#[test]
fn fault_02_a_close_with_transfers_short_of_credits_leaves_the_regions_usable() {
    for profile in Profile::ALL {
        let mut cluster = Cluster::new(0, &[rust(2, 1, profile); 2]);
        cluster.inject(1, Fault::Park, 10 * SECOND);
        let tags = [(); 6].map(|()| cluster.send(0, 1, Job::get(30_000)));
        cluster.run_for(5 * SECOND);
        cluster.inject(0, Fault::Disconnect, 0);
        cluster.finish();
        assert_eq!(count_failed(&cluster, 0, &tags), 6);
    }
}

#[test]
fn fault_02_a_post_that_fails_at_any_request_leaves_the_regions_usable() {
    for profile in [Profile::MLX5, Profile::HFI1, Profile::RXE] {
        // The first PUT leaves its region valid, so the GET posts INV, REG and SEND, and then INV.
        for accepted in 0..4 {
            let mut cluster = Cluster::new(0, &[rust(8, 1, profile); 2]);
            cluster.set_layout(0, Layout::Pages(0));
            cluster.send(0, 1, Job::put(200_000));
            cluster.settle();
            cluster.inject(0, Fault::FailCall(Call::Post, accepted), SECOND);
            let tag = cluster.send(0, 1, Job::get(30_000));
            cluster.settle();
            assert_eq!(cluster.connections(0), 0);
            assert_eq!(count_failed(&cluster, 0, &[tag]), usize::from(accepted < 3));
            cluster.finish();
        }
    }
}

#[test]
fn fault_04_the_pools_grow_for_many_transfers_and_get_everything_back() {
    let mut cluster = Cluster::new(0, &[rust(64, 2, Profile::STRICT); 2]);
    cluster.inject(1, Fault::Park, 10 * SECOND);
    let tags = [(); 100].map(|()| cluster.send(0, 1, Job::get(5000)));
    cluster.finish();
    assert!(tags.iter().all(|tag| cluster.outcome(0, *tag) == received(5000)));
}

#[test]
fn fault_21_simultaneous_dials_work_under_either_tie_break() {
    let master = Software::Lustre(Setup { conns_per_peer: 4, ..Setup::new(Release::MASTER) });
    for other in [plain(), lustre(Release::V2_12), master] {
        for (seed, conns_per_peer) in (0..8).zip([1, 4].into_iter().cycle()) {
            let mut software = [rust(32, conns_per_peer, Profile::STRICT), other];
            software.rotate_left(seed / 4);
            let mut cluster = Cluster::new(seed as u64, &software);
            let tags = [0, 1].map(|from| cluster.send(from, 1 - from, Job::immediate(8)));
            cluster.settle();
            assert_eq!(
                [cluster.outcome(1, tags[0]), cluster.outcome(0, tags[1])],
                [received(8); 2]
            );
            assert!(cluster.connections(0) <= usize::from(conns_per_peer) + 4);
            cluster.finish();
        }
    }
}

#[test]
fn fault_21_a_peer_that_ignores_our_attempt_is_reached_over_its_own() {
    let mut cluster = Cluster::new(0, &[plain(), lustre(Release::V2_15)]);
    cluster.inject(1, Fault::Deaf, 100 * SECOND);
    let tag = cluster.send(0, 1, Job::put(5000));
    for _ in 0..10 {
        cluster.run_for(SECOND);
        cluster.send(1, 0, Job::immediate(8));
        cluster.run_for(5 * SECOND);
        assert_eq!(cluster.outcome(1, tag), received(5000));
        assert!((1..=2).contains(&cluster.connections(0)));
        cluster.inject(1, Fault::Disconnect, 0);
    }
    cluster.finish();
}

#[test]
fn fault_22_five_minutes_of_rejects_stay_slow_and_bounded() {
    for reason in [1, 5] {
        let mut cluster = Cluster::new(0, &[plain(), lustre(Release::MASTER)]);
        cluster.inject(1, Fault::Reject(reason), 300 * SECOND);
        let mut tags = Vec::new();
        for _ in 0..30 {
            tags.push(cluster.send(0, 1, Job::immediate(8)));
            cluster.run_for(10 * SECOND);
            assert!(cluster.connections(0) <= 1);
            if let Some(overdue) = tags.len().checked_sub(6) {
                let refused = failed(Errno::ECONNREFUSED, Health::RemoteDropped);
                assert_eq!(cluster.outcome(0, tags[overdue]), refused);
            }
        }
        // One a second, and a dozen at once after each of six deadlines.
        assert!((290..=300 + 6 * 12).contains(&cluster.calls(1).len()), "{:?}", cluster.calls(1));
        cluster.finish();
    }
}

#[test]
fn fault_24_data_completes_a_handshake_whose_last_message_is_lost() {
    let mut cluster = Cluster::new(0, &[plain(), lustre(Release::MASTER)]);
    cluster.inject(0, Fault::LoseReady, 100 * SECOND);
    let tags = [1, 2, 3].map(|len| cluster.send(1, 0, Job::immediate(len)));
    cluster.run_for(SECOND);
    assert_eq!(tags.map(|tag| cluster.outcome(0, tag)), [1, 2, 3].map(received));
    cluster.finish();
}

#[test]
fn fault_28_a_send_just_after_a_close_goes_on_a_new_connection() {
    let mut cluster = Cluster::new(0, &[plain(); 2]);
    cluster.send(0, 1, Job::immediate(8));
    cluster.settle();
    cluster.inject(0, Fault::Disconnect, 0);
    let tag = cluster.send(0, 1, Job::put(5000));
    cluster.settle();
    assert_eq!((cluster.outcome(1, tag), cluster.calls(1).len()), (received(5000), 2));
    cluster.finish();
}

#[test]
fn fault_30_many_connections_time_out_while_lnet_resends_from_finalize() {
    let mut cluster = Cluster::new(0, &[rust(2, 4, Profile::STRICT); 4]);
    (1..4).for_each(|to| _ = cluster.send(0, to, Job::immediate(8)));
    cluster.settle();
    (1..4).for_each(|node| cluster.inject(node, Fault::Stall, 52 * SECOND));
    cluster.set_resends(0, 36);
    let tags: Vec<_> =
        (0..36).map(|index| cluster.send(0, 1 + index % 3, Job::get(5000))).collect();
    cluster.run_for(49 * SECOND);
    assert_eq!((cluster.connections(0), count_failed(&cluster, 0, &tags)), (12, 0));
    cluster.run_for(2 * SECOND);
    assert_eq!(count_failed(&cluster, 0, &tags), 36);
    cluster.finish();
    assert!(tags.iter().all(|tag| cluster.outcome(0, tag + 36).is_some()), "a resend is missing");
}

#[test]
fn fault_35_transfers_take_turns_while_the_pools_cannot_grow() {
    let mut cluster = Cluster::new(0, &[plain(); 2]);
    // The reserve has no bounce buffer for a sink with gaps.
    (0..2).for_each(|node| cluster.set_layout(node, Layout::Pages(8)));
    (0..2).for_each(|node| cluster.inject(node, Fault::ExhaustPools, 100 * SECOND));
    let jobs = [Job::put(40_000), Job::get(40_000)].repeat(10);
    let tags: Vec<_> =
        jobs.iter().flat_map(|job| [0, 1].map(|to| cluster.send(1 - to, to, *job))).collect();
    cluster.run_for(10 * SECOND);
    assert!(tags.iter().all(|tag| matches!(cluster.outcome(0, *tag), Some(Outcome::Done { .. }))));
    cluster.finish();
}
