// SPDX-License-Identifier: GPL-2.0

//! `status`, on saved copies of the debugfs folder.

use serde_json::json;

use crate::{assert_has, doctor, folder, Outcome};

const HEALTHY: [(&str, &str); 5] = [
    ("interfaces", "local=192.0.2.1@o2ib link=up device=rxe0 peer_credits=8 timeout=50 accepted=1\n"),
    ("peers", "local=192.0.2.1@o2ib peer=192.0.2.2@o2ib state=connected connections=1 flaps=2 novel=x\n"),
    (
        "connections",
        "local=192.0.2.1@o2ib peer=192.0.2.2@o2ib state=established credits=0 waiting_for=credit waited=1\n\
         local=192.0.2.1@o2ib peer=192.0.2.3@o2ib state=established waiting_for=PUT_ACK waited=20\n",
    ),
    ("pools", "address=192.0.2.1 device=rxe0 partition=0 idle_regions=0 exhausted=900 failing=0\n"),
    ("counters", "regions 12\ndropped 0\n"),
];

fn status(flags: &[&str], files: &[(&str, &str)]) -> Outcome {
    doctor(&[&["status", "--dir", &folder(files)], flags].concat(), "")
}

#[test]
fn a_busy_node_is_not_a_sick_one() {
    let outcome = status(&["--json"], &HEALTHY);
    assert_has(
        &outcome.json(),
        json!({"findings": [], "missing": [], "peers": [{"flaps": 2, "novel": "x"}], "counters": {"regions": 12}}),
    );
    assert_eq!(outcome.status, 0);
}

#[test]
fn tables_line_up_and_mark_absent_values() {
    let table = "Connections\n  \
        LOCAL           PEER            STATE        CREDITS  WAITING_FOR  WAITED\n  \
        192.0.2.1@o2ib  192.0.2.2@o2ib  established  0        credit       1\n  \
        192.0.2.1@o2ib  192.0.2.3@o2ib  established  -        PUT_ACK      20\n";
    let output = status(&[], &HEALTHY).output;
    assert!(output.contains(table), "{output}");
}

#[test]
fn symptoms_are_pointed_out() {
    for (file, line, kind, words) in [
        ("interfaces", "local=a link=down", "link-down", "link is down"),
        ("peers", "peer=a state=connected flaps=3", "reconnecting", "3 connections"),
        (
            "peers",
            "peer=a state=lost last_error=RETRY_EXC_ERR last_error_age=4",
            "peer-lost",
            "the MTU",
        ),
        (
            "connections",
            "peer=a credits=0 peer_credits=8 owed=1 waiting_for=credit waited=5",
            "stalled-credits",
            "0 ours, 8 its",
        ),
        ("connections", "peer=a waiting_for=completion waited=9", "stalled-send", "9 s"),
        ("connections", "peer=a waiting_for=finalize waited=5", "stalled-finalize", "lnetctl"),
        ("connections", "peer=a waiting_for=GET_DONE waited=25", "stalled-answer", "GET_DONE"),
        ("pools", "address=a partition=1 failing=1", "pool-exhausted", "partition 1"),
        ("counters", "dropped 2", "bug", "2 messages"),
    ] {
        let outcome = status(&["--json"], &[(file, line)]);
        assert_has(&outcome.json(), json!({"findings": [{"kind": kind}]}));
        assert_has(&outcome.json()["findings"], json!(format!("~{words}")));
        assert_eq!(outcome.status, 1);
    }
}

#[test]
fn an_older_module_has_fewer_files() {
    let outcome = status(&["--json"], &[HEALTHY[2], HEALTHY[4]]);
    assert_has(
        &outcome.json(),
        json!({"missing": ["interfaces", "peers", "pools"], "findings": []}),
    );
}

#[test]
fn other_folders_are_refused() {
    status(&[], &[]).assert_refused("none of the driver's files");
    status(&[], &[("peers", "peer=a\nnonsense\n")]).assert_refused("peers, line 2");
    doctor(&["status", "--dir", "absent"], "").assert_refused("cannot read absent");
}
