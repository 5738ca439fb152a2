// SPDX-License-Identifier: GPL-2.0

//! Waiting for another task.

use super::{kernel, Wait};
use crate::{prelude::*, AtomicU64};

const ALL: u64 = u64::MAX;

pub struct Completion(Box<AtomicU64>);

pub enum Waited {
    Completed,
    TimedOut,
    Interrupted,
}

impl Completion {
    pub fn new() -> Result<Self> {
        Box::new(AtomicU64::new(0)).map(Self)
    }

    pub fn complete(&self) {
        self.0.store(self.0.load().saturating_add(1));
        kernel::wake(&*self.0);
    }

    pub fn complete_all(&self) {
        self.0.store(ALL);
        kernel::wake(&*self.0);
    }

    pub fn wait(&self) {
        self.wait_until(None);
    }

    pub fn wait_interruptible(&self, millis: u32) -> Waited {
        self.wait_until(Some(kernel::now() + u64::from(millis) * 1_000))
    }

    fn wait_until(&self, deadline: Option<u64>) -> Waited {
        kernel::might_sleep(Wait::Work);
        while self.0.load() == 0 {
            if std::thread::panicking() || deadline.is_some_and(|at| at <= kernel::now()) {
                return Waited::TimedOut;
            }
            kernel::block(&*self.0, "a completion", deadline);
        }
        if self.0.load() != ALL {
            self.0.store(self.0.load() - 1);
        }
        Waited::Completed
    }
}
