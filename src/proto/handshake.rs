// SPDX-License-Identifier: GPL-2.0

//! Negotiation: what to offer, what to accept, and what to try after a refusal.

use core::fmt;

use crate::{
    limits::{CONNECTIONS_PER_ADDRESS, CONNECTIONS_PER_REMOTE},
    options::Settings,
    wire::{
        Body, ByteOrder, Endpoint, Kind, Malformed, Message, Parameters, Reason, Reject, Version,
        HANDSHAKE_LEN, MAX_FRAGMENTS, MAX_MESSAGE,
    },
    Nid, Violation,
};

/// The only depth of version 1.
const V1_DEPTH: u8 = 8;

/// The private data of a connection request or its acceptance.
pub type PrivateData = [u8; HANDSHAKE_LEN];

/// The parameters of a connection, proposed or agreed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnParams {
    /// The protocol version.
    pub version: Version,
    /// Credits in each direction.
    pub depth: u8,
    /// Fragments in one transfer. It binds only the peer: this driver sends one, and writes to any.
    pub fragments: u16,
}

impl ConnParams {
    /// Version 1 has one depth. At 2, each NOOP would draw another for ever.
    pub(crate) fn least_depth(&self) -> u8 {
        match self.version {
            Version::V1 => V1_DEPTH,
            Version::V2 => 1,
        }
    }

    fn parameters(&self) -> Parameters {
        Parameters {
            depth: self.depth.into(),
            fragments: self.fragments,
            message_size: MAX_MESSAGE as u32,
        }
    }

    /// What `parameters` propose, if that is usable and no more than these parameters.
    fn narrow(&self, parameters: &Parameters) -> Option<Self> {
        let depth = u8::try_from(parameters.depth).ok()?;
        let fits = (self.least_depth()..=self.depth).contains(&depth)
            && (1..=self.fragments).contains(&parameters.fragments)
            && parameters.message_size as usize <= MAX_MESSAGE;
        fits.then_some(Self { depth, fragments: parameters.fragments, ..*self })
    }

    fn private_data(
        &self,
        body: fn(Parameters) -> Body<crate::wire::RemoteBuf>,
        source: Endpoint,
        target: Endpoint,
        checksummed: bool,
    ) -> PrivateData {
        let body = body(self.parameters());
        let message =
            Message { version: self.version, credits: 0, source, target, body, trailer: None };
        let mut bytes = [0; HANDSHAKE_LEN];
        message.emit(&mut bytes, ByteOrder::NATIVE, checksummed);
        bytes
    }
}

/// What the active side proposes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer {
    /// The proposal.
    pub params: ConnParams,
    /// Fragments may move up or down, so they move once only, or two peers could negotiate for ever.
    fragments_settled: bool,
}

impl Offer {
    /// The first offer to a peer.
    pub fn new(settings: &Settings) -> Self {
        let params = ConnParams {
            version: Version::V2,
            depth: settings.depth,
            fragments: settings.fragments,
        };
        Self { params, fragments_settled: false }
    }

    /// The offer of parameters that have been agreed before.
    pub(crate) fn repeat(params: ConnParams) -> Self {
        Self { params, fragments_settled: false }
    }

    /// The CONNREQ. It names no incarnation of the peer, which every release allows, so it cannot
    /// be stale.
    pub(crate) fn request(&self, local: Endpoint, peer: Nid, checksummed: bool) -> PrivateData {
        let target = Endpoint { nid: peer, incarnation: 0 };
        self.params.private_data(Body::ConnReq, local, target, checksummed)
    }

    /// Checks the CONNACK that answers this offer.
    pub(crate) fn agree(
        &self,
        answer: &[u8],
        local: Endpoint,
        peer: Nid,
    ) -> Result<Agreement, Violation> {
        let message = Message::parse(answer).map_err(Violation::Malformed)?;
        let Body::ConnAck(granted) = message.body else {
            return Err(Violation::Unexpected(message.body.kind()));
        };
        if message.target != local || message.source.nid != peer {
            return Err(Violation::Misaddressed);
        }
        if message.version != self.params.version {
            return Err(Violation::Version(message.version));
        }
        let params = self.params.narrow(&granted).ok_or(Violation::Grant(granted))?;
        Ok(Agreement { local, peer: message.source, params })
    }

