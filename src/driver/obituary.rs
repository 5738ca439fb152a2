// SPDX-License-Identifier: GPL-2.0

//! The log line for a connection that has ended.

use core::fmt;

use proto::{Ending, Nid, Report};
use sys::log;

use crate::rdma::Name;

pub(super) struct Obituary {
    pub(super) ending: Ending,
    pub(super) device: Option<Name>,
    pub(super) queue_pair: Option<u32>,
}

impl Obituary {
    pub(super) fn publish(&self, peer: Nid, report: Report) {
        match report {
            Report::Nothing => {}
            Report::Failed => {
                log::limited!(Callers, Warning, "a connection with {peer} failed: {self}")
            }
            Report::Lost => log::limited!(Peers, Error, "lost peer {peer}: {self}"),
        }
    }
}

impl fmt::Display for Obituary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Ending { cause, flushed } = &self.ending;
        match (&self.device, self.queue_pair) {
            (Some(device), Some(qp)) => write!(f, "{cause} ({device}, QP {qp}, {flushed} flushed)"),
            (Some(device), None) => write!(f, "{cause} ({device})"),
            (None, _) => cause.fmt(f),
        }
    }
}
