// SPDX-License-Identifier: GPL-2.0

//! The messages of the C ko2iblnd, from Lustre 2.7 to master.

use super::{
    problem,
    Meaning::{Failed, Problem as Is, Skipped},
    Problem, Table, COMPLETION, FAILED,
};
use crate::explain::completion::{FAST_REGISTRATION, RECEIVE, SEND, WRITE};

pub(in crate::explain) const REPORTER: &str = "ko2iblnd (C)";
/// Makes the driver print its failed completions and connection events.
pub(in crate::explain) const NETERROR: &str = "lctl set_param printk=+neterror";

#[rustfmt::skip]
pub(super) const TABLE: Table = &[
    ("(o2iblnd{site}) Skipped {count:d} previous similar message", Skipped),

    ("Rx from {peer} failed: {status:d}", Failed(Some(RECEIVE))),
    ("Tx -> {peer} cookie {_} sending {_:d} waiting {_:d}: failed {status:d}", Failed(Some(SEND))),
    ("FastReg failed: {status:d}", Failed(Some(FAST_REGISTRATION))),
    ("RDMA (tx: {_:w}) failed: {status:d}", Failed(Some(WRITE))),
    ("returned invalid wr_id, opcode {_:d}, status: {status:d}, vendor_err: {vendor_decimal:d}, conn: {peer} ", FAILED),
    ("{peer}: Async QP event type {event:d}", Is(&QP_EVENT)),
    ("{peer}: async CQ event type {event:d}", Is(&CQ_EVENT)),
    ("Fatal device error for NI {local}", Is(&DEVICE_FATAL)),

    ("Can't accept conn from {peer}, queue depth too large: {offered:d} (<={wanted:d} wanted)", Is(&DEEPER_OFFER)),
    ("Can't accept {peer}: incompatible queue depth {offered:d} ({wanted:d} wanted)", Is(&UNEQUAL_DEPTH)),
    ("Can't accept conn from {peer} (version {_:x}): max_frags {offered:d} too large ({wanted:d} wanted)", Is(&MORE_FRAGMENTS)),
    ("Can't accept conn from {peer} (version {_:x}): max_frags {offered:d} incompatible without FMR pool ({wanted:d} wanted)", Is(&FEWER_FRAGMENTS)),
    ("Can't accept {peer}(version {_:x}): incompatible max_frags {offered:d} ({wanted:d} wanted)", Is(&UNEQUAL_FRAGMENTS)),
    ("Can't accept conn from {peer} on {_} ({_:w}): bad dst nid {target}", Is(&UNKNOWN_NID)),
    ("Can't accept {peer} on {_} ({_:w}): bad dst nid {target}", Is(&UNKNOWN_NID)),
    ("Can't accept conn from {peer} ({_:w}): net for nid {target} not added yet", Is(&NOT_READY)),
    ("Can't accept conn from {peer} on {_} ({_:w}): nid {target} not ready", Is(&NOT_READY)),
    ("Can't accept {peer}: message size {offered:d} too big ({wanted:d} max)", Is(&MESSAGE_SIZE)),
    ("'s port ({address}:{_:d}) is not privileged", Is(&UNPRIVILEGED)),
    ("Conn stale {peer} ", Is(&STALE)),

    ("{peer} rejected: no listener at {port:d}", Is(&NO_LISTENER)),
    ("{peer} rejected: consumer defined fatal error", Is(&FOREIGN_LISTENER)),
    ("{peer} rejected: o2iblnd version {_:x} error", Is(&FOREIGN_LISTENER)),
    ("{peer} rejected: o2iblnd no resources", Is(&PEER_RESOURCES)),
    ("{peer} rejected: o2iblnd fatal error", Is(&REFUSED)),
    ("{peer} rejected: o2iblnd reason {code:d}", Is(&REFUSED_BY_NUMBER)),
    ("{peer} rejected: reason {code:d}, size", Is(&DECLINED)),
    ("{peer} rejected: tried too early", Is(&PEER_NOT_READY)),
    ("{peer} rejected: incompatible message queue depth {wanted:d}, {offered:d}", Is(&PEER_DEPTH)),
    ("{peer} rejected: incompatible # of RDMA fragments {wanted:d}, {offered:d}", Is(&PEER_FRAGMENTS)),
    ("{peer} has incompatible queue depth {wanted:d} (<={offered:d} wanted)", Is(&PEER_DEPTH)),
    ("{peer} has incompatible queue depth {wanted:d}({offered:d} wanted)", Is(&PEER_DEPTH)),
    ("{peer} has incompatible max_frags {wanted:d} (<={offered:d} wanted)", Is(&PEER_FRAGMENTS)),
    ("{peer} has incompatible max_frags {wanted:d} ({offered:d} wanted)", Is(&PEER_FRAGMENTS)),
    ("{peer}: don't reconnect (no need)", Is(&NO_NEED)),
    ("{peer}: don't reconnect ({reason:w}), {_:x}, {_:x}, msg_size: {_:d}, queue_depth: {depths}, max_frags: {fragments}", Is(&GAVE_UP)),

    ("Timed out tx for {peer}: {_:d} seconds", Is(&NEVER_CONNECTED)),
    ("Timed out for RDMA connect request with {peer} ", Is(&UNANSWERED)),
    ("Timed out tx: active_txs", Is(&ACTIVE_TIMEOUT)),
    ("Timed out tx: tx_{queue}(WSQ", Is(&QUEUED_TIMEOUT)),
    ("Timed out tx: tx_{queue},", Is(&QUEUED_TIMEOUT)),
    ("Timed out RDMA with {peer} ({_:d}): c: 0, oc: {_owed:d}, rc: {_slots:d}", Is(&STARVED)),
    ("Timed out RDMA with {peer} ({_:d}): c: {_credits:d}, oc: {_owed:d}, rc: {_slots:d}", Is(&TIMED_OUT)),
    ("{peer}: ADDR ERROR {errno:d}", Is(&NO_ADDRESS)),
    ("Can't resolve addr for {peer}: rc = {errno:d}", Is(&NO_ADDRESS)),
    ("Can't resolve addr for {peer}: {errno:d}", Is(&NO_ADDRESS)),
    ("Can't resolve address for {peer}: {errno:d}", Is(&NO_ADDRESS)),
    ("{peer}: ROUTE ERROR {errno:d}", Is(&NO_ROUTE)),
    ("Can't resolve route for {peer}: {errno:d}", Is(&NO_ROUTE)),
    ("{peer}: UNREACHABLE {_:d}", Is(&UNANSWERED)),
    ("{peer}: CONNECT ERROR {errno:d}", Is(&CONNECT_ERROR)),

    ("Can't create QP: {errno:d}, send_wr: {sends:d}, recv_wr: {receives:d}", Is(&NO_QUEUE_PAIR)),
    ("Failed to create CQ with {entries:d} CQEs: {errno:d}", Is(&NO_COMPLETION_QUEUE)),
    ("Can't create CQ: {errno:d}, cqe: {entries:d}", Is(&NO_COMPLETION_QUEUE)),
    ("{peer} - queue depth reduced from {wanted:d} to {depth:d}", Is(&DEPTH_REDUCED)),
    ("RDMA is too large for {_} {peer} ({limit:d}), src size: {_size:d}", Is(&TOO_LARGE)),
    ("RDMA has too many fragments for {_} {peer} ({fragments:d})", Is(&TOO_FRAGMENTED)),
    ("RDMA too fragmented for {peer} ({fragments:d})", Is(&TOO_FRAGMENTED)),
    ("TX number of frags ({_:d}) is <= than connection number of frags ({fragments:d})", Is(&TOO_FRAGMENTED)),
    ("Using FastReg with no GAPS support, but tx has gaps", Is(&GAPS)),
    ("Can't setup rdma for {_} {_} {peer}: rc = {errno:d}", Is(&NO_TRANSFER)),
    ("Can't setup rdma for {_} {_} {peer}: {errno:d}", Is(&NO_TRANSFER)),
    ("Can't set fmr pool size ({size:d}) < ntx / 4({least:d})", Is(&SMALL_POOL)),
];

