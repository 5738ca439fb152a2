// SPDX-License-Identifier: GPL-2.0

//! What a node's files set, before any release's rules are applied.

use serde::Serialize;

use super::options::Known;

/// A line of one of the user's files.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Origin {
    pub(super) file: String,
    pub(super) line: usize,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Finding {
    #[serde(flatten)]
    pub(super) origin: Option<Origin>,
    pub(super) kind: &'static str,
    pub(super) option: Option<String>,
    pub(super) message: String,
}

impl Origin {
    pub(super) fn finding(
        &self,
        kind: &'static str,
        option: Option<&str>,
        message: String,
    ) -> Finding {
        Finding { origin: Some(self.clone()), kind, option: option.map(Into::into), message }
    }
}

/// One `name=value`.
#[derive(Clone)]
pub(super) struct Assignment {
    pub(super) option: &'static Known,
    /// Nothing for the one option that takes text.
    pub(super) value: Option<i32>,
    pub(super) origin: Origin,
}

impl Assignment {
    /// Nothing if `text` is no value of the option.
    pub(super) fn new(option: &'static Known, text: &str, origin: &Origin) -> Option<Self> {
        let value = if option.is_numeric() { Some(option.parse(text)?) } else { None };
        Some(Self { option, value, origin: origin.clone() })
    }
}

/// The options under one module name, or those of one interface.
#[derive(Default)]
pub(super) struct Profile {
    pub(super) name: String,
    /// It applies when the module is loaded under another name.
    pub(super) is_alias: bool,
    /// Its LNet networks, if the files say.
    pub(super) networks: Vec<String>,
    /// In the order in which they are applied.
    pub(super) assignments: Vec<Assignment>,
    /// A value is such that it is refused.
    pub(super) is_refused: bool,
}

/// An o2ib network's name without the number 0, which is implied; nothing for another network.
pub(super) fn o2ib_network(name: &str) -> Option<String> {
    match name.strip_prefix("o2ib")? {
        "" => Some(0),
        number => number.parse::<u16>().ok(),
    }
    .map(|number| if number == 0 { "o2ib".into() } else { format!("o2ib{number}") })
}
