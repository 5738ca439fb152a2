// SPDX-License-Identifier: GPL-2.0

//! What the fuzzers and the property tests run. Each takes any bytes, and panics on a finding.

mod codec;
mod connection;

pub use codec::codec;
pub use connection::{connection, Reach};
