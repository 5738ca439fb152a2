// SPDX-License-Identifier: GPL-2.0

//! A message that has arrived for LNet.

use super::transfer::TransferKind;
use crate::{
    wire::{Cookie, Descriptor, Header, IMMEDIATE_OFFSET},
    BufferId, ConnOps, Errno, Health, Outcome, Role,
};

/// A message for LNet.
pub struct Delivery {
    /// Its header.
    pub header: Header,
    /// How it came.
    pub kind: TransferKind,
    /// The receive buffer, and so the peer's credit, are held until this comes back.
    pub token: RxToken,
}

/// The right and the duty to answer one [`Delivery`].
pub struct RxToken {
    pub(super) buffer: BufferId,
    pub(super) offer: Offer,
}

#[derive(Clone, Copy)]
pub(super) enum Offer {
    /// A payload in the buffer, unless less came than the header says.
    Payload(Option<u32>),
    /// A payload of this length at the peer, and perhaps also in a lent slot.
    Put(Cookie, u32, Option<u8>),
    /// A sink at the peer, and its key unless that is to stay open.
    Get(Cookie, Descriptor, Option<u32>),
}

impl RxToken {
    /// What the pages that answer it are to the device.
    pub fn role(&self) -> Option<Role> {
        match self.offer {
            Offer::Payload(_) => None,
            Offer::Put(..) => Some(Role::Sink),
            Offer::Get(..) => Some(Role::Source),
        }
    }

    /// An IMMEDIATE has arrived in full, so it is delivered even after its connection has closed.
    pub(super) fn without_connection<F: ConnOps>(
        &self,
        ops: &mut F,
        mut message: F::Message,
    ) -> (F::Message, Outcome) {
        let len = F::len(&message);
        let copied = match self.offer {
            Offer::Payload(Some(arrived)) if len <= arrived => {
                ops.copy_in(&mut message, self.buffer, IMMEDIATE_OFFSET)
            }
            Offer::Payload(_) => Err(Errno::EPROTO),
            Offer::Put(..) | Offer::Get(..) => Err(Errno::ECONNRESET),
        };
        let failed = |errno| Outcome::Failed(errno, Health::Blameless);
        (message, copied.map_or_else(failed, |()| Outcome::Done { received: len }))
    }
}
