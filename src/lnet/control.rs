// SPDX-License-Identifier: GPL-2.0

//! The ioctls behind `lctl`.

use bindings::ffi::c_uint;
use sys::prelude::*;

/// What `lctl` asks. A NID may be the wildcard.
#[derive(Clone, Copy)]
pub(crate) enum Request {
    /// `peer_list`, for the peer at this index.
    Peer(usize),
    /// `conn_list`, for the connection at this index.
    Connection(usize),
    DeletePeer(u64),
    Disconnect(u64),
}

pub(crate) enum Answer {
    Done,
    Peer { nid: u64, references: u32 },
    Connection { nid: u64, mtu: u32 },
}

/// Decodes an ioctl, has `serve` answer it, and encodes the answer.
pub(super) fn serve(
    command: c_uint,
    data: &mut bindings::libcfs_ioctl_data,
    serve: impl FnOnce(Request) -> Result<Answer>,
) -> Result {
    match serve(match command {
        bindings::C_IOC_GET_PEER => Request::Peer(data.ioc_count as usize),
        bindings::C_IOC_GET_CONN => Request::Connection(data.ioc_count as usize),
        bindings::C_IOC_DEL_PEER => Request::DeletePeer(data.ioc_nid),
        bindings::C_IOC_CLOSE_CONNECTION => Request::Disconnect(data.ioc_nid),
        _ => return Err(EINVAL),
    })? {
        Answer::Done => {}
        Answer::Peer { nid, references } => (data.ioc_nid, data.ioc_count) = (nid, references),
        Answer::Connection { nid, mtu } => (data.ioc_nid, data.ioc_u32[0]) = (nid, mtu),
    }
    Ok(())
}
