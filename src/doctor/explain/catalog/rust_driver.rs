// SPDX-License-Identifier: GPL-2.0

//! The messages of ko2iblnd in Rust, and of its traffic generator.

use super::{
    c_driver::{self, DEEPER_OFFER, DEPTH_REDUCED, MORE_FRAGMENTS, PATH, PEER_LOG, UNPRIVILEGED},
    problem,
    Meaning::{Cause, Failed, Problem as Is, Reason, Recovered},
    Problem, Table, FAILED,
};
use crate::explain::completion::{INVALIDATION, RECEIVE, REGISTRATION, SEND, WRITE};

pub(in crate::explain) const REPORTER: &str = "ko2iblnd (Rust)";

#[rustfmt::skip]
pub(super) const TABLE: Table = &[
    ("lost peer {peer}: ", Cause),
    ("a connection with {peer} failed: ", Cause),
    ("{peer} is back", Recovered),
    ("refused a connection from {address}: it dialled from port", Is(&UNPRIVILEGED)),
    ("refused a connection from {address}: it asked for depth {offered:d}, and peer_credits is {wanted:d} here", Is(&DEEPER_OFFER)),
    ("refused a connection from {address}: it asked for {offered:d} fragments, and {wanted:d} is the most here", Is(&MORE_FRAGMENTS)),
    ("refused a connection from {address}: ", Reason(&REFUSED_HERE)),
    ("the link of {local} is down", Is(&LINK_DOWN)),
    ("{local} is leaving RDMA device {device}", Is(&DEVICE_LEFT)),
    ("the device cannot make queues for depth {wanted:d}; using {depth:d} with {peer}", Is(&DEPTH_REDUCED)),
    ("cannot make more memory regions", Is(&NO_REGIONS)),
    ("cannot make more scatterlists", Is(&NO_SCATTERLISTS)),
    ("cannot make more bounce buffers", Is(&NO_BOUNCE_BUFFERS)),
    ("the device may still be able to write to a message's pages", Is(&PAGES_KEPT)),
    ("cannot listen on {local} of {interface}: ", Reason(&NO_LISTENER)),
    ("ko2iblnd: {option}={value:d} is invalid: it must be ", Reason(&BAD_OPTION)),
];

/// The forms of `proto::Cause`.
#[rustfmt::skip]
pub(super) const CAUSES: Table = &[
    ("receive failed with {_} (status {status:d}, vendor code {vendor:x})", Failed(Some(RECEIVE))),
    ("send failed with {_} (status {status:d}, vendor code {vendor:x})", Failed(Some(SEND))),
    ("RDMA write failed with {_} (status {status:d}, vendor code {vendor:x})", Failed(Some(WRITE))),
    ("registration failed with {_} (status {status:d}, vendor code {vendor:x})", Failed(Some(REGISTRATION))),
    ("invalidation failed with {_} (status {status:d}, vendor code {vendor:x})", Failed(Some(INVALIDATION))),
    ("a work request failed with {_} (status {status:d}, vendor code {vendor:x})", FAILED),
    ("it refused the connection: ", Reason(&REFUSED_THERE)),
    ("nothing listens there", Is(&NOBODY_LISTENS)),
    ("timed out after {_seconds:d} s waiting for a credit (credits: {_credits:w})", Is(&STARVED)),
    ("timed out after {_seconds:d} s waiting for queue space or a memory region (credits: {_credits:w})", Is(&CONGESTED)),
    ("timed out after {_seconds:d} s waiting for LNet on this node to take a message back (credits: {_credits:w})", Is(&NOT_FINALIZED)),
    ("timed out after {_seconds:d} s waiting for {awaited:w} (credits: {_credits:w})", Is(&TIMED_OUT)),
    ("address resolution ", Reason(&NO_ADDRESS)),
    ("route resolution ", Reason(&NO_ROUTE)),
    ("the handshake ", Reason(&NO_HANDSHAKE)),
    ("it sent ", Reason(&VIOLATION)),
];

pub(super) const TAIL: &str = " ({device}, QP {qp_decimal:d}";

const COMPARE: &str =
    "run o2ib-doctor check on both nodes' options, and read the peer's kernel log";
const FREE_MEMORY: &str = "run o2ib-doctor status, and check this node's free memory";

