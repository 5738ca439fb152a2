// SPDX-License-Identifier: GPL-2.0

//! Runs the protocol core in memory, on a virtual clock.
//!
//! A [`Device`] panics on anything that some real device refuses. An [`End`] drives a connection
//! as the kernel does, and checks every message that comes back. A [`Pair`] joins two ends; a
//! [`Script`] joins one to a peer whose bytes are written by hand.

#![forbid(unsafe_code)]

mod device;
mod end;
mod heap;
mod message;
mod pair;
pub mod raw;
mod region;
mod rng;
mod script;

pub use device::{Call, Device, Remote};
pub use end::{settings, Config, End, A, B, CONTEXT};
pub use heap::Heap;
pub use message::{pattern, Job, Layout, Message, Tag, MIB};
pub use pair::{failed_send, Move, Pair};
pub use rng::Rng;
pub use script::Script;
