// SPDX-License-Identifier: GPL-2.0

//! Groups what the scanner sees, in bounded memory.

use std::{borrow::Cow, collections::VecDeque};

use foldhash::HashMap;

use super::{
    catalog::{Problem, COMPLETION, RUST_DRIVER},
    completion::Completion,
    format::Match,
};

pub(super) const MOST_GROUPS: usize = 1000;
/// The most peers, queue pairs and so on that a group lists.
const MOST_NAMES: usize = 16;
/// Lines this close together can be about one failure.
pub(super) const NEAR: u64 = 30;

/// Fields that say where a problem arose, and not what it is.
const NAMES: [&str; 6] = ["peer", "address", "device", "qp", "cq", "device_port"];

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub(super) file: usize,
    pub(super) line: u64,
}

impl Position {
    /// Whether this is no more than `lines` after `other`, in the same file.
    pub(super) fn is_within(self, lines: u64, other: Self) -> bool {
        self.file == other.file && self.line <= other.line + lines
    }
}

/// One report in a log. What it does not say is empty.
#[derive(Default)]
pub(super) struct Sighting<'a> {
    pub(super) position: Position,
    pub(super) time: Cow<'a, str>,
    pub(super) host: Cow<'a, str>,
    pub(super) text: Cow<'a, str>,
    pub(super) device: Cow<'a, str>,
    pub(super) peer: &'a str,
    pub(super) queue_pair: Option<u32>,
    pub(super) completion_queue: Option<u32>,
    pub(super) reporter: &'static str,
    /// The line of Lustre's source that printed it.
    pub(super) site: Option<u32>,
}

impl<'a> Sighting<'a> {
    pub(super) fn take_names(&mut self, found: &Match<'a>) {
        for &(name, value) in found.fields() {
            match name {
                "peer" | "address" => self.peer = value,
                "device" => self.device = value.into(),
                "device_port" => self.device = value.split('/').next().unwrap_or(value).into(),
                "qp" => self.queue_pair = found.hexadecimal(name),
                "qp_decimal" => self.queue_pair = found.decimal(name),
                "cq" => self.completion_queue = found.hexadecimal(name),
                _ => {}
            }
        }
    }

    /// For the first line of a device's report, which names no peer.
    pub(super) fn into_owned(self) -> Sighting<'static> {
        let own = |text: Cow<'_, str>| Cow::Owned(text.into_owned());
        Sighting {
            position: self.position,
            time: own(self.time),
            host: own(self.host),
            text: own(self.text),
            device: own(self.device),
            peer: "",
            queue_pair: self.queue_pair,
            completion_queue: self.completion_queue,
            reporter: self.reporter,
            site: self.site,
        }
    }

    pub(super) fn shares_host(&self, other: &Sighting<'_>) -> bool {
        self.host.is_empty() || other.host.is_empty() || self.host == other.host
    }
}

/// Who reports a failed work request. Each may report the same one, in this order.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Layer {
    Dump,
    DeviceDebug,
    /// The driver that posted it.
    Owner,
}

/// The first few distinct values.
#[derive(Default)]
pub(super) struct Few<T> {
    pub(super) values: Vec<T>,
    pub(super) has_more: bool,
}

impl<T> Few<T> {
    fn add<V: Copy + Into<T>>(&mut self, value: Option<V>)
    where
        T: PartialEq<V>,
    {
        let Some(value) = value.filter(|_| !self.has_more) else { return };
        if !self.values.iter().any(|known| *known == value) {
            self.has_more = self.values.len() == MOST_NAMES;
            self.values.extend((!self.has_more).then(|| value.into()));
        }
    }
}

/// Where a group's failures arose.
#[derive(Default)]
pub(super) struct Names {
    pub(super) reporters: Few<&'static str>,
    pub(super) hosts: Few<String>,
    pub(super) devices: Few<String>,
    pub(super) peers: Few<String>,
    pub(super) queue_pairs: Few<u32>,
    pub(super) completion_queues: Few<u32>,
}

