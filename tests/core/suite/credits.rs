// SPDX-License-Identifier: GPL-2.0

//! Flow control. A test fails if a message ever finds no receive.

use proto::wire::Version;
use sim::{
    pattern,
    raw::{kind::*, Encoder},
    verbs::Queue,
    Config, Job, Pair, Script, A, B,
};

use crate::{received, SENT};

fn say_immediate(script: &mut Script, tag: u32) {
    script.say(script.encoder.request(IMMEDIATE, Job::immediate(8).header(tag), &pattern(tag, 8)));
}

/// The type and the credits of each message that the peer has received.
fn heard(script: &mut Script) -> Vec<(u8, u8)> {
    script.heard().iter().map(|message| (message[6], message[7])).collect()
}

fn version_1() -> Script {
    Script::connect(Config::depth(8), Encoder { version: 0x11, ..Encoder::new(A, B) }, 8, 256)
}

#[test]
fn receives_for_requests_replies_and_two_noops_are_posted() {
    assert_eq!(Script::new().end.ops().receives_posted(), 18);
}

#[test]
fn sending_stops_without_credits_and_resumes_with_them() {
    let mut script = Script::new();
    (0..12).for_each(|_| _ = script.end.send(Job::immediate(8)));
    assert_eq!(heard(&mut script), [(IMMEDIATE, 0); 8]);
    script.say(Encoder { credits: 3, ..script.encoder }.message(NOOP, &[]));
    assert_eq!(heard(&mut script), [(IMMEDIATE, 0); 3]);
}

#[test]
fn no_more_requests_go_than_there_are_buffers_for_answers() {
    let mut script = Script::new();
    (0..12).for_each(|_| _ = script.end.send(Job::put(8192)));
    let requests = script.heard();
    assert_eq!(requests.len(), 8);
    script.say(Encoder { credits: 8, ..script.encoder }.message(NOOP, &[]));
    assert_eq!(heard(&mut script), []);
    script.say(script.encoder.done(PUT_NAK, &requests[0][120..], 0));
    assert_eq!(heard(&mut script), [(PUT_REQ, 0)]);
}

#[test]
fn a_noop_returns_credits_at_a_mark_that_scales_with_the_depth() {
    for peer_credits in [8, 128] {
        let mut script = Script::connect(Config::depth(peer_credits), Encoder::new(A, B), 8, 256);
        (0..3).for_each(|tag| say_immediate(&mut script, tag));
        assert_eq!(heard(&mut script), []);
        say_immediate(&mut script, 3);
        assert_eq!(heard(&mut script), [(NOOP, 4)]);
        assert_eq!(script.end.balance().ours, 8);
    }
}

#[test]
fn any_message_carries_what_is_owed() {
    let mut script = Script::new();
    (0..2).for_each(|tag| say_immediate(&mut script, tag));
    script.end.send(Job::immediate(8));
    assert_eq!(heard(&mut script), [(IMMEDIATE, 2)]);
}

#[test]
fn answers_do_not_wait_behind_messages_that_lack_a_credit() {
    let mut script = Script::new();
    (0..9).for_each(|_| _ = script.end.send(Job::immediate(8)));
    script.heard();
    script.say(script.encoder.request(PUT_REQ, Job::put(8192).header(1), &[1; 8]));
    // The PUT_REQ's credit stays with its buffer, for the PUT_DONE.
    assert_eq!(heard(&mut script), [(PUT_ACK, 0)]);
    script.say(script.encoder.request(PUT_REQ, Job::put(8192).matching(None).header(2), &[2; 8]));
    assert_eq!(heard(&mut script), [(PUT_NAK, 1)]);
}

#[test]
fn a_parked_receive_keeps_its_credit_but_does_not_stop_the_rest() {
    let mut pair = Pair::new(8);
    pair.b.parking = true;
    let mut tags: Vec<_> = (0..7).map(|_| pair.a.send(Job::immediate(8))).collect();
    pair.settle();
    pair.b.parking = false;
    tags.extend((0..20).map(|_| pair.a.send(Job::immediate(8))));
    pair.settle();
    assert_eq!((pair.a.balance().ours, pair.b.parked()), (1, 7));
    assert_eq!(pair.b.outcome(tags[26]), received(8));
    while pair.b.unpark(0) {}
    pair.finish();
    assert!(tags.iter().all(|tag| pair.b.outcome(*tag) == received(8)));
}

