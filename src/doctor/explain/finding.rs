// SPDX-License-Identifier: GPL-2.0

//! Turns groups into findings: what the log says, what is inferred from it, and what to check.

use proto::{Errno, WcStatus};
use serde::Serialize;

use super::{
    catalog::{COMPLETION, C_DRIVER, MLX4_ETHERNET, MLX5, MLX5_ETHERNET, NETERROR, NVME_TARGET},
    completion::{
        is_remote, syndrome_status, Completion, Side, FAST_REGISTRATION, INVALIDATION, REGISTRATION,
    },
    tally::{Group, Instance, Moment, Names, Subject, NEAR},
};

const CUT_SHORT: &str = "cut-short";
const PAGE_SIZE: u64 = 4096;
/// How many lines after its cause a flush may be logged.
const FLUSH_DELAY: u64 = 200;
/// Kinds of finding that leave a queue pair in error.
const FATAL_KINDS: [&str; 9] = [
    COMPLETION,
    CUT_SHORT,
    "cq-error",
    "qp-error",
    "timeout",
    "send-timeout",
    "link",
    "protocol",
    "connection",
];
/// The one vendor code of mlx5 that its maker has explained in public.
const REGISTRATION_FAULT: u32 = 0x78;

#[derive(Serialize)]
pub(super) struct Place {
    pub(super) file: String,
    pub(super) line: u64,
    pub(super) time: Option<String>,
}

#[derive(Default, Serialize)]
pub(super) struct Decoded {
    pub(super) side: Option<Side>,
    pub(super) operation: Option<&'static str>,
    pub(super) status: Option<&'static str>,
    pub(super) status_number: Option<u32>,
    pub(super) vendor_code: Option<u32>,
    pub(super) hardware_syndrome: Option<u32>,
    pub(super) hardware_syndrome_type: Option<u32>,
}

#[derive(Default, Serialize)]
pub(super) struct Reading {
    pub(super) summary: String,
    /// More of what the log says.
    pub(super) observed: Vec<String>,
    pub(super) inferred: Vec<String>,
    pub(super) check: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct Finding {
    pub(super) number: usize,
    kind: &'static str,
    #[serde(flatten)]
    pub(super) reading: Reading,
    /// The number of the finding that probably caused this one.
    result_of: Option<usize>,
    pub(super) count: u64,
    pub(super) skipped: u64,
    pub(super) first: Place,
    pub(super) last: Place,
    #[serde(flatten)]
    pub(super) decoded: Decoded,
    pub(super) queue_pairs: Vec<u32>,
    pub(super) completion_queues: Vec<u32>,
    pub(super) peers: Vec<String>,
    pub(super) devices: Vec<String>,
    pub(super) hosts: Vec<String>,
    /// Which of those lists are only the start of a longer one.
    pub(super) partial_lists: Vec<&'static str>,
    pub(super) reported_by: Vec<&'static str>,
    pub(super) example: String,
}

/// The findings in the log's order, except that flushes come last.
pub(super) fn all(mut groups: Vec<Group>, files: &[String]) -> Vec<Finding> {
    groups.sort_by_key(|group| (is_flush(group), group.first.position));
    let causes: Vec<_> = groups.iter().map(|group| cause_of(group, &groups)).collect();
    (1..)
        .zip(groups)
        .zip(causes)
        .map(|((at, group), cause)| finding(at, group, cause, files))
        .collect()
}

fn is_flush(group: &Group) -> bool {
    matches!(&group.subject, Subject::Completion(failure) if failure.is_flush())
}

fn kind(group: &Group) -> &'static str {
    match &group.subject {
        Subject::Completion(failure) if failure.asynchronous => "qp-error",
        Subject::Completion(failure) if failure.status.is_none() => CUT_SHORT,
        Subject::Completion(_) => COMPLETION,
        Subject::Problem(instance) => instance.problem.kind,
    }
}

/// The number of the finding that explains this one.
fn cause_of(effect: &Group, groups: &[Group]) -> Option<usize> {
    let (kinds, delay): (&[&str], _) = match &effect.subject {
        Subject::Completion(failure) if failure.is_flush() => (&FATAL_KINDS, FLUSH_DELAY),
        Subject::Completion(failure) if failure.asynchronous => (&["cq-error"], NEAR),
        _ => return None,
    };
    let start = effect.first.position;
    let host = effect.names.hosts.values.first().map_or("", String::as_str);
    let explains = |cause: &Group| {
        !is_flush(cause)
            && kinds.contains(&kind(cause))
            // The two halves of a queue pair report in either order.
            && (cause.first.position < start || cause.first.position.is_within(NEAR, start))
            && (start < cause.last.position || start.is_within(delay, cause.last.position))
            && cause.names.may_have_host(host)
    };
    groups.iter().position(explains).map(|index| index + 1)
}

