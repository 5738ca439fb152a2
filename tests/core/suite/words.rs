// SPDX-License-Identifier: GPL-2.0

//! The texts of the log. Scripts and `o2ib-doctor` read them, so they must not drift.

use std::net::Ipv4Addr;

use proto::{
    handshake::{Offer, RejectCause, Request},
    wire::{Kind, Malformed, Parameters, Version},
    Balance, Cause, Errno, Failure, Nid, Seconds, Stage, Verb, Violation, Wait, WcStatus,
};
use sim::{
    raw::{kind::CONNREQ, Encoder},
    settings, A, B,
};

use crate::handshake::reject;

const PATH: &str = "check that it is running and that the link is up";
const PARAMETERS: Parameters = Parameters { depth: 1, fragments: 2, message_size: 3 };

#[test]
fn each_cause_has_a_word_and_a_sentence() {
    use Cause::*;
    let balance = Balance { ours: 1, theirs: 2, owed: 3, reply_slots: 4 };
    let failure = Failure { verb: Verb::Register, status: WcStatus(6), vendor: 0x78 };
    for (cause, is_error, word, text) in [
        (Disconnected, false, "disconnected", "it disconnected"),
        (Requested, false, "requested", "closed on request"),
        (Superseded, false, "restarted", "it restarted"),
        (DeviceGone, true, "device-gone", "the local RDMA device is gone"),
        (Local("dialling", Errno::ENOMEM), true, "local", "dialling failed on this node (ENOMEM)"),
        (Unreachable(Stage::Route, Errno::new(-7)), true, "unreachable",
            "route resolution failed (error -7); PATH"),
        (Unanswered(Stage::Address, Seconds(5)), true, "unanswered",
            "address resolution got no answer in 5 s; PATH"),
        (Unanswered(Stage::Handshake, Seconds(12)), true, "unanswered",
            "the handshake got no answer in 12 s; PATH"),
        (NoListener, true, "no-listener",
            "nothing listens there; check that its LNet is up, with the same service option"),
        (StaleQueuePair, true, "stale-qp", "it still holds an old connection to this node"),
        (Declined(3), true, "declined", "its connection manager refused (reason 3); see its log"),
        (Declined(-104), true, "declined",
            "it reset the connection or never answered; check that it is running and its LNet is up"),
        (Protocol(Violation::Overspent), true, "protocol", "it sent a request without a credit"),
        (Undeliverable(Errno::EPROTO), true, "undeliverable",
            "LNet refused a message from it (EPROTO)"),
        (Undeliverable(Errno::ESHUTDOWN), false, "undeliverable",
            "LNet refused a message from it (ESHUTDOWN)"),
        (TimedOut(Wait::Credit, Seconds(50), balance), true, "timeout",
            "timed out after 50 s waiting for a credit (credits: 1 ours, 2 its, 3 owed)"),
        (Completion(failure), true, "MW_BIND_ERR",
            "registration failed with MW_BIND_ERR (status 6, vendor code 0x78): the device refused \
             to register or invalidate a region; report it as a fault of the driver or the device"),
    ] {
        let said = (cause.is_error(), cause.word(), cause.to_string());
        assert_eq!(said, (is_error, word, text.replace("PATH", PATH)));
    }
}

#[test]
fn each_reject_says_what_to_do() {
    for (reason, text) in [
        (1, "it keeps preferring an attempt of its own"),
        (2, "it is out of memory or queues; see its log"),
        (3, "check the NID and require_privileged_port, and see its log"),
        (4, "it wants version 0x12"),
        (5, "it keeps reporting a restart"),
        (6, "it wants 16 fragments, and 256 were offered; match map_on_demand"),
        (7, "it wants depth 64, and 8 was offered; match peer_credits"),
        (8, "unknown reason 8"),
        (9, "its network is not up yet"),
    ] {
        let cause = Cause::Rejected(reject(reason, 64, 16), Offer::new(&settings(8)));
        let expected = format!("it refused the connection: {text}");
        assert_eq!((cause.word(), cause.to_string()), ("rejected", expected));
    }
}

#[test]
fn each_wait_has_a_word_and_a_phrase() {
    for (wait, word, text) in [
        (Wait::Credit, "credit", "a credit"),
        (Wait::Resources, "resources", "queue space or a memory region"),
        (Wait::Completion, "completion", "a send to complete"),
        (Wait::Answer(Kind::PutAck), "PUT_ACK", "its PUT_ACK"),
    ] {
        assert_eq!((wait.word(), &*wait.to_string()), (word, text));
    }
}

