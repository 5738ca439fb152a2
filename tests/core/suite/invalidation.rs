// SPDX-License-Identifier: GPL-2.0

//! Remote invalidation: who agrees on it, and what a receiver believes. The harness requires every
//! sink to be closed when it is finalized.

use proto::{
    wire::{Endpoint, Kind},
    Cause, CmEvent, Errno, Health, MrState, Violation,
};
use sim::{
    pattern,
    raw::{field, kind::*, Encoder, INVITATION},
    verbs::{Queue, Response},
    Config, End, Job, Layout, Pair, Profile, Script, Tag, A, B, MIB,
};

use crate::{failed, received, SENT};

const LEN: u32 = 8192;

fn config(invites: bool, profile: Profile) -> Config {
    Config { invites, profile, ..Config::depth(8) }
}

fn inviting() -> Config {
    config(true, Profile::STRICT)
}

/// Both ends have invited it.
fn agreed(profile: Profile) -> Script {
    let config = config(true, profile);
    Script::connect(config, Encoder::new(config.endpoint(A), config.endpoint(B)), 8, 256)
}

/// The invalidations by work request, and by the peer.
fn invalidations(end: &mut End) -> [usize; 2] {
    let nic = end.ops().nic();
    [nic.invalidations, nic.remote_invalidations]
}

/// Starts a GET and fills its sink. Returns its tag, its key and the GET_DONE that would end it.
fn filled_sink(script: &mut Script) -> (Tag, u32, Vec<u8>) {
    let tag = script.end.send(Job::get(LEN));
    let request = script.hear(GET_REQ);
    script.fill(&request, 128, &pattern(tag, LEN));
    let done =
        Encoder { credits: 1, ..script.encoder }.done(GET_DONE, &request[120..128], LEN as i32);
    (tag, field(&request, 128, 4) as u32, done)
}

#[test]
fn the_mark_replaces_the_top_of_the_incarnation() {
    let incarnation = |micros, invites| Endpoint::new(A.nid, micros, invites).incarnation;
    assert_eq!(incarnation(0x0006_6412_3456_789a, true), 0xd1a7_5e12_3456_789a);
    assert_eq!(incarnation(0x0006_6412_3456_789a, false), 0x0006_6412_3456_789a);
    assert_eq!(incarnation(0, false), 1);
    for bit in 0..64 {
        let other = Endpoint { incarnation: (INVITATION << 40) ^ (1 << bit), ..A };
        assert_eq!(other.invites_invalidation(), bit < 40, "bit {bit}");
    }
}

#[test]
fn greetings_differ_in_nothing_but_the_incarnation() {
    let [mut plain, mut marked] = [false, true].map(|invites| {
        let config = config(invites, Profile::STRICT);
        let request =
            Encoder::new(A, Endpoint { incarnation: 0, ..B }).private_data(CONNREQ, 8, 256, 4096);
        [End::active(config).request().unwrap(), End::passive(config, &request).1.unwrap()]
    });
    assert_ne!(plain, marked);
    plain.iter_mut().chain(&mut marked).for_each(|private_data| private_data[24..32].fill(0));
    assert_eq!(plain, marked);
}

#[test]
fn it_is_used_only_if_both_ends_invite_it() {
    for profile in Profile::ALL {
        for (a, b) in [(true, true), (true, false), (false, true), (false, false)] {
            let mut pair = Pair::connect(config(a, profile), config(b, profile));
            let (put, get) = (pair.a.send(Job::put(LEN)), pair.a.send(Job::get(LEN)));
            pair.finish();
            assert_eq!([pair.a.outcome(put), pair.a.outcome(get)], [SENT, received(LEN)]);
            for end in [&mut pair.a, &mut pair.b] {
                assert_eq!(end.core.status().invalidates_remotely, a && b);
                assert_eq!(invalidations(end), if a && b { [0, 1] } else { [1, 0] });
            }
        }
    }
}

#[test]
fn no_value_of_the_credit_byte_in_a_greeting_invites_it() {
    for flags in 0..=255 {
        let encoder = Encoder { credits: flags, ..Encoder::new(A, inviting().endpoint(B)) };
        let mut script = Script::connect(inviting(), encoder, 8, 256);
        script.encoder.credits = 0;
        let rest = [&[0; 8][..], &script.open_sink(LEN, 1)].concat();
        script.say(script.encoder.request(GET_REQ, Job::get(LEN).header(1), &rest));
        script.hear(GET_DONE);
        assert_eq!(script.invalidating(), []);

        let mut active = End::active(inviting());
        active.request();
        let encoder = Encoder { credits: flags, ..Encoder::new(B, inviting().endpoint(A)) };
        active.event(CmEvent::Established(&encoder.private_data(CONNACK, 8, 256, 4096)));
        assert!(active.core.is_established() && !active.core.status().invalidates_remotely);
    }
}

#[test]
fn every_done_invalidates_and_nothing_else_does() {
    let mut script = agreed(Profile::STRICT);
    let sink = script.open_sink(LEN, 1);
    for job in [Job::get(LEN), Job::get(LEN).matching(None)] {
        let header = job.header(job.matched.is_some().into());
        script.say(script.encoder.request(GET_REQ, header, &[&[0; 8][..], &sink].concat()));
        script.hear(GET_DONE);
    }
    script.say(script.encoder.request(PUT_REQ, Job::put(LEN).matching(None).header(2), &[0; 8]));
    script.hear(PUT_NAK);
    script.end.send(Job::put(LEN));
    let request = script.hear(PUT_REQ);
    script.say(script.encoder.message(PUT_ACK, &[&request[120..], &[0; 8], &sink]));
    script.hear(PUT_DONE);
    assert_eq!(script.invalidating(), [GET_DONE, GET_DONE, PUT_DONE]);
}

