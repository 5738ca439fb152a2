// SPDX-License-Identifier: GPL-2.0

//! `o2ib-doctor status`: the driver's live state, from debugfs.

mod symptoms;
mod text;

use std::{
    collections::BTreeMap,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{bail, ensure, Context, Result};
use serde::Serialize;
use serde_json::Value;

use crate::input;
use symptoms::Finding;

const DEBUGFS: &str = "/sys/kernel/debug";
const MODULES: [&str; 2] = ["ko2iblnd", "o2ib_loadgen"];
const FILES: [&str; 5] = ["interfaces", "peers", "connections", "pools", "counters"];

/// The values of one line. Any key may be missing.
#[derive(Default, Serialize)]
struct Record(BTreeMap<String, Value>);

impl Record {
    fn insert(&mut self, key: &str, value: &str) {
        self.0.insert(key.into(), value.parse::<i64>().map_or_else(|_| value.into(), Value::from));
    }

    fn text(&self, key: &str) -> Option<String> {
        self.0.get(key).map(|value| value.as_str().map_or_else(|| value.to_string(), Into::into))
    }

    fn is(&self, key: &str, text: &str) -> bool {
        self.0.get(key).is_some_and(|value| value == text)
    }

    fn number(&self, key: &str) -> Option<i64> {
        self.0.get(key)?.as_i64()
    }
}

#[derive(Default, Serialize)]
pub(crate) struct State {
    folder: String,
    interfaces: Vec<Record>,
    peers: Vec<Record>,
    connections: Vec<Record>,
    pools: Vec<Record>,
    counters: Record,
    /// Files that this module does not have.
    missing: Vec<&'static str>,
    findings: Vec<Finding>,
}

pub(crate) fn run(folder: Option<PathBuf>) -> Result<State> {
    let folder = folder.map_or_else(find_folder, Ok)?;
    let mut state = State { folder: folder.display().to_string(), ..State::default() };
    folder.read_dir().with_context(|| format!("cannot read {}", state.folder))?;
    for name in FILES {
        let path = folder.join(name);
        if !path.exists() {
            state.missing.push(name);
            continue;
        }
        let text = input::read(&path)?;
        match name {
            "interfaces" => state.interfaces = records(&path, &text)?,
            "peers" => state.peers = records(&path, &text)?,
            "connections" => state.connections = records(&path, &text)?,
            "pools" => state.pools = records(&path, &text)?,
            _ => state.counters = counters(&path, &text)?,
        }
    }
    ensure!(
        state.missing.len() < FILES.len(),
        "{} has none of the driver's files: {}",
        state.folder,
        FILES.join(", ")
    );
    state.findings = symptoms::find(&state);
    Ok(state)
}

fn find_folder() -> Result<PathBuf> {
    for folder in MODULES.map(|module| Path::new(DEBUGFS).join(module)) {
        match folder.metadata() {
            Ok(_) => return Ok(folder),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                bail!("cannot read {DEBUGFS}: only root may; run this with sudo");
            }
            Err(_) => {}
        }
    }
    let is_mounted =
        Path::new(DEBUGFS).read_dir().is_ok_and(|mut entries| entries.next().is_some());
    let is_loaded = MODULES.iter().any(|module| Path::new("/sys/module").join(module).exists());
    let why = match (is_loaded, is_mounted) {
        (false, _) => "the module is not loaded",
        (true, false) => "debugfs is not mounted; run: mount -t debugfs none /sys/kernel/debug",
        (true, true) => {
            "the C driver is loaded, which has no such state; explain and check work with it"
        }
    };
    bail!("there is no {DEBUGFS}/{}: {why}", MODULES[0])
}

/// The lines that have text, with their numbers.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty())
}

fn records(path: &Path, text: &str) -> Result<Vec<Record>> {
    let record = |(number, line): (usize, &str)| {
        line.split_whitespace().try_fold(Record::default(), |mut record, word| {
            let (key, value) = word.split_once('=').with_context(|| {
                format!("{}, line {number}: a word is not key=value", path.display())
            })?;
            record.insert(key, value);
            Ok(record)
        })
    };
    lines(text).map(record).collect()
}

fn counters(path: &Path, text: &str) -> Result<Record> {
    let mut counters = Record::default();
    for (number, line) in lines(text) {
        let [name, value] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            bail!("{}, line {number}: this is not a name and a value", path.display());
        };
        counters.insert(name, value);
    }
    Ok(counters)
}
