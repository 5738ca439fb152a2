// SPDX-License-Identifier: GPL-2.0

//! The live state in Prometheus's text format. No label names a peer or a connection.
//!
//! The `prometheus` crate's licence does not go with the GPL 2, and `prometheus-client` writes
//! only OpenMetrics, which node_exporter does not read.

use std::{
    collections::BTreeMap, fs, io::Write, os::unix::fs::PermissionsExt, path::Path, process,
};

use anyhow::{ensure, Context, Result};
use proto::WcStatus;

use super::{symptoms, Record, State};
use crate::output::{self, printable};

/// Seconds for which a peer's error counts as recent.
const RECENT: i64 = 300;
const PEER_STATES: [&str; 4] = ["connected", "connecting", "lost", "idle"];
const CONNECTION_STATES: [&str; 3] = ["connecting", "established", "closing"];
const WAITS: [&str; 7] =
    ["credit", "resources", "completion", "PUT_ACK", "PUT_DONE", "GET_DONE", "finalize"];
/// Besides the statuses of completions.
const CAUSES: &str = "disconnected restarted device-gone local unreachable unanswered no-listener \
    stale-qp declined rejected protocol undeliverable timeout";

/// A key in debugfs, its metric, and the help. A name that ends in `_total` is a counter.
type Row = [&'static str; 3];

#[rustfmt::skip]
const COUNTERS: [Row; 16] = [
    ["regions", "regions", "Memory regions that exist."],
    ["regions_open", "regions_open", "Memory regions through which a peer may write to LNet's pages."],
    ["registrations", "registrations_total", "Memory registrations."],
    ["invalidations", "invalidations_total", "Regions that this node invalidated."],
    ["remote_invalidations", "remote_invalidations_total", "Regions that a peer's message invalidated."],
    ["key_wraps", "key_wraps_total", "Registrations that took a key's low byte from 255 to 0."],
    ["regions_destroyed", "regions_destroyed_total", "Memory regions destroyed."],
    ["cache_hits", "fmr_cache_hits_total", "Registrations that the FMR pool's cache saved."],
    ["flushes", "fmr_flushes_total", "Flushes of the FMR pool."],
    ["bounces", "bounces_total", "Sinks that were received into a bounce buffer."],
    ["landing_areas", "landing_areas", "Landing areas that a peer may write to."],
    ["landings", "landings_total", "Sinks that were filled from a landing area."],
    ["failed_requests", "failed_requests_total", "Work requests that failed, without those flushed."],
    ["flushed_requests", "flushed_requests_total", "Work requests flushed, as by any close."],
    ["refused_connections", "refused_connections_total", "Connection requests refused, for a negotiation too."],
    ["dropped", "dropped_total", "Messages and buffers that were never finished. Anything but 0 is a bug."],
];

#[rustfmt::skip]
const LNET: [Row; 9] = [
    ["send_count", "lnet_sent_messages_total", "Messages that LNet sent, on all networks."],
    ["recv_count", "lnet_received_messages_total", "Messages that LNet received, on all networks."],
    ["route_count", "lnet_routed_messages_total", "Messages that LNet forwarded, on all networks."],
    ["drop_count", "lnet_dropped_messages_total", "Messages that LNet dropped, on all networks."],
    ["send_length", "lnet_sent_bytes_total", "Bytes that LNet sent, on all networks."],
    ["recv_length", "lnet_received_bytes_total", "Bytes that LNet received, on all networks."],
    ["route_length", "lnet_routed_bytes_total", "Bytes that LNet forwarded, on all networks."],
    ["drop_length", "lnet_dropped_bytes_total", "Bytes that LNet dropped, on all networks."],
    ["errors", "lnet_errors_total", "LNet's count of errors, on all networks."],
];

#[rustfmt::skip]
const POOLS: [Row; 6] = [
    ["idle_regions", "pool_idle_regions", "Idle memory regions in the pool."],
    ["idle_tables", "pool_idle_tables", "Idle scatterlists in the pool."],
    ["idle_bounces", "pool_idle_bounces", "Idle bounce buffers in the pool."],
    ["dirty_regions", "pool_dirty_regions", "Regions that the FMR pool keeps registered."],
    ["exhausted", "pool_exhausted_total", "Times that the pool was found empty."],
    ["failing", "pool_failing", "1 if the pool's last attempt to grow failed."],
];

/// Each metric's help, and its values by their labels.
#[derive(Default)]
struct Metrics(BTreeMap<&'static str, (&'static str, BTreeMap<String, i64>)>);

