// SPDX-License-Identifier: GPL-2.0

//! Runs the protocol core and the driver in memory, on a virtual clock. See
//! `Documentation/simulator.md`.
//!
//! Everything stands on the hardware of [`verbs`], which [`platform`] presents to the driver. An
//! [`End`] drives one connection of the core step by step. A [`Pair`] joins two ends, and a
//! [`Script`] joins one to a peer whose bytes are written by hand. A [`cluster`] has whole nodes,
//! some of them [`lustre`]'s, and faults; [`seeds`] makes one from a number.

#![forbid(unsafe_code)]

mod check;
pub mod cluster;
mod end;
pub mod fuzz;
pub mod lustre;
mod message;
mod ops;
mod pair;
pub mod platform;
pub mod raw;
mod report;
mod rng;
pub mod scale;
mod script;
pub mod seeds;
pub mod verbs;

pub use end::{settings, Config, End, A, B, CONTEXT};
pub use message::{pattern, Job, Layout, Message, Tag, MIB};
pub use ops::{allow_allocations, Ops};
pub use pair::{failed_send, Move, Pair};
pub use platform::Call;
pub use report::{findings, trace};
pub use rng::Rng;
pub use script::Script;
pub use verbs::Profile;
