// SPDX-License-Identifier: GPL-2.0

//! What can be written to the control file.

use core::{fmt, net::Ipv4Addr, ops::RangeInclusive};

use proto::wire::MAX_PAYLOAD;
use sys::prelude::*;

use super::job::{Shape, Task, MAX_SKIP};

/// The most operations in flight in one run.
pub(super) const MAX_CONCURRENCY: u32 = 256;

pub(super) struct Orders {
    pub(super) peer: Ipv4Addr,
    pub(super) task: Task,
    pub(super) shape: Shape,
    pub(super) count: u32,
    pub(super) concurrency: u32,
}

pub(super) enum Command {
    Up(Ipv4Addr),
    Down,
    Disconnect,
    Run(Orders),
}

/// A word that is wrong, or empty if one is missing, and what should stand there.
pub(super) struct Mistake<'a>(&'a str, &'static str);

impl fmt::Display for Mistake<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "bad command: expected {}, not '{}'", self.1, self.0.as_bytes().escape_ascii())
    }
}

fn address(word: &str) -> Result<Ipv4Addr, Mistake<'_>> {
    word.parse().map_err(|_| Mistake(word, "an IPv4 address"))
}

impl Command {
    pub(super) fn parse(text: &str) -> Result<Self, Mistake<'_>> {
        let mut words = text.split_ascii_whitespace();
        let mut next = || words.next().unwrap_or_default();
        let command = match next() {
            "up" => Self::Up(address(next())?),
            "down" => Self::Down,
            "disconnect" => Self::Disconnect,
            "run" => {
                let mut orders = Orders::new(address(next())?, next())?;
                words.by_ref().try_for_each(|word| orders.set(word))?;
                Self::Run(orders)
            }
            other => return Err(Mistake(other, "up, down, disconnect or run")),
        };
        words.next().map_or(Ok(command), |extra| Err(Mistake(extra, "nothing more")))
    }
}

impl Orders {
    fn new(peer: Ipv4Addr, task: &str) -> Result<Self, Mistake<'_>> {
        let (task, len) = match task {
            "ping" => (Task::Ping, 0),
            "put" => (Task::Put, MAX_PAYLOAD),
            "get" => (Task::Get, MAX_PAYLOAD),
            other => return Err(Mistake(other, "ping, put or get")),
        };
        Ok(Self {
            peer,
            task,
            shape: Shape { len, offset: 0, gaps: false, skip: 0 },
            count: 1,
            concurrency: 1,
        })
    }

    fn set<'a>(&mut self, word: &'a str) -> Result<(), Mistake<'a>> {
        let (key, value) = word.split_once('=').unwrap_or_default();
        let number = |range: RangeInclusive<u32>, expected| {
            value.parse().ok().filter(|value| range.contains(value)).ok_or(Mistake(word, expected))
        };
        match key {
            "size" => self.shape.len = number(0..=MAX_PAYLOAD, "a size up to 1048576")?,
            "offset" => self.shape.offset = number(0..=4095, "an offset up to 4095")? as u16,
            "gaps" => self.shape.gaps = number(0..=1, "gaps=0 or gaps=1")? == 1,
            "skip" => self.shape.skip = number(0..=MAX_SKIP.into(), "up to 512 pages")? as u16,
            "count" => self.count = number(1..=u32::MAX, "a count of at least 1")?,
            "concurrency" => {
                self.concurrency = number(1..=MAX_CONCURRENCY, "a concurrency from 1 to 256")?
            }
            _ => return Err(Mistake(word, "size=, offset=, gaps=, skip=, count= or concurrency=")),
        }
        Ok(())
    }
}