fn finding(number: usize, group: Group, result_of: Option<usize>, files: &[String]) -> Finding {
    let kind = kind(&group);
    let Group { subject, count, skipped, first, last, example, names, sequels, recovered } = group;
    let (mut reading, decoded) = match &subject {
        Subject::Completion(failure) => {
            (read_completion(failure, &names, result_of), decode(failure))
        }
        Subject::Problem(instance) => (read_problem(instance, &names), Decoded::default()),
    };
    reading.observed.extend(sequels.iter().map(|s| format!("then {}", fill(s.problem.says, s))));
    if !sequels.is_empty() {
        reading.inferred.push("what came next is a result of it, not a second fault".into());
    }
    if !recovered.values.is_empty() {
        reading.observed.push(format!("back later: {}", recovered.values.join(", ")));
    }

    let place = |Moment { position, time }| Place {
        file: files[position.file].clone(),
        line: position.line,
        time: Some(time).filter(|time| !time.is_empty()),
    };
    let partial = [
        ("queue_pairs", names.queue_pairs.has_more),
        ("completion_queues", names.completion_queues.has_more),
        ("peers", names.peers.has_more),
        ("devices", names.devices.has_more),
        ("hosts", names.hosts.has_more),
    ];
    Finding {
        number,
        kind,
        reading,
        result_of,
        count,
        skipped,
        first: place(first),
        last: place(last),
        decoded,
        queue_pairs: names.queue_pairs.values,
        completion_queues: names.completion_queues.values,
        peers: names.peers.values,
        devices: names.devices.values,
        hosts: names.hosts.values,
        partial_lists: partial.iter().filter(|list| list.1).map(|list| list.0).collect(),
        reported_by: names.reporters.values,
        example,
    }
}

/// `text` with the values of the fields that it names.
fn fill(text: &str, instance: &Instance) -> String {
    let mut text = text.to_owned();
    for (name, value) in &instance.fields {
        let shown = match (*name, value.parse()) {
            ("errno", Ok(number)) => errno(number),
            _ => value.clone(),
        };
        text = text.replace(&format!("{{{name}}}"), &shown);
        if let Ok(bytes) = value.parse::<u64>() {
            text = text.replace(&format!("{{{name}_pages}}"), &(bytes / PAGE_SIZE).to_string());
        }
    }
    text
}

fn errno(number: i32) -> String {
    let errno = Errno::new(number);
    match errno.to_string() {
        name if errno.get() == number && name.starts_with('E') => format!("{number} ({name})"),
        _ => number.to_string(),
    }
}

fn read_problem(instance: &Instance, names: &Names) -> Reading {
    let problem = instance.problem;
    let advice = instance.fields.iter().find(|(name, text)| *name == "advice" && !text.is_empty());
    let mut check: Vec<_> = advice.map(|(_, text)| text.clone()).into_iter().collect();
    check.push(fill(problem.check, instance));
    if names.reporters.values.contains(&C_DRIVER) && problem.kind.ends_with("timeout") {
        check.push(format!("the C driver logs why a connection failed only after `{NETERROR}`"));
    }
    Reading {
        summary: fill(problem.says, instance),
        observed: Vec::new(),
        inferred: vec![fill(problem.cause, instance)],
        check,
    }
}

fn decode(failure: &Completion) -> Decoded {
    Decoded {
        side: failure.side,
        operation: failure.operation,
        status: failure.status.map(WcStatus::name),
        status_number: failure.status.map(|status| status.0),
        vendor_code: failure.vendor,
        hardware_syndrome: failure.hardware,
        hardware_syndrome_type: failure.hardware_type,
    }
}

