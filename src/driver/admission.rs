// SPDX-License-Identifier: GPL-2.0

//! Counts accepted connections until their last resource is freed, so that a caller cannot outrun
//! their teardown.

use core::net::Ipv4Addr;

use proto::{handshake::RejectCause, limits};
use sys::{new_mutex, prelude::*, Map, Mutex};

struct Taken {
    by_caller: Map<Ipv4Addr, u32>,
    all: u32,
    /// The most that their message buffers can take.
    bytes: u64,
}

/// The seats of one local address. No other lock is taken under this one.
#[derive(Clone)]
pub(super) struct Seats {
    taken: Arc<Mutex<Taken>>,
}

/// One connection's share of the limits.
pub(super) struct Seat {
    seats: Seats,
    caller: Ipv4Addr,
    bytes: u64,
}

impl Seats {
    pub(super) fn new() -> Result<Self> {
        let taken = Taken { by_caller: Map::default(), all: 0, bytes: 0 };
        Ok(Self { taken: Arc::new(new_mutex!(taken)?)? })
    }

    pub(super) fn taken(&self) -> u32 {
        self.taken.lock().all
    }

    pub(super) fn take(&self, caller: Ipv4Addr, depth: u8) -> Result<Seat, RejectCause> {
        let mut taken = self.taken.lock();
        let own = taken.by_caller.get(&caller).copied().unwrap_or(0);
        limits::admit(own, taken.all)?;
        let bytes = limits::buffer_bytes(depth);
        let all_bytes = taken.bytes.saturating_add(bytes);
        limits::afford(all_bytes, sys::total_memory())?;
        let entry = taken.by_caller.insert(caller, own.saturating_add(1));
        entry.map_err(|_| RejectCause::NoResources)?;
        taken.all = taken.all.saturating_add(1);
        taken.bytes = all_bytes;
        Ok(Seat { seats: self.clone(), caller, bytes })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut taken = self.seats.taken.lock();
        taken.all = taken.all.saturating_sub(1);
        taken.bytes = taken.bytes.saturating_sub(self.bytes);
        match taken.by_caller.get_mut(&self.caller) {
            Some(own @ 2..) => *own = own.saturating_sub(1),
            _ => _ = taken.by_caller.remove(&self.caller),
        }
    }
}
