// SPDX-License-Identifier: GPL-2.0

//! The o2ib LND: carries LNet over InfiniBand, RoCE and Omni-Path.
//!
//! This crate binds `driver` to Linux. `os`, `rdma` and `lnet` are the wrappers, and hold all of its
//! unsafe code. `lnd` and `loadgen` are the two upper layers. `Documentation/architecture.md` has
//! the picture.

#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]
// The generator has no use for the parts of the driver that only `lctl` or LNet reach.
#![cfg_attr(not(lnet), allow(dead_code, unused_imports))]

// Each module imports only from those before it.
mod os;

#[cfg(lnet)]
mod lnet;
mod rdma;

#[forbid(unsafe_code)]
mod service;

#[cfg(lnet)]
#[forbid(unsafe_code)]
mod lnd;
#[cfg(not(lnet))]
#[forbid(unsafe_code)]
mod loadgen;

#[cfg(lnet)]
use lnd::Module;
#[cfg(not(lnet))]
use loadgen::Module;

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
