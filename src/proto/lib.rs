// SPDX-License-Identifier: GPL-2.0

//! Every decision of the o2ib LND, as state machines without I/O.
//!
//! The crate has no clock, lock or allocator. A [`Connection`] or [`Peer`] is told what happened
//! and when; it acts through the [`ConnOps`] it was given, and keeps its data in [`Storage`] that
//! the caller provides. The kernel and the tests run this same code.

#![cfg_attr(feature = "cargo", no_std)]
#![forbid(unsafe_code)]
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

pub mod admission;
mod budget;
mod cause;
mod completion;
mod connection;
mod credits;
mod fmr;
pub mod handshake;
mod history;
pub mod limits;
mod mr_size;
mod mr_state;
mod nid;
mod ops;
pub mod options;
mod outcome;
mod peer;
mod plan;
mod storage;
mod time;
mod violation;
pub mod wire;

pub use budget::{DeviceLimits, QueueSizes};
pub use cause::{Cause, Stage, Wait};
pub use completion::{BufferId, Completed, Failure, Verb, WcStatus};
pub use connection::{
    Attempt, CloseReason, CmEvent, CmStep, ConnWork, Connection, Context, Delivery, Outgoing,
    Pending, Refusal, RxToken, Status, TransferKind, TransferTable,
};
pub use credits::Balance;
pub use fmr::{DirtyMrs, FmrPolicy};
pub use history::History;
pub use mr_size::MrSize;
pub use mr_state::MrState;
pub use nid::Nid;
pub use ops::{Area, ConnOps, CreateError, Role, SgOffset, Shortage};
pub use outcome::{Errno, Health, Outcome};
pub use peer::{Addition, Peer, Report, Verdict};
pub use storage::{NoMemory, Queue, Storage};
pub use time::{Instant, Seconds};
pub use violation::Violation;
