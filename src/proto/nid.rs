// SPDX-License-Identifier: GPL-2.0

//! LNet addresses.

use core::{fmt, net::Ipv4Addr};

/// An LNet address in its 64-bit wire form: network type, network number, IPv4 address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Nid(pub u64);

impl Nid {
    /// LNet's wildcard.
    pub const ANY: Self = Self(u64::MAX);

    const O2IB: u16 = 5;

    /// The NID of `address` on network `o2ib<network>`.
    pub fn o2ib(network: u16, address: Ipv4Addr) -> Self {
        Self(
            (u64::from(Self::O2IB) << 48)
                | (u64::from(network) << 32)
                | u64::from(address.to_bits()),
        )
    }

    /// The address to connect to.
    pub fn address(self) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.0 as u32)
    }

    /// Whether both have the same network type and number.
    pub fn shares_network_with(self, other: Self) -> bool {
        self.0 >> 32 == other.0 >> 32
    }
}

impl fmt::Display for Nid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = self.address();
        match ((self.0 >> 48) as u16, (self.0 >> 32) as u16) {
            (Self::O2IB, 0) => write!(f, "{address}@o2ib"),
            (Self::O2IB, number) => write!(f, "{address}@o2ib{number}"),
            (kind, number) => write!(f, "{address}@<{kind}:{number}>"),
        }
    }
}