pub(in crate::explain) const OTHER_CAUSE: Problem = problem(
    "connection",
    "a connection ended: {reason}",
    "the messages that were on it failed; the next send dials again",
    PEER_LOG,
);
const REFUSED_HERE: Problem = problem(
    "rejection",
    "this node rejected a peer: {reason}",
    "the peer stays out until that changes; no other offer of its own would do",
    COMPARE,
);
const REFUSED_THERE: Problem = problem(
    "rejection",
    "the peer rejected this node: {reason}",
    "no other offer could have succeeded",
    COMPARE,
);
const NOBODY_LISTENS: Problem = problem(
    "rejection",
    "nothing listens on the peer's port",
    c_driver::NO_LISTENER.cause,
    c_driver::NO_LISTENER.check,
);
const STARVED: Problem = problem(
    "timeout",
    "a message waited {_seconds} s for a credit (credits: {_credits})",
    c_driver::STARVED.cause,
    c_driver::STARVED.check,
);
const CONGESTED: Problem = problem(
    "timeout",
    "a message waited {_seconds} s for queue space or a memory region (credits: {_credits})",
    "earlier transfers are not finishing, or the pool of regions cannot grow",
    FREE_MEMORY,
);
const NOT_FINALIZED: Problem = problem(
    "timeout",
    "a message waited {_seconds} s for LNet on this node to take it back",
    "LNet slept while it finalized an earlier message, as it can during a change of configuration",
    "look on this node for an lnetctl or lctl that has not returned",
);
const TIMED_OUT: Problem = problem(
    "timeout",
    "a message waited {_seconds} s for {awaited} (credits: {_credits})",
    "the peer has stopped or is overloaded, or the path loses packets",
    PEER_LOG,
);
const NO_ADDRESS: Problem =
    problem("unreachable", "address resolution {reason}", c_driver::NO_ADDRESS.cause, PATH);
const NO_ROUTE: Problem = problem(
    "unreachable",
    "route resolution {reason}",
    c_driver::NO_ROUTE.cause,
    c_driver::NO_ROUTE.check,
);
const NO_HANDSHAKE: Problem =
    problem("unreachable", "the handshake {reason}", c_driver::UNANSWERED.cause, PATH);
const VIOLATION: Problem = problem(
    "protocol",
    "the peer sent {reason}",
    "its driver is at fault, or the message was damaged on the way",
    "collect the peer's kernel log and its Lustre release, and report it",
);
const LINK_DOWN: Problem = problem(
    "link",
    "the link of {local} went down",
    "LNet avoids the interface until the link is back",
    "run `rdma link` and `ip link`, and check the cable and the switch port",
);
const DEVICE_LEFT: Problem = problem(
    "link",
    "{local} left its RDMA device",
    "the device was removed, or a bond failed over",
    "run `rdma link`; traffic resumes when the address has a device again",
);
const NO_REGIONS: Problem = problem(
    "resources",
    "the pool of memory regions could not grow",
    "memory is short, or the device has no regions left; transfers take turns meanwhile",
    "run o2ib-doctor status and `rdma resource`, and check this node's free memory",
);
const NO_SCATTERLISTS: Problem = problem(
    "resources",
    "the pool of scatterlists could not grow",
    "memory is short; transfers take turns meanwhile",
    FREE_MEMORY,
);
const NO_BOUNCE_BUFFERS: Problem = problem(
    "resources",
    "the pool of bounce buffers could not grow",
    "memory is short; a receive into a buffer with gaps waits for one, and may time out",
    FREE_MEMORY,
);
const PAGES_KEPT: Problem = problem(
    "resources",
    "a message's pages are kept for ever",
    "the device refused to destroy a region that is open to a peer, so LNet never gets the message back",
    "look for the device's own errors in this log; only a reboot frees the pages",
);
const NO_LISTENER: Problem = problem(
    "link",
    "this node cannot listen on {local} of {interface}: {reason}",
    "the network did not start",
    "run `rdma link`, and see that it names {interface}",
);
const BAD_OPTION: Problem = problem(
    "option",
    "{option}={value} is invalid: it must be {reason}",
    "the network did not start",
    "run o2ib-doctor check /etc/modprobe.d",
);
