// SPDX-License-Identifier: GPL-2.0

//! A run: many jobs, a few at a time, and their tally.

use core::{fmt, mem};

use proto::{Errno, Seconds};
use sys::{clock, new_mutex, prelude::*, Completion, Mutex, Waited};

use super::{
    command::Orders,
    job::{Job, Task},
};
use crate::os::debugfs::File;

/// After one job has failed, how long to wait for answers to the others, which may be lost too.
const GRACE_MILLIS: u32 = 2000;

#[derive(Default)]
struct Tally {
    running: bool,
    /// Whether the run wants to hear of the next job that ends.
    waiting: bool,
    /// The jobs in flight.
    pending: Vec<u64>,
    next_id: u64,
    done: u64,
    errors: u64,
    corrupt: u64,
    job_len: u32,
    micros: u64,
    first_error: Option<Errno>,
}

impl Tally {
    fn fail(&mut self, jobs: usize, errno: Errno) {
        self.errors = self.errors.saturating_add(jobs as u64);
        self.first_error.get_or_insert(errno);
    }
}

/// The current run, or else the last.
pub(super) struct Ledger {
    tally: Mutex<Tally>,
    progress: Completion,
}

impl Ledger {
    pub(super) fn new() -> Result<Self> {
        Ok(Self { tally: new_mutex!(Tally::default())?, progress: Completion::new()? })
    }

    /// Ends a job, with whether its bytes were right. Only its first end counts.
    pub(super) fn record(&self, id: u64, intact: Result<bool, Errno>) {
        let mut tally = self.tally.lock();
        if !tally.pending.contains(&id) {
            return;
        }
        tally.pending.retain(|pending| *pending != id);
        match intact {
            Ok(true) => tally.done = tally.done.saturating_add(1),
            Ok(false) => {
                tally.corrupt = tally.corrupt.saturating_add(1);
                tally.first_error.get_or_insert(Errno::EIO);
            }
            Err(errno) => tally.fail(1, errno),
        }
        if mem::take(&mut tally.waiting) {
            self.progress.complete();
        }
    }

    /// Carries out `orders`. Fails with the first job that does.
    pub(super) fn run(
        &self,
        orders: &Orders,
        timeout: fn() -> Seconds,
        start: impl Fn(Job) -> Result,
    ) -> Result {
        let mut shape = orders.shape;
        if orders.task == Task::Ping {
            shape.len = 0;
        }
        let pending = Vec::with_capacity(orders.concurrency as usize)?;
        let mut tally = self.tally.lock();
        if tally.running {
            return Err(EBUSY);
        }
        *tally = Tally {
            running: true,
            pending,
            next_id: tally.next_id,
            job_len: shape.len,
            ..Tally::default()
        };
        let started = clock::nanos();

        let mut left = orders.count;
        loop {
            let may_start = left > 0 && tally.first_error.is_none();
            if may_start && tally.pending.len() < orders.concurrency as usize {
                let job = Job { id: tally.next_id, shape, corrupt: false };
                tally.next_id = job.id.wrapping_add(1);
                let _ = tally.pending.push_within_capacity(job.id);
                left = left.saturating_sub(1);
                drop(tally);
                if start(job).is_err() {
                    self.record(job.id, Err(Errno::ENOMEM));
                }
                tally = self.tally.lock();
                continue;
            }
            if tally.pending.is_empty() {
                break;
            }
            // The driver times out what it holds, but not an answer that the peer never sends.
            let limit = match tally.first_error {
                None => timeout().0.saturating_mul(1000).saturating_add(GRACE_MILLIS),
                Some(_) => GRACE_MILLIS,
            };
            tally.waiting = true;
            drop(tally);
            let waited = self.progress.wait_interruptible(limit);
            tally = self.tally.lock();
            let errno = match waited {
                Waited::Completed => continue,
                Waited::TimedOut => Errno::ETIMEDOUT,
                Waited::Interrupted => Errno::new(EINTR.to_errno()),
            };
            let abandoned = tally.pending.len();
            tally.fail(abandoned, errno);
            tally.pending.clear();
        }
        tally.micros = clock::nanos().saturating_sub(started).div_ceil(1000);
        tally.running = false;
        tally.first_error.map_or(Ok(()), |errno| Err(driver::error(errno)))
    }
}

impl File for Arc<Ledger> {
    fn show(&self, out: &mut dyn fmt::Write) -> fmt::Result {
        let Tally { done, errors, corrupt, job_len, micros, .. } = *self.tally.lock();
        let bytes = done.saturating_mul(job_len.into());
        writeln!(out, "ops={done} errors={errors} corrupt={corrupt} bytes={bytes} usec={micros}")
    }
}
