// SPDX-License-Identifier: GPL-2.0

//! Broken peers. At worst their connection closes, and every message comes back.

use proto::{
    wire::{Endpoint, Header, Kind, Malformed},
    Cause, Errno, Outcome, Violation, WcStatus,
};
use sim::{
    pattern,
    raw::{kind::*, Encoder},
    verbs::Response,
    Job, Rng, Script, A, B,
};

use crate::received;

#[track_caller]
fn closes(mut script: Script, message: Vec<u8>, violation: Violation) {
    assert_eq!(script.end.cause, None);
    script.say(message);
    assert_eq!(script.end.cause, Some(Cause::Protocol(violation)));
    script.end.check_idle();
}

/// A connection on which the request for `job` has gone out, and its cookie.
fn awaiting(job: Job) -> (Script, Vec<u8>) {
    let mut script = Script::new();
    script.end.send(job);
    let cookie = script.heard()[0][120..128].to_vec();
    (script, cookie)
}

#[test]
fn nonsense_and_handshakes_close_a_live_connection() {
    let encoder = Encoder::new(A, B);
    for (message, violation) in [
        (encoder.message(0xd8, &[]), Violation::Malformed(Malformed::Kind(0xd8))),
        (encoder.message(NOOP, &[&[0]])[..48].to_vec(), Violation::Malformed(Malformed::Truncated)),
        (encoder.private_data(CONNREQ, 8, 256, 4096), Violation::Unexpected(Kind::ConnReq)),
        (encoder.private_data(CONNACK, 8, 256, 4096), Violation::Unexpected(Kind::ConnAck)),
    ] {
        closes(awaiting(Job::get(8192)).0, message, violation);
    }
}

#[test]
fn another_nid_or_incarnation_closes() {
    for (source, target) in [
        (Endpoint { incarnation: 1, ..A }, B),
        (Endpoint { nid: B.nid, ..A }, B),
        (A, Endpoint { incarnation: 0, ..B }),
        (A, Endpoint { nid: A.nid, ..B }),
    ] {
        closes(
            Script::new(),
            Encoder::new(source, target).message(NOOP, &[]),
            Violation::Misaddressed,
        );
    }
}

#[test]
fn invented_credits_close() {
    for credits in [2, 255] {
        let noop = Encoder { credits, ..Encoder::new(A, B) }.message(NOOP, &[]);
        closes(awaiting(Job::put(8192)).0, noop, Violation::CreditsInvented(credits));
    }
}

#[test]
fn a_message_without_a_credit_closes() {
    let mut script = Script::new();
    script.end.parking = true;
    let message = script.encoder.request(IMMEDIATE, Job::immediate(0).header(1), &[]);
    (0..8).for_each(|_| script.say(message.clone()));
    closes(script, message, Violation::Overspent);
}

#[test]
fn an_unknown_cookie_closes() {
    for (code, kind) in
        [(PUT_NAK, Kind::PutNak), (PUT_DONE, Kind::PutDone), (GET_DONE, Kind::GetDone)]
    {
        for cookie in [[0; 8], [0xff; 8]] {
            let done = Encoder::new(A, B).done(code, &cookie, 0);
            closes(awaiting(Job::get(8192)).0, done, Violation::UnknownCookie(kind));
        }
    }
}

#[test]
fn the_cookie_of_another_kind_of_exchange_closes() {
    for (job, code, kind) in [
        (Job::put(8192), GET_DONE, Kind::GetDone),
        (Job::put(8192), PUT_DONE, Kind::PutDone),
        (Job::get(8192), PUT_DONE, Kind::PutDone),
        (Job::get(8192), PUT_NAK, Kind::PutNak),
    ] {
        let (script, cookie) = awaiting(job);
        closes(script, Encoder::new(A, B).done(code, &cookie, 0), Violation::UnknownCookie(kind));
    }
}

