// SPDX-License-Identifier: GPL-2.0

//! The driver between whole nodes: what sleeps, where work runs, its pools, its limits, and what it
//! tells the administrator.

use driver::debugfs;
use proto::{options::Opt, Cause, Errno, FmrPolicy, Health, Nid, Outcome};
use sim::{
    cluster::{Cluster, Fault, SECOND},
    platform::Markers,
    Call, Config, Job, Layout, Profile,
};

use crate::{
    clusters::{
        cluster_of, column, connected, counter, exchange, log, nid, open_sinks, pair, pooled,
    },
    failed, received, SENT,
};

#[test]
fn a_message_finishes_while_a_delivery_waits_for_the_configuration_lock() {
    let mut cluster = connected();
    let awaited = open_sinks(&mut cluster, 1)[0];
    cluster.inject(0, Fault::Reconfigure, 0);
    let request = cluster.send(1, 0, Job::immediate(8));
    cluster.run_for(SECOND);
    let tasks = cluster.platform(0).kernel.tasks();
    assert_eq!(tasks, ["Work(Rx) waits for the upper layer's configuration lock"]);
    cluster.run_for(4 * SECOND);
    assert_eq!([awaited, request].map(|tag| cluster.outcome(0, tag)), [9000, 8].map(received));
    cluster.finish();
}

#[test]
fn a_finalize_that_sleeps_closes_the_connection_and_so_is_woken() {
    let mut cluster = connected();
    cluster.inject(0, Fault::Park, 2 * SECOND);
    cluster.send(1, 0, Job::put(9000));
    let awaited = open_sinks(&mut cluster, 1)[0];
    cluster.inject(0, Fault::Reconfigure, 0);
    cluster.run_for(10 * SECOND);
    let tasks = cluster.platform(0).kernel.tasks();
    assert_eq!(tasks, ["Work(Done) waits for the upper layer's configuration lock"]);
    assert_eq!(column(&mut cluster, 0, "connections", "waiting_for"), ["finalize"]);
    cluster.run_for(46 * SECOND);
    assert_eq!(cluster.outcome(0, awaited), received(9000));
    assert!(log(&cluster, 0).contains("waiting for LNet on this node"));
    cluster.finish();
}

#[test]
fn credits_return_while_a_refill_sleeps() {
    let mut cluster = connected();
    cluster.inject(0, Fault::SlowRefill, 30 * SECOND);
    let gets = [(); 4].map(|()| cluster.send(0, 1, Job::get(9000)));
    let burst = [(); 30].map(|()| cluster.send(1, 0, Job::immediate(8)));
    cluster.run_for(SECOND);
    assert!(cluster.platform(0).kernel.tasks().concat().starts_with("Work(Dev) waits"));
    assert_eq!(gets.map(|tag| cluster.outcome(0, tag)), [received(9000); 4]);
    assert_eq!(burst.map(|tag| cluster.outcome(0, tag)), [received(8); 30]);
    cluster.finish();
}

#[test]
fn a_peer_that_has_run_dry_gets_its_credits_before_the_timer_is_due() {
    // Node 0 has sent last, and so holds its NOOP back for a millisecond.
    let mut cluster = connected();
    let burst = [(); 9].map(|()| cluster.send(1, 0, Job::immediate(8)));
    cluster.run_for(SECOND / 2000);
    assert_eq!(burst.map(|tag| cluster.outcome(0, tag)), [received(8); 9]);
}

#[test]
fn no_noop_goes_while_the_upper_layer_has_a_request_that_it_may_answer() {
    let mut cluster = connected();
    open_sinks(&mut cluster, 1);
    // Seven messages and a GET take all credits, and the GET's delivery sleeps.
    (0..7).for_each(|_| _ = cluster.send(1, 0, Job::immediate(8)));
    cluster.run_for(SECOND / 5000);
    cluster.inject(0, Fault::Reconfigure, 0);
    cluster.send(1, 0, Job::get(9000));
    cluster.run_for(SECOND / 5000);
    assert_eq!(column(&mut cluster, 0, "connections", "peer_credits"), ["0"]);
    cluster.run_for(SECOND / 500);
    assert_eq!(column(&mut cluster, 0, "connections", "peer_credits"), ["7"]);
}