    /// The offer to try after `reject`, if any could succeed.
    pub fn after(mut self, reject: &Reject) -> Option<Self> {
        let params = &mut self.params;
        match reject.reason {
            Reason::RACE | Reason::STALE | Reason::INCOMPATIBLE => params.version = reject.version,
            Reason::FATAL if (params.version, reject.version) == (Version::V2, Version::V1) => {
                params.version = Version::V1;
            }
            Reason::DEPTH => {
                let lower = params.least_depth()..params.depth;
                params.depth = reject.limits.depth.try_into().ok().filter(|d| lower.contains(d))?;
            }
            Reason::FRAGMENTS => {
                let wanted = reject.limits.fragments;
                let usable = (1..=MAX_FRAGMENTS).contains(&wanted) && wanted != params.fragments;
                if self.fragments_settled || !usable {
                    return None;
                }
                params.fragments = wanted;
                self.fragments_settled = true;
            }
            _ => return None,
        }
        if params.version == Version::V1 {
            params.depth = V1_DEPTH;
        }
        Some(self)
    }
}

/// Two ends and their parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Agreement {
    /// This end.
    pub local: Endpoint,
    /// The other.
    pub peer: Endpoint,
    /// What they agreed.
    pub params: ConnParams,
}

impl Agreement {
    /// Whether the message that ends a transfer invalidates its sink. Both ends must invite that.
    pub fn invalidates_remotely(&self) -> bool {
        self.local.invites_invalidation() && self.peer.invites_invalidation()
    }

    /// The CONNACK.
    pub(crate) fn acceptance(&self, checksummed: bool) -> PrivateData {
        self.params.private_data(Body::ConnAck, self.local, self.peer, checksummed)
    }
}

/// A well-formed CONNREQ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    version: Version,
    source: Endpoint,
    target: Endpoint,
    parameters: Parameters,
}

impl Request {
    /// The first port that any user may bind.
    const UNPRIVILEGED_PORT: u16 = 1024;

    /// Reads the private data of a connection request that came from `port`.
    pub fn parse(bytes: &[u8], port: u16, require_privileged: bool) -> Result<Self, Rejection> {
        if require_privileged && port >= Self::UNPRIVILEGED_PORT {
            return Err(Rejection::plain(RejectCause::Unprivileged(port)));
        }
        let Message { version, source, target, body, .. } = Message::parse(bytes)
            .map_err(|fault| Rejection::plain(RejectCause::Malformed(fault)))?;
        match body {
            Body::ConnReq(parameters) => Ok(Self { version, source, target, parameters }),
            other => Err(Rejection::plain(RejectCause::NotARequest(other.kind()))),
        }
    }

    /// The interface that the active side wants.
    pub fn target(&self) -> Nid {
        self.target.nid
    }

    /// Decides for the interface `local`, which has the NID that the active side wants.
    ///
    /// A restarted peer is accepted: the old incarnation's connections close once the new one is up.
    /// [`Peer::wins_race`](crate::Peer::wins_race) judges simultaneous attempts.
    pub fn judge(&self, local: Endpoint, settings: &Settings) -> Result<Agreement, Rejection> {
        let depth = match self.version {
            Version::V1 => V1_DEPTH,
            Version::V2 => settings.depth,
        };
        let limits = ConnParams { version: self.version, depth, fragments: MAX_FRAGMENTS };
        let asked = self.parameters;
        let cause = if ![0, local.incarnation].contains(&self.target.incarnation) {
            RejectCause::Stale
        } else if !self.source.nid.shares_network_with(local.nid) {
            RejectCause::OtherNetwork(self.source.nid)
        } else if let Some(params) = limits.narrow(&asked) {
            return Ok(Agreement { local, peer: self.source, params });
        } else if self.version == Version::V2 && asked.depth > depth.into() {
            RejectCause::Depth
        } else if self.version == Version::V2 && asked.fragments > MAX_FRAGMENTS {
            RejectCause::Fragments
        } else {
            RejectCause::Unusable(asked)
        };
        let reject = Reject {
            version: self.version,
            reason: cause.reason(),
            incarnation: local.incarnation,
            limits: limits.parameters(),
        };
        Err(Rejection { cause, reject, asked })
    }

    /// Refuses for a reason that lies with this node.
    pub fn reject(&self, cause: RejectCause) -> Rejection {
        let mut rejection = Rejection::plain(cause);
        if [Reason::NO_RESOURCES, Reason::RACE].contains(&rejection.reject.reason) {
            rejection.reject.version = self.version;
        }
        rejection
    }
}

