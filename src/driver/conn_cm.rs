// SPDX-License-Identifier: GPL-2.0

//! A connection's dealings with the CM: its events, connecting, and closing.
//!
//! `cm_work` serves a connection until it is established, and `close_work` from then on, so that no
//! close of one with messages in flight waits behind an allocation. Nothing here calls the upper layer.

use core::net::SocketAddrV4;

use proto::{
    options::Opt, Cause, CloseReason, CmEvent, CmStep, ConnOps, ConnWork, Errno, Seconds, Stage,
};
use sys::{box_dyn, log, prelude::*};

use crate::{
    close_report::CloseReport,
    config,
    conn::{Conn, ConnOwner, VerbsOf},
    errno::{errno, error},
    ulp::{Module, Ulp},
    verbs::{CmId, ConnHandler, ConnectRequest, LockedId, Mapping, Pd, Qp, Queues, Verbs},
};

const ANY_PORT: u16 = 0;
const HIGHEST_PRIVILEGED_PORT: u16 = 1023;
/// On iWARP, connections start from so many ports in turn. There a source port is TCP's, and two
/// connections to one peer cannot share it, although both can bind it.
const ROTATING_PORTS: u64 = 512;

fn millis(limit: Seconds) -> u32 {
    limit.0.saturating_mul(1000)
}

impl<N: ConnOwner> Conn<N> {
    pub(crate) fn cm_work(&self) {
        self.take_steps(false);
    }

    pub(crate) fn close_work(&self) {
        self.take_steps(true);
    }

    fn take_steps(&self, established: bool) {
        let is_mine = || self.was_established.load() == established;
        while let Some(work) =
            self.update(|state, cx| is_mine().then(|| state.core.next_work(cx))?)
        {
            match work {
                ConnWork::Resolve(limit) => {
                    self.trace("dialling", "none");
                    self.resolve_address(limit);
                }
                ConnWork::Established(agreement) => {
                    self.trace("established", "none");
                    self.report_small_queues();
                    let waiting = self.ni.established(self, &agreement);
                    self.update(|state, _| (state.in_use, state.waiting) = (true, waiting));
                }
                ConnWork::Flush => self.flush(),
                ConnWork::Destroy => self.destroy(),
            }
        }
    }

    fn trace(&self, state: &str, cause: &str) {
        let qp = self.state.lock().core.ops().qp_number();
        let (peer, qp) = (self.info.peer, qp.unwrap_or(0));
        <N::Ulp as Ulp>::Module::trace_connection(peer, qp, state, cause);
        log::debug!(Info, "connection event for {peer}, QP {qp}: {state}, cause {cause}");
    }

    fn handler(&self) -> Result<Box<dyn ConnHandler>> {
        box_dyn!(self.clone() => dyn ConnHandler)
    }

    fn resolve_address(&self, limit: Seconds) {
        let result = if config::is_set::<N::Ulp>(Opt::use_privileged_port) {
            let rotates = self.state.lock().core.ops().is_iwarp();
            let turn = if rotates { (self.info.serial % ROTATING_PORTS) as usize } else { 0 };
            let service = self.ni.address().socket.port();
            let ports =
                (1..=HIGHEST_PRIVILEGED_PORT).rev().filter(|port| *port != service).skip(turn);
            VerbsOf::<N>::with_privileged_ports(|| self.resolve_from(ports, limit))
        } else {
            self.resolve_from([ANY_PORT].into_iter(), limit)
        };
        match result.map_err(errno) {
            Ok(()) => {}
            Err(errno @ (Errno::ENETUNREACH | Errno::EHOSTUNREACH)) => {
                self.close(Cause::Unreachable(Stage::Address, errno));
            }
            Err(errno) => self.close(Cause::Local("starting to dial", errno)),
        }
    }

    /// Uses the first of `ports` that is free.
    fn resolve_from(&self, ports: impl Iterator<Item = u16>, limit: Seconds) -> Result {
        let local = self.ni.address();
        let id = <VerbsOf<N> as Verbs>::CmId::new(&local.namespace, self.handler()?)?;
        let timed_out = self.state.lock().core.ops().id.replace(id.clone());
        drop(timed_out);
        let to = SocketAddrV4::new(self.info.peer.address(), local.socket.port());
        let is_taken = |error| matches!(errno(error), Errno::EADDRINUSE | Errno::EADDRNOTAVAIL);
        ports
            .map(|port| {
                id.resolve_address(SocketAddrV4::new(*local.socket.ip(), port), to, millis(limit))
            })
            .find(|result| !result.is_err_and(is_taken))
            .unwrap_or(Err(error(Errno::EADDRNOTAVAIL)))
    }

    /// After an error, the connection is closing and the request is to be rejected.
    ///
    /// Context: the CM's handler.
    pub(crate) fn accept(&self, request: &mut dyn ConnectRequest<VerbsOf<N>>) -> Result {
        self.update(|state, cx| {
            // `cm_work` may have closed the connection already, and would not see a new id.
            state.core.ops().pd().ok_or(ENODEV)?;
            let result = self.handler().and_then(|handler| {
                let (id, locked) = request.adopt(handler)?;
                (state.core.ops().id, state.mtu) = (Some(id), locked.mtu());
                locked.accept(&state.core.accept(cx).ok_or(ENOMEM)?, config::retries::<N::Ulp>())
            });
            result.inspect_err(|error| state.core.close(Cause::Local("accepting", errno(*error))))
        })
    }