#[test]
fn a_failed_get_is_closed_by_its_done() {
    let mut pair = Pair::connect(inviting(), inviting());
    let tag = pair.a.send(Job::get(LEN).matching(None));
    pair.finish();
    assert_eq!(pair.a.outcome(tag), failed(Errno::ENODATA, Health::RemoteError));
    assert_eq!(invalidations(&mut pair.a), [0, 1]);
}

#[test]
fn the_expected_key_ends_a_transfer_with_no_further_request() {
    let mut script = agreed(Profile::STRICT);
    for _ in 0..300 {
        let (tag, key, done) = filled_sink(&mut script);
        script.invalidate(&done, key);
        script.end.poll(Queue::Receive);
        assert_eq!(script.end.outcome(tag), received(LEN));
    }
    assert_eq!(invalidations(&mut script.end), [0, 300]);
}

#[test]
fn a_done_without_a_key_is_followed_by_an_invalidation() {
    let mut script = agreed(Profile::STRICT);
    let (tag, _, done) = filled_sink(&mut script);
    script.say(done);
    assert_eq!((script.end.outcome(tag), invalidations(&mut script.end)), (received(LEN), [1, 0]));
}

#[test]
fn an_invalidation_that_was_not_agreed_does_not_count() {
    let mut script = Script::new();
    let (tag, key, done) = filled_sink(&mut script);
    script.invalidate(&done, key);
    script.settle();
    assert_eq!((script.end.outcome(tag), invalidations(&mut script.end)), (received(LEN), [1, 1]));
}

#[test]
fn a_retransmission_that_reopens_a_sink_is_followed_by_an_invalidation() {
    let mut script = agreed(Profile::RXE);
    let tag = script.end.send(Job::get(LEN));
    let request = script.hear_unacknowledged();
    let done = script.encoder.done(GET_DONE, &request[120..128], 0);
    let key = field(&request, 128, 4) as u32;
    script.invalidate(&done, key);
    script.end.poll(Queue::Receive);
    script.end.queue_pair().borrow_mut().retransmit();
    assert_eq!(script.end.ops().nic().state(key), Some(MrState::Valid(key)));
    script.settle();
    assert_eq!((script.end.outcome(tag), invalidations(&mut script.end)), (received(0), [1, 1]));
}

#[test]
fn another_sinks_key_does_not_count() {
    let mut script = agreed(Profile::RXE);
    let [(first, _, first_done), (second, key, second_done)] =
        [(); 2].map(|()| filled_sink(&mut script));
    script.invalidate(&first_done, key);
    script.end.poll(Queue::Receive);
    assert_eq!(script.end.outcome(first), None);
    script.say(second_done);
    assert_eq!([first, second].map(|tag| script.end.outcome(tag)), [received(LEN); 2]);
    assert_eq!(invalidations(&mut script.end), [2, 1]);
}

#[test]
fn a_bad_key_leaves_no_sink_open() {
    let mut script = agreed(Profile::HFI1);
    let (tag, key, done) = filled_sink(&mut script);
    assert_eq!(script.invalidate(&done, key ^ 1), Response::Ack);
    script.settle();
    assert_eq!((script.end.outcome(tag), invalidations(&mut script.end)), (received(LEN), [1, 0]));

    // mlx5 is taken to ignore the low byte, and so reports a key that was not the expected one.
    let mut script = agreed(Profile::MLX5);
    let (tag, key, done) = filled_sink(&mut script);
    script.invalidate(&done, key ^ 1);
    script.settle();
    assert_eq!((script.end.outcome(tag), invalidations(&mut script.end)), (received(LEN), [1, 1]));
}

#[test]
fn a_peer_cannot_end_a_transfer_before_its_registration_has_run() {
    let mut script = agreed(Profile::MLX5);
    // Thirty-two transfers fill every slot once, so the next takes the first slot again.
    let sinks = [(); 32].map(|()| {
        let (_, key, done) = filled_sink(&mut script);
        script.invalidate(&done, key);
        script.settle();
        (key, done)
    });
    let (key, mut guess) = (sinks[31].0, sinks[0].1.clone());
    guess[7] = 0;
    guess[52..56].copy_from_slice(&2_u32.to_le_bytes());

    let tag = script.end.send(Job::get(LEN));
    script.invalidate(&guess, (key & !0xff) | ((key + 1) & 0xff));
    while script.end.execute(&mut Response::Ack) || script.end.poll(Queue::Send) {}
    script.settle();
    assert_eq!(script.end.cause, Some(Cause::Protocol(Violation::UnknownCookie(Kind::GetDone))));
    assert!(matches!(script.end.outcome(tag), Some(proto::Outcome::Failed(..))));
}

#[test]
fn a_source_whose_key_was_guessed_is_registered_again() {
    let mut script = agreed(Profile::MLX5);
    script.end.layout = Layout::Pages(0);
    let rest = [&[0; 8][..], &script.open_sink(MIB, 1)].concat();
    let request = |tag| script.encoder.request(GET_REQ, Job::get(MIB).header(tag), &rest);
    let [first, second] = [1, 2].map(request);

    script.tell(first);
    script.end.poll(Queue::Receive);
    assert_eq!(script.hear_unacknowledged()[6], GET_DONE);
    let key = (0..8).find_map(|index| match script.end.ops().nic().state(index << 8) {
        Some(MrState::Valid(key)) => Some(key),
        _ => None,
    });
    script.guess_key(key.unwrap());
    script.say(second);
    script.hear(GET_DONE);
    assert_eq!(script.sink(), pattern(2, MIB));
    let nic = script.end.ops().nic();
    assert_eq!((nic.registrations, nic.remote_invalidations), (2, 1));
}
