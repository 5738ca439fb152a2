// SPDX-License-Identifier: GPL-2.0

//! The messages of ko2iblnd in Rust, and of its traffic generator.

use super::{
    c_driver::{
        self, resources::DEPTH_REDUCED, DEEPER_OFFER, MORE_FRAGMENTS, PATH, PEER_LOG, UNPRIVILEGED,
    },
    kind::{
        CONNECTION, LINK, MODULE, OPTION, PROTOCOL, REJECTION, RESOURCES, TIMEOUT, UNREACHABLE,
    },
    links::link_down,
    lnet::{startup, INTERFACE_DOWN, NO_INTERFACE},
    problem,
    Meaning::{Cause, Failed, Harmless, Problem as Is, Reason, Recovered, Restored},
    Problem, Rows,
    Scope::{Anywhere, Prefixed},
    Table, FAILED,
};
use crate::explain::completion::{INVALIDATION, RECEIVE, REGISTRATION, SEND, WRITE};

pub(in crate::explain) const REPORTER: &str = "ko2iblnd (Rust)";

pub(super) const TABLES: &[Table] =
    &[(REPORTER, Anywhere, ROWS), (REPORTER, Prefixed, PREFIXED_ROWS)];

#[rustfmt::skip]
const ROWS: Rows = &[
    ("lost peer {peer}: ", Cause),
    ("a connection with {peer} failed: ", Cause),
    ("a message to or from {peer} failed: the peer ", Reason(&MESSAGE_REFUSED)),
    ("a message to or from {peer} failed: ", Reason(&MESSAGE_FAILED)),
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
    ("cannot make more landing areas", Is(&NO_LANDING_AREAS)),
    ("the device may still be able to write to a message's pages", Is(&PAGES_KEPT)),
    ("cannot listen on {local} of {interface}: ", Reason(&NO_LISTENER)),
];

#[rustfmt::skip]
const PREFIXED_ROWS: Rows = &[
    ("the link of {local} is up", Restored(LINK)),
    ("{setting} is invalid: it must be ", Reason(&BAD_OPTION)),
    ("is out of range; using {_:d}", Harmless),
    ("{setting} is out of range", Is(&OUT_OF_RANGE)),
    ("has no effect: ", Harmless),
    ("cannot cover some buffers with one MR, so they are copied", Harmless),
    ("connection event for {_}, QP {_:d}: ", Harmless),
    ("ignored an untimely connection event for", Harmless),
    ("ignored connection event {_:d} for", Harmless),
    ("interface '{interface}' is not up with address {_}", Is(&INTERFACE_DOWN)),
    ("interface '{interface}' does not exist, is down, or has no IPv4 address", Is(&INTERFACE_DOWN)),
    ("no interface is up with address {_}", Is(&NO_INTERFACE)),
    ("an o2ib NID needs an IPv4 address", Is(&IPV6_INTERFACE)),
    ("cannot send to or for an IPv6 NID", Is(&IPV6_PEER)),
    ("built for LNet {built} (srcversion {_}), but {loaded} ({_}) is loaded", Is(&OTHER_LNET)),
    ("built for the kernel's own RDMA stack", Is(&OTHER_STACK)),
    ("already up; write 'down' first", Is(&BAD_COMMAND)),
    ("not up; write 'up ADDRESS' first", Is(&BAD_COMMAND)),
    ("bad command: expected ", Is(&BAD_COMMAND)),
];

/// The forms of `proto::Cause`.
#[rustfmt::skip]
pub(super) const CAUSES: Rows = &[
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
    ("the local RDMA device is gone", Is(&DEVICE_GONE)),
];

pub(super) const TAIL: &str = " ({device}, QP {qp_decimal:d}";

const COMPARE: &str =
    "run o2ib-doctor check on both nodes' options, and read the peer's kernel log";
const FREE_MEMORY: &str = "run o2ib-doctor status, and check this node's free memory";

/// The meaning of a cause that is not among [`CAUSES`].
pub(in crate::explain) fn other_cause(cause: &str) -> &'static Problem {
    if cause.contains(" failed on this node") || cause.starts_with("LNet refused") {
        &LOCAL_CAUSE
    } else {
        &OTHER_CAUSE
    }
}

