// SPDX-License-Identifier: GPL-2.0

//! The wire format. A sender writes its own byte order; the magic tells the receiver which.

mod bytes;
mod checksum;
mod descriptor;
mod endpoint;
mod header;
mod message;
mod reject;
mod trailer;

pub use bytes::ByteOrder;
pub use checksum::checksum;
pub use descriptor::{Descriptor, Fragment, RemoteBuf};
pub use endpoint::Endpoint;
pub use header::{Header, Operation};
pub use message::{Body, Cookie, Done, Kind, Message, Parameters};
pub use reject::{Reason, Reject};
pub use trailer::{Features, Slots, Trailer};

use core::fmt;

/// Opens every message and reject.
pub const MAGIC: u32 = 0x0be9_1b91;
/// The longest message, and the size of every send and receive buffer.
pub const MAX_MESSAGE: usize = 4096;
/// Where an IMMEDIATE's payload starts.
pub const IMMEDIATE_OFFSET: usize = 120;
/// The longest payload of an IMMEDIATE.
pub const MAX_IMMEDIATE: u32 = (MAX_MESSAGE - IMMEDIATE_OFFSET) as u32;
/// The longest payload of any LNet message.
pub const MAX_PAYLOAD: u32 = 1 << 20;
/// The most fragments in a descriptor: 1 MiB that starts in the middle of a 4 KiB page.
pub const MAX_FRAGMENTS: u16 = 257;
/// The length of a CONNREQ or CONNACK.
pub const HANDSHAKE_LEN: usize = 56;

/// A protocol version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
pub enum Version {
    /// A fixed depth of 8, and NOOPs that cost a credit.
    V1 = 0x11,
    /// What every release since 2.7 offers.
    V2 = 0x12,
}

impl Version {
    fn from_code(code: u16) -> Result<Self, Malformed> {
        [Self::V1, Self::V2]
            .into_iter()
            .find(|version| *version as u16 == code)
            .ok_or(Malformed::Version(code))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", *self as u16)
    }
}

/// Why some bytes are not a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Malformed {
    /// They end before the message does.
    Truncated,
    /// They open with this instead of [`MAGIC`].
    Magic(u32),
    /// The version is unknown.
    Version(u16),
    /// The type is unknown.
    Kind(u8),
    /// The checksum does not match.
    Checksum,
    /// The sender is the wildcard NID.
    Anonymous,
    /// The descriptor has no fragments, or too many.
    Fragments(u32),
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Truncated => f.write_str("a truncated message"),
            Self::Magic(magic) => write!(f, "a message with magic {magic:#010x}, not o2ib's"),
            Self::Version(code) => write!(f, "a message of unknown version {code:#x}"),
            Self::Kind(code) => write!(f, "a message of unknown type {code:#x}"),
            Self::Checksum => f.write_str("a message with a bad checksum"),
            Self::Anonymous => f.write_str("a message without a source NID"),
            Self::Fragments(count) => {
                write!(f, "a descriptor of {count} fragments (1 to {MAX_FRAGMENTS} are allowed)")
            }
        }
    }
}