#[test]
fn each_violation_says_what_was_sent() {
    use {Malformed as M, Violation as V};
    for (violation, text) in [
        (V::Unexpected(Kind::ConnReq), "an unexpected CONNREQ"),
        (V::Misaddressed, "a message with another NID or incarnation"),
        (V::Version(Version::V1), "a CONNACK of version 0x11"),
        (
            V::Grant(PARAMETERS),
            "a CONNACK outside the offer: depth 1, 2 fragments, messages of 3 bytes",
        ),
        (V::CreditsInvented(9), "back 9 credits, more than it held"),
        (V::UnknownCookie(Kind::GetDone), "a GET_DONE that answers nothing"),
        (V::WrongKind(Kind::PutReq), "a PUT_REQ with another kind of LNet header"),
        (V::Overlong(9), "a GET_DONE for 9 bytes, more than was asked for"),
        (V::Slot(9), "a payload for slot 9, which could not take it"),
        (V::Malformed(M::Truncated), "a truncated message"),
        (V::Malformed(M::Magic(0xabc)), "a message with magic 0x00000abc, not o2ib's"),
        (V::Malformed(M::Version(0x13)), "a message of unknown version 0x13"),
        (V::Malformed(M::Kind(0xd8)), "a message of unknown type 0xd8"),
        (V::Malformed(M::Checksum), "a message with a bad checksum"),
        (V::Malformed(M::Anonymous), "a message without a source NID"),
        (V::Malformed(M::Fragments(0)), "a descriptor of 0 fragments (1 to 257 are allowed)"),
    ] {
        assert_eq!(violation.to_string(), text);
    }
}

#[test]
fn each_denial_says_why() {
    use RejectCause::*;
    let request = |depth, fragments| {
        Request::parse(&Encoder::new(A, B).private_data(CONNREQ, depth, fragments, 4096), 0, true)
            .unwrap()
    };
    let judged = |depth, fragments| request(depth, fragments).judge(B, &settings(8)).unwrap_err();
    let denied = |cause| request(8, 256).reject(cause);
    for (rejection, text) in [
        (
            judged(32, 256),
            "it asked for depth 32, and peer_credits is 8 here; unless it steps \
            down, match peer_credits",
        ),
        (
            judged(8, 300),
            "it asked for 300 fragments, and 257 is the most here; unless it steps \
            down, lower its map_on_demand",
        ),
        (judged(0, 2), "it asked for depth 0, 2 fragments and messages of 4096 bytes"),
        (
            denied(Unprivileged(1024)),
            "it dialled from port 1024 and require_privileged_port is set \
            here; set use_privileged_port=1 there",
        ),
        (denied(Malformed(proto::wire::Malformed::Truncated)), "it sent a truncated message"),
        (denied(NotARequest(Kind::Noop)), "it sent NOOP instead of CONNREQ"),
        (denied(UnknownNid(A.nid)), "it asked for 192.0.2.1@o2ib, which is not configured here"),
        (denied(OtherNetwork(A.nid)), "it calls itself 192.0.2.1@o2ib, of another network"),
        (denied(NotReady), "the interface is starting or stopping"),
        (denied(Stale), "it asked for the interface as it was before a restart"),
        (denied(NoResources), "no memory or queues for another connection"),
        (denied(RemoteFull), "it has 256 connections already, which is the limit"),
        (denied(AddressFull), "this address has 131072 already, which is the limit"),
    ] {
        assert_eq!(rejection.to_string(), text);
    }
}

#[test]
fn statuses_and_verbs_have_the_kernels_names() {
    let names = "UNKNOWN LOC_LEN_ERR LOC_QP_OP_ERR LOC_EEC_OP_ERR LOC_PROT_ERR WR_FLUSH_ERR \
        MW_BIND_ERR BAD_RESP_ERR LOC_ACCESS_ERR REM_INV_REQ_ERR REM_ACCESS_ERR REM_OP_ERR \
        RETRY_EXC_ERR RNR_RETRY_EXC_ERR LOC_RDD_VIOL_ERR REM_INV_RD_REQ_ERR REM_ABORT_ERR \
        INV_EECN_ERR INV_EEC_STATE_ERR FATAL_ERR RESP_TIMEOUT_ERR GENERAL_ERR UNKNOWN";
    for (number, name) in (0..).zip(names.split_whitespace()) {
        let (status, undefined) = (WcStatus(number), WcStatus(99).advice());
        assert_eq!((status.name(), status.advice() == undefined), (name, name == "UNKNOWN"));
        assert_eq!(sim::failed_send(status).is_flush(), name == "WR_FLUSH_ERR");
    }
    let verbs = [Verb::Receive, Verb::Send, Verb::Write, Verb::Invalidate];
    assert_eq!(verbs.map(Verb::name), ["receive", "send", "RDMA write", "invalidation"]);
}

#[test]
fn a_nid_is_written_as_lnet_writes_it() {
    let address = Ipv4Addr::new(192, 0, 2, 1);
    assert_eq!([0, 3].map(|net| Nid::o2ib(net, address)), [A.nid, Nid(0x0005_0003_c000_0201)]);
    let texts = [Nid::o2ib(3, address), Nid(0x0002_0001_c000_0201)].map(|nid| nid.to_string());
    assert_eq!(texts, ["192.0.2.1@o2ib3", "192.0.2.1@<2:1>"]);
}
