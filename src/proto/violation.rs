// SPDX-License-Identifier: GPL-2.0

//! What a peer must not send.

use core::fmt;

use crate::wire::{Kind, Malformed, Parameters, Version};

/// Something that a peer must not send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    /// Bytes that are no message.
    Malformed(Malformed),
    /// A message that has no place at this point.
    Unexpected(Kind),
    /// A message between other NIDs or incarnations.
    Misaddressed,
    /// A CONNACK of another version than was asked for.
    Version(Version),
    /// A CONNACK that grants nothing, or more than was offered.
    Grant(Parameters),
    /// More credits than it was holding.
    CreditsInvented(u8),
    /// A request without a credit.
    Overspent,
    /// An answer that nothing is waiting for.
    UnknownCookie(Kind),
    /// An LNet operation in a message that cannot carry it.
    WrongKind(Kind),
    /// A GET_DONE for more bytes than the sink holds.
    Overlong(u32),
    /// A payload in a slot that is not lent, is in use, or is too small.
    Slot(u32),
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Malformed(fault) => fault.fmt(f),
            Self::Unexpected(kind) => write!(f, "an unexpected {kind}"),
            Self::Misaddressed => f.write_str("a message with another NID or incarnation"),
            Self::Version(version) => write!(f, "a CONNACK of version {version}"),
            Self::Grant(granted) => write!(
                f,
                "a CONNACK outside the offer: depth {}, {} fragments, messages of {} bytes",
                granted.depth, granted.fragments, granted.message_size
            ),
            Self::CreditsInvented(count) => write!(f, "back {count} credits, more than it held"),
            Self::Overspent => f.write_str("a request without a credit"),
            Self::UnknownCookie(kind) => write!(f, "a {kind} that answers nothing"),
            Self::WrongKind(kind) => write!(f, "a {kind} with another kind of LNet header"),
            Self::Overlong(len) => write!(f, "a GET_DONE for {len} bytes, more than was asked for"),
            Self::Slot(slot) => write!(f, "a payload for slot {slot}, which could not take it"),
        }
    }
}