#[test]
fn a_peer_is_reached_again_while_its_old_mrs_are_being_destroyed() {
    let mut cluster = connected();
    let sink = open_sinks(&mut cluster, 1)[0];
    cluster.inject(0, Fault::SlowDereg, 30 * SECOND);
    cluster.inject(0, Fault::Disconnect, 0);
    cluster.run_for(SECOND);
    assert_eq!(column(&mut cluster, 0, "connections", "last_error"), ["requested"]);
    assert_eq!(column(&mut cluster, 0, "peers", "state"), ["idle"]);
    let tag = cluster.send(0, 1, Job::immediate(8));
    cluster.run_for(10 * SECOND);
    assert_eq!([cluster.outcome(0, tag), cluster.outcome(0, sink)], [SENT, None]);
    cluster.finish();
}

#[test]
fn a_connection_closes_while_another_waits_for_memory_to_connect() {
    for (established, connecting) in [(1, 2), (2, 1)] {
        let mut cluster = cluster_of(&[Config::depth(8); 3]);
        cluster.inject(established, Fault::Park, 30 * SECOND);
        let sink = cluster.send(0, established, Job::get(9000));
        cluster.run_for(SECOND);
        let now = cluster.platform(0).kernel.enter(sys::backend::kernel::now);
        cluster.platform(0).conditions().handlers_sleep_until = now + 20 * SECOND;
        cluster.send(0, connecting, Job::immediate(8));
        // The attempt's deadline passes.
        cluster.run_for(6 * SECOND);
        assert_eq!(cluster.platform(0).kernel.tasks(), ["CmEvent waits for time to pass"]);
        cluster.inject(0, Fault::Disconnect, 0);
        cluster.run_for(SECOND);
        assert!(matches!(cluster.outcome(0, sink), Some(Outcome::Failed(..))));
        cluster.finish();
    }
}

#[test]
fn a_close_waits_three_seconds_only_for_markers_that_are_lost() {
    for (markers, seconds) in [(Markers::Complete, 0), (Markers::Refused, 0), (Markers::Lost, 3)] {
        let mut cluster = connected();
        cluster.inject(0, Fault::Markers(markers), 10 * SECOND);
        cluster.inject(0, Fault::Disconnect, 0);
        cluster.run_for(SECOND / 2);
        for _ in 0..seconds {
            assert_eq!(cluster.connections(0), 1);
            cluster.run_for(SECOND);
        }
        assert_eq!(cluster.connections(0), 0, "{markers:?}");
        cluster.finish();
    }
}

#[test]
fn each_allocation_of_a_connection_may_fail() {
    for node in 0..2 {
        let mut errors = Vec::new();
        for allowed in 0.. {
            let mut cluster = pair();
            cluster.excuse(node);
            let kernel = cluster.platform(node).kernel.clone();
            kernel.configure(|kernel| kernel.allocations_left = allowed);
            let outcome = exchange(&mut cluster, 0, 1, Job::put(30_000));
            kernel.configure(|kernel| kernel.allocations_left = u64::MAX);
            let depths = column(&mut cluster, node, "connections", "depth");
            cluster.finish();
            assert!(depths.iter().all(|depth| depth == "8"), "a shortage made it shallow");
            let Some(Outcome::Failed(errno, _)) = outcome else { break };
            errors.push(errno);
        }
        assert!(errors.len() > 20, "{errors:?}");
        assert_eq!(errors[0], [Errno::ENOMEM, Errno::ECONNREFUSED][node]);
    }
}

