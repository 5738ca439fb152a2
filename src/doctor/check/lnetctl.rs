// SPDX-License-Identifier: GPL-2.0

//! Reads the YAML of `lnetctl net show -v` and `lnetctl export`.

use std::collections::BTreeMap;

use anyhow::{bail, ensure, Result};
use yaml_rust2::parser::{Event, Parser};

use super::{
    options::{self, suggestion},
    profile::{o2ib_network, Assignment, Finding, Origin, Profile},
};

/// `lnetctl` spells this one without the first underscore.
const HIGH_WATER: &str = "peercredits_hiw";
const TUNABLES: [&str; 14] = [
    "peer_timeout",
    "peer_credits",
    "peer_buffer_credits",
    "credits",
    HIGH_WATER,
    "map_on_demand",
    "concurrent_sends",
    "fmr_pool_size",
    "fmr_flush_trigger",
    "fmr_cache",
    "ntx",
    "conns_per_peer",
    "timeout",
    "tos",
];
/// `lnetctl` nests half as deep.
const DEEPEST: usize = 16;

fn opens_section(line: &str) -> bool {
    line.split('#').next().is_some_and(|text| text.trim() == "net:")
}

pub(super) fn is_its_output(text: &str) -> bool {
    text.split(['\n', '\r']).any(opens_section)
}

/// The `net:` section, after an empty line for each line before it. A saved copy may have a prompt
/// above it, and an export has every peer below.
fn section(file: &str, text: &str) -> Result<String> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{a0}', " ");
    let lines: Vec<_> = text.lines().collect();
    let start = lines.iter().position(|line| opens_section(line)).unwrap_or(0);
    let indent = |line: &str| line.len() - line.trim_start().len();
    let depth = indent(lines[start]);
    let belongs = |line: &&&str| {
        indent(line) > depth
            || matches!(line.trim_start().as_bytes(), [] | [b'#', ..] | [b'-', b' ', ..] | [b'-'])
    };
    let end = start + 1 + lines[start + 1..].iter().take_while(belongs).count();
    if let Some(next) = lines[end..].iter().position(|line| opens_section(line)) {
        bail!(
            "{file}, line {}: a second \"net:\"; give each node a file of its own",
            end + next + 1
        );
    }
    Ok("\n".repeat(start) + &lines[start..end].join("\n"))
}

/// Where in a mapping or sequence the parser is.
enum Step {
    Key(Option<String>),
    Index(usize),
}

/// The scalars of a network, or of one of its interfaces.
#[derive(Default)]
struct Entry {
    properties: BTreeMap<String, String>,
    tunables: Vec<(String, String, Origin)>,
}

/// By the network's index, and the interface's.
type Entries = BTreeMap<(usize, Option<usize>), Entry>;

/// Events give line numbers, and let a key repeat, as it does in some releases' output.
fn entries(file: &str, yaml: &str) -> Result<Entries> {
    let (mut parser, mut path, mut entries) =
        (Parser::new_from_str(yaml), Vec::new(), Entries::new());
    loop {
        let (event, mark) = parser.next_token().or_else(|error| {
            bail!(
                "{file}, line {}: this is not valid YAML: {}",
                error.marker().line(),
                error.info()
            )
        })?;
        let origin = Origin { file: file.into(), line: mark.line() };
        ensure!(
            path.len() < DEEPEST,
            "{file}, line {}: nested deeper than lnetctl's output",
            origin.line
        );
        match (event, path.last_mut()) {
            (Event::StreamEnd, _) => return Ok(entries),
            (Event::MappingStart(..), _) => path.push(Step::Key(None)),
            (Event::SequenceStart(..), _) => path.push(Step::Index(0)),
            (Event::Scalar(key, ..), Some(Step::Key(slot @ None))) => *slot = Some(key),
            (Event::Scalar(value, ..), _) => {
                note(&path, value, origin, &mut entries);
                advance(&mut path);
            }
            (Event::MappingEnd | Event::SequenceEnd, _) => {
                path.pop();
                advance(&mut path);
            }
            (Event::Alias(_), _) => {
                bail!("{file}, line {}: lnetctl takes no YAML aliases", origin.line)
            }
            _ => {}
        }
    }
}

