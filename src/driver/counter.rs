// SPDX-License-Identifier: GPL-2.0

//! The module's counters.

macro_rules! counters {
    ($($(#[$doc:meta])* $counter:ident = $name:literal,)*) => {
        /// Something that is counted. `Documentation/state.md` describes each.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs)]
        pub enum Counter {
            $($(#[$doc])* $counter,)*
        }

        impl Counter {
            /// Every counter, with the name that users see.
            pub const ALL: &[(Self, &str)] = &[$((Self::$counter, $name),)*];
        }
    };
}

counters! {
    /// Memory regions that exist.
    Regions = "regions",
    /// Those of them through which a peer may write to the upper layer's pages.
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
    /// Landing areas that a peer may write to.
    LandingAreas = "landing_areas",
    /// Sinks that were filled from one.
    Landings = "landings",
    /// Work requests that completed with an error other than a flush.
    FailedRequests = "failed_requests",
    FlushedRequests = "flushed_requests",
    /// Connection requests that were refused, for a negotiation too.
    RefusedConnections = "refused_connections",
    /// Messages and buffers dropped instead of being finished. Anything but 0 is a bug.
    Dropped = "dropped",
}
