// SPDX-License-Identifier: GPL-2.0

//! The module's options, and the releases that have them.

use std::sync::LazyLock;

use proto::options::Opt;

use super::release::Release;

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
            "use_fmr_pool" | "remote_invalidation" => release.is_rust(),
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

    /// Reads a value as the kernel does: `0x` opens a hexadecimal number, and `0` an octal one.
    pub(super) fn parse(&self, text: &str) -> Option<i32> {
        let (negative, digits) = match text.strip_prefix('-') {
            Some(digits) => (true, digits),
            None => (false, text.strip_prefix('+').unwrap_or(text)),
        };
        let (digits, radix) = match digits.strip_prefix("0x").or(digits.strip_prefix("0X")) {
            Some(digits) => (digits, 16),
            None => (digits, if digits.starts_with('0') { 8 } else { 10 }),
        };
        let size = u32::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
        match (self.kind, negative) {
            (Type::Unsigned, true) => None,
            (Type::Unsigned, false) => Some(size as i32),
            (_, true) => (-i64::from(size)).try_into().ok(),
            (_, false) => size.try_into().ok(),
        }
    }
}

/// "; did you mean X?" for the name that `wrong` is closest to, if any is close.
pub(super) fn suggestion<'a>(wrong: &str, names: impl Iterator<Item = &'a str>) -> String {
    const LONGEST_NAME: usize = 40;
    let wrong = wrong.to_lowercase();
    names
        .filter(|_| wrong.len() <= LONGEST_NAME)
        .map(|name| (strsim::osa_distance(&wrong, name), name))
        .filter(|(distance, name)| *distance <= name.len().div_ceil(4))
        .min()
        .map_or_else(String::new, |(_, name)| format!("; did you mean {name}?"))
}
