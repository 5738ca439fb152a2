// SPDX-License-Identifier: GPL-2.0

//! Each driver's wordings. The Rust driver's come from `proto` itself.

mod harmless;
mod lustre;
mod our_driver;
mod stack;

use proto::{
    handshake::{Offer, RejectCause},
    options::Settings,
    wire::{Kind, Parameters, Reason, Reject, Version},
    Balance, Cause, Errno, Failure, Seconds, Stage, Verb, Violation, Wait, WcStatus,
};
use serde_json::json;

use crate::{assert_has, explain};

/// A line, and its operation, status and vendor code.
#[rustfmt::skip]
const COMPLETIONS: &[(&str, Option<&str>, u32, Option<u32>)] = &[
    ("Rx from 192.0.2.1@o2ib failed: 1", Some("receive"), 1, None),
    ("Tx -> 192.0.2.1@o2ib3 cookie 0x5f sending 1 waiting 0: failed 12", Some("send"), 12, None),
    ("RDMA (tx:         (ptrval)) failed: 10", Some("RDMA write"), 10, None),
    ("ib_poll_cq (rc: 1) returned invalid wr_id, opcode 0, status: 4, vendor_err: 50, conn: 192.0.2.1@o2ib status: 3", None, 4, Some(50)),
    ("rpcrdma: Recv: local length error (1/0xd7)", Some("receive"), 1, Some(0xd7)),
    ("rpcrdma: fastreg: memory management operation error (6/0x78)", Some("registration"), 6, Some(0x78)),
    ("rpcrdma: localinv: WR flushed (5/0xf9)", Some("invalidation"), 5, Some(0xf9)),
    ("RPC:       rpcrdma_sendcq_process_wc: SEND: transport retry counter exceeded", Some("send"), 12, None),
    ("RPC:       rpcrdma_recvcq_process_wc: rep ffff8800: local protection error", Some("receive"), 4, None),
    ("RPC:       frwr_sendcompletion: frmr ffff8800 error, status memory management operation error (6)", None, 6, None),
    ("xprtrdma_wc_li_wake: cq.id=3 mr.id=7 status=MW_BIND_ERR (6/0x78)", Some("invalidation"), 6, Some(0x78)),
    ("svcrdma: write ctx: remote access error (10/0x88)", Some("RDMA write"), 10, Some(0x88)),
    ("svcrdma: Send: RNR retry counter exceeded (13/0x87)", Some("send"), 13, Some(0x87)),
    ("svcrdma: sq wc err status 10", None, 10, None),
    ("svcrdma: sq wc err status remote access error (10)", None, 10, None),
    ("svcrdma_wc_read_err: cq.id=3 cid=9 status=REM_ACCESS_ERR (10/0x88)", Some("RDMA read"), 10, Some(0x88)),
    ("nvme nvme0: MEMREG for CQE 0xffff8800 failed with status memory bind operation error (6)", Some("registration"), 6, None),
    ("nvme nvme0: LOCAL_INV for CQE 0x00000000deadbeef failed with status WR flushed (5)", Some("invalidation"), 5, None),
    ("nvmet_rdma: RDMA READ for CQE 0xffff8800 failed with status remote access error (10).", Some("RDMA read"), 10, None),
    ("nvmet_rdma: RDMA WRITE for CQE failed with status remote access error (10).", Some("RDMA write"), 10, None),
    ("nvmet_rdma: SEND for CQE 0xffff8800 failed with status transport retry counter exceeded (12).", Some("send"), 12, None),
    ("iser: iser_err_comp: memreg failure: memory management operation error (6) vend_err 78", Some("registration"), 6, Some(0x78)),
    ("iser: iser_err_comp: task_rsp failure: local length error (1) vend_err 0xd7", Some("receive"), 1, Some(0xd7)),
    ("iser: iser_err_comp: command failure: WR flushed (5)", Some("send"), 5, None),
    ("iser: iser_handle_wc: wr id ffffffffffffffff status 6 vend_err 78", None, 6, Some(0x78)),
    ("isert: isert_handle_wc: remote access error (10): wr id ffff8800 vend_err 88", None, 10, Some(0x88)),
    ("isert: isert_print_wc: rdma read failure: remote access error (10) vend_err 88", Some("RDMA read"), 10, Some(0x88)),
    ("isert: isert_print_wc: login send failure: transport retry counter exceeded (12) vend_err 81", Some("send"), 12, Some(0x81)),
    ("isert: isert_print_wc: recv failure: WR flushed (5)", Some("receive"), 5, None),
    ("scsi host4: ib_srp: failed receive status 5 for iu ffff8800", Some("receive"), 5, None),
    ("scsi host4: ib_srp: failed INV RKEY status local QP operation error (2) for CQE ffff8800", Some("invalidation"), 2, None),
    ("scsi host4: ib_srp: FAST_REG_MR failed status 6", Some("registration"), 6, None),
    ("scsi host4: ib_srp: LOCAL_INV failed with status WR flushed (5)", Some("invalidation"), 5, None),
    ("ib_srpt RDMA_READ for ioctx 0xffff8800 failed with status 10", Some("RDMA read"), 10, None),
    ("ib_srpt receiving failed for idx 3 with status 5", Some("receive"), 5, None),
    ("ib_srpt sending response for ioctx 0xffff8800 failed with status 12", Some("send"), 12, None),
    ("mlx4_ib_handle_error_cqe: local QP operation err (QPN 260092, WQE index 9a9e, vendor syndrome 6f, opcode = 5e)", None, 2, Some(0x6f)),
    ("mlx4_en: eth0: CQE completed in error - vendor syndrome:249 syndrome:5", None, 5, Some(0xf9)),
    ("mlx5_0/1: QP 137 error: local protection error (0x3a 0x0 0x93)", None, 4, Some(0x3a)),
    // The kernel's words are those of status 19, but 19 is syndrome 0x13.
    ("mlx5_0/1: QP 137 error: fatal error (0x88 0x0 0x0)", None, 10, Some(0x88)),
    ("ksmbd: smb_direct: Send error. status='transport retry counter exceeded (12)', opcode=0", Some("send"), 12, None),
    ("ksmbd: smb_direct: read/write error. opcode = 1, status = remote access error(10)", None, 10, None),
    ("CIFS: VFS: smbdirect_connection_send_io_done:7 wc->status=remote operation error (11) wc->opcode=0", None, 11, None),
    ("[qedr_poll_cq_req:3603(qedr0)]Error: POLL CQ with ROCE_CQE_REQ_STS_TRANSPORT_RETRY_CNT_ERR. CQ icid=0x1, QP icid=0x2", None, 12, None),
    ("ib0: failed send event (status=12, wrid=3 vend_err 0x81)", Some("send"), 12, Some(0x81)),
    ("ko2iblnd: lost peer 192.0.2.1@o2ib: a work request failed with REM_OP_ERR (status 11, vendor code 0x0); see the peer's log", None, 11, Some(0)),
];