const COMPARE: &str = "run o2ib-doctor check on both nodes' options";
pub(super) const PEER_LOG: &str = "collect the peer's kernel log for the same time";
pub(super) const PATH: &str =
    "check that the peer is running, then ping its address and `lctl ping` its NID";
const SMALLER_QUEUES: &str = "lower concurrent_sends and peer_credits";

const QP_EVENT: Problem = problem(
    "qp-error",
    "a queue pair raised event {event} (1 is a fatal error, 2 an invalid request, 3 an access error)",
    "the queue pair failed outside any work request of this node; 2 and 3 are the peer's requests",
    PEER_LOG,
)
.following(&[COMPLETION, "cq-error"]);
const CQ_EVENT: Problem = problem(
    "cq-error",
    "a completion queue raised event {event}",
    "the queue overran, or the device could not write to it",
    "look for the device's own line about the CQ",
)
.following(&["cq-error"]);
const DEVICE_FATAL: Problem = problem(
    "link",
    "the device of {local} failed, or its port went down",
    "LNet avoids the interface until the port is active again",
    "run `rdma link`, and look for the device's health messages in this log",
);

const fn rejection(says: &'static str, cause: &'static str, check: &'static str) -> Problem {
    problem("rejection", says, cause, check)
}

pub(super) const DEEPER_OFFER: Problem = rejection(
    "this node rejected a peer that offered depth {offered}; it takes at most {wanted}",
    "the peer has a higher peer_credits. From Lustre 2.8 it retries with {wanted}, and connects",
    "if it does not connect, give both nodes the same peer_credits",
);
const UNEQUAL_DEPTH: Problem = rejection(
    "this node rejected a peer that offered depth {offered}; it needs {wanted}",
    "up to Lustre 2.7 both ends must have the same peer_credits",
    "give both nodes the same peer_credits",
);
pub(super) const MORE_FRAGMENTS: Problem = rejection(
    "this node rejected a peer that offered {offered} fragments; it takes at most {wanted}",
    "the two differ in release or in map_on_demand. Most peers retry with {wanted}, and connect",
    "if it does not connect, run o2ib-doctor check on both nodes' options",
);
const FEWER_FRAGMENTS: Problem = rejection(
    "this node rejected a peer that offered {offered} fragments; it needs {wanted}",
    "this node has map_on_demand=0, so it has no pool with which to send fewer fragments",
    "set map_on_demand=256 on this node, or make the peer offer {wanted}",
);
const UNEQUAL_FRAGMENTS: Problem = rejection(
    "this node rejected a peer that offered {offered} fragments; it needs {wanted}",
    "up to Lustre 2.7 both ends must offer the same number, which map_on_demand sets",
    COMPARE,
);
const UNKNOWN_NID: Problem = rejection(
    "this node rejected a peer that asked for {target}",
    "that NID is not configured on the interface that was dialled, or LNet was still starting",
    "compare `lctl list_nids` here with the NID, and its network number, that the peer uses",
);
const NOT_READY: Problem = rejection(
    "this node rejected a peer because {target} was not up yet",
    "the peer dialled while LNet was starting",
    "nothing, if it stops once the network is up",
);
const MESSAGE_SIZE: Problem = rejection(
    "this node rejected a peer that offered messages of {offered} bytes; it takes {wanted}",
    "the peer's driver was built with another message size",
    "compare the Lustre builds of both nodes",
);
pub(super) const UNPRIVILEGED: Problem = rejection(
    "this node rejected a peer that dialled from a port above 1023",
    "require_privileged_port is set here, and use_privileged_port is 0 there",
    "set use_privileged_port=1 on the peer",
);
const STALE: Problem = rejection(
    "this node rejected a peer that it knew under another incarnation",
    "the peer has restarted LNet; its next attempt is accepted",
    "nothing, if the restart was meant; otherwise collect the peer's kernel log",
);
pub(super) const NO_LISTENER: Problem = rejection(
    "nothing listens on the peer's port {port}",
    "its LNet is not up, or its service option differs",
    "run `lctl list_nids` on the peer, and compare the service option",
);
const FOREIGN_LISTENER: Problem = rejection(
    "the peer's rejection was not in a format that this driver knows",
    "something other than ko2iblnd holds the port, or the peer's kernel refused by itself",
    PEER_LOG,
);
const PEER_RESOURCES: Problem = rejection(
    "the peer rejected this node for lack of resources",
    "it could not create its queues: they are too large for its device, or it is short of memory",
    "look for \"Can't create QP\" in the peer's kernel log",
);
const REFUSED: Problem = rejection(
    "the peer rejected this node, and gave no reason",
    "it does not have the NID that was dialled, or it requires a privileged port",
    "collect the peer's kernel log, which has the reason",
);
const REFUSED_BY_NUMBER: Problem = rejection(
    "the peer rejected this node with o2iblnd reason {code}",
    "it runs a later release; 9 means that its network was not up yet",
    PEER_LOG,
);
const DECLINED: Problem = rejection(
    "the peer's connection manager rejected this node with reason {code}",
    "the refusal is not ko2iblnd's; 8 means that nothing listens there",
    PEER_LOG,
);
const PEER_NOT_READY: Problem = rejection(
    "the peer rejected this node because its network was not up yet",
    "the peer is starting LNet",
    "nothing, if it stops once the peer is up",
);
const PEER_DEPTH: Problem = rejection(
    "the peer wants depth {wanted}, and this node offered {offered}",
    "peer_credits differs, and one end is too old to negotiate it",
    "give both nodes the same peer_credits",
);
const PEER_FRAGMENTS: Problem = rejection(
    "the peer wants {wanted} fragments, and this node offered {offered}",
    "map_on_demand differs, and one end is too old to negotiate it",
    COMPARE,
);
/// Nothing was waiting for the connection, or the peer's own attempt took its place.
const NO_NEED: Problem = rejection("", "", "");
const GAVE_UP: Problem = rejection(
    "the peer rejected this node, which gave up ({reason}): depth {depths} and fragments \
     {fragments}, as offered/wanted",
    "the C driver retries only with lower values, and for fragments only with map_on_demand set",
    COMPARE,
);