#[test]
fn one_failed_allocation_costs_at_most_one_of_two_connections() {
    let mut config = Config::depth(8);
    config.settings.conns_per_peer = 2;
    for successes in 0.. {
        let mut cluster = cluster_of(&[config; 2]);
        cluster.excuse(0);
        let kernel = cluster.platform(0).kernel.clone();
        kernel.configure(|kernel| kernel.fail_after = Some(successes));
        let sent = exchange(&mut cluster, 0, 1, Job::immediate(8)) == SENT;
        let depths = column(&mut cluster, 0, "connections", "depth");
        if kernel.configure(|kernel| kernel.fail_after.is_some()) {
            assert_eq!((sent, depths), (true, vec!["8".to_owned(); 2]));
            break;
        }
        assert!(depths.iter().all(|depth| depth == "8"), "a shortage made it shallow");
        assert_eq!(sent, !depths.is_empty());
    }
}

#[test]
fn a_connection_is_polled_at_home_unless_its_events_are_spread_over_its_cpt() {
    // Node 1 belongs to the CPT of CPUs 2 and 3, and its first connection to CPU 2.
    for (vectors, interrupt, cpu) in [(4, 3, 3), (2, 3, 3), (4, 0, 2), (1, 3, 2)] {
        let mut cluster = pair();
        let platform = cluster.platform(0);
        platform.conditions().vectors = vectors;
        platform.conditions().interrupt_cpu = Some(interrupt);
        exchange(&mut cluster, 0, 1, Job::get(9000));
        exchange(&mut cluster, 1, 0, Job::immediate(8));
        let observed = platform.observed();
        assert_eq!([observed.polling_cpus, observed.parsing_cpus], [1 << cpu; 2]);
        assert_eq!((observed.vector, observed.numa_nodes), (2 % vectors, [Some(1); 2]));
    }
}

#[test]
fn deliveries_come_in_batches_of_at_most_64() {
    let mut cluster = cluster_of(&[Config::depth(200); 2]);
    exchange(&mut cluster, 0, 1, Job::immediate(8));
    open_sinks(&mut cluster, 1);
    cluster.inject(0, Fault::Reconfigure, 0);
    let tags = [(); 190].map(|()| cluster.send(1, 0, Job::immediate(8)));
    cluster.settle();
    assert_eq!(tags.map(|tag| cluster.outcome(0, tag)), [received(8); 190]);
    assert_eq!(cluster.platform(0).observed().longest_batch, 64);
}

#[test]
fn the_options_reach_the_connection_manager() {
    let mut config = Config::depth(8);
    config.settings.tos = Some(96);
    let mut cluster = cluster_of(&[config; 2]);
    let platform = cluster.platform(0);
    for (option, value) in [(Opt::retry_count, 3), (Opt::rnr_retry_count, 99), (Opt::ib_mtu, 1024)]
    {
        platform.set_option(option, value);
    }
    platform.conditions().highest_free_port = 1000;
    exchange(&mut cluster, 0, 1, Job::immediate(8));
    assert_eq!(log(&cluster, 0), "rnr_retry_count=99 is out of range; using 7");
    assert_eq!(column(&mut cluster, 0, "connections", "mtu"), ["1024"]);
    let observed = platform.observed();
    assert_eq!(
        (observed.tos, observed.retries, observed.resolution),
        (Some(96), (3, 7), (1000, 1000))
    );
}

#[test]
fn checksums_are_sent_only_on_request() {
    for checksum in [false, true] {
        let mut config = Config::depth(8);
        config.cx.checksum = checksum;
        let mut cluster = cluster_of(&[config; 2]);
        exchange(&mut cluster, 0, 1, Job::immediate(8));
        assert_eq!(cluster.platform(0).observed().checksums, usize::from(checksum));
    }
}

