// SPDX-License-Identifier: GPL-2.0

//! What both modules set up around the driver: its workqueues and its debugfs folder.

use core::{ffi::CStr, fmt};

use driver::{
    debugfs::{self, Show},
    Driver, Upcalls,
};
use sys::{prelude::*, WorkQueues};

use crate::{
    os::debugfs::{File, Folder},
    rdma,
};

pub(crate) struct Service<U: Upcalls> {
    /// The upper layer may add files to it.
    pub(crate) folder: Folder,
    pub(crate) driver: Driver<U>,
    work: WorkQueues,
}

impl<U: Upcalls> Service<U> {
    pub(crate) fn new(module: &CStr) -> Result<Self> {
        rdma::check_stack()?;
        let work = WorkQueues::new()?;
        let driver = Driver::new(work.scheduler())?;
        let mut folder = Folder::new(module);
        for (name, show) in debugfs::files() {
            folder.add(name, 0o400, StateFile(driver.clone(), show))?;
        }
        Ok(Self { folder, driver, work })
    }

    /// Waits for the files' readers, and then until nothing refers to the driver.
    pub(crate) fn shutdown(self) {
        drop(self.folder);
        drop(self.driver);
        self.work.shutdown();
    }
}

struct StateFile<U: Upcalls>(Driver<U>, Show<U>);

impl<U: Upcalls> File for StateFile<U> {
    fn show(&self, out: &mut dyn fmt::Write) -> fmt::Result {
        (self.1)(&self.0, out)
    }
}