#[test]
fn at_most_two_noops_are_in_flight() {
    let mut pair = Pair::new(8);
    for _ in 0..4 {
        pair.a.cx.now.0 += 100_000;
        pair.a.core.resume(&pair.a.cx);
    }
    while pair.step(0, sim::Move::Execute) {}
    assert_eq!(pair.b.ops().receives_posted(), 18 - 2);
}

#[test]
fn a_keepalive_follows_100_idle_seconds_unless_disabled() {
    let mut script = Script::new();
    script.wait(99);
    assert_eq!(heard(&mut script), []);
    script.wait(1);
    assert_eq!(heard(&mut script), [(NOOP, 0)]);
    script.end.cx.keepalive = None;
    script.wait(10_000);
    assert_eq!((heard(&mut script), script.end.cause), (vec![], None));
}

#[test]
fn version_1_keeps_its_last_credit_for_a_noop_that_returns_some() {
    let mut script = version_1();
    (0..7).for_each(|_| _ = script.end.send(Job::immediate(8)));
    script.wait(0);
    script.wait(100);
    script.end.send(Job::immediate(8));
    assert_eq!(heard(&mut script), [(IMMEDIATE, 0); 7]);
    script.say(script.encoder.message(NOOP, &[]));
    assert_eq!(heard(&mut script), [(NOOP, 1)]);
    assert_eq!(script.end.balance().ours, 0);
}

#[test]
fn version_1_returns_credits_at_seven() {
    let mut script = version_1();
    (0..7).for_each(|tag| say_immediate(&mut script, tag));
    assert_eq!(script.hear(NOOP)[4..8], [0x11, 0, NOOP, 7]);
    assert_eq!(script.end.balance().ours, 7);
}

#[test]
fn backlogs_at_both_ends_drain_at_every_depth_and_version() {
    for (version, depth) in
        [(Version::V1, 8), (Version::V2, 1), (Version::V2, 2), (Version::V2, 255)]
    {
        let mut pair =
            Pair::connect(Config { version, ..Config::depth(depth) }, Config::depth(depth));
        let jobs = [Job::immediate(64), Job::put(5000), Job::get(5000)].into_iter().cycle();
        let tags: Vec<_> =
            jobs.take(300).flat_map(|job| [pair.a.send(job), pair.b.send(job)]).collect();
        pair.finish();
        for tag in tags {
            let outcomes = [pair.a.outcome(tag), pair.b.outcome(tag)];
            let filled = outcomes.contains(&received(64)) || outcomes.contains(&received(5000));
            assert!(filled && outcomes.contains(&SENT), "{version} at {depth}: {outcomes:?}");
        }
    }
}

/// Delivers messages, without running the worker.
fn deliver(script: &mut Script, tags: std::ops::Range<u32>) {
    for tag in tags {
        script.tell(script.encoder.request(IMMEDIATE, Job::immediate(0).header(tag), &[]));
        script.end.poll(Queue::Receive);
    }
}

/// It has sent a message, and has then received as many as the high-water mark.
fn at_the_mark_of_two_way_traffic() -> Script {
    let mut script = Script::new();
    script.end.send(Job::immediate(8));
    script.hear(IMMEDIATE);
    deliver(&mut script, 0..4);
    script
}

#[test]
fn an_answer_within_the_tick_saves_the_noop() {
    let mut script = at_the_mark_of_two_way_traffic();
    script.settle();
    script.end.send(Job::immediate(8));
    script.wait(1);
    assert_eq!(script.hear(IMMEDIATE)[7], 4);
}

#[test]
fn without_an_answer_the_noop_goes_at_the_next_tick_and_the_next_does_not_wait() {
    let mut script = at_the_mark_of_two_way_traffic();
    assert_eq!(script.heard().len(), 0);
    script.end.cx.now.0 += 1;
    assert_eq!(script.hear(NOOP)[7], 4);
    deliver(&mut script, 4..8);
    assert_eq!(script.hear_unacknowledged()[6..8], [NOOP, 4]);
}

#[test]
fn a_peer_that_has_run_dry_does_not_wait_for_the_timer() {
    let mut script = at_the_mark_of_two_way_traffic();
    deliver(&mut script, 4..7);
    assert_eq!(script.heard().len(), 0);
    // The kernel's timer can be a tick late, and is moved only for an earlier time.
    script.end.cx.now.0 += 4;
    deliver(&mut script, 7..8);
    assert_eq!(script.hear_unacknowledged()[6..8], [NOOP, 8]);
}
