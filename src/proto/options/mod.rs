// SPDX-License-Identifier: GPL-2.0

//! What administrators set, and the values that take effect.

mod list;

pub use list::Opt;

use core::fmt;

use crate::Seconds;

/// The four tunables that LNet keeps for a network. -1 stands for "unset".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NetTunables {
    /// Sends in flight on one interface.
    pub credits: i32,
    /// Sends in flight to one peer, and the depth offered to it.
    pub peer_credits: i32,
    /// Router buffers for one peer.
    pub peer_buffer_credits: i32,
    /// Seconds of silence before LNet takes a peer for dead.
    pub peer_timeout: i32,
}

impl NetTunables {
    /// Nothing set.
    pub const UNSET: Self =
        Self { credits: -1, peer_credits: -1, peer_buffer_credits: -1, peer_timeout: -1 };

    /// Fills in what is unset from the `module`'s options, and clamps as C does.
    pub fn resolve(self, module: &Self) -> Self {
        let or = |value, default| if value == -1 { default } else { value };
        let credits = or(self.credits, module.credits);
        Self {
            credits,
            peer_credits: or(self.peer_credits, module.peer_credits).clamp(8, 255).min(credits),
            peer_buffer_credits: or(self.peer_buffer_credits, module.peer_buffer_credits),
            peer_timeout: or(self.peer_timeout, module.peer_timeout),
        }
    }
}

/// The tunables that LNet keeps for one interface. Zero, or a negative `tos`, stands for "unset".
///
/// The types are those of LNet's structure, so a negative option is a very large value, as in C.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LndTunables {
    /// Credits owed before a NOOP returns them.
    pub peer_credits_hiw: u32,
    /// Fragments offered when connecting, if from 2 to 256.
    pub map_on_demand: u32,
    /// Uncompleted sends on one connection.
    pub concurrent_sends: u32,
    /// Size of the region pool.
    pub fmr_pool_size: u32,
    /// Dirty regions that trigger a flush.
    pub fmr_flush_trigger: u32,
    /// Whether to cache regions.
    pub fmr_cache: u32,
    /// Connections made to one peer.
    pub conns_per_peer: u16,
    /// Transmit descriptors.
    pub ntx: u16,
    /// Type of service when connecting.
    pub tos: i16,
}

impl LndTunables {
    /// Fills in what is unset from the `module`'s options, and clamps as C does.
    pub fn resolve(self, module: &Self, net: &NetTunables) -> Self {
        fn or<T: PartialEq + Default>(value: T, default: T) -> T {
            if value == T::default() {
                default
            } else {
                value
            }
        }
        let depth = u32::try_from(net.peer_credits).unwrap_or(0);
        Self {
            peer_credits_hiw: or(self.peer_credits_hiw, module.peer_credits_hiw)
                .max(depth / 2)
                .min(depth.saturating_sub(1)),
            map_on_demand: or(self.map_on_demand, 1),
            concurrent_sends: or(self.concurrent_sends, depth)
                .min(depth.saturating_mul(2))
                .max(depth / 2),
            fmr_pool_size: or(self.fmr_pool_size, module.fmr_pool_size),
            fmr_flush_trigger: or(self.fmr_flush_trigger, module.fmr_flush_trigger),
            fmr_cache: or(self.fmr_cache, module.fmr_cache),
            conns_per_peer: or(self.conns_per_peer, or(module.conns_per_peer, 1)),
            ntx: or(self.ntx, module.ntx),
            tos: if self.tos < 0 { module.tos } else { self.tos },
        }
    }
}

/// What an interface's connections go by.
///
/// LNet lets tunables change unclamped under a running interface, so these are derived afresh for
/// each connection, and are in range whatever went in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// The deepest connection offered or accepted; at least 1.
    pub depth: u8,
    /// The high-water mark at that depth.
    pub high_water: u8,
    /// Uncompleted sends on one connection; at least 1.
    pub concurrent_sends: u16,
    /// Fragments offered when connecting.
    pub fragments: u16,
    /// Connections made to one peer; at least 1.
    pub conns_per_peer: u8,
    /// Type of service when connecting.
    pub tos: Option<u8>,
}

impl Settings {
    /// The most that `lnetctl` accepts for `conns_per_peer`.
    pub const MAX_CONNS_PER_PEER: u8 = 127;

