// SPDX-License-Identifier: GPL-2.0

//! Empty pools, failing calls, and closing at any moment.

use proto::{BufferId, Cause, CmEvent, Completed, Errno, Health, Outcome, WcStatus};
use sim::{
    allow_allocations, failed_send, findings, Call, Config, Job, Move, Pair, Script, Tag, MIB,
};

use crate::{failed, received, SENT};

fn mixed_traffic(pair: &mut Pair) -> Vec<Tag> {
    let jobs = [Job::immediate(100), Job::put(40_000), Job::get(40_000), Job::put(5000)];
    jobs.into_iter().flat_map(|job| [pair.a.send(job), pair.b.send(job)]).collect()
}

#[test]
fn a_source_does_without_a_region() {
    let mut pair = Pair::new(8);
    pair.a.ops().mr_limit = Some(0);
    let tag = pair.a.send(Job::put(MIB));
    pair.finish();
    assert_eq!(pair.b.outcome(tag), received(MIB));
}

#[test]
fn a_sink_waits_for_its_pool_without_holding_up_other_traffic() {
    let mut pair = Pair::new(8);
    pair.b.ops().mr_limit = Some(0);
    let [put, get] = [Job::put(8192), Job::get(8192)].map(|job| pair.a.send(job));
    pair.settle();
    assert_eq!((pair.b.outcome(put), pair.a.outcome(get)), (None, received(8192)));
    pair.b.ops().mr_limit = None;
    pair.b.core.resume(&pair.b.cx);
    pair.finish();
    assert_eq!(pair.b.outcome(put), received(8192));
}

#[test]
fn one_region_at_each_end_is_enough() {
    let mut pair = Pair::new(8);
    (0..2).for_each(|side| pair.end(side).ops().mr_limit = Some(1));
    let tags: Vec<_> = (0..10).flat_map(|_| mixed_traffic(&mut pair)).collect();
    pair.finish();
    assert!(tags.iter().all(|tag| matches!(pair.a.outcome(*tag), Some(Outcome::Done { .. }))));
}

#[test]
fn fault_04_a_failed_mapping_fails_only_its_message_and_the_peer_is_told() {
    let both = |errno| [Health::LocalError, Health::RemoteError].map(|it| failed(errno, it));
    let [local, remote] = both(Errno::EIO);
    for (call, job, side, expected) in [
        (Call::Map, Job::put(8192), 0, [local, remote]),
        (Call::Map, Job::put(8192), 1, [remote, local]),
        (Call::Map, Job::get(8192), 0, [local, None]),
        (Call::Map, Job::get(8192), 1, [remote, local]),
    ] {
        let mut pair = Pair::new(8);
        pair.end(side).ops().fail(call, 0);
        let [first, second] = [job; 2].map(|job| pair.a.send(job));
        pair.finish();
        assert_eq!([pair.a.outcome(first), pair.b.outcome(first)], expected);
        assert!([pair.a.outcome(second), pair.b.outcome(second)].contains(&received(8192)));
    }
}

#[test]
fn each_device_call_may_fail_and_only_a_failed_post_closes() {
    for call in Call::ALL {
        for successes in 0.. {
            let mut pair = Pair::new(2);
            pair.a.ops().fail(call, successes);
            mixed_traffic(&mut pair);
            pair.finish();
            if pair.a.ops().will_fail() {
                assert!(successes > 0, "{call:?} was never made");
                break;
            }
            match call {
                Call::Copy | Call::Map | Call::Attach => assert_eq!(pair.a.cause, None),
                _ => assert!(matches!(pair.a.cause, Some(Cause::Local(_, Errno::EIO))), "{call:?}"),
            }
        }
    }
}

#[test]
fn fault_35_without_memory_a_backlog_is_refused_and_the_rest_moves() {
    let mut pair = Pair::new(8);
    allow_allocations(0);
    let tags: Vec<_> = (0..100).map(|_| [0, 1].map(|s| pair.end(s).send(Job::put(5000)))).collect();
    pair.finish();
    allow_allocations(u64::MAX);
    assert_eq!((pair.a.cause, pair.b.cause), (None, None));
    assert_eq!(pair.a.outcome(tags[7][0]), SENT);
    assert_eq!(pair.a.outcome(tags[99][0]), failed(Errno::ENOMEM, Health::LocalDropped));
}

#[test]
fn fault_28_closing_at_any_step_returns_every_message() {
    // Completions may still be polled between the close and the teardown.
    for (side, late_polls) in [(0, 0), (1, 0), (0, 20), (1, 20)] {
        for steps in 0.. {
            let mut pair = Pair::new(2);
            let tags = mixed_traffic(&mut pair);
            let quiet = pair.run(steps);
            pair.end(side).core.close(Cause::Requested);
            for what in [Move::Execute, Move::PollChain, Move::PollReceive].repeat(late_polls) {
                pair.step(side, what);
            }
            pair.finish();
            assert_eq!(pair.end(side).cause, Some(Cause::Requested));
            assert!(pair.end(1 - side).cause.is_some());
            assert!(pair.a.outcome(tags[6]).is_some());
            if quiet {
                break;
            }
        }
    }
}

