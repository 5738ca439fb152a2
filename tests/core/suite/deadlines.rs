// SPDX-License-Identifier: GPL-2.0

//! What times out, when, and who gets the blame.

use proto::{wire::Kind, Cause, CmEvent, Errno, Health, Instant, Seconds, Stage, Wait};
use sim::{
    raw::{kind::*, Encoder},
    Config, End, Job, Script, Tag, A, B,
};

use crate::failed;

#[track_caller]
fn times_out(mut script: Script, tag: Tag, wait: Wait, health: Health) {
    script.settle();
    script.wait(49);
    assert_eq!(script.end.cause, None);
    script.wait(1);
    assert_eq!(script.end.cause, Some(Cause::TimedOut(wait, Seconds(50), script.end.balance())));
    assert_eq!(script.end.outcome(tag), failed(Errno::ECONNABORTED, health));
    script.end.check_idle();
}

#[test]
fn an_unanswered_request_blames_the_peer() {
    for (job, awaited) in [(Job::put(8192), Kind::PutAck), (Job::get(8192), Kind::GetDone)] {
        let mut script = Script::new();
        script.wait(7);
        let tag = script.end.send(job);
        times_out(script, tag, Wait::Answer(awaited), Health::RemoteTimeout);
    }
}

#[test]
fn a_put_that_is_never_done_blames_the_peer() {
    let mut script = Script::new();
    script.say(script.encoder.request(PUT_REQ, Job::put(8192).header(1), &[0; 8]));
    times_out(script, 1, Wait::Answer(Kind::PutDone), Health::RemoteTimeout);
}

#[test]
fn a_message_that_never_gets_a_credit_is_a_local_timeout() {
    let mut script = Script::new();
    let tag = (0..9).fold(0, |_, _| script.end.send(Job::immediate(8)));
    times_out(script, tag, Wait::Credit, Health::LocalTimeout);
}

#[test]
fn a_sink_that_never_gets_a_region_is_a_local_timeout() {
    let mut script = Script::new();
    script.end.ops().mr_limit = Some(0);
    let tag = script.end.send(Job::get(8192));
    times_out(script, tag, Wait::Resources, Health::LocalTimeout);
}

#[test]
fn a_send_that_never_completes_is_a_network_timeout() {
    let mut end = Script::new().end;
    let tag = end.send(Job::immediate(8));
    end.cx.now.0 += 50_000;
    end.work();
    assert!(matches!(end.cause, Some(Cause::TimedOut(Wait::Completion, Seconds(50), _))));
    assert_eq!(end.outcome(tag), failed(Errno::ECONNABORTED, Health::NetworkTimeout));
}

#[test]
fn time_spent_waiting_for_the_connection_counts() {
    let mut script = Script::new();
    script.end.send_since(Job::put(8192), Instant(script.end.cx.now.0 - 30_000));
    script.wait(19);
    assert_eq!(script.end.cause, None);
    script.wait(1);
    assert!(matches!(script.end.cause, Some(Cause::TimedOut(_, Seconds(50), _))));
}

#[test]
fn the_deadline_of_a_put_starts_again_at_its_ack() {
    let mut script = Script::new();
    let tag = script.end.send(Job::put(8192));
    let request = script.hear(PUT_REQ);
    script.wait(40);
    script.end.ops().no_tables = true;
    let sink = script.open_sink(8192, 1);
    script.say(script.encoder.message(PUT_ACK, &[&request[120..], &[0; 8], &sink]));
    times_out(script, tag, Wait::Resources, Health::LocalTimeout);
}

#[test]
fn resolution_gets_five_seconds_and_the_handshake_a_quarter_of_the_timeout() {
    for (events, timeout, stage, limit) in [
        (0, 50, Stage::Address, 5),
        (1, 50, Stage::Route, 5),
        (2, 100, Stage::Handshake, 25),
        (2, 16, Stage::Handshake, 5),
    ] {
        let mut config = Config::depth(8);
        config.cx.timeout = Seconds(timeout);
        let mut end = End::active(config);
        end.work();
        for event in &[CmEvent::AddressResolved, CmEvent::RouteResolved][..events] {
            end.event(*event);
        }
        end.cx.now.0 += u64::from(limit) * 1000 - 1;
        end.work();
        assert_eq!(end.cause, None);
        end.cx.now.0 += 1;
        end.work();
        assert_eq!(end.cause, Some(Cause::Unanswered(stage, Seconds(limit))));
    }
}

#[test]
fn a_listener_gives_up_on_a_dialler_that_vanishes() {
    let request = Encoder::new(A, B).private_data(CONNREQ, 8, 256, 4096);
    let (mut end, _) = End::passive(Config::depth(8), &request);
    end.cx.now.0 += 13_000;
    end.work();
    assert_eq!(end.cause, Some(Cause::Unanswered(Stage::Handshake, Seconds(13))));
}