impl Metrics {
    /// The value of one series, which starts at 0.
    fn series(
        &mut self,
        (name, help): (&'static str, &'static str),
        labels: &[(&str, &str)],
    ) -> &mut i64 {
        let label = |(name, value): &(&str, &str)| {
            format!("{name}=\"{}\"", printable(value).replace('\\', "\\\\").replace('"', "\\\""))
        };
        let labels = labels.iter().map(label).collect::<Vec<_>>().join(",");
        self.0.entry(name).or_insert((help, BTreeMap::new())).1.entry(labels).or_default()
    }

    fn add(&mut self, metric: (&'static str, &'static str), labels: &[(&str, &str)], value: i64) {
        let series = self.series(metric, labels);
        *series = series.saturating_add(value);
    }

    fn add_rows(&mut self, rows: &[Row], record: &Record, labels: &[(&str, &str)]) {
        for [key, name, help] in rows {
            if let Some(value) = record.number(key) {
                self.add((name, help), labels, value);
            }
        }
    }

    fn text(&self) -> String {
        let mut text = String::new();
        for (name, (help, series)) in &self.0 {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            text += &format!("# HELP o2ib_{name} {help}\n# TYPE o2ib_{name} {kind}\n");
            for (labels, value) in series {
                text += &match labels.as_str() {
                    "" => format!("o2ib_{name} {value}\n"),
                    _ => format!("o2ib_{name}{{{labels}}} {value}\n"),
                };
            }
        }
        text
    }
}

/// The records of each local NID, with an empty list for an interface that has none.
fn by_local<'a>(state: &'a State, records: &'a [Record]) -> BTreeMap<&'a str, Vec<&'a Record>> {
    let local = |record: &'a Record| record.get("local").unwrap_or_default();
    let mut groups: BTreeMap<_, _> = state.interfaces.iter().map(|i| (local(i), vec![])).collect();
    records.iter().for_each(|record| groups.entry(local(record)).or_default().push(record));
    groups
}