#[test]
fn an_unprivileged_port_is_refused_only_on_request() {
    for required in [0, 1] {
        let mut cluster = pair();
        cluster.excuse(1);
        cluster.platform(0).set_option(Opt::use_privileged_port, 0);
        cluster.platform(1).set_option(Opt::require_privileged_port, required);
        assert_eq!(exchange(&mut cluster, 0, 1, Job::immediate(8)) == SENT, required == 0);
        assert_eq!(log(&cluster, 1).contains("it dialled from port 40000"), required == 1);
        assert_eq!(counter(&mut cluster, 1, "refused_connections"), required as u32);
    }
}

#[test]
fn a_node_with_no_free_port_or_no_route_says_so() {
    let mut cluster = pair();
    cluster.excuse(0);
    cluster.send_astray(0, Nid(nid(1).0 + 1));
    cluster.settle();
    assert!(log(&cluster, 0).contains("address resolution failed (ENETUNREACH)"));
    cluster.platform(0).conditions().highest_free_port = 0;
    exchange(&mut cluster, 0, 1, Job::immediate(8));
    assert!(log(&cluster, 0).contains("failed on this node (EADDRNOTAVAIL)"));
}

#[test]
fn an_offer_that_is_too_deep_is_logged_once() {
    let mut cluster = cluster_of(&[8, 32, 32, 64].map(Config::depth));
    for (client, logged) in [(1, true), (2, false), (3, true)] {
        assert_eq!(exchange(&mut cluster, client, 0, Job::immediate(8)), SENT);
        assert_eq!(log(&cluster, 0).contains("it asked for depth"), logged);
    }
}

#[test]
fn an_ni_that_is_not_ready_refuses_in_silence() {
    let mut cluster = pair();
    cluster.excuse(1);
    cluster.platform(1).conditions().ready = false;
    assert_ne!(exchange(&mut cluster, 0, 1, Job::immediate(8)), SENT);
    assert!(log(&cluster, 0).contains("its network is not up yet"));
    assert_eq!(log(&cluster, 1), "");
}

#[test]
fn queues_that_are_smaller_than_wanted_are_logged() {
    let profile = Profile { real_limit: Some(12), ..Profile::STRICT };
    let mut cluster = cluster_of(&[Config { profile, ..Config::depth(8) }, Config::depth(8)]);
    exchange(&mut cluster, 0, 1, Job::immediate(8));
    assert!(log(&cluster, 0).starts_with("the device cannot make queues for depth 8; using 4"));
    assert_eq!(log(&cluster, 1), "");
}

#[test]
fn events_that_mean_nothing_are_logged_and_change_nothing() {
    let mut cluster = connected();
    for (fault, line) in [
        (Fault::UnknownEvent, "ignored connection event 99 for"),
        (Fault::Stray(proto::CmEvent::RouteResolved), "ignored an untimely connection event for"),
    ] {
        cluster.inject(0, fault, 0);
        cluster.settle();
        assert_eq!((log(&cluster, 0), cluster.connections(0)), (format!("{line} {}", nid(1)), 1));
    }
}

#[test]
fn one_address_gets_256_connections_and_each_counts_until_it_is_freed() {
    let mut cluster = cluster_of(&[Config::depth(1); 3]);
    exchange(&mut cluster, 2, 0, Job::immediate(8));
    for _ in 0..2 {
        (0..257).for_each(|_| cluster.inject(0, Fault::Impostor(1), 0));
        cluster.run_for(SECOND);
        assert_eq!(column(&mut cluster, 0, "interfaces", "accepted"), ["257"]);
        assert_eq!(log(&cluster, 0).matches("it has 256 connections already").count(), 1);
        cluster.settle();
        assert_eq!(column(&mut cluster, 0, "interfaces", "accepted"), ["1"]);
    }
}

#[test]
fn a_connection_that_ends_makes_room_for_one_more() {
    let mut cluster = cluster_of(&[Config::depth(1); 2]);
    // A handshake gets 12 s.
    for (requests, seconds) in [(1, 8), (255, 5), (2, 1)] {
        (0..requests).for_each(|_| cluster.inject(0, Fault::Impostor(1), 0));
        cluster.run_for(seconds * SECOND);
    }
    assert_eq!(column(&mut cluster, 0, "interfaces", "accepted"), ["256"]);
    assert_eq!(counter(&mut cluster, 0, "refused_connections"), 1);
}

