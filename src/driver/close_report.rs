// SPDX-License-Identifier: GPL-2.0

//! The log line for a connection that has ended.

use core::fmt::{self, Display};

use proto::{CloseReason, Nid, Report};
use sys::log;

pub(crate) struct CloseReport<Name> {
    pub(crate) reason: CloseReason,
    pub(crate) device: Name,
    pub(crate) qp: Option<u32>,
}

impl<Name: Display> CloseReport<Name> {
    pub(crate) fn publish(&self, peer: Nid, report: Report) {
        match report {
            Report::Nothing => {}
            Report::Failed => {
                log::limited!(Strangers, Warning, "a connection with {peer} failed: {self}")
            }
            Report::Lost => log::limited!(Peers, Error, "lost peer {peer}: {self}"),
        }
    }
}

impl<Name: Display> Display for CloseReport<Name> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { reason: CloseReason { cause, flushed }, device, qp } = self;
        match qp {
            Some(qp) => write!(f, "{cause} ({device}, QP {qp}, {flushed} flushed)"),
            None => write!(f, "{cause} ({device})"),
        }
    }
}