#[test]
fn a_repeated_cookie_never_names_a_later_exchange() {
    // Enough exchanges that the first one's slot is used again.
    for between in 0..40 {
        let (mut script, first) = awaiting(Job::get(8192));
        let encoder = Encoder { credits: 1, ..script.encoder };
        let mut cookie = first.clone();
        for _ in 0..=between {
            script.say(encoder.done(GET_DONE, &cookie, 0));
            script.end.send(Job::get(8192));
            cookie = script.hear(GET_REQ)[120..128].to_vec();
        }
        closes(script, encoder.done(GET_DONE, &first, 0), Violation::UnknownCookie(Kind::GetDone));
    }
}

#[test]
fn a_second_put_ack_closes_even_while_the_first_is_being_served() {
    let (mut script, cookie) = awaiting(Job::put(8192));
    script.end.ops().no_tables = true;
    let sink = script.open_sink(8192, 1);
    let ack = script.encoder.message(PUT_ACK, &[&cookie, &[0; 8], &sink]);
    script.say(ack.clone());
    closes(script, ack, Violation::UnknownCookie(Kind::PutAck));
}

#[test]
fn a_get_done_longer_than_the_sink_closes() {
    let (script, cookie) = awaiting(Job::get(8192));
    closes(script, Encoder::new(A, B).done(GET_DONE, &cookie, 8193), Violation::Overlong(8193));
}

#[test]
fn an_operation_in_the_wrong_carrier_closes() {
    let (encoder, sink) = (Encoder::new(A, B), Script::new().open_sink(8192, 1));
    for (message, kind) in [
        (encoder.message(GET_REQ, &[&Job::put(8192).header(1).0, &[0; 8], &sink]), Kind::GetReq),
        (encoder.request(PUT_REQ, Job::get(8192).header(1), &[0; 8]), Kind::PutReq),
        (encoder.request(IMMEDIATE, Header([9; 72]), &[]), Kind::Immediate),
    ] {
        closes(Script::new(), message, Violation::WrongKind(kind));
    }
}

#[test]
fn an_immediate_shorter_than_its_header_says_fails_alone() {
    let mut script = Script::new();
    for (tag, arrived) in [(1, 99), (2, 100)] {
        let header = Job::immediate(100).header(tag);
        script.say(script.encoder.request(IMMEDIATE, header, &pattern(tag, arrived)));
    }
    assert!(matches!(script.end.outcome(1), Some(Outcome::Failed(Errno::EPROTO, _))));
    assert_eq!((script.end.outcome(2), script.end.balance().owed), (received(100), 2));
}

#[test]
fn an_immediate_does_not_fill_a_buffer_that_is_longer_than_its_payload() {
    let mut script = Script::new();
    let header = Job::immediate(100).matching(Some(101)).header(1);
    script.say(script.encoder.request(IMMEDIATE, header, &pattern(1, 101)));
    assert!(matches!(script.end.outcome(1), Some(Outcome::Failed(Errno::EPROTO, _))));
}

#[test]
fn fault_05_a_finished_sink_refuses_a_late_write() {
    let mut script = Script::new();
    let tag = script.end.send(Job::get(8192));
    let request = script.hear(GET_REQ);
    script.say(script.encoder.done(GET_DONE, &request[120..128], 0));
    assert_eq!(script.end.outcome(tag), received(0));
    assert_eq!(script.fill(&request, 128, &[1]), Response::Nak(WcStatus::REM_ACCESS_ERR));
}

#[test]
fn damaged_answers_at_worst_close_with_a_protocol_error() {
    let mut rng = Rng(3);
    for _ in 0..500 {
        let (job, code) = rng.pick(&[(Job::put(5000), PUT_NAK), (Job::get(5000), GET_DONE)]);
        let (mut script, cookie) = awaiting(job);
        let mut message = script.encoder.done(code, &cookie, -1);
        // Not the status, which could then claim bytes that were never written.
        message[rng.below(56) as usize] ^= 1 << rng.below(8);
        script.say(message);
        assert!(matches!(script.end.cause, None | Some(Cause::Protocol(_))));
        script.wait(50);
        script.end.check_idle();
    }
}
