// SPDX-License-Identifier: GPL-2.0

//! Connection requests: which NI each is for, and the log of those that are rejected.
//!
//! Context: the CM's handler.

use core::net::Ipv4Addr;

use proto::{
    handshake::{RejectCause, Rejection, Request},
    options::Opt,
    wire::ByteOrder,
};
use sys::{log, prelude::*, AtomicU64};

use crate::{
    config, counter::Counter, ni::Upcalls, ni_list::NiList, ulp::Module, verbs::ConnectRequest,
};

pub(crate) struct Acceptor {
    /// The depth and fragments of the last offer that was logged as too large.
    last_excess: AtomicU64,
}

impl Acceptor {
    pub(crate) fn new() -> Self {
        Self { last_excess: AtomicU64::new(0) }
    }

    pub(crate) fn connect_request<U: Upcalls>(
        &self,
        nis: &NiList<U>,
        cm: &mut dyn ConnectRequest<U::Verbs>,
    ) {
        if let Err(rejection) = accept(nis, cm) {
            cm.reject(&rejection.reject.emit(ByteOrder::NATIVE));
            U::Module::count(Counter::RefusedConnections, 1);
            self.report(cm.remote_address().ip(), &rejection);
        }
    }

    fn report(&self, remote: &Ipv4Addr, rejection: &Rejection) {
        if !rejection.cause.is_routine() {
            log::limited!(Strangers, Warning, "refused a connection from {remote}: {rejection}");
        } else if matches!(rejection.cause, RejectCause::Depth | RejectCause::Fragments) {
            // Most peers step down by themselves, and a whole cluster makes the same offer.
            let offer =
                (u64::from(rejection.asked.depth) << 16) | u64::from(rejection.asked.fragments);
            if self.last_excess.swap(offer) != offer {
                log::limited!(Strangers, Info, "refused a connection from {remote}: {rejection}");
            }
        }
    }
}

fn accept<U: Upcalls>(
    nis: &NiList<U>,
    cm: &mut dyn ConnectRequest<U::Verbs>,
) -> Result<(), Rejection> {
    let require_privileged = config::is_set::<U>(Opt::require_privileged_port);
    let request =
        Request::parse(cm.private_data(), cm.remote_address().port(), require_privileged)?;
    let mut cause = RejectCause::NotReady;
    for ni in nis.iter() {
        if ni.nid() == request.target() {
            return ni.accept(&request, cm);
        }
        cause = RejectCause::UnknownNid(request.target());
    }
    Err(request.reject(cause))
}
