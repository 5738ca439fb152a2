// SPDX-License-Identifier: GPL-2.0

//! Whom the driver works for: LNet, or the traffic generator. The build chooses one.

#![forbid(unsafe_code)]

#[cfg(lnet)]
mod lnd;
#[cfg(lnet)]
pub(crate) use lnd::Module;

#[cfg(not(lnet))]
mod loadgen;
#[cfg(not(lnet))]
pub(crate) use loadgen::Module;