/// A line, and its kind and part of its summary.
#[rustfmt::skip]
const PROBLEMS: &[(&str, &str, &str)] = &[
    ("mlx4_core 0000:02:00.0: CQ overrun on CQN 000089", "cq-error", "overran"),
    ("mlx5_core 0000:02:00.0: CQ error on CQN 0x407, syndrome 0x2", "cq-error", "access violation"),
    ("mlx5_core 0000:02:00.0: CQ error on CQN 0x407, syndrome 0x11", "cq-error", "syndrome 0x11"),
    ("infiniband mlx5_0: calc_sq_size:601:(pid 9): send queue size (33025 * 256 / 64 -> 262144) exceeds limits(32768)", "queue-size", "needs 262144"),
    ("nvmet_rdma: received IB QP event: QP access error (3)", "qp-error", "QP access error"),
    ("192.0.2.1@o2ib: Async QP event type 3", "qp-error", "event 3"),
    ("Can't accept conn from 192.0.2.1@o2ib, queue depth too large:  128 (<=8 wanted)", "rejection", "depth 128; it takes at most 8"),
    ("Can't accept 192.0.2.1@o2ib: incompatible queue depth 128 (8 wanted)", "rejection", "depth 128; it needs 8"),
    ("Can't accept conn from 192.0.2.1@o2ib (version 12): max_frags 257 too large (256 wanted)", "rejection", "257 fragments"),
    ("Can't accept 192.0.2.1@o2ib(version 12): incompatible max_frags 32 (256 wanted)", "rejection", "it needs 256"),
    ("Can't accept conn from 192.0.2.1@o2ib1 on NA (ib0:1:192.0.2.2): bad dst nid 192.0.2.2@o2ib1", "rejection", "asked for 192.0.2.2@o2ib1"),
    ("peer_ni's port (192.0.2.1:40000) is not privileged", "rejection", "above 1023"),
    ("192.0.2.1@o2ib rejected: no listener at 987", "rejection", "port 987"),
    ("192.0.2.1@o2ib rejected: o2iblnd fatal error", "rejection", "no reason"),
    ("192.0.2.1@o2ib rejected: o2iblnd no resources", "rejection", "lack of resources"),
    ("192.0.2.1@o2ib rejected: incompatible message queue depth 8, 128", "rejection", "wants depth 8, and this node offered 128"),
    ("192.0.2.1@o2ib: reconnect (unsupported queue depth), 12, 12, msg_size: 4096, queue_depth: 8/32, max_frags: 256/256", "rejection", "wants depth 32; this node offered 8, and gave up"),
    ("Timed out for RDMA connect request with 192.0.2.1@o2ib (12s), aborting", "timeout", "no answer"),
    ("Timed out tx: tx_queue(WSQ:001), 3 seconds", "send-timeout", "on tx_queue,"),
    ("Timed out tx: tx_queue_rsrvd, 3 seconds", "send-timeout", "on tx_queue_rsrvd"),
    ("Timed out RDMA with 192.0.2.1@o2ib (55): c: 0, oc: 2, rc: 8", "timeout", "no send credits (2 owed"),
    ("Timed out RDMA with 192.0.2.1@o2ib (55): c: 7, oc: 0, rc: 8", "timeout", "7 send credits"),
    ("192.0.2.1@o2ib: ADDR ERROR -110 cm_id ffff8800", "unreachable", "-110 (ETIMEDOUT)"),
    ("Can't create QP: -22, send_wr: 66306, recv_wr: 258, send_sge: 2, recv_sge: 1", "queue-size", "66306 sends"),
    ("Failed to create CQ with 66564 CQEs: -12", "queue-size", "66564 entries"),
    ("peer 192.0.2.1@o2ib - queue depth reduced from 128 to 63  to allow for qp creation", "queue-size", "from 128 to 63"),
    ("RDMA has too many fragments for peer_ni 192.0.2.1@o2ib (32), src idx/frags: 32/256 dst idx/frags: 32/256", "transfer-size", "32 fragments"),
    ("ko2iblnd: the link of 192.0.2.1 is down", "link", "192.0.2.1 went down"),
    ("ko2iblnd: refused a connection from 192.0.2.1: it asked for depth 32, and peer_credits is 8 here; unless", "rejection", "depth 32; it takes at most 8"),
    ("ko2iblnd: ib_mtu=300 is invalid: it must be 0, 256, 512, 1024, 2048 or 4096", "option", "ib_mtu=300 is invalid: it must be 0, 256"),
];

