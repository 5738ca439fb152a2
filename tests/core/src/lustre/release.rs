// SPDX-License-Identifier: GPL-2.0

//! How releases of the C driver differ on the wire.

use std::fmt;

use proto::wire::ByteOrder;

use crate::Profile;

/// How it describes a sink.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Registration {
    /// One fragment, at its DMA address.
    Fast,
    /// Offsets from 0, with a fragment for each piece if there are gaps.
    Fmr,
    /// A fragment for each page, and a write for each too. It has no pool.
    Global,
}

/// When it returns credits unasked.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mark {
    /// At `peer_credits_hiw`, whatever the depth.
    Fixed,
    /// Below the depth at the latest.
    Capped,
    /// In proportion to the depth.
    Scaled,
}

/// One release, as built and configured.
#[derive(Clone, Copy)]
pub struct Release {
    /// What to call it.
    pub name: &'static str,
    pub(super) version: u16,
    pub(super) order: ByteOrder,
    pub(super) page: u32,
    /// What it offers, and the most that it accepts.
    pub(super) fragments: u16,
    /// The most in a descriptor that it reads.
    pub(super) descriptor_limit: u16,
    /// Whether it takes less than it offers, and retries with less.
    pub(super) negotiates: bool,
    pub(super) registration: Registration,
    pub(super) mark: Mark,
    /// Whether a race goes by `nidhash`, not by the NID.
    pub(super) ranks_by_hash: bool,
    /// Whether it accepts after 20 races, and honours `conns_per_peer`.
    pub(super) since_2_10: bool,
    /// Whether its checksum sign-extends each byte.
    pub(super) signed_char: bool,
    /// Seconds for a message, and for a handshake.
    pub(super) timeout: u32,
    pub(super) connect_limit: u32,
}

impl Release {
    /// 2.7, with a global region.
    pub const V2_7: Self = Self {
        name: "2.7",
        version: 0x12,
        order: ByteOrder::Little,
        page: 4096,
        fragments: 256,
        descriptor_limit: 256,
        negotiates: false,
        registration: Registration::Global,
        mark: Mark::Fixed,
        ranks_by_hash: false,
        since_2_10: false,
        signed_char: true,
        timeout: 50,
        // Left to the connection manager.
        connect_limit: 70,
    };

    /// One that knows only version 1 of the protocol.
    pub const VERSION_1: Self = Self { name: "version 1", version: 0x11, ..Self::V2_7 };

    /// 2.10, with a global region.
    pub const V2_10: Self = Self { name: "2.10", negotiates: true, since_2_10: true, ..Self::V2_7 };

    /// 2.10 with `map_on_demand=32`, as shipped for Omni-Path.
    pub const V2_10_OPA: Self =
        Self { name: "2.10 on OPA", fragments: 32, registration: Registration::Fmr, ..Self::V2_10 };

    /// 2.12.9, with FMR.
    pub const V2_12: Self =
        Self { name: "2.12", registration: Registration::Fmr, mark: Mark::Capped, ..Self::V2_10 };

    /// 2.12.0 on 64 KiB pages.
    pub const LARGE_PAGES: Self = Self {
        name: "64 KiB pages",
        page: 65_536,
        fragments: 16,
        descriptor_limit: 16,
        mark: Mark::Fixed,
        signed_char: false,
        ..Self::V2_12
    };

    /// 2.15.
    pub const V2_15: Self = Self {
        name: "2.15",
        fragments: 257,
        descriptor_limit: 257,
        registration: Registration::Fast,
        timeout: 16,
        ..Self::V2_12
    };

    /// 2.12.9 on a big-endian machine.
    pub const BIG_ENDIAN: Self =
        Self { name: "big-endian", order: ByteOrder::Big, signed_char: false, ..Self::V2_12 };

    /// Master.
    pub const MASTER: Self = Self {
        name: "master",
        mark: Mark::Scaled,
        ranks_by_hash: true,
        signed_char: false,
        timeout: 50,
        connect_limit: 12,
        ..Self::V2_15
    };

    /// All of them.
    pub const ALL: [Self; 9] = [
        Self::VERSION_1,
        Self::V2_7,
        Self::V2_10,
        Self::V2_10_OPA,
        Self::V2_12,
        Self::LARGE_PAGES,
        Self::V2_15,
        Self::BIG_ENDIAN,
        Self::MASTER,
    ];

    /// Whether it works with a peer of another depth. Older ones refuse, or stall.
    pub(crate) fn takes_any_depth(&self) -> bool {
        self.mark != Mark::Fixed
    }

    /// Whether it can say which number of fragments it wants.
    pub(crate) fn names_its_fragments(&self) -> bool {
        self.version != 0x11
    }

    /// Whether it computes the checksum as this driver does.
    pub(crate) fn shares_our_checksum(&self) -> bool {
        !self.signed_char
    }
}

impl fmt::Debug for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// A node that runs the C driver.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    /// Which one.
    pub release: Release,
    /// `peer_credits`.
    pub depth: u8,
    /// `peer_credits_hiw`.
    pub high_water: u8,
    /// `conns_per_peer`.
    pub conns_per_peer: u8,
    /// `cksum`.
    pub checksum: bool,
    /// Its device.
    pub profile: Profile,
}

impl Setup {
    /// The release at its defaults.
    pub fn new(release: Release) -> Self {
        let profile = Profile::MLX5;
        Self { release, depth: 8, high_water: 4, conns_per_peer: 1, checksum: false, profile }
    }
}
