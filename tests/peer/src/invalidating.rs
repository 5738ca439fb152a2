// SPDX-License-Identifier: GPL-2.0

//! Scenarios of remote invalidation.

use std::{thread::sleep, time::Duration};

use proto::wire::Operation;
use sim::raw::{field, kind, Encoder, INVITATION};

use crate::{
    job::Job,
    link::{Link, COOKIE},
    site::Site,
    verbs::{Target, IBV_WC_REM_ACCESS_ERR, IBV_WC_SUCCESS},
};

/// Returns the PUT_ACK.
fn fill_sink(link: &mut Link, job: Job) -> Vec<u8> {
    link.say(|encoder| encoder.request(kind::PUT_REQ, job.header(Operation::Put), COOKIE));
    let ack = link.hear(kind::PUT_ACK);
    assert_eq!(link.write(&ack, 64, &job.bytes()), IBV_WC_SUCCESS);
    ack
}

/// Opens two sinks, and ends the first with the key of sink `named`: its own, or the other's.
/// Either way the first must be closed once the generator has acknowledged it.
pub(crate) fn done_with_key(site: &Site, named: u16) {
    let mut encoder = site.encoder();
    encoder.source.incarnation |= INVITATION << 40;
    let mut link = site.offer(encoder, 8, 256).unwrap();
    let jobs = [1, 2].map(|id| Job::new(id, 8192));
    let acks = jobs.map(|job| fill_sink(&mut link, job));
    // A key counts only once the driver has seen its registration complete.
    sleep(Duration::from_secs(1));

    let done = link.encoder.done(kind::PUT_DONE, &acks[0][56..64], 8192);
    let key = field(&acks[usize::from(named)], 64, 4) as u32;
    assert_eq!(link.queue_pair.transmit(&[(Target::Invalidating(key), &done)]), IBV_WC_SUCCESS);
    assert_eq!(Job::of(&link.hear(kind::IMMEDIATE)), (Operation::Ack, jobs[0]));
    assert_eq!(link.write(&acks[0], 64, &jobs[0].bytes()), IBV_WC_REM_ACCESS_ERR);
}

/// Sets the byte that C leaves 0 in a greeting. This end's regions cannot be invalidated, so a GET
/// would fail if the driver took that for an invitation.
pub(crate) fn flag_byte(site: &Site, flags: u16) {
    let mut link = site.offer(Encoder { credits: flags as u8, ..site.encoder() }, 8, 256).unwrap();
    link.encoder.credits = 0;
    link.get(Job::new(1, 8192));
}
