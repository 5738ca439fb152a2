// SPDX-License-Identifier: GPL-2.0

//! Landing areas: who agrees on them, what uses them, how they end, and a peer that lies.

use proto::{
    limits::LANDING_SLOT,
    wire::{Fragment, Kind, RemoteBuf},
    Cause, Errno, Health, Violation, Wait,
};
use sim::{
    cluster::{Cluster, Fault, SECOND},
    pattern,
    raw::{field, kind::*, Encoder, FEATURES},
    verbs::{Queue, Remote, Response},
    Call, Config, End, Job, Layout, Pair, Profile, Script, A, B,
};

use crate::{
    clusters::{cluster_of, column, counter, exchange},
    failed, received, SENT,
};

const LEN: u32 = 16_384;

fn config(invites: bool, lands: bool) -> Config {
    Config { invites, landing_areas: if lands { 1024 } else { 0 }, ..Config::depth(8) }
}

fn kinds(messages: &[Vec<u8>]) -> Vec<(u8, usize)> {
    messages.iter().map(|message| (message[6], message.len())).collect()
}

fn open_areas(end: &End) -> usize {
    end.core.status().landing.1
}

/// `b` has opened the areas that it can.
fn warm(a: Config, b: Config) -> Pair {
    let mut pair = Pair::connect(a, b);
    let _ = (pair.a.send(Job::put(LEN)), pair.b.send(Job::get(LEN)));
    pair.finish();
    pair
}

/// A peer with the mark has dialled, and has said nothing yet.
fn dialled() -> Script {
    let config = config(true, true);
    Script::connect(config, Encoder::new(config.endpoint(A), config.endpoint(B)), 8, 256)
}

/// Both have offered the feature, and the end under test has lent its slots in the NOOP returned.
fn lent() -> (Script, Vec<u8>) {
    let mut script = dialled();
    script.lend(0, 0, 0);
    script.hear(NOOP);
    offer(&mut script, Job::put(LEN), 1, None);
    let heard = script.heard();
    assert_eq!(kinds(&heard), [(NOOP, 84), (PUT_ACK, 84)]);
    script.fill(&heard[1], 64, &pattern(1, LEN));
    script.say(script.encoder.done(PUT_DONE, &heard[1][56..64], 0));
    (script, heard[0].clone())
}

fn offer(script: &mut Script, job: Job, tag: u32, slot: Option<u32>) {
    let slot = slot.map_or(Vec::new(), |slot| script.encoder.word(slot));
    script.say(script.encoder.request(PUT_REQ, job.header(tag), &[&[7; 8][..], &slot].concat()));
}

/// Writes to a slot of those that `features` lend.
fn write(script: &mut Script, features: &[u8], slot: u64, bytes: &[u8]) -> Response {
    let address = field(features, 76, 8) + slot * field(features, 68, 4);
    let fragment = Fragment { address, len: bytes.len() as u32 };
    let to = RemoteBuf { key: field(features, 72, 4) as u32, fragment };
    script.end.queue_pair().borrow_mut().on_write(to, bytes)
}

#[test]
fn answers_to_puts_are_signalled_only_when_half_of_the_send_buffers_wait() {
    let (mut script, features) = lent();
    let completions = [2, 3, 4, 5, 6, 7, 8, 9, 10, 11].map(|tag| {
        write(&mut script, &features, 0, &pattern(tag, LEN));
        let rest = [&[7; 8][..], &script.encoder.word(0)].concat();
        script.tell(script.encoder.request(PUT_REQ, Job::put(LEN).header(tag), &rest));
        script.end.poll_all(Queue::Receive);
        assert_eq!(script.hear_unacknowledged()[6], PUT_NAK);
        assert_eq!(script.end.outcome(tag), received(LEN));
        u8::from(script.end.poll(Queue::Send))
    });
    assert_eq!(completions, [0, 0, 0, 0, 1, 0, 0, 0, 0, 1]);
}

