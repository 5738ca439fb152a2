// SPDX-License-Identifier: GPL-2.0

//! The private data of a refused connection request.

use super::{
    bytes::{Reader, Writer},
    ByteOrder, Malformed, Parameters, Version, MAGIC,
};

/// Why a listener refused. Codes that no release defines stay representable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reason(pub u8);

impl Reason {
    /// The listener is dialling too, and prefers its own attempt.
    pub const RACE: Self = Self(1);
    /// It is out of memory.
    pub const NO_RESOURCES: Self = Self(2);
    /// It will never accept this request.
    pub const FATAL: Self = Self(3);
    /// It wants another version.
    pub const INCOMPATIBLE: Self = Self(4);
    /// One end has restarted.
    pub const STALE: Self = Self(5);
    /// It wants another number of fragments.
    pub const FRAGMENTS: Self = Self(6);
    /// It wants a lower depth.
    pub const DEPTH: Self = Self(7);
    /// Its interface is not ready yet.
    pub const EARLY: Self = Self(9);
}

/// A refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reject {
    /// The version that the listener wants.
    pub version: Version,
    /// Why it refused.
    pub reason: Reason,
    /// Its incarnation, or 0.
    pub incarnation: u64,
    /// Its limits, or zeros.
    pub limits: Parameters,
}

impl Reject {
    /// Its size on the wire.
    pub const LEN: usize = 24;

    /// Parses a reject; padding may follow it.
    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::after_magic(bytes)?;
        let version = Version::from_code(reader.u16()?)?;
        let reason = Reason(reader.u8()?);
        let mut reject = Self { version, reason, incarnation: 0, limits: Parameters::default() };
        if version == Version::V2 {
            let _padding = reader.u8()?;
            reject.incarnation = reader.u64()?;
            reject.limits = Parameters::parse(&mut reader)?;
        }
        Ok(reject)
    }

    /// The wire form.
    pub fn emit(&self, order: ByteOrder) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        let mut writer = Writer::new(&mut bytes, order);
        writer.u32(MAGIC);
        writer.u16(self.version as u16);
        writer.u8(self.reason.0);
        writer.skip(1);
        writer.u64(self.incarnation);
        self.limits.emit(&mut writer);
        bytes
    }
}
