// SPDX-License-Identifier: GPL-2.0

//! This module's options, counters and tracepoints, as the driver uses them.

use driver::Counter;
use proto::{options::Opt, wire::Kind, Failure, Nid};

use super::{counters, options, trace};

pub(crate) enum ThisModule {}

impl driver::Module for ThisModule {
    #[inline]
    fn option(option: Opt) -> i32 {
        options::get(option)
    }

    fn count(counter: Counter, delta: isize) {
        counters::add(counter, delta);
    }

    fn counted(counter: Counter) -> isize {
        counters::sum(counter)
    }

    fn trace_connection(peer: Nid, qp: u32, state: &str, cause: &str) {
        trace::connection(peer.0, qp, state, cause);
    }

    fn trace_message(peer: Nid, sent: bool, message: &[u8]) {
        let (kind, credits) =
            Kind::peek(message).map_or(("unknown", 0), |(kind, n)| (kind.name(), n));
        trace::message(peer.0, sent, kind, credits, message.len());
    }

    fn trace_error(peer: Nid, qp: u32, failure: &Failure) {
        trace::error(peer.0, qp, failure.verb.name(), failure.status.name(), failure.vendor);
    }
}
