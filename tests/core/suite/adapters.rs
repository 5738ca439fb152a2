// SPDX-License-Identifier: GPL-2.0

//! What particular providers do differently.

use proto::{limits::LANDING_SLOT, CmEvent, Errno, FmrPolicy, Health, MrSize};
use sim::{
    cluster::{Cluster, Fault, Micros, SECOND},
    Call, Config, Job, Layout, Profile, MIB,
};

use crate::{
    clusters::{cluster_of, column, connected, counter, exchange, log, open_sinks, pair, pooled},
    failed, received, SENT,
};

fn pair_on(profile: Profile) -> Cluster {
    cluster_of(&[Config { profile, ..Config::depth(8) }; 2])
}

/// A time on the kernel's clock of node 0.
fn after(cluster: &Cluster, seconds: u64) -> Micros {
    cluster.platform(0).kernel.enter(sys::backend::kernel::now) + seconds * SECOND
}

#[test]
fn mrs_are_loaded_in_the_hosts_pages_where_the_device_has_those() {
    let (erdma, irdma) = (0x7fff_f000, 0x4020_1000);
    for (host, cap, page) in [
        (4096, erdma, 4096),
        (16_384, erdma, 16_384),
        (65_536, erdma, 65_536),
        (65_536, irdma, 4096),
    ] {
        assert_eq!(MrSize::choose(host, cap, 1 << 16), Some(MrSize { page, pages: 257 }));
    }
    let pages = |limit| MrSize::choose(4096, 4096, limit).map(|size| size.pages);
    assert_eq!([128, 255, 256, 257].map(pages), [None, None, Some(256), Some(257)]);
}

#[test]
fn a_sink_that_is_a_page_too_long_for_an_mr_is_bounced() {
    let mut cluster = pair_on(Profile::SIW);
    for (offset, bounces, lines) in [(0, 0, 0), (8, 1, 1), (8, 2, 0)] {
        (0..2).for_each(|node| cluster.set_layout(node, Layout::Pages(offset)));
        assert_eq!(exchange(&mut cluster, 0, 1, Job::get(MIB)), received(MIB));
        assert_eq!(counter(&mut cluster, 0, "bounces"), bounces);
        assert_eq!(log(&cluster, 0).matches("sim0 cannot cover some buffers").count(), lines);
    }
    cluster.finish();
}

#[test]
fn a_sink_with_gaps_that_only_the_device_sees_is_bounced() {
    let mut cluster = connected();
    cluster.set_layout(1, Layout::Gaps(1000));
    exchange(&mut cluster, 0, 1, Job::put(9000));
    cluster.set_layout(1, Layout::Pages(8));
    cluster.platform(1).conditions().fault = Some((Call::Attach, 0));
    let tag = cluster.send(0, 1, Job::put(9000));
    cluster.settle();
    assert_eq!([0, 1].map(|node| cluster.outcome(node, tag)), [SENT, received(9000)]);
    assert_eq!(counter(&mut cluster, 1, "bounces"), 2);
    cluster.finish();
}

#[test]
fn the_cpu_never_copies_into_device_memory() {
    let mut cluster = connected();
    cluster.excuse(1);
    cluster.set_layout(1, Layout::Gaps(1000));
    cluster.platform(1).conditions().device_memory = true;
    for (job, outcome, words) in [
        (Job::immediate(0), received(0), ""),
        (Job::immediate(1), failed(Errno::EOPNOTSUPP, Health::Blameless), "in GPU memory"),
        (Job::put(9000), failed(Errno::EMSGSIZE, Health::LocalError), "or one MR"),
    ] {
        let tag = cluster.send(0, 1, job);
        cluster.settle();
        assert_eq!(cluster.outcome(1, tag), outcome);
        assert!(log(&cluster, 1).contains(words));
    }
}

#[test]
fn messages_do_not_wait_for_a_connect_or_a_disconnect_that_sleeps() {
    for in_connect in [false, true] {
        let mut cluster = pair();
        cluster.inject(1, Fault::Stall, 100 * SECOND);
        let (platform, until) = (cluster.platform(0), after(&cluster, 120));
        if in_connect {
            platform.conditions().connect_call = (until, Err(Errno::ETIMEDOUT));
        } else {
            platform.conditions().disconnects_sleep_until = until;
        }
        for _ in 0..2 {
            let tag = cluster.send(0, 1, Job::immediate(8));
            cluster.run_for(13 * SECOND);
            assert_eq!(cluster.outcome(0, tag), failed(Errno::ETIMEDOUT, Health::NetworkTimeout));
        }
        // Two attempts that cannot be withdrawn are enough.
        let tag = cluster.send(0, 1, Job::immediate(8));
        assert_eq!(cluster.outcome(0, tag), failed(Errno::EHOSTUNREACH, Health::NetworkTimeout));
        cluster.settle();
        platform.conditions().connect_call = (0, Ok(()));
        cluster.finish();
    }
}

