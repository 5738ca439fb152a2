// SPDX-License-Identifier: GPL-2.0

//! The tests of the core and the driver. Expected values are those of the C driver's wire protocol
//! and of LNet's contract with its drivers.

mod adapters;
mod address;
mod batches;
mod clusters;
mod codec;
mod conns_per_peer;
mod credits;
mod deadlines;
mod devices;
mod faults;
mod fmr;
mod foreign;
mod handshake;
mod invalidation;
mod landing;
mod limits;
mod logging;
mod nodes;
mod options;
mod peer;
mod properties;
mod scale;
mod scenarios;
mod scheduler;
mod setup;
mod simulation;
mod status;
mod transfers;
mod violations;
mod words;

use proto::Outcome;

const SENT: Option<Outcome> = received(0);

const fn received(received: u32) -> Option<Outcome> {
    Some(Outcome::Done { received })
}

const fn failed(errno: proto::Errno, health: proto::Health) -> Option<Outcome> {
    Some(Outcome::Failed(errno, health))
}