#[test]
fn accepted_connections_get_half_of_memory() {
    let mut cluster = cluster_of(&[Config::depth(8); 4]);
    let memory = 4 * proto::admission::buffer_bytes(8);
    cluster.platform(0).kernel.configure(|kernel| kernel.memory = memory);
    for _ in 0..2 {
        cluster.inject(0, Fault::Disconnect, 0);
        cluster.settle();
        let sent = [1, 2, 3].map(|from| exchange(&mut cluster, from, 0, Job::immediate(8)) == SENT);
        assert_eq!(sent, [true, true, false]);
    }
}

#[test]
fn a_bucket_remembers_its_64_latest_lost_peers() {
    let mut cluster = pair();
    // The kernel's `hash_64` chooses the bucket.
    let in_one_bucket = |nid: &Nid| nid.0.wrapping_mul(0x61c8_8646_80b5_83eb) >> 56 == 0;
    let nids: Vec<_> = (sim::A.nid.0..).map(Nid).filter(in_one_bucket).take(66).collect();
    for nid in nids.iter().rev() {
        cluster.send_astray(0, *nid);
        cluster.run_for(SECOND / 100);
    }
    let latest: Vec<_> = nids[..64].iter().map(Nid::to_string).collect();
    assert_eq!(column(&mut cluster, 0, "peers", "peer"), latest);
}

#[test]
fn a_pool_doubles_and_gives_back_what_goes_unused() {
    let mut cluster = cluster_of(&[Config::depth(64); 2]);
    let idle =
        |cluster: &mut Cluster| ["idle_regions", "idle_tables"].map(|it| pooled(cluster, 0, it));
    // One sink has the reserve. Of 32, a refill starts when fewer than 4 are left.
    for (sinks, size) in
        [(1, 0), (2, 4), (5, 4), (6, 8), (8, 8), (9, 16), (16, 32), (29, 32), (30, 64)]
    {
        open_sinks(&mut cluster, sinks);
        cluster.settle();
        assert_eq!(idle(&mut cluster), [size; 2], "after {sinks} sinks");
    }
    cluster.run_for(350 * SECOND - cluster.now());
    open_sinks(&mut cluster, 11);
    for (time, size) in [(599, 64), (601, 10), (899, 10), (901, 4)] {
        cluster.run_for(time * SECOND - cluster.now());
        assert_eq!(idle(&mut cluster), [size; 2], "after {time} s");
    }
    open_sinks(&mut cluster, 2);
    cluster.settle();
    assert_eq!(idle(&mut cluster), [4; 2]);
    assert_eq!(cluster.platform(0).nic.borrow().census()[2], 5);
}

#[test]
fn a_pool_that_cannot_grow_says_so_and_tries_once_a_second() {
    let mut cluster = connected();
    cluster.set_layout(0, Layout::Gaps(1000));
    cluster.inject(0, Fault::ExhaustPools, 10 * SECOND);
    let tag = cluster.send(0, 1, Job::get(9000));
    cluster.run_for(9 * SECOND / 2);
    let line = "cannot make more bounce buffers (ENOMEM); transfers will take turns";
    assert_eq!(cluster.platform(0).take_log(), [line; 5]);
    assert_eq!(column(&mut cluster, 0, "connections", "waiting_for"), ["resources"]);
    assert_eq!(column(&mut cluster, 0, "pools", "failing"), ["0", "1"]);
    assert!(pooled(&mut cluster, 0, "exhausted") >= 5);
    cluster.settle();
    assert_eq!(cluster.outcome(0, tag), received(9000));
    assert_eq!(["failing", "idle_bounces"].map(|key| pooled(&mut cluster, 0, key)), [0, 1]);
    cluster.run_for(600 * SECOND);
    assert_eq!(pooled(&mut cluster, 0, "idle_bounces"), 0);
}

