// SPDX-License-Identifier: GPL-2.0

//! What a connection says of itself, while it lives and when it ends.

use proto::{wire::Kind, Cause, Completed, Instant, Seconds, Wait, WcStatus};
use sim::{failed_send, raw::kind::NOOP, Config, End, Job, Pair, Script, CONTEXT};

#[test]
fn the_status_follows_the_connection() {
    let status = End::active(Config::depth(8)).core.status();
    assert_eq!((status.state, status.sizes, status.agreed), ("connecting", None, None));

    let mut script = Script::new();
    script.end.send(Job::get(8192));
    let status = script.end.core.status();
    assert_eq!((status.state, status.transfers, status.cause), ("established", 1, None));
    assert_eq!(
        (status.free, status.oldest),
        (Some((7, 30)), Some((CONTEXT.now, Wait::Completion)))
    );
    script.wait(3);
    assert_eq!(script.end.core.status().oldest, Some((CONTEXT.now, Wait::Answer(Kind::GetDone))));

    script.end.core.close(Cause::Superseded);
    let status = script.end.core.status();
    assert_eq!((status.state, status.cause), ("closing", Some(Cause::Superseded)));
}

#[test]
fn a_peer_is_last_heard_at_its_last_message() {
    assert_eq!(End::active(Config::depth(8)).core.last_heard(), None);
    let mut script = Script::new();
    script.wait(7);
    assert_eq!(script.end.core.last_heard(), Some(CONTEXT.now));
    script.say(script.encoder.message(NOOP, &[]));
    assert_eq!(script.end.core.last_heard(), Some(CONTEXT.now.after(Seconds(7))));
}

#[test]
fn the_ending_counts_flushes_but_not_the_error_behind_them() {
    let mut pair = Pair::new(8);
    pair.a.send(Job::immediate(8));
    pair.a.core.completed(Completed::Failed(failed_send(WcStatus::RETRY_EXC_ERR)), &pair.a.cx);
    pair.a.work();
    assert_eq!((pair.a.flushed, pair.a.core.close_reason()), (18 + 1, None));
    assert_eq!(pair.a.core.wake_at(), Instant::NEVER);
}

#[test]
fn an_error_replaces_only_a_cause_that_may_be_its_echo() {
    let error = failed_send(WcStatus::REM_ACCESS_ERR);
    for (first, cause) in
        [(Cause::Disconnected, Cause::Completion(error)), (Cause::Requested, Cause::Requested)]
    {
        let mut end = Script::new().end;
        end.core.close(first);
        end.core.completed(Completed::Failed(error), &end.cx);
        end.work();
        assert_eq!(end.cause, Some(cause));
    }
}

#[test]
fn an_error_during_the_handshake_ends_it_at_once() {
    let (mut end, error) = (End::active(Config::depth(8)), failed_send(WcStatus::FATAL_ERR));
    end.request();
    end.core.completed(Completed::Failed(error), &end.cx);
    end.work();
    assert_eq!(end.cause, Some(Cause::Completion(error)));
}