    fn report_small_queues(&self) {
        let (wanted, sizes) = (self.info.wanted_depth, self.state.lock().core.status().sizes);
        if let Some(depth) = sizes.map(|sizes| sizes.depth).filter(|depth| *depth < wanted) {
            let peer = self.info.peer;
            log::limited!(
                Strangers,
                Warning,
                "the device cannot make queues for depth {wanted}; using {depth} with {peer}"
            );
        }
    }

    /// Stops posting, and starts the drain.
    fn flush(&self) {
        let (in_use, mut queues) =
            self.update(|state, _| (state.in_use, state.core.ops().qp.as_mut().and_then(Qp::stop)));
        if in_use {
            self.ni.closing(self);
        }
        // The messages that wait for an attempt are not mapped, and need not wait for its flush.
        let mut withdraws = false;
        if !self.was_established.load() {
            let reason = self.state.lock().core.close_reason();
            withdraws = reason.is_some_and(|reason| self.report_end(reason));
            self.queue_abort();
            self.queue_release();
        }
        let draining = queues.as_mut().is_some_and(Queues::flush);
        if withdraws {
            self.ni.withdrawn(self.info.peer);
        }
        self.update(|state, _| {
            state.stopped = queues;
            if !draining {
                state.core.drained();
            }
        });
    }

    /// Destroys the QP and the MRs in use, and unmaps. Only then may the messages go back.
    fn destroy(&self) {
        let (queues, reason) =
            self.update(|state, _| (state.stopped.take(), state.core.close_reason()));
        let destroyed = queues.map(Queues::destroy);
        if let Some(destroyed) = &destroyed {
            let take = |first| self.state.lock().core.take_unfinished(first);
            let mut first = 0;
            while let Some((slot, mut message)) = take(first) {
                message.unmap_after(destroyed);
                self.state.lock().core.put_back(slot, message);
                first = slot.saturating_add(1);
            }
        }

        if let Some(reason) = reason.filter(|_| self.was_established.load()) {
            self.report_end(reason);
        }
        let detached = self.update(|state, cx| {
            state.core.torn_down(cx);
            state.core.ops().detach(destroyed)
        });
        self.queue_abort();
        detached.finish_fmr_flush();
        self.state.lock().detached = Some((detached, config::now()));
        self.queue_release();
    }

    /// Takes it from its peer, and logs the cause before any message can fail for that. Returns
    /// [`proto::Verdict::withdraws`].
    fn report_end(&self, reason: CloseReason) -> bool {
        if reason.cause == Cause::INCONSISTENT {
            log::warn_once();
        }
        self.trace("closed", reason.cause.word());
        let line = self.close_report(reason);
        let log = |report| line.iter().for_each(|line| line.publish(self.info.peer, report));
        let Some(verdict) = self.ni.ended(self, &reason, log) else { return false };
        let (withdraws, mut state) = (verdict.withdraws, self.state.lock());
        (state.tops_up, state.verdict) = (verdict.top_up, Some(verdict));
        withdraws
    }

    fn close_report(&self, reason: CloseReason) -> Option<CloseReport<impl core::fmt::Display>> {
        let mut state = self.state.lock();
        let (ops, port) = (state.core.ops(), self.ni.address().socket.port());
        Some(CloseReport { reason, port, device: ops.pd()?.device_name(), qp: ops.qp_number() })
    }
}

impl<N: ConnOwner> ConnHandler for Conn<N> {
    fn cm_event(&self, event: CmEvent<'_>, id: &dyn LockedId) {
        let step = self.update(|state, cx| {
            let step = state.core.cm_event(event, cx);
            if state.core.is_established() {
                self.was_established.store(true);
            }
            if state.detached.is_some() {
                self.queue_release();
            }
            step
        });
        // These calls are made unlocked, so that a deadline can end the attempt while they sleep.
        let result = match step {
            CmStep::Handled => Ok(()),
            CmStep::Ignored => {
                let peer = self.info.peer;
                return log::limited!(
                    Strangers,
                    Info,
                    "ignored an untimely connection event for {peer}"
                );
            }
            CmStep::ResolveRoute(limit) => id
                .resolve_route(self.ni.settings().tos, millis(limit))
                .map_err(|error| Cause::Local("resolving a route", errno(error))),
            CmStep::Connect(private_data) => {
                config::forced_mtu::<N::Ulp>().into_iter().for_each(|mtu| id.set_mtu(mtu));
                self.state.lock().mtu = id.mtu();
                id.connect(&private_data, config::retries::<N::Ulp>())
                    .map_err(|error| Cause::of_connect(errno(error)))
            }
        };
        if let Err(cause) = result {
            self.close(cause);
        }
    }

    fn unknown_cm_event(&self, code: u32) {
        log::limited!(Strangers, Info, "ignored connection event {code} for {}", self.info.peer);
    }

    fn cq_event(&self) {
        self.queue_poll();
    }
}
