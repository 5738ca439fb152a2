// SPDX-License-Identifier: GPL-2.0

//! Correct peers that are unlike this driver.

use proto::{wire::ByteOrder, Errno, Health};
use sim::{
    pattern,
    raw::{field, kind::*, Encoder},
    Config, Job, Layout, Script, A, B, MIB,
};

use crate::{failed, received, SENT};

const COOKIE: [u8; 8] = [1, 2, 3, 4, 5, 6, 7, 8];

/// Hears the end of one of the peer's exchanges, and returns its status.
#[track_caller]
fn status(script: &mut Script, kind: u8) -> i32 {
    let done = script.hear(kind);
    assert_eq!(done[48..56], COOKIE);
    field(&done, 56, 4) as i32
}

/// PUT and GET of 1 MiB, started by each end, with the peer's sinks in `count` fragments.
fn exchange_everything(script: &mut Script, count: u32) {
    let encoder = script.encoder;

    let (tag, sink) = (script.end.send(Job::put(MIB)), script.open_sink(MIB, count));
    let request = script.hear(PUT_REQ);
    script.say(encoder.message(PUT_ACK, &[&request[120..], &COOKIE, &sink]));
    assert_eq!((status(script, PUT_DONE), script.end.outcome(tag)), (MIB as i32, SENT));
    assert!(script.sink() == pattern(tag, MIB));

    let sink = script.open_sink(MIB, count);
    script.say(encoder.message(GET_REQ, &[&Job::get(MIB).header(1).0, &COOKIE, &sink]));
    assert_eq!((status(script, GET_DONE), script.end.outcome(1)), (MIB as i32, SENT));
    assert!(script.sink() == pattern(1, MIB));

    script.say(encoder.request(PUT_REQ, Job::put(MIB).header(2), &COOKIE));
    let ack = script.hear(PUT_ACK);
    assert_eq!(ack[48..56], COOKIE);
    script.fill(&ack, 64, &pattern(2, MIB));
    script.say(encoder.done(PUT_DONE, &ack[56..64], MIB as i32));
    assert_eq!(script.end.outcome(2), received(MIB));

    let tag = script.end.send(Job::get(MIB));
    let request = script.hear(GET_REQ);
    script.fill(&request, 128, &pattern(tag, MIB));
    script.say(encoder.done(GET_DONE, &request[120..128], MIB as i32));
    assert_eq!(script.end.outcome(tag), received(MIB));
    script.end.check_idle();
}

#[test]
fn a_big_endian_peer_is_understood() {
    let encoder = Encoder { order: ByteOrder::Big, ..Encoder::new(A, B) };
    let mut script = Script::connect(Config::depth(8), encoder, 8, 256);
    exchange_everything(&mut script, 3);
    script.say(encoder.request(IMMEDIATE, Job::immediate(99).header(3), &pattern(3, 99)));
    assert_eq!(script.end.outcome(3), received(99));
}

#[test]
fn a_mebibyte_moves_each_way_whatever_the_peers_fragments() {
    // 16 and 17 are what 64 KiB pages make of 1 MiB.
    for count in [1, 16, 17, 32, 256, 257] {
        for (layout, max_sge, sends) in
            [(Layout::Pages(2048), 2, 8), (Layout::Gaps(4000), 1, 1), (Layout::Gaps(1000), 2, 16)]
        {
            let mut config = Config::depth(8);
            (config.cx.max_sge, config.settings.concurrent_sends) = (max_sge, sends);
            let mut script = Script::connect(config, Encoder::new(A, B), 8, count as u16);
            script.end.layout = layout;
            exchange_everything(&mut script, count);
        }
    }
}

#[test]
fn a_short_get_may_end_inside_a_fragment() {
    let mut script = Script::new();
    let (header, sink) =
        (Job::get(65_536).matching(Some(5000)).header(1), script.open_sink(65_536, 16));
    script.say(script.encoder.message(GET_REQ, &[&header.0, &COOKIE, &sink]));
    assert_eq!(status(&mut script, GET_DONE), 5000);
    assert!(script.sink() == [pattern(1, 5000), vec![0; 60_536]].concat());
}

#[test]
fn dropped_requests_get_the_statuses_that_c_expects() {
    let mut script = Script::new();
    script.say(script.encoder.request(PUT_REQ, Job::put(8192).matching(None).header(1), &COOKIE));
    assert_eq!(status(&mut script, PUT_NAK), 0);
    let (header, sink) = (Job::get(8192).matching(None).header(2), script.open_sink(8192, 1));
    script.say(script.encoder.message(GET_REQ, &[&header.0, &COOKIE, &sink]));
    assert_eq!(status(&mut script, GET_DONE), -61);
}

#[test]
fn a_sink_longer_than_the_source_gets_eproto_and_no_bytes() {
    let mut script = Script::new();
    let (tag, sink) = (script.end.send(Job::put(8192)), script.open_sink(8193, 2));
    let request = script.hear(PUT_REQ);
    script.say(script.encoder.message(PUT_ACK, &[&request[120..], &COOKIE, &sink]));
    assert_eq!(status(&mut script, PUT_DONE), -71);
    assert!(script.sink() == [0; 8193] && script.end.outcome(tag) != SENT);
}

#[test]
fn a_negative_status_fails_only_its_message() {
    let mut script = Script::new();
    for (status, errno) in [(-12, Errno::ENOMEM), (i32::MIN, Errno::EIO)] {
        let tag = script.end.send(Job::put(8192));
        let request = script.hear(PUT_REQ);
        script.say(script.encoder.done(PUT_NAK, &request[120..], status));
        assert_eq!(script.end.outcome(tag), failed(errno, Health::RemoteError));
    }
    assert_eq!(script.end.cause, None);
}
