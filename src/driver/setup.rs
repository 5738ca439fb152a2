// SPDX-License-Identifier: GPL-2.0

//! A connection's dealings with the connection manager.

use core::net::SocketAddrV4;

use proto::{Cause, CmStep, Errno, Seconds, Stage};
use sys::{log, prelude::*};

use super::{config, connection::Connection, errno, error, Host};
use crate::{
    os::{options, with_privileged_ports},
    rdma::{Call, CmEvent, CmId, Handler},
};

fn millis(limit: Seconds) -> u32 {
    limit.0.saturating_mul(1000)
}

impl<H: Host> Connection<H> {
    pub(super) fn resolve_address(&self, limit: Seconds) {
        let result = match options::use_privileged_port() {
            0 => self.resolve_from(0..=0, limit),
            _ => with_privileged_ports(|| self.resolve_from(1..=1023, limit)),
        };
        match result.map_err(errno) {
            Ok(()) => {}
            Err(errno @ (Errno::ENETUNREACH | Errno::EHOSTUNREACH)) => {
                self.close(Cause::Unreachable(Stage::Address, errno));
            }
            Err(errno) => self.close(Cause::Local("starting to dial", errno)),
        }
    }

    /// Dials from the highest of `ports` that is free.
    fn resolve_from(&self, ports: core::ops::RangeInclusive<u16>, limit: Seconds) -> Result {
        let local = &self.interface.port;
        let (id, mut dialler) = CmId::new(&local.namespace, self.clone())?;
        let earlier_turn = self.state.lock().core.ops().id.replace(id);
        drop(earlier_turn);
        let to = SocketAddrV4::new(self.peer.address(), local.address.port());
        for port in ports.rev() {
            match dialler.resolve(SocketAddrV4::new(*local.address.ip(), port), to, millis(limit)) {
                Err((again, error))
                    if matches!(errno(error), Errno::EADDRINUSE | Errno::EADDRNOTAVAIL) =>
                {
                    dialler = again;
                }
                result => return result.map_err(|(_, error)| error),
            }
        }
        Err(error(Errno::EADDRNOTAVAIL))
    }

    /// Accepts `call`. After an error, the connection is closing and the call needs a refusal.
    pub(super) fn accept(&self, call: &mut Call<'_>) -> Result {
        self.update(|state, cx| {
            // The worker may have torn the connection down already, and would not see a new id.
            state.core.ops().adapter().ok_or(ENODEV)?;
            let result = call.adopt(self.clone()).and_then(|id| {
                state.core.ops().id = Some(id);
                let handler = call.handler()?;
                state.mtu = handler.mtu();
                handler.call(&state.core.accept(cx).ok_or(ENOMEM)?, config::retries())
            });
            result.inspect_err(|error| state.core.close(Cause::Local("accepting", errno(*error))))
        })
    }

    pub(super) fn report_small_queues(&self) {
        let (wanted, sizes) = (self.wanted_depth, self.state.lock().core.status().sizes);
        if let Some(depth) = sizes.map(|sizes| sizes.depth).filter(|depth| *depth < wanted) {
            log::limited!(
                Callers,
                Warning,
                "the device cannot make queues for depth {wanted}; using {depth} with {}",
                self.peer
            );
        }
    }

    pub(super) fn handle_event(&self, event: CmEvent<'_>, handler: &Handler<'_>) {
        let failed = |stage, status| proto::CmEvent::Failed(stage, Errno::new(status));
        let event = match event {
            CmEvent::AddressResolved => proto::CmEvent::AddressResolved,
            CmEvent::AddressError(status) => failed(Stage::Address, status),
            CmEvent::RouteResolved => proto::CmEvent::RouteResolved,
            CmEvent::RouteError(status) => failed(Stage::Route, status),
            CmEvent::ConnectError(status) => failed(Stage::Handshake, status),
            CmEvent::Unreachable(status) => proto::CmEvent::Unreachable(Errno::new(status)),
            CmEvent::Rejected(reason, data) => proto::CmEvent::Rejected(reason, data),
            CmEvent::Established(data) => proto::CmEvent::Established(data),
            CmEvent::Disconnected => proto::CmEvent::Disconnected,
            CmEvent::DeviceRemoval => proto::CmEvent::DeviceRemoval,
            CmEvent::Routine => return,
            CmEvent::Other(code) => {
                return log::limited!(
                    Callers,
                    Info,
                    "ignored connection event {code} for {}",
                    self.peer
                );
            }
        };
        self.update(|state, cx| {
            let (doing, result) = match state.core.cm_event(event, cx) {
                CmStep::Handled => return,
                CmStep::Ignored => {
                    return log::limited!(
                        Callers,
                        Info,
                        "ignored an untimely connection event for {}",
                        self.peer
                    );
                }
                CmStep::ResolveRoute(limit) => {
                    let tos = self.interface.settings().tos;
                    ("resolving a route", handler.resolve_route(tos, millis(limit)))
                }
                CmStep::Connect(private_data) => {
                    config::forced_mtu().into_iter().for_each(|mtu| handler.set_mtu(mtu));
                    state.mtu = handler.mtu();
                    ("sending a connection request", handler.call(&private_data, config::retries()))
                }
            };
            if let Err(error) = result {
                state.core.close(Cause::Local(doing, errno(error)));
            }
        });
    }
}