/// The records that have each value of `key`. Values that are not `known` are "other".
fn by_value<'a>(
    records: &[&'a Record],
    key: &str,
    known: &[&'static str],
) -> BTreeMap<&'static str, Vec<&'a Record>> {
    let mut groups: BTreeMap<_, _> = known.iter().map(|value| (*value, vec![])).collect();
    for record in records {
        let Some(value) = record.get(key) else { continue };
        let value = known.iter().find(|known| **known == value).unwrap_or(&"other");
        groups.entry(value).or_default().push(*record);
    }
    groups
}

fn numbers<'a>(records: &'a [&Record], key: &'a str) -> impl Iterator<Item = i64> + 'a {
    records.iter().filter_map(move |record| record.number(key))
}

fn sum(records: &[&Record], key: &str) -> i64 {
    numbers(records, key).fold(0, i64::saturating_add)
}

fn add_peers(metrics: &mut Metrics, local: &str, peers: &[&Record]) {
    let local = ("local", local);
    for (state, peers) in by_value(peers, "state", &PEER_STATES) {
        let metric = ("peers", "Peers in each state.");
        metrics.add(metric, &[local, ("state", state)], peers.len() as i64);
    }
    let metric = ("unconnected_messages", "Messages that wait for a connection.");
    metrics.add(metric, &[local], sum(peers, "waiting"));
    let statuses = (1..=WcStatus::GENERAL_ERR.0).map(|status| WcStatus(status).name());
    let causes: Vec<_> = CAUSES.split(' ').chain(statuses).collect();
    for (cause, peers) in by_value(peers, "last_error", &causes) {
        if peers.is_empty() {
            continue;
        }
        let labels = [local, ("cause", cause)];
        let metric = ("peer_errors", "Peers whose last error had this cause.");
        metrics.add(metric, &labels, peers.len() as i64);
        let recent = numbers(&peers, "last_error_age").filter(|age| *age < RECENT).count();
        let metric = ("peer_recent_errors", "The same, for errors of the last 5 minutes.");
        metrics.add(metric, &labels, recent as i64);
    }
}

fn add_connections(metrics: &mut Metrics, local: &str, connections: &[&Record]) {
    let local = ("local", local);
    for (state, connections) in by_value(connections, "state", &CONNECTION_STATES) {
        let metric = ("connections", "Connections in each state.");
        metrics.add(metric, &[local, ("state", state)], connections.len() as i64);
    }
    let metric = ("transfers", "Messages that are queued or under way.");
    metrics.add(metric, &[local], sum(connections, "transfers"));
    let metric = ("connections_without_credits", "Connections that have no credit to send with.");
    let spent = numbers(connections, "credits").filter(|credits| *credits == 0).count();
    metrics.add(metric, &[local], spent as i64);
    for (reason, connections) in by_value(connections, "waiting_for", &WAITS) {
        let labels = [local, ("reason", reason)];
        let metric = ("waiting_connections", "Connections whose oldest message waits for this.");
        metrics.add(metric, &labels, connections.len() as i64);
        let metric = ("longest_wait_seconds", "The longest that one of those has waited.");
        metrics.add(metric, &labels, numbers(&connections, "waited").max().unwrap_or(0));
    }
}

fn add_state(metrics: &mut Metrics, state: &State) {
    let has = |file| !state.missing.contains(&file);
    metrics.add_rows(&COUNTERS, &state.counters, &[]);
    metrics.add_rows(&LNET, &state.lnet, &[]);
    for interface in &state.interfaces {
        let labels = ["local", "device"].map(|key| (key, interface.get(key).unwrap_or_default()));
        let metric = ("link_up", "1 if the interface's link is up.");
        *metrics.series(metric, &labels) = interface.is("link", "up").into();
    }
    for (local, peers) in by_local(state, &state.peers).iter().filter(|_| has("peers")) {
        add_peers(metrics, local, peers);
    }
    for (local, all) in by_local(state, &state.connections).iter().filter(|_| has("connections")) {
        add_connections(metrics, local, all);
    }
    for pool in &state.pools {
        let keys = ["address", "device", "partition"];
        metrics.add_rows(&POOLS, pool, &keys.map(|key| (key, pool.get(key).unwrap_or_default())));
    }
    let metric = ("findings", "Findings of o2ib-doctor status, by kind.");
    for kind in symptoms::KINDS {
        let count = state.findings.iter().filter(|finding| finding.kind == kind).count();
        metrics.add(metric, &[("kind", kind)], count as i64);
    }
}

/// Without a state, there is only `o2ib_up 0`.
pub(super) fn write(state: Option<&State>, file: Option<&Path>) -> Result<()> {
    let mut metrics = Metrics::default();
    metrics.add(("up", "1 if the driver's state could be read."), &[], state.is_some().into());
    state.iter().for_each(|state| add_state(&mut metrics, state));
    let text = metrics.text();
    match file {
        Some(file) => {
            replace(file, &text).with_context(|| format!("cannot write {}", file.display()))
        }
        None => output::write(text.as_bytes()).map(drop),
    }
}

/// A reader sees the old file or the new one, never a part.
fn replace(file: &Path, text: &str) -> Result<()> {
    ensure!(!file.exists() || file.is_file(), "it is not a regular file");
    // The collector reads only *.prom.
    let draft = file.with_extension(format!("{}.tmp", process::id()));
    let mut out = fs::File::create_new(&draft)?;
    // node_exporter does not run as root.
    let written = (out.set_permissions(fs::Permissions::from_mode(0o644)))
        .and_then(|()| out.write_all(text.as_bytes()))
        .and_then(|()| fs::rename(&draft, file));
    if written.is_err() {
        fs::remove_file(&draft)?;
    }
    Ok(written?)
}
