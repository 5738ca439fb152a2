// SPDX-License-Identifier: GPL-2.0

//! The module's counters. They are per CPU, so counting shares no cache line.

macro_rules! counters {
    ($($(#[$doc:meta])* $counter:ident = $name:literal,)*) => {
        #[derive(Clone, Copy)]
        pub(crate) enum Counter {
            $($(#[$doc])* $counter,)*
        }

        /// Every counter, with the name that users see.
        pub(crate) const ALL: &[(Counter, &str)] = &[$((Counter::$counter, $name),)*];
    };
}

counters! {
    /// Memory regions that exist.
    Regions = "regions",
    /// Those of them that a peer may write to.
    RegionsOpen = "regions_open",
    Registrations = "registrations",
    Invalidations = "invalidations",
    /// Sinks that the peer's message closed, with no work request here.
    RemoteInvalidations = "remote_invalidations",
    /// Registrations that took a key's low byte from 255 to 0.
    KeyWraps = "key_wraps",
    RegionsDestroyed = "regions_destroyed",
    /// Registrations that the FMR pool's cache made unnecessary.
    CacheHits = "cache_hits",
    /// Batches in which the FMR pool's regions became due for invalidation.
    Flushes = "flushes",
    /// Sinks that were received into other pages, because of gaps.
    Bounces = "bounces",
    /// Work requests that completed with an error other than a flush.
    FailedRequests = "failed_requests",
    FlushedRequests = "flushed_requests",
    /// Connection requests that were refused, for a negotiation too.
    RefusedConnections = "refused_connections",
    /// Messages and buffers dropped instead of being finished. Anything but 0 is a bug.
    Dropped = "dropped",
}

const _: () = assert!(ALL.len() <= bindings::C_COUNTERS as usize);

impl Counter {
    pub(crate) fn add(self, delta: isize) {
        // SAFETY: Every counter is within the C array, as asserted above.
        unsafe { bindings::c_counter_add(self as u32, delta) }
    }

    pub(crate) fn sum(self) -> isize {
        (0..sys::cpu_ids())
            // SAFETY: `cpu` is below `nr_cpu_ids`.
            .filter(|cpu| unsafe { bindings::c_cpu_possible(*cpu) })
            // SAFETY: The counter is within the C array, and a possible CPU has one.
            .map(|cpu| unsafe { bindings::c_counter_read(self as u32, cpu as i32) })
            .fold(0, isize::wrapping_add)
    }
}