#[test]
fn the_peer_is_blamed_for_what_the_call_to_connect_says_of_it() {
    let unreachable = failed(Errno::EHOSTUNREACH, Health::NetworkTimeout);
    for (errno, outcome, words) in [
        (Errno::ECONNREFUSED, unreachable, "nothing listens there"),
        (Errno::ETIMEDOUT, unreachable, "the handshake failed (ETIMEDOUT)"),
        (Errno::EHOSTUNREACH, unreachable, "the handshake failed (EHOSTUNREACH)"),
        (Errno::ENETUNREACH, unreachable, "the handshake failed (ENETUNREACH)"),
        (Errno::ENOMEM, failed(Errno::ENOMEM, Health::LocalDropped), "failed on this node"),
    ] {
        let mut cluster = pair();
        cluster.excuse(0);
        cluster.platform(0).conditions().connect_call = (0, Err(errno));
        assert_eq!(exchange(&mut cluster, 0, 1, Job::immediate(8)), outcome);
        assert!(log(&cluster, 0).contains(words), "{words}");
    }
}

#[test]
fn the_source_port_changes_only_on_iwarp() {
    for (profile, ports) in [(Profile::RXE, [1023; 3]), (Profile::SIW, [1023, 1022, 1021])] {
        let mut cluster = pair_on(profile);
        let used = ports.map(|_| {
            cluster.inject(0, Fault::Disconnect, 0);
            cluster.settle();
            exchange(&mut cluster, 0, 1, Job::immediate(8));
            cluster.platform(0).observed().resolution.0
        });
        assert_eq!(used, ports);
    }
}

#[test]
fn on_iwarp_no_connection_starts_from_the_service_port_or_gives_up_on_a_taken_one() {
    let mut cluster = pair_on(Profile::SIW);
    cluster.excuse(0);
    let platform = cluster.platform(0);
    platform.conditions().connect_call = (0, Err(Errno::EADDRINUSE));
    let tag = cluster.send(0, 1, Job::immediate(8));
    cluster.run_for(25 * SECOND + SECOND / 2);
    platform.conditions().connect_call = (0, Ok(()));
    let before = platform.observed().resolution.0;
    cluster.run_for(SECOND);
    assert_eq!(
        (before, platform.observed().resolution.0, cluster.outcome(0, tag)),
        (986, 985, SENT)
    );
}

#[test]
fn a_flush_alone_is_the_peers_disconnect_only_on_iwarp() {
    for (profile, cause) in [(Profile::RXE, "WR_FLUSH_ERR"), (Profile::SIW, "disconnected")] {
        let mut cluster = pair_on(profile);
        exchange(&mut cluster, 0, 1, Job::immediate(8));
        cluster.inject(0, Fault::BreakQueuePair, 0);
        cluster.settle();
        assert_eq!(column(&mut cluster, 0, "peers", "last_error"), [cause]);
    }
}

#[test]
fn the_peer_hears_of_a_close_although_the_first_dreq_is_lost() {
    let mut cluster = connected();
    cluster.inject(0, Fault::LoseDisconnect, SECOND);
    cluster.inject(0, Fault::Disconnect, 0);
    cluster.run_for(3 * SECOND);
    assert_eq!([0, 1].map(|node| cluster.connections(node)), [1, 1]);
    cluster.run_for(SECOND + SECOND / 100);
    assert_eq!([0, 1].map(|node| cluster.connections(node)), [0, 0]);
}

#[test]
fn an_id_waits_for_a_silent_peer_ten_seconds_unless_its_ni_or_its_device_goes() {
    for (fault, seconds) in [(Fault::ReadState, 9), (Fault::Restart, 2), (Fault::RemoveDevice, 0)] {
        let mut cluster = connected();
        cluster.inject(1, Fault::Cut, 100 * SECOND);
        cluster.inject(0, Fault::Disconnect, 0);
        cluster.run_for(SECOND / 2);
        cluster.inject(0, fault, 100 * SECOND);
        cluster.run_for(seconds * SECOND);
        assert_eq!(cluster.connections(0), 1);
        cluster.run_for(SECOND);
        assert_eq!(cluster.connections(0), 0, "{fault:?}");
    }
}