#[test]
fn completion_errors() {
    for (line, operation, status, vendor) in COMPLETIONS {
        assert_has(
            &json!({"line": line, "found": explain(line)}),
            json!({"found": [{"operation": operation, "status_number": status, "vendor_code": vendor}]}),
        );
    }
}

/// Each line, after `prefix`, must make one finding of its kind, with its words in the summary.
#[track_caller]
fn assert_each_reads(prefix: &str, rows: &[(&str, &str, &str)]) {
    for (line, kind, summary) in rows {
        assert_has(
            &json!({"line": line, "found": explain(format!("{prefix}{line}"))}),
            json!({"found": [{"kind": kind, "summary": format!("~{summary}")}]}),
        );
    }
}

#[test]
fn other_failures() {
    assert_each_reads("", PROBLEMS);
}

#[test]
fn the_c_drivers_two_timeout_lines_are_one_finding() {
    let log = "Timed out tx: active_txs, 3 seconds\nTimed out RDMA with 192.0.2.1@o2ib (55): c: 7, oc: 0, rc: 8\n";
    assert_has(
        &explain(log.repeat(3)),
        json!([{"count": 3, "peers": ["192.0.2.1@o2ib"], "observed": "~7 send credits"}]),
    );
}

#[test]
fn an_ethernet_queues_dump_is_named_as_such() {
    let log = "mlx5_core 0000:02:00.0 eth0: Error cqe on cqn 0x1a, ci 0x2, qn 0x10c, opcode 0xd, \
        syndrome 0x4, vendor syndrome 0x51\n00000030: 00 00 00 00 04 00 51 04 0e 00 01 0c 00 02 aa d2\n";
    assert_has(
        &explain(log),
        json!([{"count": 1, "status": "LOC_PROT_ERR", "observed": "~Ethernet"}]),
    );
}

fn lost(cause: Cause, tail: &str) -> String {
    format!("[ 1.000000] ko2iblnd: lost peer 192.0.2.1@o2ib: {cause}{tail}\n")
}

#[test]
fn our_failed_requests() {
    for verb in [Verb::Receive, Verb::Send, Verb::Write, Verb::Register, Verb::Invalidate] {
        let status = WcStatus::REM_ACCESS_ERR;
        let cause = Cause::Completion(Failure { verb, status, vendor: 0x88 });
        assert_has(
            &explain(lost(cause, " (rxe0, QP 17, 18 flushed)")),
            json!([{
                "operation": verb.to_string(), "status": status.name(), "vendor_code": 0x88,
                "peers": ["192.0.2.1@o2ib"], "devices": ["rxe0"], "queue_pairs": [17],
                "inferred": format!("~{}", status.advice().0),
            }]),
        );
    }
}