const NEVER_CONNECTED: Problem = problem(
    "timeout",
    "sends expired while waiting for a connection",
    "the peer is down or unreachable. The line's seconds are not one send's wait: in some \
     releases they rise with the clock",
    PATH,
);
pub(super) const UNANSWERED: Problem = problem(
    "timeout",
    "a connection request got no answer",
    "the peer is down, or RDMA traffic does not reach it although its address resolves",
    PATH,
);
const ACTIVE_TIMEOUT: Problem = problem(
    "send-timeout",
    "a message was posted, and its completion or the peer's answer did not come in time",
    "the peer has stopped or is overloaded, or the path loses packets",
    "collect the peer's kernel log for the same time, and read the ports' error counters",
);
const QUEUED_TIMEOUT: Problem = problem(
    "send-timeout",
    "a message timed out on tx_{queue}, before it could be posted",
    "the peer returned no credits or answers, or earlier sends did not complete",
    "check the peer's load, and run o2ib-doctor check on both nodes' options",
);
pub(super) const STARVED: Problem = problem(
    "timeout",
    "a connection timed out with no send credits ({_owed} owed to the peer, {_slots} reply slots)",
    "the peer is not taking in messages, or holds credits below its peer_credits_hiw",
    "check the peer's load, and run o2ib-doctor check on both nodes' options",
)
.following(&["send-timeout"]);
const TIMED_OUT: Problem = problem(
    "timeout",
    "a connection timed out with {_credits} send credits ({_owed} owed to the peer, {_slots} reply \
     slots)",
    "credits were not short: the peer has stopped or is overloaded, or the path loses packets",
    PEER_LOG,
)
.following(&["send-timeout"]);
pub(super) const NO_ADDRESS: Problem = problem(
    "unreachable",
    "the peer's address did not resolve: {errno}",
    "the peer is down, or its IP address does not answer on this interface",
    PATH,
);
pub(super) const NO_ROUTE: Problem = problem(
    "unreachable",
    "no path to the peer was found: {errno}",
    "the subnet manager gave no path, or the two ports share no partition",
    "check the subnet manager and both ports' P_Keys",
);
const CONNECT_ERROR: Problem = problem(
    "unreachable",
    "the connection manager failed while connecting: {errno}",
    "a queue pair could not be brought up, on this node or the peer",
    PEER_LOG,
);

