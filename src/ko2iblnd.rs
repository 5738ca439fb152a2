// SPDX-License-Identifier: GPL-2.0

//! The o2ib LND: carries LNet over InfiniBand, RoCE and Omni-Path.
//!
//! Imports run one way: `host` uses `driver` and `lnet`; `driver` uses `proto`, `rdma` and `os`; all
//! use `sys`. `Documentation/architecture.md` has the picture.

#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]
// The generator has no use for the parts of the driver that only `lctl` or LNet reach.
#![cfg_attr(not(lnet), allow(dead_code, unused_imports))]

mod driver;
mod host;
#[cfg(lnet)]
mod lnet;
mod os;
mod rdma;

use host::Module;

#[cfg(lnet)]
sys::module! {
    type: Module,
    name: "ko2iblnd",
    description: "LNet over InfiniBand, RoCE and Omni-Path",
}

#[cfg(not(lnet))]
sys::module! {
    type: Module,
    name: "o2ib_loadgen",
    description: "The ko2iblnd driver with a traffic generator in place of LNet",
}