fn read_completion(failure: &Completion, names: &Names, result_of: Option<usize>) -> Reading {
    let mut reading = Reading { summary: summary(failure), ..Reading::default() };
    let Reading { observed, inferred, check, .. } = &mut reading;
    let reporters = names.reporters.values.as_slice();

    if failure.cut_short {
        observed.push("the report is cut short: its last part is missing".into());
        check.push("collect the lines that follow it, with `dmesg` or `journalctl -k`".into());
    }
    if let Some(syndrome) = failure.syndrome.filter(|code| syndrome_status(*code).is_none()) {
        observed.push(format!("syndrome {syndrome:#04x} has no status of its own"));
    }
    if failure.asynchronous {
        observed.push(match failure.syndrome {
            Some(syndrome) => format!(
                "the kernel prints the words of the status that has the syndrome's number, \
                 {syndrome:#04x}; the status here is the syndrome's own"
            ),
            None => "the status is unknown: the kernel had no words for the syndrome".into(),
        });
    }
    inferred.extend(result_of.map(|number| format!("it is a result of finding {number}")));

    match (failure.status, result_of) {
        (_, Some(number)) => check.push(format!("see finding {number}")),
        (None, _) if failure.asynchronous => {
            check.push("collect the peer's kernel log for the same time".into());
        }
        (None, _) => {}
        (Some(status), _) => {
            let (cause, next) = status.advice();
            inferred.push(cause.into());
            check.push(next.into());
        }
    }
    if failure.is_flush() && result_of.is_none() {
        inferred.push("a flush is never the cause: that is earlier, or on the peer".into());
    }
    let is_region =
        matches!(failure.operation, Some(REGISTRATION | FAST_REGISTRATION | INVALIDATION));
    if is_region && failure.status == Some(WcStatus::GENERAL_ERR) {
        inferred.push("on bnxt_re, that is how the device refuses a region".into());
    }
    inferred.extend(read_vendor_code(failure, reporters));
    if is_reconnect_loop(&names.queue_pairs.values) {
        inferred
            .push("consecutive queue pairs fail alike, which points to a reconnect loop".into());
    }
    if reporters.contains(&MLX5_ETHERNET) || reporters.contains(&MLX4_ETHERNET) {
        observed.push("the queue belongs to the Ethernet driver, not to an RDMA connection".into());
    } else if result_of.is_none() {
        check.extend(what_to_collect(failure, reporters));
    }
    reading
}

fn summary(failure: &Completion) -> String {
    let subject = match (failure.asynchronous, failure.operation) {
        (true, _) => "a queue pair",
        (false, operation) => operation.unwrap_or("a work request"),
    };
    match failure.status {
        Some(status) => format!("{subject} failed with {} ({})", status.name(), status.0),
        None if failure.asynchronous => "a queue pair failed".into(),
        None => "an error completion was logged, but its report is cut short".into(),
    }
}

fn read_vendor_code(failure: &Completion, reporters: &[&str]) -> Option<String> {
    let vendor = failure.vendor.filter(|vendor| *vendor != 0 && !failure.is_flush())?;
    Some(match (reporters.contains(&MLX5) && vendor == REGISTRATION_FAULT, failure.hardware) {
        (true, Some(0x08)) => "the region was registered while it was still valid: that is the \
            vendor's reading of code 0x78 with hardware syndrome 0x08"
            .into(),
        (true, Some(0x0f)) => "vendor code 0x78 is a fast-registration fault. Hardware syndrome \
            0x0f has no published meaning; one case was traced to gap-capable regions"
            .into(),
        (true, _) => "vendor code 0x78 is a fast-registration fault".into(),
        (false, _) => format!("vendor code {vendor:#x} adds nothing: only the vendor can read it"),
    })
}

fn is_reconnect_loop(queue_pairs: &[u32]) -> bool {
    queue_pairs.len() >= 3
        && queue_pairs.windows(2).all(|pair| pair[0].checked_add(1) == Some(pair[1]))
}

/// What else is needed where the cause, or the owner of the queue pair, is not in this log.
fn what_to_collect(failure: &Completion, reporters: &[&str]) -> Vec<String> {
    let mut wanted = Vec::new();
    let is_elsewhere = failure.is_flush() || failure.status.is_some_and(is_remote);
    if is_elsewhere {
        let peer = if reporters.contains(&NVME_TARGET) { "initiator" } else { "peer" };
        wanted.push(format!("collect the {peer}'s kernel log for the same time"));
    }
    if reporters.iter().all(|reporter| reporter.starts_with("mlx")) {
        wanted.push(format!(
            "the log does not say whose queue pair it is. If it is the C ko2iblnd's, `{NETERROR}` \
             makes that name the peer"
        ));
    } else if is_elsewhere && reporters.contains(&C_DRIVER) {
        wanted.push(format!("if the peer runs the C driver, run `{NETERROR}` there too"));
    }
    wanted
}
