// SPDX-License-Identifier: GPL-2.0

//! Findings as text.

use super::{
    completion::Side,
    finding::{Decoded, Finding},
    tally::MOST_GROUPS,
    Explanation,
};
use crate::output::{counted, Page, Report};

impl Report for Explanation {
    fn has_findings(&self) -> bool {
        !self.findings.is_empty()
    }

    fn describe(&self, page: &mut Page) {
        for finding in &self.findings {
            let reading = &finding.reading;
            page.heading(&format!("{}. {}", finding.number, reading.summary));
            let logged = [decoded(&finding.decoded), names(finding)];
            let logged = logged.iter().chain(&reading.observed).filter(|text| !text.is_empty());
            section(page, "Seen:", [&occurrences(finding)]);
            section(page, "As in:", [&finding.example]);
            section(page, "Log says:", logged);
            section(page, "Inferred:", &reading.inferred);
            section(page, "Check:", &reading.check);
        }
        let lines = counted(self.lines, "line");
        page.heading(&match self.findings.len() {
            0 if self.lines == 0 => "The log is empty.".into(),
            0 => format!("No RDMA failure found in {lines}."),
            count => format!("{} in {lines}.", counted(count as u64, "finding")),
        });
        if self.omitted > 0 {
            let omitted = counted(self.omitted, "other failure");
            page.line(&format!("The limit of {MOST_GROUPS} findings left out {omitted}."));
        }
    }
}

fn section<'a>(page: &mut Page, mut label: &str, items: impl IntoIterator<Item = &'a String>) {
    for item in items {
        page.paragraph(&format!("   {label:9} -"), item);
        label = "";
    }
}

fn occurrences(Finding { count, skipped, first, last, .. }: &Finding) -> String {
    let mut text = if *count == 1 { "once".into() } else { counted(*count, "time") };
    if *skipped > 0 {
        text += &format!(", and {skipped} more that the log skipped");
    }
    match (&first.time, &last.time) {
        (Some(from), Some(to)) if from != to => text += &format!(", from {from} to {to}"),
        (Some(time), _) => text += &format!(", at {time}"),
        _ => {}
    }
    text + &if first.file != last.file {
        format!(" ({} line {} to {} line {})", first.file, first.line, last.file, last.line)
    } else if first.line != last.line {
        format!(" ({}, lines {} to {})", first.file, first.line, last.line)
    } else {
        format!(" ({}, line {})", first.file, first.line)
    }
}

fn decoded(decoded: &Decoded) -> String {
    let side = decoded.side.map(|side| match side {
        Side::Requester => "requester".to_owned(),
        Side::Responder => "responder".to_owned(),
    });
    let is_completion = decoded.status.is_some();
    let code = |name, code: Option<u32>| code.map(|code| format!("{name} {code:#04x}"));
    let missing = |what: &str| is_completion.then(|| format!("{what} not given"));
    let parts = [
        side,
        missing("operation").filter(|_| decoded.operation.is_none()),
        code("vendor code", decoded.vendor_code).or_else(|| missing("vendor code")),
        code("hardware syndrome type", decoded.hardware_syndrome_type),
        code("hardware syndrome", decoded.hardware_syndrome),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

fn names(finding: &Finding) -> String {
    let list = |label: &str, key: &str, values: &[String]| {
        let more = if finding.partial_lists.contains(&key) { " and others" } else { "" };
        (!values.is_empty()).then(|| format!("{label} {}{more}", values.join(", ")))
    };
    // Drivers print queue pairs in either base.
    let queue_pairs: Vec<_> = finding.queue_pairs.iter().map(|n| format!("{n:#x} ({n})")).collect();
    let queues: Vec<_> = finding.completion_queues.iter().map(|n| format!("{n:#x}")).collect();
    let parts = [
        list("peer", "peers", &finding.peers),
        list("host", "hosts", &finding.hosts),
        list("device", "devices", &finding.devices),
        list("QP", "queue_pairs", &queue_pairs),
        list("CQ", "completion_queues", &queues),
        Some(format!("reported by {}", finding.reported_by.join(", "))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}