#[test]
fn the_active_side_offers_its_features_only_to_a_marked_peer() {
    for (invites, lands) in [(false, false), (true, false), (false, true), (true, true)] {
        for (ours, swapped) in [(true, false), (false, false), (true, true), (false, true)] {
            let mut ends = [config(ours, true), config(invites, lands)];
            ends.rotate_left(swapped.into());
            let mut pair = Pair::connect(ends[0], ends[1]);
            let offers = lands || (invites && !swapped);
            let sends =
                [&mut pair.a, &mut pair.b].map(|end| end.ops().platform().observed().posts[1]);
            assert_eq!(sends, [offers, lands].map(usize::from));
            assert_eq!([&pair.a, &pair.b].map(|end| end.core.status().landing), [(lands, 0); 2]);
        }
    }
}

#[test]
fn the_passive_side_answers_features_that_it_knows() {
    let mut script = dialled();
    script.say(script.encoder.features([2, 0, 0, 0, 0, 0], 0));
    script.say(script.encoder.message(NOOP, &[&[0xff; 200]]));
    assert_eq!(script.heard().len(), 0);
    script.say(script.encoder.features([3, 0, 0, 0, 0, 0], 0));
    let answer = script.hear(NOOP);
    assert_eq!(answer[48..], [&FEATURES.to_le_bytes()[..], &[1], &[0; 31]].concat());
}

#[test]
fn small_sinks_need_no_registration_unless_the_peer_would_invalidate_them() {
    for profile in Profile::ALL.into_iter().filter(|it| it.name != Profile::HFI1.name) {
        for (invites, lands, registrations) in
            [(true, true, 0), (false, false, 0), (true, false, 2)]
        {
            let ours = Config { profile, ..config(true, true) };
            let mut pair = warm(Config { profile, ..config(invites, lands) }, ours);
            pair.b.layout = Layout::Gaps(1000);
            let before = pair.b.ops().nic().registrations;
            let (put, get) = (pair.a.send(Job::put(LANDING_SLOT)), pair.b.send(Job::get(4000)));
            pair.finish();
            assert_eq!(
                [put, get].map(|tag| pair.b.outcome(tag)),
                [LANDING_SLOT, 4000].map(received)
            );
            assert_eq!(pair.b.ops().nic().registrations - before, registrations);

            let (put, get) = (Job::put(LANDING_SLOT + 1), Job::get(LANDING_SLOT + 1));
            let _ = (pair.a.send(put), pair.b.send(get));
            pair.finish();
            assert_eq!(pair.b.ops().nic().registrations - before, registrations + 2);
        }
    }
}

#[test]
fn a_payload_in_a_slot_is_delivered_at_once_and_declined() {
    let (mut script, features) = lent();
    assert_eq!([64, 68].map(|at| field(&features, at, 4)), [8, 20_480]);
    for (tag, matched) in [(2, Some(LEN)), (3, Some(100)), (4, Some(0)), (5, None)] {
        assert_eq!(write(&mut script, &features, 7, &pattern(tag, LEN)), Response::Ack);
        offer(&mut script, Job::put(LEN).matching(matched), tag, Some(7));
        assert_eq!(field(&script.hear(PUT_NAK), 56, 4), 0);
        assert_eq!(script.end.outcome(tag), matched.and_then(received));
    }
    script.end.check_idle();
}

#[test]
fn a_sink_that_has_begun_to_wait_for_an_mr_takes_no_slot() {
    for layout in [Layout::Pages(0), Layout::Gaps(1000)] {
        let mut pair = Pair::connect(config(true, true), config(true, true));
        (pair.a.layout, pair.a.ops().mr_limit) = (layout, Some(0));
        let tag = pair.a.send(Job::get(LEN));
        pair.wait(1);
        pair.wait(1);
        assert_eq!((open_areas(&pair.a), pair.a.outcome(tag)), (1, None));
        pair.a.ops().mr_limit = None;
        pair.wait(1);
        assert_eq!(pair.a.outcome(tag), received(LEN));
    }
}

#[test]
fn a_failed_copy_fails_both_ends() {
    let mut pair = warm(config(true, true), config(true, true));
    pair.b.ops().fail(Call::Copy, 0);
    let tag = pair.a.send(Job::put(LEN));
    pair.finish();
    assert_eq!(pair.a.outcome(tag), failed(Errno::EIO, Health::RemoteError));
    assert_eq!(pair.b.outcome(tag), failed(Errno::EIO, Health::LocalError));
}