const LOCAL_CAUSE: Problem = problem(
    CONNECTION,
    "a connection ended on this node's side: {reason}",
    "this node's device, memory or LNet failed it; the peer is not at fault",
    "look for the adapter's errors in this log, and check this node's free memory",
);
const DEVICE_GONE: Problem = problem(
    CONNECTION,
    "a connection ended because this node's RDMA device is gone",
    DEVICE_LEFT.cause,
    DEVICE_LEFT.check,
)
.following(&[LINK]);
const OTHER_CAUSE: Problem = problem(
    CONNECTION,
    "a connection ended: {reason}",
    "the messages that were on it failed; the next send dials again",
    PEER_LOG,
);
const MESSAGE_REFUSED: Problem = problem(
    CONNECTION,
    "a message failed because the peer {reason}",
    "the peer had given up the request, or could not map its own buffer; the connection stays up",
    PEER_LOG,
);
const MESSAGE_FAILED: Problem = problem(
    RESOURCES,
    "a message failed: {reason}",
    "LNet or Lustre may send it again",
    "look for earlier lines about this peer or this node's device, and run o2ib-doctor status",
);
const REFUSED_HERE: Problem = problem(
    REJECTION,
    "this node rejected a peer: {reason}",
    "the peer stays out until that changes; no other offer of its own would do",
    COMPARE,
);
const REFUSED_THERE: Problem = problem(
    REJECTION,
    "the peer rejected this node: {reason}",
    "no other offer could have succeeded",
    COMPARE,
);
const NOBODY_LISTENS: Problem = problem(
    REJECTION,
    "nothing listens on the peer's port",
    c_driver::NO_LISTENER.cause,
    c_driver::NO_LISTENER.check,
);
const STARVED: Problem = problem(
    TIMEOUT,
    "a message waited {_seconds} s for a credit (credits: {_credits})",
    c_driver::STARVED.cause,
    c_driver::STARVED.check,
);
const CONGESTED: Problem = problem(
    TIMEOUT,
    "a message waited {_seconds} s for queue space or a memory region (credits: {_credits})",
    "earlier transfers are not finishing, or the pool of regions cannot grow",
    FREE_MEMORY,
);
const NOT_FINALIZED: Problem = problem(
    TIMEOUT,
    "a message waited {_seconds} s for LNet on this node to take it back",
    "LNet slept while it finalized an earlier message, as it can during a change of configuration",
    "look on this node for an lnetctl or lctl that has not returned",
);
const TIMED_OUT: Problem = problem(
    TIMEOUT,
    "a message waited {_seconds} s for {awaited} (credits: {_credits})",
    "the peer has stopped or is overloaded, or the path loses packets",
    PEER_LOG,
);
const NO_ADDRESS: Problem =
    problem(UNREACHABLE, "address resolution {reason}", c_driver::NO_ADDRESS.cause, PATH);
const NO_ROUTE: Problem = problem(
    UNREACHABLE,
    "route resolution {reason}",
    c_driver::NO_ROUTE.cause,
    c_driver::NO_ROUTE.check,
);
const NO_HANDSHAKE: Problem =
    problem(UNREACHABLE, "the handshake {reason}", c_driver::UNANSWERED.cause, PATH);
const VIOLATION: Problem = problem(
    PROTOCOL,
    "the peer sent {reason}",
    "its driver is at fault, or the message was damaged on the way",
    "collect the peer's kernel log and its Lustre release, and report it",
);
const LINK_DOWN: Problem = link_down("the link of {local} went down");
const DEVICE_LEFT: Problem = problem(
    LINK,
    "{local} left its RDMA device",
    "the device was removed, or a bond failed over",
    "run `rdma link`; traffic resumes when the address has a device again",
);
const NO_REGIONS: Problem = problem(
    RESOURCES,
    "the pool of memory regions could not grow",
    "memory is short, or the device has no regions left; transfers take turns meanwhile",
    "run o2ib-doctor status and `rdma resource`, and check this node's free memory",
);
const NO_SCATTERLISTS: Problem = problem(
    RESOURCES,
    "the pool of scatterlists could not grow",
    "memory is short; transfers take turns meanwhile",
    FREE_MEMORY,
);
const NO_BOUNCE_BUFFERS: Problem = problem(
    RESOURCES,
    "the pool of bounce buffers could not grow",
    "memory is short; a receive into a buffer with gaps waits for one, and may time out",
    FREE_MEMORY,
);
const NO_LANDING_AREAS: Problem = problem(
    RESOURCES,
    "the pool of landing areas could not grow",
    "memory is short; small transfers take a registration and more trips meanwhile",
    FREE_MEMORY,
);
const PAGES_KEPT: Problem = problem(
    RESOURCES,
    "a message's pages are kept for ever",
    "the device refused to destroy a region that is open to a peer, so LNet never gets the message back",
    "look for the device's own errors in this log; only a reboot frees the pages",
);
const NO_LISTENER: Problem = problem(
    LINK,
    "this node cannot listen on {local} of {interface}: {reason}",
    "the network did not start",
    "run `rdma link`, and see that it names {interface}",
);
const BAD_OPTION: Problem = problem(
    OPTION,
    "{setting} is invalid: it must be {reason}",
    "the network did not start",
    "run o2ib-doctor check /etc/modprobe.d",
);
const OUT_OF_RANGE: Problem = problem(
    OPTION,
    "the tunable {setting} is out of range",
    "the network was not added with it",
    "correct it in /etc/lnet.conf or the lnetctl command",
);
const IPV6_INTERFACE: Problem = startup(
    "the network did not start: its NID has no IPv4 address",
    "the wire format of o2ib carries no other",
    "give the interface an IPv4 address, and use that in the NID",
);
const IPV6_PEER: Problem = problem(
    PROTOCOL,
    "a message to or for an IPv6 NID was refused",
    IPV6_INTERFACE.cause,
    "give the nodes that talk through this network IPv4 NIDs",
);
const OTHER_LNET: Problem = problem(
    MODULE,
    "ko2iblnd did not load: it was built for LNet {built}, and another build of {loaded} is loaded",
    "Lustre was upgraded or rebuilt since",
    "rebuild this module against the installed Lustre",
);
const OTHER_STACK: Problem = problem(
    MODULE,
    "ko2iblnd did not load: it was built for the kernel's RDMA stack, and another is loaded",
    "the vendor's stack is installed",
    "see which `modinfo -n ib_core` names; use the kernel's own stack, or the C driver",
);
const BAD_COMMAND: Problem = problem(
    OPTION,
    "the traffic generator refused a command",
    "the command was mistyped, or came in the wrong order",
    "correct what is written to its control file",
);
