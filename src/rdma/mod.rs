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
mod qp;
mod queues;
mod mr;
mod send;
mod stack;

pub(crate) use cm::{CmEvent, CmId, ConnHandler, LockedId, Retries};
pub(crate) use device::{Device, Pd, Name};
pub(crate) use listener::{ConnectRequest, Listener, ListenerEvent, ListenHandler};
pub(crate) use mapping::{Direction, Mapping, Table};
pub(crate) use qp::{Completed, Opcode, Qp};
pub(crate) use queues::{Completion, CompletionQueue, Sizes};
pub(crate) use mr::Mr;
pub(crate) use stack::check_stack;

use core::ptr::NonNull;

use sys::prelude::*;

/// The most pieces in one message: 1 MiB that starts in the middle of a 4 KiB page.
const MAX_PAGES: u32 = 257;

/// What a verb returned, unless it is an error pointer.
fn created<T>(pointer: *mut T) -> Result<NonNull<T>> {
    match i32::try_from(pointer.addr() as isize) {
        Ok(errno @ Error::MIN..0) => Err(Error::from_errno(errno)),
        _ => NonNull::new(pointer).ok_or(ENOMEM),
    }
}