#[test]
fn a_sink_in_device_memory_declines_the_slot() {
    let mut pair = warm(config(true, true), config(true, true));
    pair.b.ops().platform().conditions().device_memory = true;
    let before = pair.b.ops().nic().registrations;
    let puts = [(); 20].map(|()| pair.a.send(Job::put(LEN)));
    let get = pair.b.send(Job::get(LEN));
    pair.finish();
    assert_eq!(puts.map(|tag| pair.b.outcome(tag)), [received(LEN); 20]);
    assert_eq!(pair.b.outcome(get), received(LEN));
    assert_eq!(pair.b.ops().nic().registrations - before, 21);
}

#[test]
fn a_source_uses_each_slot_until_it_is_answered_and_keeps_no_mapping() {
    let mut script = dialled();
    script.lend(1, 2, 9000);
    script.hear(NOOP);
    let tags = [9001, 9000, 5000, 5000].map(|len| script.end.send(Job::put(len)));
    let heard = script.heard();
    assert_eq!(kinds(&heard), [128, 132, 132, 128].map(|len| (PUT_REQ, len)));
    assert_eq!([1, 2].map(|at| field(&heard[at], 128, 4)), [0, 1]);
    assert_eq!(script.sink()[..14_000], [pattern(tags[1], 9000), pattern(tags[2], 5000)].concat());
    assert_eq!(script.end.ops().nic().census()[1], 0);
    assert_eq!(tags.map(|tag| script.end.outcome(tag)), [None; 4]);

    script.say(script.encoder.done(PUT_NAK, &heard[2][120..128], 0));
    assert_eq!(script.end.outcome(tags[2]), SENT);
    script.end.send(Job::put(5000));
    assert_eq!(field(&script.hear(PUT_REQ), 128, 4), 1);
}

#[test]
fn a_source_confirms_a_withdrawal_and_stops() {
    let mut script = dialled();
    script.lend(1, 8, 9000);
    script.hear(NOOP);
    script.lend(2, 0, 0);
    assert_eq!(field(&script.hear(NOOP), 60, 4), 2);
    script.end.send(Job::put(5000));
    assert_eq!(script.hear(PUT_REQ).len(), 128);
}

#[test]
fn a_lent_area_stays_open_until_the_peer_has_heard_and_lnet_has_answered() {
    let (mut script, features) = lent();
    script.wait(29);
    assert_eq!((script.heard().len(), open_areas(&script.end)), (0, 1));
    script.wait(1);
    let withdrawal = script.hear(NOOP);
    assert_eq!([56, 64].map(|at| field(&withdrawal, at, 4)), [2, 0]);

    script.end.parking = true;
    script.say(script.encoder.features([1, 0, 1, 0, 0, 0], 0));
    assert_eq!(write(&mut script, &features, 0, &pattern(2, LEN)), Response::Ack);
    offer(&mut script, Job::put(LEN), 2, Some(0));
    script.say(script.encoder.features([1, 0, 2, 0, 0, 0], 0));
    assert_eq!(open_areas(&script.end), 1);
    script.end.unpark(0);
    script.hear(PUT_NAK);
    assert_eq!((script.end.outcome(2), open_areas(&script.end)), (received(LEN), 0));
    assert_eq!(script.end.ops().nic().valid_mrs(), 0);
    assert_ne!(write(&mut script, &features, 0, &[0]), Response::Ack);
}

#[test]
fn a_peer_that_never_confirms_a_withdrawal_is_disconnected() {
    let (mut script, _) = lent();
    [30, 49].into_iter().for_each(|seconds| script.wait(seconds));
    assert_eq!(script.end.cause, None);
    script.wait(1);
    assert!(matches!(script.end.cause, Some(Cause::TimedOut(Wait::Answer(Kind::Noop), ..))));
    assert_eq!(script.end.ops().nic().valid_mrs(), 0);
}

