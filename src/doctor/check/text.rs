// SPDX-License-Identifier: GPL-2.0

//! The verdict as text.

use serde_json::Value;

use super::{
    interface::{Interface, Values},
    negotiation::{Connection, End},
    Node, Verdict,
};
use crate::output::{counted, Page, Report};

impl Verdict {
    fn finding_count(&self) -> usize {
        self.nodes.iter().map(|node| node.findings.len()).sum::<usize>()
            + self.connections.iter().filter(|connection| connection.problem.is_some()).count()
            + usize::from(self.problem.is_some())
    }
}

impl Report for Verdict {
    fn has_findings(&self) -> bool {
        self.finding_count() > 0
    }

    fn describe(&self, page: &mut Page) {
        for (number, node) in (1..).zip(&self.nodes) {
            page.heading(&format!("Node {number}: {}, release {}", node.file, node.release));
            describe_node(node, page);
        }
        self.connections.iter().for_each(|connection| describe_connection(connection, page));
        if let Some(problem) = &self.problem {
            page.heading(&format!("No connection: {problem}"));
        }
        page.heading(&match self.finding_count() {
            0 => "Nothing wrong found.".into(),
            count => counted(count as u64, "finding") + ".",
        });
    }
}

fn describe_node(node: &Node, page: &mut Page) {
    let columns: Vec<_> = node.interfaces.iter().map(column).collect();
    for (row, (name, _)) in columns[0].iter().enumerate() {
        page.row([*name].into_iter().chain(columns.iter().map(|column| column[row].1.as_str())));
    }
    if !node.findings.is_empty() {
        page.line("");
    }
    for finding in &node.findings {
        let origin = finding.origin.as_ref().map(|at| format!("{}:{}: ", at.file, at.line));
        page.paragraph("  -", &(origin.unwrap_or_default() + &finding.message));
    }
}

fn column(interface: &Interface) -> Vec<(&'static str, String)> {
    let Interface { tunables: Values(net), lnd_tunables: Values(lnd), .. } = interface;
    let cell = |(name, value): &(&'static str, Value)| match value {
        Value::Null => (*name, "LNet's".to_owned()),
        _ => (*name, value.to_string()),
    };
    let mut cells = vec![("IN EFFECT FOR", interface.name.clone())];
    cells.extend(net.iter().chain(lnd).map(cell));
    cells.push(("(fragments offered)", interface.settings.fragments.to_string()));
    cells.push(("(starts)", if interface.starts { "yes" } else { "no" }.into()));
    cells
}

fn describe_connection(connection: &Connection, page: &mut Page) {
    let name = |end: &End| format!("{} ({})", end.node, end.interface);
    let outcome = match connection.depth.zip(connection.fragments) {
        Some((depth, fragments)) => {
            format!("connects with depth {depth} and {fragments} fragments")
        }
        None => "does not connect".into(),
    };
    page.heading(&format!(
        "Node {} dials node {}: {outcome}",
        name(&connection.from),
        name(&connection.to)
    ));
    // The last rejection of a failure is in its problem.
    let retried = connection.rejections.len().saturating_sub(usize::from(!connection.connects));
    for rejection in &connection.rejections[..retried] {
        page.paragraph("  -", &format!("after a retry: {rejection}"));
    }
    if let Some(problem) = &connection.problem {
        page.paragraph("  -", problem);
    }
}
