// SPDX-License-Identifier: GPL-2.0

//! Counts accepted connections until their last resource is freed, so that a peer cannot outrun
//! their teardown.

use core::net::Ipv4Addr;

use proto::{admission, handshake::RejectCause};
use sys::{new_mutex, prelude::*, Map, MapEntry, Mutex};

struct Taken {
    by_remote: Map<Ipv4Addr, u32>,
    all: u32,
    /// The most that their message buffers can take.
    bytes: u64,
}

/// The accepted connections of one local address. Nobody sleeps under this lock, or takes another.
#[derive(Clone)]
pub(crate) struct AcceptLimiter {
    taken: Arc<Mutex<Taken>>,
}

/// One connection's share of the limits.
pub(crate) struct AcceptPermit {
    limiter: AcceptLimiter,
    remote: Ipv4Addr,
    bytes: u64,
}

impl AcceptLimiter {
    pub(crate) fn new() -> Result<Self> {
        let taken = Taken { by_remote: Map::default(), all: 0, bytes: 0 };
        Ok(Self { taken: Arc::new(new_mutex!(taken)?)? })
    }

    pub(crate) fn taken(&self) -> u32 {
        self.taken.lock().all
    }

    pub(crate) fn take(&self, remote: Ipv4Addr, depth: u8) -> Result<AcceptPermit, RejectCause> {
        let first = MapEntry::new(remote, 1).map_err(|_| RejectCause::NoResources)?;
        let mut taken = self.taken.lock();
        let own = taken.by_remote.get(&remote).copied().unwrap_or(0);
        admission::admit(own, taken.all)?;
        let bytes = admission::buffer_bytes(depth);
        let all_bytes = taken.bytes.saturating_add(bytes);
        admission::afford(all_bytes, sys::total_memory())?;
        match taken.by_remote.get_mut(&remote) {
            Some(own) => *own = own.saturating_add(1),
            None => taken.by_remote.insert(first),
        }
        taken.all = taken.all.saturating_add(1);
        taken.bytes = all_bytes;
        Ok(AcceptPermit { limiter: self.clone(), remote, bytes })
    }
}

impl Drop for AcceptPermit {
    fn drop(&mut self) {
        let mut taken = self.limiter.taken.lock();
        taken.all = taken.all.saturating_sub(1);
        taken.bytes = taken.bytes.saturating_sub(self.bytes);
        match taken.by_remote.get_mut(&self.remote) {
            Some(own @ 2..) => *own = own.saturating_sub(1),
            _ => _ = taken.by_remote.remove(&self.remote),
        }
    }
}