impl Names {
    fn add(&mut self, sighting: &Sighting<'_>) {
        fn named(name: &str) -> Option<&str> {
            (!name.is_empty()).then_some(name)
        }
        self.reporters.add(Some(sighting.reporter));
        self.hosts.add(named(&sighting.host));
        self.devices.add(named(&sighting.device));
        self.peers.add(named(sighting.peer));
        self.queue_pairs.add(sighting.queue_pair);
        self.completion_queues.add(sighting.completion_queue);
    }

    pub(super) fn may_have_host(&self, host: &str) -> bool {
        let Few { values, has_more } = &self.hosts;
        host.is_empty() || values.is_empty() || *has_more || values.iter().any(|own| own == host)
    }
}

/// A problem, with the fields of the first line that had it.
pub(super) struct Instance {
    pub(super) problem: &'static Problem,
    pub(super) fields: Vec<(&'static str, String)>,
}

impl Instance {
    fn new(problem: &'static Problem, fields: &[(&'static str, &str)]) -> Self {
        Self { problem, fields: fields.iter().map(|&(name, value)| (name, value.into())).collect() }
    }
}

pub(super) enum Subject {
    Completion(Completion),
    Problem(Instance),
}

pub(super) struct Moment {
    pub(super) position: Position,
    pub(super) time: String,
}

/// Failures that are alike.
pub(super) struct Group {
    pub(super) subject: Subject,
    pub(super) count: u64,
    /// More of them that the log says it left out.
    pub(super) skipped: u64,
    pub(super) first: Moment,
    pub(super) last: Moment,
    pub(super) example: String,
    pub(super) names: Names,
    /// Other problems that came right after.
    pub(super) sequels: Vec<Instance>,
    /// Peers that were back later.
    pub(super) recovered: Few<String>,
}

/// A failure that a later layer may report again.
struct Recent {
    position: Position,
    group: usize,
    completion: Completion,
    layer: Layer,
}