#[test]
fn a_payload_where_none_can_be_closes_the_connection() {
    for (slot, len) in [(8, LEN), (u32::MAX, LEN), (0, LANDING_SLOT + 1), (3, LEN)] {
        let (mut script, _) = lent();
        script.end.parking = true;
        offer(&mut script, Job::put(LEN).matching(None), 2, Some(3));
        offer(&mut script, Job::put(len), 3, Some(slot));
        assert_eq!(script.end.cause, Some(Cause::Protocol(Violation::Slot(slot))));
    }
    let mut script = dialled();
    script.lend(0, 0, 0);
    offer(&mut script, Job::put(LEN), 1, Some(0));
    assert_eq!(script.end.cause, Some(Cause::Protocol(Violation::Slot(0))));
}

#[test]
fn trailers_mean_nothing_before_the_feature_is_offered() {
    let mut script = dialled();
    offer(&mut script, Job::put(LEN), 1, Some(0));
    script.hear(PUT_ACK);
    for (tag, invalidating) in [(2, 1), (3, 1)] {
        let rest = [&[0; 8][..], &script.open_sink(LEN, 1), &script.encoder.word(1)].concat();
        script.say(script.encoder.request(GET_REQ, Job::get(LEN).header(tag), &rest));
        assert_eq!((script.end.outcome(tag), script.invalidating().len()), (SENT, invalidating));
        script.lend(0, 0, 0);
    }
}

#[test]
fn a_late_write_does_not_reach_lnets_pages() {
    let (mut script, _) = lent();
    script.end.send(Job::get(LEN));
    assert_eq!(script.hear(GET_REQ).len(), 148);
    let tag = script.end.send(Job::get(LEN));
    let request = script.hear(GET_REQ);
    assert_eq!((request.len(), field(&request, 148, 4)), (152, 1));
    script.fill(&request, 128, &pattern(tag, LEN));
    script.say(script.encoder.done(GET_DONE, &request[120..128], LEN as i32));
    assert_eq!(script.end.outcome(tag), received(LEN));
    // The harness fails a write to pages that have gone back.
    assert_eq!(script.fill(&request, 128, &[0; 100]), Response::Ack);
}

fn busy_cluster(landing_areas: u32) -> Cluster {
    let mut cluster = cluster_of(&[Config { landing_areas, ..config(true, true) }; 2]);
    for _ in 0..6 {
        assert_eq!(exchange(&mut cluster, 1, 0, Job::put(LEN)), SENT);
        assert_eq!(exchange(&mut cluster, 0, 1, Job::get(LEN)), received(LEN));
        cluster.run_for(SECOND / 10);
    }
    cluster
}

#[test]
fn areas_return_to_the_pool_when_idle_and_then_are_freed() {
    let mut cluster = busy_cluster(1024);
    assert_eq!(column(&mut cluster, 0, "connections", "landing_areas"), ["2"]);
    assert!(counter(&mut cluster, 0, "landings") >= 6);
    cluster.run_for(29 * SECOND);
    assert_eq!(counter(&mut cluster, 0, "landing_areas"), 2);
    cluster.run_for(2 * SECOND);
    assert_eq!(counter(&mut cluster, 0, "landing_areas"), 0);
    assert_eq!(cluster.platform(0).nic.borrow().valid_mrs(), 0);
    let idle = |cluster: &mut Cluster| column(cluster, 0, "pools", "idle_landing_areas");
    assert_eq!(idle(&mut cluster), ["0", "2"]);
    cluster.run_for(620 * SECOND);
    assert_eq!(idle(&mut cluster), ["0", "0"]);
    cluster.finish();
}

#[test]
fn the_option_limits_the_areas_and_a_close_frees_their_share() {
    let mut cluster = busy_cluster(1);
    assert_eq!(counter(&mut cluster, 0, "landing_areas"), 1);
    cluster.inject(0, Fault::Disconnect, 0);
    cluster.settle();
    for expected in [0, 1] {
        assert_eq!(counter(&mut cluster, 0, "landing_areas"), expected);
        for _ in 0..3 {
            exchange(&mut cluster, 0, 1, Job::get(LEN));
            cluster.run_for(SECOND / 10);
        }
    }
    cluster.finish();
}