#[test]
fn after_a_neighbour_event_a_noop_decides_whether_the_path_is_gone() {
    for cut in [false, true] {
        let mut cluster = connected();
        if cut {
            cluster.inject(1, Fault::Cut, 20 * SECOND);
        }
        cluster.inject(0, Fault::Stray(CmEvent::Unreachable(Errno::EHOSTUNREACH)), 0);
        cluster.run_for(10 * SECOND);
        assert_eq!(cluster.platform(0).observed().traced_messages[1], 2);
        assert_eq!(
            column(&mut cluster, 0, "peers", "state"),
            [if cut { "lost" } else { "connected" }]
        );
    }
}

#[test]
fn hfi1_closes_a_sink_without_a_completion() {
    for (profile, completions) in [(Profile::HFI1, 1), (Profile::RXE, 2)] {
        let mut cluster = pair_on(profile);
        exchange(&mut cluster, 0, 1, Job::immediate(8));
        let trace =
            sim::trace(|| assert_eq!(exchange(&mut cluster, 0, 1, Job::get(9000)), received(9000)));
        assert_eq!(
            trace.iter().filter(|line| line.ends_with("#0: a chain completes")).count(),
            completions
        );
        cluster.finish();
    }
}

#[test]
fn hfi1_has_neither_landing_areas_nor_an_fmr_pool() {
    let fmr = Some(FmrPolicy { size: 256, flush_trigger: 192, caches: false });
    for (profile, has_them) in [(Profile::HFI1, false), (Profile::RXE, true)] {
        let config = Config { profile, fmr, landing_areas: 1024, ..Config::depth(8) };
        let mut cluster = cluster_of(&[config; 2]);
        for len in [9000, 9000, 9000, MIB, MIB, MIB] {
            assert_eq!(exchange(&mut cluster, 0, 1, Job::get(len)), received(len));
            cluster.run_for(SECOND / 10);
        }
        assert_eq!(counter(&mut cluster, 0, "landings") > 0, has_them);
        assert_eq!(pooled(&mut cluster, 1, "dirty_regions") > 0, has_them);
        assert_eq!(log(&cluster, 0).contains("use_fmr_pool has no effect"), !has_them);
        cluster.finish();
    }
}

#[test]
fn closing_destroys_no_mr_and_trimming_destroys_64_a_second() {
    let mut config = Config::depth(8);
    config.settings.conns_per_peer = 100;
    let mut cluster = cluster_of(&[config; 2]);
    let mrs = |cluster: &Cluster| cluster.platform(0).nic.borrow().census()[2];
    for _ in 0..2 {
        exchange(&mut cluster, 0, 1, Job::immediate(8));
        assert_eq!([mrs(&cluster) as u32, pooled(&mut cluster, 0, "idle_regions")], [100, 0]);
        cluster.inject(0, Fault::Disconnect, 0);
        cluster.settle();
    }
    for (millis, left) in [(599_500, 100), (600_500, 36), (601_500, 4)] {
        cluster.run_for(millis * 1000 - cluster.now());
        assert_eq!(mrs(&cluster), left, "after {millis} ms");
    }
}

#[test]
fn a_pool_takes_256_mrs_from_closed_connections() {
    let mut config = Config::depth(1);
    config.settings.conns_per_peer = 100;
    let mut cluster = cluster_of(&[config; 6]);
    // These three are in one CPT.
    [1, 3, 5].into_iter().for_each(|peer| _ = exchange(&mut cluster, 0, peer, Job::immediate(8)));
    cluster.inject(0, Fault::Disconnect, 0);
    cluster.settle();
    assert_eq!(cluster.platform(0).nic.borrow().census()[2], 256);
}

#[test]
fn a_burst_after_a_long_pause_finds_mrs_waiting() {
    let mut cluster = connected();
    open_sinks(&mut cluster, 8);
    cluster.run_for(1000 * SECOND);
    let before = pooled(&mut cluster, 0, "exhausted");
    cluster.inject(0, Fault::SlowRefill, 3 * SECOND);
    open_sinks(&mut cluster, 5);
    assert_eq!(pooled(&mut cluster, 0, "exhausted"), before);
}

#[test]
fn large_messages_are_mapped_and_unmapped_with_no_lock_held() {
    let mut cluster = connected();
    let mut calls = |job| {
        exchange(&mut cluster, 0, 1, job);
        [0, 1].map(|node| std::mem::take(&mut cluster.platform(node).observed().dma_calls))
    };
    // The pools are empty, so the reserves serve.
    assert_eq!(calls(Job::put(MIB)), [[0, 2]; 2]);
    for job in [Job::put(MIB), Job::get(MIB), Job::put(LANDING_SLOT + 1)] {
        assert_eq!(calls(job), [[2, 0]; 2]);
    }
    cluster.finish();
}
