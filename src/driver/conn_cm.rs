// SPDX-License-Identifier: GPL-2.0

//! A connection's dealings with the CM: its events, connecting, and closing.
//!
//! `cm_work` serves a connection until it is established, and `close_work` from then on, so that no
//! close of one with messages in flight waits behind an allocation. Nothing here calls the upper layer.

use core::{net::SocketAddrV4, ops::RangeInclusive};

use proto::{options::Opt, Cause, CmEvent, CmStep, ConnWork, Errno, Seconds, Stage};
use sys::{box_dyn, log, prelude::*};

use crate::{
    close_report::CloseReport,
    config,
    conn::{Conn, ConnOwner, VerbsOf},
    errno::{errno, error},
    ulp::{Module, Ulp},
    verbs::{CmId, ConnHandler, ConnectRequest, LockedId, Mapping, Pd, Qp, Queues, Verbs},
};

const ANY_PORT: RangeInclusive<u16> = 0..=0;
const PRIVILEGED_PORTS: RangeInclusive<u16> = 1..=1023;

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
        <N::Ulp as Ulp>::Module::trace_connection(self.info.peer, qp.unwrap_or(0), state, cause);
    }

    fn handler(&self) -> Result<Box<dyn ConnHandler>> {
        box_dyn!(self.clone() => dyn ConnHandler)
    }

    fn resolve_address(&self, limit: Seconds) {
        let result = if config::is_set::<N::Ulp>(Opt::use_privileged_port) {
            VerbsOf::<N>::with_privileged_ports(|| self.resolve_from(PRIVILEGED_PORTS, limit))
        } else {
            self.resolve_from(ANY_PORT, limit)
        };
        match result.map_err(errno) {
            Ok(()) => {}
            Err(errno @ (Errno::ENETUNREACH | Errno::EHOSTUNREACH)) => {
                self.close(Cause::Unreachable(Stage::Address, errno));
            }
            Err(errno) => self.close(Cause::Local("starting to dial", errno)),
        }
    }

    /// Uses the highest of `ports` that is free.
    fn resolve_from(&self, ports: RangeInclusive<u16>, limit: Seconds) -> Result {
        let local = self.ni.address();
        let id = <VerbsOf<N> as Verbs>::CmId::new(&local.namespace, self.handler()?)?;
        let timed_out = self.state.lock().core.ops().id.replace(id.clone());
        drop(timed_out);
        let to = SocketAddrV4::new(self.info.peer.address(), local.socket.port());
        let is_taken = |error| matches!(errno(error), Errno::EADDRINUSE | Errno::EADDRNOTAVAIL);
        ports
            .rev()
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
        let draining = queues.as_mut().is_some_and(Queues::flush);
        self.update(|state, _| {
            state.stopped = queues;
            if !draining {
                state.core.drained();
            }
        });
    }

    /// Destroys the QP and the MRs in use, and unmaps. Only then may the messages go back.
    fn destroy(&self) {
        let queues = self.state.lock().stopped.take();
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

        // The cause is in the log before any message fails for it.
        let verdict = self.close_report().and_then(|report| {
            let cause = report.reason.cause;
            if cause == Cause::INCONSISTENT {
                log::warn_once();
            }
            self.trace("closed", cause.word());
            self.ni
                .ended(self, &cause)
                .inspect(|verdict| report.publish(self.info.peer, verdict.report))
        });
        let detached = self.update(|state, cx| {
            state.verdict = verdict;
            state.core.torn_down(cx);
            state.core.ops().detach(destroyed)
        });
        self.queue_abort();
        detached.finish_fmr_flush();
        self.detached.defer(detached);
    }

    fn close_report(&self) -> Option<CloseReport<impl core::fmt::Display>> {
        let core = &mut self.state.lock().core;
        let (reason, qp) = (core.close_reason()?, core.ops().qp_number());
        Some(CloseReport { reason, device: core.ops().pd()?.device_name(), qp })
    }
}

impl<N: ConnOwner> ConnHandler for Conn<N> {
    fn cm_event(&self, event: CmEvent<'_>, id: &dyn LockedId) {
        self.update(|state, cx| {
            let step = state.core.cm_event(event, cx);
            if state.core.is_established() {
                self.was_established.store(true);
            }
            let (doing, result) = match step {
                CmStep::Handled => return,
                CmStep::Ignored => {
                    let peer = self.info.peer;
                    return log::limited!(
                        Strangers,
                        Info,
                        "ignored an untimely connection event for {peer}"
                    );
                }
                CmStep::ResolveRoute(limit) => {
                    ("resolving a route", id.resolve_route(self.ni.settings().tos, millis(limit)))
                }
                CmStep::Connect(private_data) => {
                    config::forced_mtu::<N::Ulp>().into_iter().for_each(|mtu| id.set_mtu(mtu));
                    state.mtu = id.mtu();
                    (
                        "sending a connection request",
                        id.connect(&private_data, config::retries::<N::Ulp>()),
                    )
                }
            };
            if let Err(error) = result {
                state.core.close(Cause::Local(doing, errno(error)));
            }
        });
    }

    fn unknown_cm_event(&self, code: u32) {
        log::limited!(Strangers, Info, "ignored connection event {code} for {}", self.info.peer);
    }

    fn cq_event(&self) {
        self.queue_poll();
    }
}