const NO_QUEUE_PAIR: Problem = problem(
    "queue-size",
    "a queue pair for {sends} sends and {receives} receives could not be created: {errno}",
    "the queues are larger than the device allows, which some devices report as ENOMEM",
    SMALLER_QUEUES,
)
.following(&["queue-size"]);
const NO_COMPLETION_QUEUE: Problem = problem(
    "queue-size",
    "a completion queue of {entries} entries could not be created: {errno}",
    "the queue is larger than the device allows, or memory is short",
    SMALLER_QUEUES,
);
pub(super) const DEPTH_REDUCED: Problem = problem(
    "queue-size",
    "the depth of a connection was reduced from {wanted} to {depth} to create its queue pair",
    "the device cannot make queues for this peer_credits; the connection works at the lower depth",
    "set peer_credits={depth} or less",
);
const TOO_LARGE: Problem = problem(
    "transfer-size",
    "this node refused a transfer of {_size} bytes against a limit of {limit}",
    "the limit is {limit_pages} fragments of 4 KiB, so one end has map_on_demand={limit_pages}. \
     Only builds with the withdrawn LU-7650 change make this test; no work request failed",
    "set map_on_demand=256 on both ends, or run a build without that change",
);
const TOO_FRAGMENTED: Problem = problem(
    "transfer-size",
    "this node refused a transfer that needs more than the connection's {fragments} fragments",
    "one end's map_on_demand is too low for an unaligned or scattered buffer",
    "set map_on_demand=256 on both ends",
);
const GAPS: Problem = problem(
    "transfer-size",
    "this node refused a buffer with gaps",
    "a fast-registration region cannot describe it",
    "set use_fastreg_gaps=1 if the device has that feature, as mlx5 does",
);
const NO_TRANSFER: Problem = problem(
    "transfer-size",
    "a transfer could not be set up: {errno}",
    "the two ends' buffers do not fit the connection's fragments, or each other",
    COMPARE,
)
.following(&["transfer-size"]);
const SMALL_POOL: Problem = problem(
    "option",
    "the network did not start: fmr_pool_size={size} is below a quarter of ntx",
    "ntx was raised without fmr_pool_size",
    "set fmr_pool_size to at least {least}",
);