#[derive(Default)]
pub(super) struct Tally {
    pub(super) groups: Vec<Group>,
    pub(super) omitted: u64,
    /// How far the scan has come.
    pub(super) now: Position,
    completions: HashMap<(Completion, &'static str), usize>,
    problems: HashMap<String, usize>,
    /// Saves allocating a key of `problems` for each line.
    key: String,
    recent: VecDeque<Recent>,
    /// For each kind, its last group and when that grew.
    latest: Vec<(&'static str, usize, Position)>,
    /// The last group that grew, and when.
    previous: Option<(usize, Position)>,
    /// The groups that lines of Lustre's source last added to.
    sites: VecDeque<(u32, usize)>,
    repeat: Option<(Position, u64)>,
}

impl Tally {
    pub(super) fn completion(
        &mut self,
        sighting: &Sighting<'_>,
        failure: Completion,
        layer: Layer,
    ) {
        let now = self.now;
        while self.recent.len() > NEAR as usize
            || self.recent.front().is_some_and(|recent| !now.is_within(NEAR, recent.position))
        {
            self.recent.pop_front();
        }
        let is_same = |recent: &&mut Recent| {
            recent.layer < layer
                && recent.completion.agrees_with(&failure)
                && self.groups[recent.group].names.may_have_host(&sighting.host)
        };
        if let Some(recent) = self.recent.iter_mut().find(is_same) {
            recent.layer = layer;
            let group = recent.group;
            return self.echo(group, sighting);
        }

        let key = (failure, sighting.reporter);
        let known = self.completions.get(&key).copied();
        let Some(group) = known.or_else(|| self.start(Subject::Completion(failure), sighting))
        else {
            return;
        };
        if known.is_none() {
            self.completions.insert(key, group);
        }
        self.count(group, sighting, (!failure.is_flush()).then_some(COMPLETION));
        if layer != Layer::Owner {
            self.recent.push_back(Recent { position: now, group, completion: failure, layer });
        }
    }

    pub(super) fn problem(
        &mut self,
        sighting: &Sighting<'_>,
        problem: &'static Problem,
        fields: &[(&'static str, &str)],
    ) {
        if let Some(group) = self.prequel(sighting, problem) {
            let sequels = &mut self.groups[group].sequels;
            if sequels.iter().all(|sequel| sequel.problem.says != problem.says) {
                sequels.push(Instance::new(problem, fields));
            }
            return self.echo(group, sighting);
        }
        if problem.cause.is_empty() {
            return;
        }

        self.key.clear();
        self.key.push_str(problem.says);
        let defining =
            fields.iter().filter(|(name, _)| !name.starts_with('_') && !NAMES.contains(name));
        defining.for_each(|(_, value)| self.key.extend(["\n", value]));
        let known = self.problems.get(&self.key).copied();
        let start = |tally: &mut Self| {
            let group = tally.start(Subject::Problem(Instance::new(problem, fields)), sighting)?;
            tally.problems.insert(tally.key.clone(), group);
            Some(group)
        };
        if let Some(group) = known.or_else(|| start(self)) {
            self.count(group, sighting, Some(problem.kind));
        }
    }

    /// The group of which `problem` is a result.
    fn prequel(&self, sighting: &Sighting<'_>, problem: &Problem) -> Option<usize> {
        let fits = |&&(kind, group, position): &&(&str, usize, Position)| {
            let Group { subject, names, .. } = &self.groups[group];
            problem.follows.contains(&kind)
                && self.now.is_within(NEAR, position)
                && names.may_have_host(&sighting.host)
                && !matches!(subject, Subject::Problem(own) if own.problem.says == problem.says)
        };
        self.latest.iter().filter(fits).max_by_key(|latest| latest.2).map(|latest| latest.1)
    }

    fn start(&mut self, subject: Subject, sighting: &Sighting<'_>) -> Option<usize> {
        if self.groups.len() == MOST_GROUPS {
            self.omitted += 1;
            return None;
        }
        let moment = || Moment { position: sighting.position, time: sighting.time.to_string() };
        self.groups.push(Group {
            subject,
            count: 0,
            skipped: 0,
            first: moment(),
            last: moment(),
            example: sighting.text.trim_end().into(),
            names: Names::default(),
            sequels: Vec::new(),
            recovered: Few::default(),
        });
        Some(self.groups.len() - 1)
    }

    fn count(&mut self, index: usize, sighting: &Sighting<'_>, kind: Option<&'static str>) {
        let group = &mut self.groups[index];
        let repeat = self.repeat.take().filter(|(position, _)| self.now.is_within(0, *position));
        group.count += repeat.map_or(1, |(_, count)| count);
        group.names.add(sighting);
        // Simultaneous dumps end in any order.
        let is_first = sighting.position < group.first.position;
        if is_first || sighting.position > group.last.position {
            let moment = if is_first { &mut group.first } else { &mut group.last };
            moment.position = sighting.position;
            sighting.time.as_ref().clone_into(&mut moment.time);
        }

        self.previous = Some((index, sighting.position));
        if let Some(kind) = kind {
            self.latest.retain(|latest| latest.0 != kind);
            self.latest.push((kind, index, self.now));
        }
        if let Some(site) = sighting.site {
            self.sites.retain(|known| known.0 != site);
            self.sites.truncate(MOST_NAMES);
            self.sites.push_front((site, index));
        }
    }

    /// A line that adds to what is known of a failure that has been counted.
    fn echo(&mut self, group: usize, sighting: &Sighting<'_>) {
        self.groups[group].names.add(sighting);
        self.sites.retain(|known| Some(known.0) != sighting.site);
    }

    pub(super) fn skipped(&mut self, site: Option<u32>, count: u64) {
        if let Some(&(_, group)) = self.sites.iter().find(|known| Some(known.0) == site) {
            self.groups[group].skipped += count;
        }
    }

    pub(super) fn repeats_next(&mut self, count: u64) {
        self.repeat = Some((self.now, count.max(1)));
    }

    pub(super) fn repeated_last(&mut self, count: u64) {
        if let Some((group, _)) = self.previous.filter(|(_, at)| self.now.is_within(1, *at)) {
            self.groups[group].count += count;
        }
    }

    pub(super) fn recovered(&mut self, sighting: &Sighting<'_>) {
        let lost_it = |group: &&mut Group| {
            group.names.reporters.values.contains(&RUST_DRIVER)
                && group.names.peers.values.iter().any(|peer| peer == sighting.peer)
        };
        if let Some(group) = self.groups.iter_mut().filter(lost_it).max_by_key(|g| g.last.position)
        {
            group.recovered.add(Some(sighting.peer));
        }
    }
}
