// SPDX-License-Identifier: GPL-2.0

//! Carries out what `proto` decides, on any [`Verbs`](verbs::Verbs) and for any [`Ulp`]. The kernel
//! and the simulator run this same code.
//!
//! Whatever polls, keeps time or closes never calls the upper layer and never waits for memory.
//! `Documentation/architecture.md` has the table of contexts.
//!
//! # Lock order
//!
//! The list of devices; that of `dev_work`; the CM's handler mutexes; a device, or a bucket of
//! peers; a connection; a count of landing areas; a pool, an address, a list of NIs, or a count of accepted connections.

#![cfg_attr(feature = "cargo", no_std)]
#![forbid(unsafe_code)]
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

// Each module imports only from the groups before its own, and none in a circle.
mod counter;
mod errno;
mod handle;
mod heap;
mod ulp;
pub mod verbs;

pub mod config;
mod dev_resources;
mod fmr;
mod pool;

mod address;
mod admission;
mod detached;
mod reserve;
mod resources;

mod close_report;
mod conn;
mod conn_cm;
mod conn_release;
mod conn_ulp;

mod ni;
mod ni_list;
mod peer;

pub mod debugfs;
mod dev;
mod dev_list;
mod link_state;
mod listener;

pub use conn::Arrival;
pub use counter::Counter;
pub use detached::Detached;
pub use dev_list::{Driver, DriverInner, StartedNi};
pub use dev_resources::DevResources;
pub use errno::{errno, error};
pub use heap::Heap;
pub use ni::{Ni, NiInner, Route, Rx, Upcalls};
pub use resources::ConnResources;
pub use ulp::{Module, Placement, Ulp};