#[test]
fn a_general_error_of_a_region_may_be_a_refusal() {
    for (verb, refusal) in [(Verb::Register, true), (Verb::Invalidate, true), (Verb::Send, false)] {
        let cause = Cause::Completion(Failure { verb, status: WcStatus::GENERAL_ERR, vendor: 0 });
        let inferred = explain(lost(cause, ""))[0]["inferred"].to_string();
        assert_eq!(inferred.contains("bnxt_re"), refusal, "{verb}");
    }
}

#[test]
fn our_other_causes() {
    let settings = Settings {
        depth: 8,
        high_water: 4,
        concurrent_sends: 8,
        fragments: 256,
        conns_per_peer: 1,
        tos: None,
    };
    let limits = Parameters { depth: 32, fragments: 256, message_size: 4096 };
    let reject = Reject { version: Version::V2, reason: Reason::DEPTH, incarnation: 1, limits };
    let late =
        |wait| Cause::TimedOut(wait, Seconds(50), Balance { theirs: 8, ..Balance::default() });
    for (cause, kind, words) in [
        (
            Cause::Rejected(reject, Offer::new(&settings)),
            "rejection",
            "it wants depth 32, and 8 was offered",
        ),
        (Cause::NoListener, "rejection", "nothing listens"),
        (late(Wait::Credit), "timeout", "50 s for a credit (credits: 0 ours, 8 its, 0 owed)"),
        (late(Wait::Resources), "timeout", "queue space"),
        (late(Wait::Completion), "timeout", "a send to complete"),
        (late(Wait::Answer(Kind::PutAck)), "timeout", "its PUT_ACK"),
        (late(Wait::Finalize), "timeout", "50 s for LNet on this node to take it back"),
        (
            Cause::Unreachable(Stage::Address, Errno::ETIMEDOUT),
            "unreachable",
            "address resolution failed (ETIMEDOUT)",
        ),
        (Cause::Unanswered(Stage::Handshake, Seconds(12)), "unreachable", "no answer in 12 s"),
        (Cause::Protocol(Violation::Overspent), "protocol", "a request without a credit"),
        (Cause::Local("accepting", Errno::ENOMEM), "connection", "on this node (ENOMEM)"),
        (Cause::DeviceGone, "connection", "this node's RDMA device is gone"),
        (Cause::Declined(28), "connection", "(reason 28)"),
    ] {
        for (tail, devices) in [
            ("", json!([])),
            (" (rxe0)", json!(["rxe0"])),
            (" (rxe0, QP 17, 0 flushed)", json!(["rxe0"])),
        ] {
            assert_has(
                &explain(lost(cause, tail).repeat(2)),
                json!([{"kind": kind, "summary": format!("~{words}"), "count": 2, "devices": devices}]),
            );
        }
    }
}

#[test]
fn our_refusals_are_grouped_whatever_the_port() {
    let refusal = |cause: RejectCause| {
        format!("o2ib_loadgen: refused a connection from 192.0.2.1: {cause}\n")
    };
    let log = [
        RejectCause::Unprivileged(40000),
        RejectCause::Unprivileged(40001),
        RejectCause::RemoteFull,
    ]
    .map(refusal);
    assert_has(
        &explain(log.concat()),
        json!([
            {"count": 2, "peers": ["192.0.2.1"], "check": "~use_privileged_port=1"},
            {"summary": "~which is the limit"},
        ]),
    );
}

#[test]
fn each_pool_that_cannot_grow_is_a_finding_of_its_own() {
    let pools = ["memory regions", "scatterlists", "bounce buffers", "landing areas"];
    let log = pools.map(|pool| {
        format!("ko2iblnd: cannot make more {pool} (ENOMEM); transfers will take turns\n")
    });
    let findings = pools.map(
        |pool| json!({"kind": "resources", "summary": format!("~pool of {pool}"), "count": 2}),
    );
    assert_has(&explain(log.concat().repeat(2)), json!(findings));
}

#[test]
fn pages_that_are_kept_are_reported() {
    let log =
        "ko2iblnd: the device may still be able to write to a message's pages, so they are kept\n";
    assert_has(&explain(log), json!([{"kind": "resources", "inferred": "~refused to destroy"}]));
}

#[test]
fn a_peers_return_is_noted() {
    let log = lost(Cause::NoListener, "") + "[ 9.000000] ko2iblnd: peer 192.0.2.1@o2ib is back\n";
    assert_has(&explain(log), json!([{"observed": ["back later: 192.0.2.1@o2ib"]}]));
}