#[test]
fn only_a_sink_with_gaps_that_no_mr_covers_is_bounced() {
    for (profile, layout, bounces) in [
        (Profile::MLX5_GAPS, Layout::Gaps(1000), 0),
        (Profile::MLX5, Layout::Gaps(1000), 1),
        (Profile::MLX5, Layout::Pages(8), 0),
    ] {
        let mut cluster = cluster_of(&[Config { profile, ..Config::depth(8) }; 2]);
        (0..2).for_each(|node| cluster.set_layout(node, layout));
        assert_eq!(exchange(&mut cluster, 0, 1, Job::get(9000)), received(9000));
        assert_eq!([0, 1].map(|node| counter(&mut cluster, node, "bounces")), [bounces, 0]);
        assert_eq!(log(&cluster, 0), "");
    }
}

#[test]
fn the_fmr_pool_keeps_sources_until_a_transfer_fails() {
    let fmr = Some(FmrPolicy { size: 256, flush_trigger: 192, caches: true });
    let mut cluster = cluster_of(&[Config { fmr, ..Config::depth(8) }; 2]);
    // The first finds the pool of MRs empty, and goes without one.
    for len in [40_000, 40_000, 40_000, 50_000] {
        exchange(&mut cluster, 0, 1, Job::put(len));
    }
    assert_eq!(cluster.platform(0).nic.borrow().registrations, 2);
    assert_eq!(
        [pooled(&mut cluster, 0, "dirty_regions"), counter(&mut cluster, 0, "flushes")],
        [2, 0]
    );
    exchange(&mut cluster, 0, 1, Job::get(9000).matching(None));
    assert_eq!(
        [pooled(&mut cluster, 0, "dirty_regions"), counter(&mut cluster, 0, "flushes")],
        [0, 1]
    );
    assert_eq!(pooled(&mut cluster, 0, "idle_regions"), 4);

    // A close fails a transfer too, and leaves no connection to invalidate them.
    exchange(&mut cluster, 0, 1, Job::put(40_000));
    open_sinks(&mut cluster, 1);
    assert_eq!(pooled(&mut cluster, 0, "dirty_regions"), 1);
    cluster.inject(0, Fault::Disconnect, 0);
    cluster.settle();
    assert_eq!(pooled(&mut cluster, 0, "dirty_regions"), 0);
    cluster.finish();
}

#[test]
fn debugfs_shows_a_connection_at_both_ends() {
    let mut cluster = connected();
    cluster.platform(0).conditions().vectors = 4;
    open_sinks(&mut cluster, 1);
    cluster.run_for(SECOND);
    let ends = "local=10.0.0.254@o2ib peer=10.0.1.253@o2ib";
    assert_eq!(
        cluster.debugfs(0, "peers"),
        format!("{ends} state=connected connections=1 waiting=0 flaps=0\n")
    );
    assert_eq!(
        cluster.debugfs(0, "connections"),
        format!(
            "{ends} state=established role=dialled version=0x12 depth=8 frags=256 credits=6 \
             peer_credits=8 owed=0 reply_slots=7 transfers=1 mtu=4096 remote_invalidation=0 \
             landing=0 landing_areas=0 sends=8 gather=2 free_sends=8 free_requests=32 waiting_for=GET_DONE waited=2 \
             device=sim0 vector=2 partition=1 cpu=2 qp=1\n"
        )
    );
    assert_eq!(column(&mut cluster, 1, "connections", "role"), ["accepted"]);
    assert_eq!(column(&mut cluster, 1, "connections", "mtu"), ["4096"]);
}

