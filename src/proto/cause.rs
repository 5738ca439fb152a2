// SPDX-License-Identifier: GPL-2.0

//! Why a connection ended: in words for the administrator, and as a verdict on its messages.

use core::fmt;

use crate::{
    handshake::Offer,
    wire::{Kind, Reason, Reject},
    Balance, Errno, Failure, Health, Outcome, Seconds, Violation,
};

/// A step in making a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Finding the peer's hardware address.
    Address,
    /// Finding a path to it.
    Route,
    /// The exchange of CONNREQ and CONNACK.
    Handshake,
}

/// What a message was waiting for when its time ran out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// The peer's permission to send.
    Credit,
    /// Room in a local queue or pool.
    Resources,
    /// The device.
    Completion,
    /// This message from the peer.
    Answer(Kind),
    /// LNet, which is still finalizing an earlier message.
    Finalize,
}

impl Wait {
    /// One word for it, for scripts.
    pub fn word(self) -> &'static str {
        match self {
            Self::Credit => "credit",
            Self::Resources => "resources",
            Self::Completion => "completion",
            Self::Answer(kind) => kind.name(),
            Self::Finalize => "finalize",
        }
    }
}

/// Why a connection, or an attempt at one, ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The peer closed it.
    Disconnected,
    /// The administrator closed it, or the interface is stopping.
    Requested,
    /// The peer has restarted and connected anew.
    Superseded,
    /// The RDMA device is going away, or the address has moved to another.
    DeviceGone,
    /// A call on this node failed while doing the named thing.
    Local(&'static str, Errno),
    /// The connection manager gave up.
    Unreachable(Stage, Errno),
    /// The peer stayed silent while connecting.
    Unanswered(Stage, Seconds),
    /// Nothing listens on the peer's port.
    NoListener,
    /// The peer's connection manager remembers an old connection with this queue pair number.
    StaleQueuePair,
    /// It refused for another reason, given by number.
    Declined(i32),
    /// The peer's driver refused this offer.
    Rejected(Reject, Offer),
    /// The peer broke the protocol.
    Protocol(Violation),
    /// LNet would not take a message.
    Undeliverable(Errno),
    /// A work request failed.
    Completion(Failure),
    /// A message took too long.
    TimedOut(Wait, Seconds, Balance),
}

impl From<Violation> for Cause {
    fn from(violation: Violation) -> Self {
        Self::Protocol(violation)
    }
}

impl Cause {
    /// The connection's state contradicts itself, which no peer can cause. Closing is safe; a
    /// panic is not.
    pub const INCONSISTENT: Self = Self::Local("keeping track of a transfer", Errno::EFAULT);

    pub(crate) const CONNECTING: &'static str = "sending a connection request";

    /// What it means that the call to connect failed. siw makes its TCP connection inside that.
    pub fn of_connect(errno: Errno) -> Self {
        match errno {
            Errno::ECONNREFUSED => Self::NoListener,
            Errno::ETIMEDOUT | Errno::EHOSTUNREACH | Errno::ENETUNREACH => {
                Self::Unreachable(Stage::Handshake, errno)
            }
            _ => Self::Local(Self::CONNECTING, errno),
        }
    }

    pub(crate) fn of_post(errno: Errno) -> Self {
        Self::Local("posting a work request", errno)
    }

    /// Whether something went wrong, as opposed to somebody choosing to close.
    pub fn is_error(&self) -> bool {
        !matches!(
            self,
            Self::Disconnected
                | Self::Requested
                | Self::Superseded
                | Self::Undeliverable(Errno::ESHUTDOWN)
        )
    }

    /// Whether it is only the echo of something that went wrong first.
    pub(crate) fn is_flush(&self) -> bool {
        matches!(self, Self::Completion(failure) if failure.is_flush())
    }

