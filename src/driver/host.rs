// SPDX-License-Identifier: GPL-2.0

//! Whom the driver works for.

use proto::{
    options::{LndTunables, NetTunables},
    wire::Header,
    TransferKind, Errno, Nid, Outcome, Seconds,
};
use sys::prelude::*;

use super::{Interface, Receive};
use crate::os::Pages;

/// Where a connection's work is done.
#[derive(Clone, Copy)]
pub(crate) struct Placement {
    pub(crate) partition: usize,
    pub(crate) cpu: u32,
}

/// The owner of one interface: LNet, or the traffic generator.
///
/// The first group of calls is harmless: they neither sleep nor call the driver, and may come with
/// locks held. The others come with none held, and may do both.
pub(crate) trait Host: Send + Sync + Sized + 'static {
    type Message: Pages + Send + Unpin;

    fn header(message: &Self::Message) -> Header;
    /// What `timeout=0` means.
    fn default_timeout() -> Seconds;
    /// The number of CPU partitions.
    fn partitions() -> usize;
    /// The place for a connection to `peer`. Successive values of `turn` take its CPUs in turn.
    fn place(&self, peer: Nid, turn: u32) -> Placement;
    /// The tunables in effect. They can change at any time.
    fn tunables(&self) -> (NetTunables, LndTunables);
    /// Whether messages can be delivered yet, and still.
    fn is_ready(&self) -> bool;

    /// Announces a message. Unless this fails, `receive` must be answered, now or later.
    fn deliver(
        interface: &Interface<Self>,
        from: Nid,
        header: &Header,
        transfer_kind: TransferKind,
        receive: Box<Receive<Self>>,
    ) -> Result<(), Errno>;
    /// Takes back a message that was sent, or given as an answer.
    fn finish(interface: &Interface<Self>, message: Self::Message, outcome: Outcome);
    /// `silent_for` is `None` if the peer was never heard.
    fn peer_down(&self, peer: Nid, silent_for: Option<Seconds>);
    fn link_changed(&self, up: bool);
}