#[test]
fn lctl_lists_and_closes_peers_and_connections() {
    let mut config = Config::depth(8);
    config.settings.conns_per_peer = 2;
    let mut cluster = cluster_of(&[config; 3]);
    (1..3).for_each(|to| _ = exchange(&mut cluster, 0, to, Job::immediate(8)));
    // A peer that is only remembered is not listed.
    cluster.send_astray(0, sim::A.nid);
    cluster.excuse(0);
    cluster.settle();
    let list = |cluster: &mut Cluster| {
        cluster.with_ni(0, |ni| {
            let mut peers: Vec<_> = (0..9).filter_map(|at| debugfs::peer_at(ni, at)).collect();
            let mut conns: Vec<_> =
                (0..9).filter_map(|at| debugfs::connection_at(ni, at)).collect();
            peers.sort();
            conns.sort();
            (peers, conns)
        })
    };
    let conns = [1, 1, 2, 2].map(|node| (nid(node), 4096));
    assert_eq!(list(&mut cluster), (vec![(nid(1), 2), (nid(2), 2)], conns.into()));
    for found in [true, false] {
        assert_eq!(cluster.with_ni(0, |ni| ni.disconnect(nid(1), Cause::Requested)), found);
        cluster.settle();
    }
    assert_eq!(list(&mut cluster), (vec![(nid(2), 2)], conns[2..].into()));
    assert!(!column(&mut cluster, 0, "peers", "peer").contains(&nid(1).to_string()));
}

#[test]
fn a_lost_peer_is_logged_counted_and_reported_and_so_is_its_return() {
    let mut cluster = connected();
    cluster.run_for(10 * SECOND);
    cluster.inject(1, Fault::Cut, 20 * SECOND);
    let outcome = exchange(&mut cluster, 0, 1, Job::immediate(8));
    assert_eq!(outcome, failed(Errno::EIO, Health::RemoteDropped));
    let line = log(&cluster, 0);
    assert!(
        line.starts_with("lost peer 10.0.1.253@o2ib: send failed with RETRY_EXC_ERR"),
        "{line}"
    );
    assert!(line.ends_with("(sim0, QP 1, 18 flushed)"), "{line}");
    assert_eq!(
        ["failed_requests", "flushed_requests"].map(|it| counter(&mut cluster, 0, it)),
        [1, 18]
    );
    assert_eq!(column(&mut cluster, 0, "peers", "last_error"), ["RETRY_EXC_ERR"]);

    let platform = cluster.platform(0);
    assert_eq!(platform.observed().peers_down, [(nid(1), Some(12))]);
    let events = [("dialling", "none"), ("established", "none"), ("closed", "RETRY_EXC_ERR")];
    assert_eq!(platform.observed().connection_events, events.map(|it| (it.0.into(), it.1.into())));
    assert_eq!(platform.observed().traced_messages, [0, 2]);
    assert_eq!(cluster.platform(1).observed().traced_messages, [1, 0]);

    assert_eq!(exchange(&mut cluster, 0, 1, Job::immediate(8)), SENT);
    assert_eq!(log(&cluster, 0), "peer 10.0.1.253@o2ib is back");
}

#[test]
fn one_failed_connection_of_two_loses_no_peer() {
    let mut config = Config::depth(8);
    config.settings.conns_per_peer = 2;
    let mut cluster = cluster_of(&[config; 2]);
    exchange(&mut cluster, 0, 1, Job::immediate(8));
    cluster.inject(0, Fault::FailCall(Call::Post, 0), SECOND);
    exchange(&mut cluster, 0, 1, Job::immediate(8));
    assert!(log(&cluster, 0).starts_with("a connection with 10.0.1.253@o2ib failed: posting"));
    assert_eq!(cluster.platform(0).observed().peers_down, []);
}

#[test]
fn a_delivery_that_fails_closes_the_connection() {
    let mut cluster = connected();
    cluster.inject(1, Fault::RefuseDeliveries, SECOND);
    exchange(&mut cluster, 0, 1, Job::immediate(8));
    assert!(log(&cluster, 1).contains("LNet refused a message from it (EPROTO)"));
    cluster.finish();
}
