// SPDX-License-Identifier: GPL-2.0

//! `o2ib-doctor check`: the options in effect on a node, and what two nodes negotiate.

mod interface;
mod lnetctl;
mod modprobe;
mod negotiation;
mod options;
mod profile;
mod release;
mod text;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{ensure, Context, Result};
use serde::Serialize;

use crate::input;
use interface::Interface;
use negotiation::Connection;
use profile::Finding;
pub(crate) use release::Release;

/// Two nodes' interfaces are tried in pairs.
const MOST_INTERFACES: usize = 64;

#[derive(Serialize)]
struct Node {
    file: String,
    release: String,
    interfaces: Vec<Interface>,
    findings: Vec<Finding>,
}

#[derive(Serialize)]
pub(crate) struct Verdict {
    nodes: Vec<Node>,
    connections: Vec<Connection>,
    /// Why two nodes have no connection to try.
    problem: Option<String>,
}

pub(crate) fn run(files: &[PathBuf], releases: &[Release]) -> Result<Verdict> {
    ensure!(releases.len() <= files.len(), "--release names more nodes than there are files");
    ensure!(files != ["-", "-"].map(PathBuf::from), "only one node can come from standard input");
    let nodes =
        files.iter().zip(releases.iter().cycle()).map(|(file, release)| read_node(file, release));
    let nodes = nodes.collect::<Result<Vec<_>>>()?;
    let [first, second] = nodes.as_slice() else {
        return Ok(Verdict { nodes, connections: Vec::new(), problem: None });
    };
    let connections = connect(&first.interfaces, &second.interfaces);
    let problem = connections.is_empty().then(|| {
        let (a, b) = (networks(first), networks(second));
        format!("node 1 is on {a} and node 2 on {b}, so they can talk only through a router")
    });
    Ok(Verdict { nodes, connections, problem })
}

/// The name and text of a file, or of each file that modprobe would read in a folder.
fn read_files(path: &Path) -> Result<Vec<(String, String)>> {
    let mut paths = vec![path.to_owned()];
    if path.is_dir() {
        let entries =
            fs::read_dir(path).and_then(|entries| entries.map(|e| Ok(e?.path())).collect());
        paths = entries.with_context(|| format!("cannot read {}", path.display()))?;
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "conf"));
        paths.sort();
        ensure!(!paths.is_empty(), "{} has no .conf file", path.display());
    }
    paths.iter().map(|path| Ok((input::name(path), input::read(path)?))).collect()
}

fn read_node(path: &Path, release: &Release) -> Result<Node> {
    let (file, mut findings) = (input::name(path), Vec::new());
    let profiles = match read_files(path)?.as_slice() {
        [(name, text)] if lnetctl::is_its_output(text) => lnetctl::read(name, text, &mut findings)?,
        [(name, text)] if text.trim().is_empty() && !path.is_dir() => {
            anyhow::bail!("{name} is empty")
        }
        files => modprobe::read(files, &mut findings)?,
    };
    ensure!(profiles.len() <= MOST_INTERFACES, "{file} has more than {MOST_INTERFACES} interfaces");
    let interfaces = profiles.iter().map(|p| Interface::new(p, release, &mut findings)).collect();
    // Profiles share lines, and so their findings.
    findings.sort();
    findings.dedup();
    Ok(Node { file, release: release.to_string(), interfaces, findings })
}

fn networks(node: &Node) -> String {
    let mut names: Vec<_> = node.interfaces.iter().flat_map(|i| i.networks.clone()).collect();
    names.sort();
    names.dedup();
    names.join(", ")
}

/// Both directions of each pair of interfaces that can meet.
fn connect(first: &[Interface], second: &[Interface]) -> Vec<Connection> {
    // An alias stands for a kind of fabric, which both ends are on.
    let both_have_aliases = [first, second].iter().all(|node| node.iter().any(|i| i.is_alias));
    let can_meet = |a: &Interface, b: &Interface| {
        let is_unknown = a.networks.is_empty() || b.networks.is_empty();
        (is_unknown || a.networks.iter().any(|network| b.networks.contains(network)))
            && (!both_have_aliases || a.is_alias == b.is_alias)
    };
    let pairs = first.iter().flat_map(|a| second.iter().map(move |b| (a, b)));
    pairs
        .filter(|(a, b)| can_meet(a, b))
        .flat_map(|(a, b)| [negotiation::dial((1, a), (2, b)), negotiation::dial((2, b), (1, a))])
        .collect()
}
