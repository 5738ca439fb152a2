// SPDX-License-Identifier: GPL-2.0

//! Scenarios of landing areas.

use proto::wire::Operation;
use sim::raw::{field, kind, FEATURES, INVITATION};

use crate::{
    job::Job,
    link::{Link, COOKIE},
    site::Site,
    verbs::{Target, IBV_WC_SUCCESS, PATIENCE},
};

const LEN: u32 = 16_384;

fn has_features(message: &[u8]) -> bool {
    message[6] == kind::NOOP && message.len() == 84 && field(message, 48, 4) == FEATURES.into()
}

/// Offers the feature, and makes PUTs until the driver lends its slots in the NOOP returned.
fn borrow(site: &Site) -> (Link, Vec<u8>) {
    let mut encoder = site.encoder();
    // The mark that does not invite remote invalidation.
    encoder.source.incarnation |= (INVITATION + 1) << 40;
    let mut link = site.offer(encoder, 8, 256).unwrap();
    link.say(|encoder| encoder.features([1, 0, 0, 0, 0, 0], 0));
    assert!(has_features(&link.next(PATIENCE).expect("the driver did not answer")));
    for id in 1..100 {
        link.put(Job::new(id, LEN));
        if let Some(noop) = link.noops.iter().find(|it| has_features(it) && field(it, 64, 4) > 0) {
            let features = noop.clone();
            return (link, features);
        }
    }
    panic!("the driver lent no slots");
}

fn offer(link: &Link, job: Job, slot: u32) -> Vec<u8> {
    let rest = [COOKIE, &link.encoder.word(slot)].concat();
    link.encoder.request(kind::PUT_REQ, job.header(Operation::Put), &rest)
}

/// Uses each slot, and then names one that does not exist.
pub(crate) fn each_slot(site: &Site, _: u16) {
    let (mut link, features) = borrow(site);
    let [count, size, key] = [64, 68, 72].map(|at| field(&features, at, 4));
    for slot in 0..count {
        let job = Job::new(100 + slot, size as u32);
        let to = Target::Memory { key: key as u32, address: field(&features, 76, 8) + slot * size };
        assert_eq!(link.queue_pair.transmit(&[(to, &job.bytes())]), IBV_WC_SUCCESS);
        let rest = [COOKIE, &link.encoder.word(slot as u32)].concat();
        link.say(|encoder| encoder.request(kind::PUT_REQ, job.header(Operation::Put), &rest));
        assert_eq!(field(&link.hear(kind::PUT_NAK), 56, 4), 0);
        // The generator acknowledges only the right bytes.
        assert_eq!(Job::of(&link.hear(kind::IMMEDIATE)), (Operation::Ack, job));
    }
    let lie = offer(&link, Job::new(200, LEN), count as u32);
    link.provoke(&[lie]);
}
