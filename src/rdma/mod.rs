// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers over verbs and the RDMA connection manager.
//!
//! They hold no policy, but they enforce one thing themselves: memory that a device can reach does
//! not go back to its owner. See [`Mapping`].

mod buffer;
mod cm;
mod device;
mod listener;
mod mapping;
mod queue_pair;
mod queues;
mod region;
mod send;

pub(crate) use cm::{CmEvent, CmId, Endpoint, Handler, Retries};
pub(crate) use device::{Device, Domain, Name};
pub(crate) use listener::{Call, Listener, ListenerEvent, Receptionist};
pub(crate) use mapping::{Direction, Mapping, Table};
pub(crate) use queue_pair::{Completed, Opcode, QueuePair};
pub(crate) use queues::{Completion, CompletionQueue, Sizes};
pub(crate) use region::Region;

use core::ptr::NonNull;

use kernel::{error::from_err_ptr, prelude::*};

/// The most pages in one message: 1 MiB that starts in the middle of one.
const MAX_PAGES: u32 = 257;

/// What a verb returned, unless it is an error pointer.
fn created<T>(pointer: *mut T) -> Result<NonNull<T>> {
    NonNull::new(from_err_ptr(pointer)?).ok_or(ENOMEM)
}