/// Why a listener refuses a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RejectCause {
    /// It came from this port, and `require_privileged_port` is set.
    Unprivileged(u16),
    /// It is no message.
    Malformed(Malformed),
    /// It is another message.
    NotARequest(Kind),
    /// No interface at this address has that NID.
    UnknownNid(Nid),
    /// It claims to come from another network.
    OtherNetwork(Nid),
    /// The interface is starting or stopping.
    NotReady,
    /// It names an earlier incarnation of the interface.
    Stale,
    /// It has crossed attempts of this end's.
    Race,
    /// It asks for more than `peer_credits`.
    Depth,
    /// It asks for too many fragments.
    Fragments,
    /// No negotiation can mend these parameters.
    Unusable(Parameters),
    /// The connection could not be made.
    NoResources,
    /// The remote address has as many connections as one may.
    RemoteFull,
    /// This address has.
    AddressFull,
}

impl RejectCause {
    fn reason(self) -> Reason {
        match self {
            Self::NotReady => Reason::EARLY,
            Self::Stale => Reason::STALE,
            Self::Race => Reason::RACE,
            Self::Depth => Reason::DEPTH,
            Self::Fragments => Reason::FRAGMENTS,
            Self::NoResources | Self::RemoteFull | Self::AddressFull => Reason::NO_RESOURCES,
            _ => Reason::FATAL,
        }
    }

    /// Whether this is a normal step, which the active side mends by itself.
    pub fn is_routine(self) -> bool {
        matches!(self, Self::NotReady | Self::Stale | Self::Race | Self::Depth | Self::Fragments)
    }
}

impl fmt::Display for RejectCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unprivileged(port) => write!(
                f,
                "it dialled from port {port} and require_privileged_port is set here; \
                 set use_privileged_port=1 there"
            ),
            Self::Malformed(fault) => write!(f, "it sent {fault}"),
            Self::NotARequest(kind) => write!(f, "it sent {kind} instead of CONNREQ"),
            Self::UnknownNid(nid) => write!(f, "it asked for {nid}, which is not configured here"),
            Self::OtherNetwork(nid) => write!(f, "it calls itself {nid}, of another network"),
            Self::NotReady => f.write_str("the interface is starting or stopping"),
            Self::Stale => f.write_str("it asked for the interface as it was before a restart"),
            Self::Race => f.write_str("this node is making the connections itself"),
            Self::Depth => f.write_str("it asked for more than peer_credits"),
            Self::Fragments => write!(f, "it asked for more than {MAX_FRAGMENTS} fragments"),
            Self::Unusable(asked) => write!(
                f,
                "it asked for depth {}, {} fragments and messages of {} bytes",
                asked.depth, asked.fragments, asked.message_size
            ),
            Self::NoResources => f.write_str("no memory or queues for another connection"),
            Self::RemoteFull => {
                write!(f, "it has {CONNECTIONS_PER_REMOTE} connections already, which is the limit")
            }
            Self::AddressFull => {
                write!(f, "this address has {CONNECTIONS_PER_ADDRESS} already, which is the limit")
            }
        }
    }
}

/// A listener's refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rejection {
    /// For the log.
    pub cause: RejectCause,
    /// For the active side.
    pub reject: Reject,
    /// What it asked for, if it came to comparing that.
    pub asked: Parameters,
}

impl Rejection {
    fn plain(cause: RejectCause) -> Self {
        let reject = Reject {
            version: Version::V2,
            reason: cause.reason(),
            incarnation: 0,
            limits: Parameters { message_size: MAX_MESSAGE as u32, ..Parameters::default() },
        };
        Self { cause, reject, asked: Parameters::default() }
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (asked, limits) = (self.asked, self.reject.limits);
        match self.cause {
            RejectCause::Depth => write!(
                f,
                "it asked for depth {}, and peer_credits is {} here; unless it steps down, \
                 match peer_credits",
                asked.depth, limits.depth
            ),
            RejectCause::Fragments => write!(
                f,
                "it asked for {} fragments, and {} is the most here; unless it steps down, \
                 lower its map_on_demand",
                asked.fragments, limits.fragments
            ),
            other => other.fmt(f),
        }
    }
}
