// SPDX-License-Identifier: GPL-2.0

//! The options of the driver and of LNet, and the releases that have the driver's.

use std::sync::LazyLock;

use proto::options::Opt;

use super::release::Release;

pub(super) const MODULE: &str = "ko2iblnd";

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Signed,
    Unsigned,
    Text,
}

pub(super) struct Known {
    pub(super) name: &'static str,
    kind: Type,
    default: i32,
}

/// The numeric ones, the one that is text, and the one that Lustre 2.8 dropped.
pub(super) static OPTIONS: LazyLock<Vec<Known>> = LazyLock::new(|| {
    let numeric = Opt::ALL.iter().map(|option| Known {
        name: option.name(),
        kind: if option.is_unsigned() { Type::Unsigned } else { Type::Signed },
        default: option.default(),
    });
    let others = [
        Known { name: "ipif_name", kind: Type::Text, default: 0 },
        Known { name: "pmr_pool_size", kind: Type::Signed, default: 512 },
    ];
    numeric.chain(others).collect()
});

/// Those of any release.
pub(super) static LNET: LazyLock<Vec<Known>> = LazyLock::new(|| {
    let text = "networks ip2nets routes forwarding accept cpu_pattern";
    let signed = "accept_backlog accept_port accept_port_bulk accept_timeout \
        alive_router_check_interval auto_down avoid_asym_router_failure check_routers_before_use \
        config_on_load cpu_npartitions dead_router_check_interval enable_sysctl_setup \
        large_router_buffers live_router_check_interval local_nid_dist_zero lock_prim_nid \
        peer_buffer_credits portal_rotor rnet_htable_size router_ping_timeout \
        small_router_buffers tiny_router_buffers use_tcp_bonding";
    let unsigned = "lnet_drop_asym_route lnet_health_sensitivity lnet_interfaces_max \
        lnet_max_recovery_ping_interval lnet_numa_range lnet_peer_discovery_disabled \
        lnet_recovery_interval lnet_recovery_limit lnet_response_tracking lnet_retry_count \
        lnet_transaction_timeout router_sensitivity_percentage";
    [(text, Type::Text), (signed, Type::Signed), (unsigned, Type::Unsigned)]
        .into_iter()
        .flat_map(|(names, kind)| {
            names.split(' ').map(move |name| Known { name, kind, default: 0 })
        })
        .collect()
});

pub(super) fn find(name: &str) -> Option<&'static Known> {
    OPTIONS.iter().find(|option| option.name == name)
}

impl Known {
    pub(super) fn is_numeric(&self) -> bool {
        self.kind != Type::Text
    }

    pub(super) fn exists_in(&self, release: &Release) -> bool {
        match self.name {
            "conns_per_peer" | "wrq_sge" => !release.is_before(10, 0),
            "use_fastreg_gaps" => !release.is_before(11, 0),
            "tos" => !release.is_before(16, 0),
            "use_fmr_pool" | "remote_invalidation" | "landing_areas" | "busy_poll" => {
                release.is_rust()
            }
            "pmr_pool_size" => release.is_before(8, 0),
            _ => true,
        }
    }

    pub(super) fn default_in(&self, release: &Release) -> i32 {
        match self.name {
            "timeout" if release.is_in(14, 16) => 0,
            "map_on_demand" if release.has_global_regions() && release.is_before(15, 0) => 0,
            "map_on_demand" if release.is_in(10, 10) => 256,
            _ => self.default,
        }
    }

    pub(super) fn parse(&self, text: &str) -> Option<i32> {
        let (negative, digits) = match text.strip_prefix('-') {
            Some(digits) => (true, digits),
            None => (false, text.strip_prefix('+').unwrap_or(text)),
        };
        let size = number(digits)?;
        match (self.kind, negative) {
            (Type::Unsigned, true) => None,
            (Type::Unsigned, false) => Some(size as i32),
            (_, true) => (-i64::from(size)).try_into().ok(),
            (_, false) => size.try_into().ok(),
        }
    }
}

/// Reads digits as the kernel does: `0x` opens a hexadecimal number, and `0` an octal one.
pub(super) fn number(text: &str) -> Option<u32> {
    let (digits, radix) = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => (digits, 16),
        None => (text, if text.starts_with('0') { 8 } else { 10 }),
    };
    u32::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))
}

/// A hint that names the first character that is not ASCII, if there is one.
pub(super) fn typographic(text: &str) -> String {
    text.chars().find(|c| !c.is_ascii()).map_or_else(String::new, |c| {
        format!("; it has the typographic character {c} (U+{:04X})", u32::from(c))
    })
}

/// "; did you mean X?" for the name that `wrong` is closest to, if any is close.
pub(super) fn suggestion<'a>(wrong: &str, names: impl Iterator<Item = &'a str>) -> String {
    let farthest = |name: &str| name.len().div_ceil(4);
    names
        .filter(|name| wrong.len().abs_diff(name.len()) <= farthest(name))
        .map(|name| (strsim::osa_distance(&wrong.to_lowercase(), &name.to_lowercase()), name))
        .filter(|(distance, name)| *distance <= farthest(name))
        .min()
        .map_or_else(String::new, |(_, name)| format!("; did you mean {name}?"))
}
