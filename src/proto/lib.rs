// SPDX-License-Identifier: GPL-2.0

//! Every decision of the o2ib LND, as state machines without I/O.
//!
//! The crate has no clock, lock or allocator. A [`Connection`] or [`Peer`] is told what happened
//! and when; it acts through the [`Fabric`] it was given, and keeps its data in [`Storage`] that
//! the caller lends. The kernel and the tests run this same code.

#![cfg_attr(feature = "cargo", no_std)]
#![forbid(unsafe_code)]
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

mod budget;
mod cause;
mod completion;
mod connection;
mod credits;
mod fabric;
mod fmr;
pub mod handshake;
mod history;
mod key;
pub mod limits;
mod nid;
pub mod options;
mod outcome;
mod peer;
mod plan;
mod storage;
mod time;
pub mod wire;

pub use budget::{DeviceLimits, QueueSizes};
pub use cause::{Cause, Stage, Violation, Wait};
pub use completion::{Failure, Verb, WcStatus};
pub use connection::{
    Action, Carrier, Chore, CmEvent, CmStep, Connection, Context, Delivery, Ending, Outgoing,
    Refusal, Status, Ticket,
};
pub use credits::Balance;
pub use fabric::{BufferId, Fabric, Position, Role, Shortage};
pub use fmr::{DirtyRegions, FmrPolicy};
pub use history::History;
pub use key::Key;
pub use nid::Nid;
pub use outcome::{Errno, Health, Outcome};
pub use peer::{Dial, Peer, Report, Verdict};
pub use storage::{NoMemory, Queue, Storage};
pub use time::{Instant, Seconds};