fn advance(path: &mut [Step]) {
    match path.last_mut() {
        Some(Step::Key(key)) => *key = None,
        Some(Step::Index(index)) => *index += 1,
        None => {}
    }
}

fn note(path: &[Step], value: String, origin: Origin, entries: &mut Entries) {
    let (place, keys) = match path {
        [_, Step::Index(net), _, Step::Index(interface), keys @ ..] => {
            ((*net, Some(*interface)), keys)
        }
        [_, Step::Index(net), keys @ ..] => ((*net, None), keys),
        _ => return,
    };
    let entry = entries.entry(place).or_default();
    match keys {
        [Step::Key(Some(key))] => drop(entry.properties.insert(key.clone(), value)),
        // Lustre 2.12 prints the LND's under "tunables".
        [.., Step::Key(Some(group)), Step::Key(Some(key))] if group.ends_with("tunables") => {
            entry.tunables.push((key.clone(), value, origin));
        }
        _ => {}
    }
}

/// One profile for each o2ib interface.
pub(super) fn read(file: &str, text: &str, findings: &mut Vec<Finding>) -> Result<Vec<Profile>> {
    let entries = entries(file, &section(file, text)?)?;
    let mut profiles = Vec::new();
    for (&(index, _), net) in entries.iter().filter(|(place, _)| place.1.is_none()) {
        let name = net.properties.get("net type").or(net.properties.get("net"));
        let Some(network) = name.and_then(|name| o2ib_network(name)) else { continue };
        let mut interfaces: Vec<_> =
            entries.range((index, Some(0))..(index + 1, None)).map(|(_, entry)| entry).collect();
        let unlisted = Entry::default();
        if interfaces.is_empty() {
            interfaces.push(&unlisted);
        }
        for interface in interfaces {
            let property = |key| interface.properties.get(key).or(net.properties.get(key));
            let name = property("nid").unwrap_or(&network).clone();
            let tunables: Vec<_> = net.tunables.iter().chain(&interface.tunables).collect();
            ensure!(
                !tunables.is_empty() || property("status").is_none(),
                "{file} has no tunables for {name}; save \"lnetctl net show -v\", with the -v"
            );
            let mut profile =
                Profile { name, networks: vec![network.clone()], ..Profile::default() };
            for (key, value, origin) in tunables {
                assign(&mut profile, key, value, origin, findings);
            }
            profiles.push(profile);
        }
    }
    ensure!(!profiles.is_empty(), "{file} has no o2ib network under \"net:\"");
    Ok(profiles)
}

fn assign(
    profile: &mut Profile,
    key: &str,
    value: &str,
    origin: &Origin,
    findings: &mut Vec<Finding>,
) {
    let name = if key == HIGH_WATER { "peer_credits_hiw" } else { key };
    let Some(option) = options::find(name).filter(|_| TUNABLES.contains(&key)) else {
        let hint = suggestion(key, TUNABLES.into_iter());
        let message = format!("{key} is not a tunable of an o2ib network{hint}");
        return findings.push(origin.finding("misspelt", Some(key), message));
    };
    let number = match (name, value.to_lowercase().as_str()) {
        (_, "true") => "1",
        (_, "false") => "0",
        // These stand for "unset".
        ("peer_timeout" | "peer_credits" | "peer_buffer_credits" | "credits", "-1")
        | ("ntx" | "fmr_pool_size" | "fmr_flush_trigger", "0") => return,
        _ => value,
    };
    match Assignment::new(option, number, origin) {
        Some(assignment) => profile.assignments.push(assignment),
        None => {
            profile.is_refused = true;
            let message = format!("{key} is \"{value}\", not a whole number that it can hold");
            findings.push(origin.finding("invalid", Some(name), message));
        }
    }
}