    /// One word for it, for scripts.
    pub fn word(&self) -> &'static str {
        match self {
            Self::Disconnected => "disconnected",
            Self::Requested => "requested",
            Self::Superseded => "restarted",
            Self::DeviceGone => "device-gone",
            Self::Local(..) => "local",
            Self::Unreachable(..) => "unreachable",
            Self::Unanswered(..) => "unanswered",
            Self::NoListener => "no-listener",
            Self::StaleQueuePair => "stale-qp",
            Self::Declined(_) => "declined",
            Self::Rejected(..) => "rejected",
            Self::Protocol(_) => "protocol",
            Self::Undeliverable(_) => "undeliverable",
            Self::Completion(failure) => failure.status.name(),
            Self::TimedOut(..) => "timeout",
        }
    }

    /// The outcome of messages that were waiting for this attempt to connect.
    pub(crate) fn connect_outcome(&self) -> Outcome {
        let (errno, health) = match *self {
            Self::Unreachable(..) | Self::NoListener => {
                (Errno::EHOSTUNREACH, Health::NetworkTimeout)
            }
            Self::Unanswered(..) => (Errno::ETIMEDOUT, Health::NetworkTimeout),
            Self::Rejected(..) | Self::Declined(_) | Self::StaleQueuePair => {
                (Errno::ECONNREFUSED, Health::RemoteDropped)
            }
            Self::Disconnected | Self::Superseded | Self::Completion(_) => {
                (Errno::ECONNRESET, Health::RemoteDropped)
            }
            Self::Local(_, errno) => (errno, Health::LocalDropped),
            Self::DeviceGone => (Errno::ENETDOWN, Health::LocalDropped),
            Self::Requested | Self::Protocol(_) | Self::Undeliverable(_) | Self::TimedOut(..) => {
                (Errno::ECONNABORTED, Health::LocalError)
            }
        };
        Outcome::Failed(errno, health)
    }

    /// The outcome of a message that was waiting for `wait` when its connection ended.
    pub(crate) fn abort_outcome(&self, wait: Wait) -> Outcome {
        let health = match (matches!(self, Self::TimedOut(..)), wait) {
            (true, Wait::Credit | Wait::Resources | Wait::Finalize) => Health::LocalTimeout,
            (true, Wait::Completion) => Health::NetworkTimeout,
            (true, Wait::Answer(_)) => Health::RemoteTimeout,
            (false, Wait::Credit | Wait::Resources | Wait::Finalize) => Health::LocalError,
            (false, Wait::Completion) => return Outcome::Failed(Errno::EIO, Health::RemoteDropped),
            (false, Wait::Answer(_)) => Health::Blameless,
        };
        Outcome::Failed(Errno::ECONNABORTED, health)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Disconnected => f.write_str("it disconnected"),
            Self::Requested => f.write_str("closed on request"),
            Self::Superseded => f.write_str("it restarted"),
            Self::DeviceGone => f.write_str("the local RDMA device is gone"),
            Self::Local(doing, errno) => write!(f, "{doing} failed on this node ({errno})"),
            Self::Unreachable(stage, errno) => write!(f, "{stage} failed ({errno}); {CHECK_PATH}"),
            Self::Unanswered(stage, waited) => {
                write!(f, "{stage} got no answer in {waited}; {CHECK_PATH}")
            }
            Self::NoListener => f.write_str(
                "nothing listens there; check that its LNet is up, with the same service option",
            ),
            Self::StaleQueuePair => f.write_str("it still holds an old connection to this node"),
            Self::Declined(reason) if *reason == Errno::ECONNRESET.get() => f.write_str(
                "it reset the connection or never answered; check that it is running and its LNet is up",
            ),
            Self::Declined(reason) => {
                write!(f, "its connection manager refused (reason {reason}); see its log")
            }
            Self::Rejected(reject, offer) => describe_reject(f, reject, offer),
            Self::Protocol(violation) => write!(f, "it sent {violation}"),
            Self::Undeliverable(errno) => write!(f, "LNet refused a message from it ({errno})"),
            Self::Completion(failure) => failure.fmt(f),
            Self::TimedOut(wait, waited, balance) => write!(
                f,
                "timed out after {waited} waiting for {wait} (credits: {} ours, {} its, {} owed)",
                balance.ours, balance.theirs, balance.owed
            ),
        }
    }
}

const CHECK_PATH: &str = "check that it is running and that the link is up";

fn describe_reject(f: &mut fmt::Formatter<'_>, reject: &Reject, offer: &Offer) -> fmt::Result {
    f.write_str("it refused the connection: ")?;
    match reject.reason {
        Reason::DEPTH => write!(
            f,
            "it wants depth {}, and {} was offered; match peer_credits",
            reject.limits.depth, offer.params.depth
        ),
        Reason::FRAGMENTS => write!(
            f,
            "it wants {} fragments, and {} were offered; match map_on_demand",
            reject.limits.fragments, offer.params.fragments
        ),
        Reason::RACE => f.write_str("it keeps preferring an attempt of its own"),
        Reason::STALE => f.write_str("it keeps reporting a restart"),
        Reason::INCOMPATIBLE => write!(f, "it wants version {}", reject.version),
        Reason::NO_RESOURCES => f.write_str("it is out of memory or queues; see its log"),
        Reason::EARLY => f.write_str("its network is not up yet"),
        Reason::FATAL => f.write_str("check the NID and require_privileged_port, and see its log"),
        Reason(other) => write!(f, "unknown reason {other}"),
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Address => "address resolution",
            Self::Route => "route resolution",
            Self::Handshake => "the handshake",
        })
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Credit => f.write_str("a credit"),
            Self::Resources => f.write_str("queue space or a memory region"),
            Self::Completion => f.write_str("a send to complete"),
            Self::Answer(kind) => write!(f, "its {kind}"),
            Self::Finalize => f.write_str("LNet on this node to take a message back"),
        }
    }
}