#[test]
fn a_close_blames_by_how_far_each_message_had_come() {
    let mut script = Script::new();
    let awaiting = script.end.send(Job::put(8192));
    script.settle();
    let tags: Vec<_> = (0..8).map(|_| script.end.send(Job::immediate(8))).collect();
    script.end.core.close(Cause::Disconnected);
    script.end.work();
    assert_eq!(script.end.outcome(awaiting), failed(Errno::ECONNABORTED, Health::Blameless));
    assert_eq!(script.end.outcome(tags[0]), failed(Errno::EIO, Health::RemoteDropped));
    assert_eq!(script.end.outcome(tags[7]), failed(Errno::ECONNABORTED, Health::LocalError));
}

#[test]
fn parked_receives_can_be_answered_after_the_close() {
    let mut pair = Pair::new(8);
    pair.b.parking = true;
    let tags = [Job::immediate(9), Job::put(8192), Job::get(8192)].map(|job| pair.a.send(job));
    pair.settle();
    pair.b.core.close(Cause::Requested);
    pair.finish();
    while pair.b.unpark(0) {}
    let aborted = failed(Errno::ECONNRESET, Health::Blameless);
    assert_eq!(tags.map(|tag| pair.b.outcome(tag)), [received(9), aborted, aborted]);
}

#[test]
fn without_memory_a_backlog_leaves_room_for_requests_that_overtake_completions() {
    let mut pair = Pair::new(8);
    allow_allocations(0);
    // Parked at the peer, so the backlog stays.
    pair.b.parking = true;
    (0..100).for_each(|_| _ = pair.a.send(Job::put(5000)));
    pair.settle();
    allow_allocations(u64::MAX);
    let gets: Vec<_> = (0..16).map(|_| pair.b.send(Job::get(5000))).collect();
    allow_allocations(0);
    // The GET_DONEs return credits, and the next GET_REQs come before their completions.
    for what in [Move::Execute, Move::PollReceive].repeat(200) {
        pair.step(0, what);
        pair.step(1, what);
        pair.step(1, Move::PollChain);
    }
    pair.settle();
    allow_allocations(u64::MAX);
    assert_eq!((pair.a.cause, pair.b.outcome(gets[15])), (None, received(5000)));
}

#[test]
fn fault_28_a_close_during_the_handshake_takes_no_message_and_stays_closed() {
    for polls in 0..3 {
        let mut pair = Pair::half_open(Config::depth(8), Config::depth(8));
        let early = [Job::immediate(8), Job::get(8192)].map(|job| pair.a.send(job));
        (0..3).for_each(|_| _ = pair.step(0, Move::Execute));
        (0..polls).for_each(|_| assert!(pair.step(1, Move::PollReceive)));
        pair.b.event(CmEvent::Disconnected);
        pair.b.event(CmEvent::Established(&[]));
        let late = pair.b.send(Job::immediate(8));
        pair.finish();
        assert_eq!((pair.b.cause, pair.b.agreement), (Some(Cause::Disconnected), None));
        assert_eq!([early[0], early[1], late].map(|tag| pair.b.outcome(tag)), [None; 3]);
        assert!(matches!(pair.a.outcome(early[1]), Some(Outcome::Failed(..))));
    }
}

#[test]
fn fault_27_a_completion_that_nothing_awaits_changes_nothing() {
    let mut pair = Pair::new(8);
    for _ in 0..2 {
        let tag = pair.a.send(Job::put(40_000));
        pair.finish();
        pair.a.core.completed(Completed::Chain, &pair.a.cx);
        pair.finish();
        assert_eq!((pair.b.outcome(tag), pair.a.cause), (received(40_000), None));
    }
}

#[test]
fn fault_27_a_completion_of_a_failed_post_reports_no_success() {
    for job in [Job::immediate(8), Job::put(8192), Job::get(8192)] {
        let mut pair = Pair::new(8);
        pair.a.ops().fail(Call::Post, 0);
        let tag = pair.a.send(job);
        (0..2).for_each(|_| pair.a.core.completed(Completed::Chain, &pair.a.cx));
        pair.finish();
        // The start of the chain may have run.
        assert_eq!(pair.a.outcome(tag), failed(Errno::EIO, Health::RemoteDropped));
    }
}

#[test]
fn fault_27_a_receive_that_holds_nothing_or_a_poll_error_only_closes() {
    for buffer in [Some(3), Some(u16::MAX), None] {
        let mut pair = Pair::new(8);
        let tag = pair.a.send(Job::get(8192));
        let found = findings(|| {
            match buffer {
                Some(buffer) => {
                    pair.a.core.completed(Completed::Receive(BufferId(buffer)), &pair.a.cx)
                }
                None => pair
                    .a
                    .core
                    .completed(Completed::Failed(failed_send(WcStatus::GENERAL_ERR)), &pair.a.cx),
            }
            pair.a.work();
            pair.a.work();
            pair.finish();
        });
        let expected = buffer.map(|_| "read a receive buffer that holds nothing");
        assert_eq!(found, Vec::from_iter(expected));
        assert!(pair.a.cause.is_some() && matches!(pair.a.outcome(tag), Some(Outcome::Failed(..))));
    }
}