    /// The settings for these tunables.
    pub fn new(net: &NetTunables, lnd: &LndTunables) -> Self {
        let net = NetTunables { peer_credits: net.peer_credits.clamp(1, 255), ..*net };
        let lnd = lnd.resolve(lnd, &net);
        Self {
            depth: net.peer_credits as u8,
            high_water: lnd.peer_credits_hiw as u8,
            concurrent_sends: lnd.concurrent_sends.max(1) as u16,
            fragments: match lnd.map_on_demand {
                count @ 2..=256 => count as u16,
                // The one offer that every release accepts at its defaults.
                _ => 256,
            },
            conns_per_peer: lnd.conns_per_peer.min(Self::MAX_CONNS_PER_PEER.into()) as u8,
            tos: u8::try_from(lnd.tos).ok(),
        }
    }
}

/// A value that was set, and the different one that is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Clamp {
    /// The option.
    pub name: &'static str,
    /// What was set.
    pub given: i32,
    /// What is used.
    pub used: i32,
}

impl Clamp {
    /// A clamp, if the two differ.
    pub fn new(name: &'static str, given: i32, used: i32) -> Option<Self> {
        (given != used).then_some(Self { name, given, used })
    }

    /// What was clamped on the way from the given `peer_credits` and `lnd` to `settings`.
    pub fn all(peer_credits: i32, lnd: &LndTunables, settings: &Settings) -> [Option<Self>; 4] {
        let if_set =
            |name, given: u32, used| Self::new(name, given as i32, used).filter(|_| given != 0);
        [
            Self::new("peer_credits", peer_credits, settings.depth.into()),
            if_set("peer_credits_hiw", lnd.peer_credits_hiw, settings.high_water.into()),
            if_set("concurrent_sends", lnd.concurrent_sends, settings.concurrent_sends.into()),
            if_set("conns_per_peer", lnd.conns_per_peer.into(), settings.conns_per_peer.into()),
        ]
    }
}

impl fmt::Display for Clamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={} is out of range; using {}", self.name, self.given, self.used)
    }
}

/// An option value that stops a network from starting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadOption {
    /// The option.
    pub name: &'static str,
    /// Its value.
    pub value: i64,
    /// What would do.
    pub expected: &'static str,
}

impl fmt::Display for BadOption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={} is invalid: it must be {}", self.name, self.value, self.expected)
    }
}

fn require(
    holds: bool,
    name: &'static str,
    value: impl Into<i64>,
    expected: &'static str,
) -> Result<(), BadOption> {
    holds.then_some(()).ok_or(BadOption { name, value: value.into(), expected })
}

/// Checks resolved tunables.
pub fn check(net: &NetTunables, lnd: &LndTunables) -> Result<(), BadOption> {
    require(net.credits > 0, "credits", net.credits, "at least 1")?;
    // The design has no use for the ratio, but C would refuse it after a roll-back.
    let enough = lnd.fmr_pool_size >= u32::from(lnd.ntx / 4);
    require(enough, "fmr_pool_size", lnd.fmr_pool_size, "at least a quarter of ntx")
}

/// The port that `service` names.
pub fn service_port(service: i32) -> Result<u16, BadOption> {
    let port = u16::try_from(service).unwrap_or(0);
    require(port != 0, "service", service, "a port from 1 to 65535").map(|()| port)
}

/// The path MTU that `ib_mtu` forces, if any.
pub fn forced_mtu(ib_mtu: i32) -> Result<Option<u16>, BadOption> {
    let known = matches!(ib_mtu, 0 | 256 | 512 | 1024 | 2048 | 4096);
    require(known, "ib_mtu", ib_mtu, "0, 256, 512, 1024, 2048 or 4096")?;
    Ok((ib_mtu != 0).then_some(ib_mtu as u16))
}

/// The period that `timeout` or `keepalive` sets, if it sets one.
#[inline]
pub fn period(seconds: i32) -> Option<Seconds> {
    u32::try_from(seconds).ok().filter(|seconds| *seconds > 0).map(Seconds)
}

/// `retry_count` or `rnr_retry_count` as the connection manager takes it: three bits.
pub fn retry_limit(count: i32) -> u8 {
    u8::try_from(count).map_or(7, |count| count.min(7))
}

/// For how many nanoseconds `busy_poll` keeps a CPU polling.
#[inline]
pub fn busy_poll(micros: i32) -> u64 {
    u64::from((micros as u32).min(200)).saturating_mul(1000)
}
