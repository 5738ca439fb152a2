// SPDX-License-Identifier: GPL-2.0

//! Reads one log, and puts together the reports that take several lines.

use std::{
    collections::VecDeque,
    io::{self, BufRead, Read},
};

use memchr::memmem::Finder;
use proto::WcStatus;

use super::{
    catalog::{Catalog, Meaning, Message, Parts, Problem, MLX5, OTHER_CAUSE},
    completion::Completion,
    cqe::{self, Row},
    format::Match,
    tally::{Layer, Position, Sighting, Tally},
    window::{View, Window, LOOK_AHEAD, LOOK_BACK},
};

/// How much text is scanned at a time.
const BATCH: usize = 1 << 16;
/// A report that has not ended within this many lines is cut short.
const PATIENCE: u64 = 500;
/// Reports under way at once; each CPU can print one.
const MOST_OPEN: usize = 256;
const ZEROS: &[u8] = b"000000";

/// A report of which only the first line has been seen.
struct Open {
    parts: Parts,
    sighting: Sighting<'static>,
    completion: Completion,
}

pub(super) struct Scanner<'a> {
    catalog: &'a Catalog,
    tally: &'a mut Tally,
    file: usize,
    open: VecDeque<Open>,
    zeros: Finder<'static>,
    /// Where in the window the last row of zeros ended.
    zero_row_end: Option<usize>,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(catalog: &'a Catalog, tally: &'a mut Tally, file: usize) -> Self {
        Self {
            catalog,
            tally,
            file,
            open: VecDeque::new(),
            zeros: Finder::new(ZEROS),
            zero_row_end: None,
        }
    }

    /// Returns the number of lines.
    pub(super) fn scan(mut self, mut log: impl BufRead) -> io::Result<u64> {
        let (mut window, mut line, mut cursor) = (Window::default(), Vec::new(), 0);
        while log.by_ref().take(BATCH as u64).read_until(b'\n', &mut line)? > 0 {
            window.push(&line);
            line.clear();
            if window.len() >= BATCH {
                cursor = self.scan_range(window.view(), cursor, window.len() - 2 * LOOK_AHEAD);
                let done = cursor - LOOK_BACK;
                window.discard(done);
                self.zero_row_end = self.zero_row_end.and_then(|end| end.checked_sub(done));
                cursor = LOOK_BACK;
            }
        }
        let lines = window.lines_read();
        window.push(b"\n");
        self.scan_range(window.view(), cursor, window.len());
        while let Some(open) = self.open.pop_front() {
            self.give_up(open);
        }
        Ok(lines)
    }

    /// Handles what starts from `cursor` and before `limit`, and returns where to go on.
    fn scan_range(&mut self, view: View<'_>, mut cursor: usize, limit: usize) -> usize {
        loop {
            let next = self.catalog.find(view.text, cursor..limit);
            let gap_end = next.as_ref().map_or(limit, |(_, found)| found.start);
            while let Some(row) = self.next_row(view.text.as_bytes(), cursor, gap_end) {
                self.row(view, &row);
                cursor = row.end;
            }
            let Some((message, found)) = next else { return cursor.max(limit) };
            cursor = found.end;
            self.message(view, message, found);
        }
    }

    fn next_row(&self, text: &[u8], mut from: usize, to: usize) -> Option<Row> {
        if self.open.is_empty() {
            // Only rows that open with zeros count without a header, and those are quick to find.
            from += self.zeros.find(text.get(from..text.len().min(to + ZEROS.len()))?)?;
        }
        Row::find(text, from, to)
    }

    /// Notes that the scan has reached this text, and returns where it is.
    fn reach<'t>(&mut self, view: View<'t>, start: usize, end: usize) -> Sighting<'t> {
        let (line, stamp) = view.locate(start);
        let position = Position { file: self.file, line };
        self.tally.now = position;
        let is_overdue = |open: &Open| open.sighting.position.line + PATIENCE < line;
        while self.open.len() > MOST_OPEN || self.open.front().is_some_and(is_overdue) {
            let Some(open) = self.open.pop_front() else { break };
            self.give_up(open);
        }
        let stamp = stamp.unwrap_or_default();
        Sighting {
            position,
            time: stamp.time.into(),
            host: stamp.host.into(),
            text: view.text[start..end].into(),
            ..Sighting::default()
        }
    }

    fn message<'t>(&mut self, view: View<'t>, message: &Message, found: Match<'t>) {
        let mut sighting = self.reach(view, found.start, found.end);
        sighting.reporter = message.reporter;
        sighting.take_names(&found);
        sighting.site = lustre_site(view.text, found.start);
        let count = || found.decimal("count").map_or(0, u64::from);
        match message.meaning {
            Meaning::Opens(parts) => {
                let mut completion = Completion::read(&found, None);
                if parts == Parts::Mlx4Dump {
                    completion.status = Some(WcStatus::LOC_QP_OP_ERR);
                }
                self.open.push_back(Open { parts, sighting: sighting.into_owned(), completion });
            }
            Meaning::Closes(Parts::Mlx4Dump) => {
                if let Some((completion, qp, end)) =
                    cqe::decode_mlx4(view.text.as_bytes(), found.end)
                {
                    sighting.queue_pair = Some(qp);
                    sighting.text = view.text[found.start..end].into();
                    self.close(Parts::Mlx4Dump, sighting, completion);
                }
            }
            Meaning::Closes(parts) => self.close(parts, sighting, Completion::read(&found, None)),
            Meaning::Cause => self.cause(view, sighting, &found),
            Meaning::Recovered => self.tally.recovered(&sighting),
            Meaning::Skipped => {
                self.tally.skipped(found.get("site").and_then(source_line), count());
            }
            Meaning::RepeatsNext => self.tally.repeats_next(count()),
            Meaning::RepeatedLast => self.tally.repeated_last(count()),
            Meaning::Reason(problem) => {
                let reason = view.rest(found.end, !sighting.time.is_empty());
                sighting.text = view.text[found.start..found.end + reason.len()].into();
                self.reason(&sighting, problem, found, reason);
            }
            meaning => self.single(&sighting, meaning, &found),
        }
    }

    /// A message that is complete in itself.
    fn single(&mut self, sighting: &Sighting<'_>, meaning: Meaning, found: &Match<'_>) {
        match meaning {
            Meaning::Failed(operation) => {
                self.tally.completion(sighting, Completion::read(found, operation), Layer::Owner);
            }
            Meaning::Problem(problem) => self.tally.problem(sighting, problem, found.fields()),
            _ => {}
        }
    }

    /// The Rust driver's cause after `preamble`.
    fn cause<'t>(&mut self, view: View<'t>, mut sighting: Sighting<'t>, preamble: &Match<'t>) {
        let (meaning, found) = self
            .catalog
            .cause(view.text, preamble.end)
            .unwrap_or((Meaning::Reason(&OTHER_CAUSE), Match::empty(preamble.end)));
        let rest = view.rest(found.end, !sighting.time.is_empty());
        let (reason, device, queue_pair) = self.catalog.split_tail(rest);
        sighting.text = view.text[preamble.start..found.end + rest.len()].into();
        (sighting.device, sighting.queue_pair) = (device.into(), queue_pair);
        match meaning {
            Meaning::Reason(problem) => self.reason(&sighting, problem, found, reason),
            _ => self.single(&sighting, meaning, &found),
        }
    }

    /// The Rust driver puts what to do after a semicolon.
    fn reason<'t>(
        &mut self,
        sighting: &Sighting<'_>,
        problem: &'static Problem,
        mut found: Match<'t>,
        text: &'t str,
    ) {
        let (reason, advice) = text.split_once("; ").unwrap_or((text, ""));
        found.add("reason", reason);
        found.add("advice", advice);
        self.tally.problem(sighting, problem, found.fields());
    }

    fn row(&mut self, view: View<'_>, row: &Row) {
        if row.is_zero() {
            self.zero_row_end = Some(row.end);
        }
        let Some((completion, queue_pair)) = row.decode() else { return };
        let mut sighting = self.reach(view, row.start, row.end);
        (sighting.reporter, sighting.queue_pair) = (MLX5, Some(queue_pair));
        let follows_zeros = self.zero_row_end.is_some_and(|end| row.start - end < LOOK_BACK);
        let has_header = self.header(Parts::Mlx5Dump, &sighting).is_some();
        if has_header || (follows_zeros && row.is_typical()) {
            self.close(Parts::Mlx5Dump, sighting, completion);
        }
    }

    /// The latest open report that `ending` could belong to.
    fn header(&self, parts: Parts, ending: &Sighting<'_>) -> Option<usize> {
        self.open.iter().rposition(|open| open.parts == parts && open.sighting.shares_host(ending))
    }

    fn close(&mut self, parts: Parts, ending: Sighting<'_>, completion: Completion) {
        let layer = if parts == Parts::Mlx5Debug { Layer::DeviceDebug } else { Layer::Dump };
        let Some(open) = self.header(parts, &ending).and_then(|at| self.open.remove(at)) else {
            return self.tally.completion(&ending, completion, layer);
        };
        let mut sighting: Sighting<'_> = open.sighting;
        // Rows do not name their device, so with two dumping at once it is not known.
        let is_rival = |other: &Open| {
            other.parts == parts
                && other.sighting.shares_host(&sighting)
                && other.sighting.device != sighting.device
        };
        if self.open.iter().any(is_rival) {
            self.open.iter_mut().for_each(|other| other.sighting.device = "".into());
            sighting.device = ending.device;
        }
        sighting.text = ending.text;
        sighting.queue_pair = ending.queue_pair;
        let side = completion.side.or(open.completion.side);
        self.tally.completion(&sighting, completion.on_side(side), layer);
    }

    fn give_up(&mut self, Open { parts, sighting, completion }: Open) {
        // mlx4's summary says all but the side, so it lacks little without its dump.
        let cut_short = parts != Parts::Mlx4Dump;
        self.tally.completion(&sighting, Completion { cut_short, ..completion }, Layer::Dump);
    }
}

/// The source line in the `(o2iblnd_cb.c:3174:kiblnd_check_conns())` that ends before `offset`.
/// Lustre's counts of skipped messages name it.
fn lustre_site(text: &str, offset: usize) -> Option<u32> {
    let near = &text.as_bytes()[offset.saturating_sub(64)..offset];
    let close = memchr::memrchr(b')', near)?;
    let open = memchr::memrchr(b'(', near[..close].strip_suffix(b"()")?)?;
    source_line(&text[offset - near.len()..offset][open..])
}

fn source_line(site: &str) -> Option<u32> {
    site.split(':').nth(1)?.parse().ok()
}
