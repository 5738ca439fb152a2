// SPDX-License-Identifier: GPL-2.0

//! Scenarios in which this end dials.

use std::{thread::sleep, time::Duration};

use proto::{
    wire::{ByteOrder, Endpoint, Fragment, Operation},
    Nid,
};
use sim::raw::{kind, Encoder};

use crate::{
    job::{Job, MIB},
    link::{get_request, noop, one_way, ping, Link, COOKIE, V1},
    site::{Refusal, Site},
    verbs::{IBV_WC_REM_ACCESS_ERR, IBV_WC_SUCCESS, PATIENCE},
};

const NOWHERE: Fragment = Fragment { address: 0x1000, len: 8192 };

fn mebibyte_each_way(mut link: Link) {
    link.put(Job::new(1, MIB));
    link.get(Job::new(2, MIB));
}

pub(crate) fn late_write(site: &Site, _: u16) {
    let (mut link, job) = (site.dial(), Job::new(1, 8192));
    let ack = link.put(job);
    assert_eq!(link.write(&ack, 64, &job.bytes()), IBV_WC_REM_ACCESS_ERR);
}

pub(crate) fn fragments(site: &Site, count: u16) {
    let link = site.offer(site.encoder(), 8, count).unwrap();
    assert_eq!(link.fragments, count);
    mebibyte_each_way(link);
}

pub(crate) fn excessive_offers(site: &Site, _: u16) {
    for (depth, fragments, reason) in [(8, 258, Refusal::FRAGMENTS), (9, 256, Refusal::DEPTH)] {
        let refusal = site.offer(site.encoder(), depth, fragments).err();
        assert_eq!(refusal, Some(Refusal { reason, depth: 8, fragments: 257 }));
    }
}

fn patched(mut bytes: Vec<u8>, at: usize, patch: &[u8]) -> Vec<u8> {
    bytes[at..at + patch.len()].copy_from_slice(patch);
    bytes
}

pub(crate) fn bad_requests(site: &Site, _: u16) {
    let encoder = site.encoder();
    let request = |encoder: Encoder, depth| encoder.private_data(kind::CONNREQ, depth, 256, 4096);
    let elsewhere = Endpoint { nid: Nid::o2ib(7, site.driver), incarnation: 0 };
    for (what, data) in [
        ("no data", Vec::new()),
        ("short data", request(encoder, 8)[..20].to_vec()),
        ("another magic", patched(request(encoder, 8), 0, b"\x00\x71\xce\xac")),
        ("another version", request(Encoder { version: 0x13, ..encoder }, 8)),
        ("another message", patched(request(encoder, 8), 6, &[kind::CONNACK])),
        ("depth 0", request(encoder, 0)),
        ("another NID", request(Encoder { target: elsewhere, ..encoder }, 8)),
    ] {
        let reason = site.request(encoder, &data, 0).err().map(|refusal| refusal.reason);
        assert_eq!(reason, Some(Refusal::FATAL), "{what}");
    }
}

pub(crate) fn foreign_requests(site: &Site, _: u16) {
    for encoder in [
        Encoder { order: ByteOrder::Big, ..site.encoder() },
        Encoder { version: V1, ..site.encoder() },
    ] {
        mebibyte_each_way(site.offer(encoder, 8, 256).unwrap());
    }
}

/// Each closes its connection.
pub(crate) fn bad_messages(site: &Site, rounds: u16) {
    type Case = fn(&mut Link) -> Vec<Vec<u8>>;
    let cases: [Case; 8] = [
        |link| vec![link.encoder.message(0xdf, &[])],
        |link| vec![patched(ping(&link.encoder), 8, &4000_u32.to_le_bytes())],
        |link| {
            vec![get_request(
                &link.encoder,
                Job::new(1, 8192),
                &link.encoder.descriptor(1, &[NOWHERE; 258]),
            )]
        },
        |link| vec![link.encoder.done(kind::GET_DONE, COOKIE, 0)],
        |link| {
            let ack = link.put(Job::new(1, 8192));
            vec![link.encoder.done(kind::PUT_DONE, &ack[56..64], 0)]
        },
        |link| vec![patched(ping(&link.encoder), 40, &[1; 8])],
        |link| vec![noop(&Encoder { credits: 1, ..link.encoder })],
        |link| {
            let header = Job::new(1, 8192).header(Operation::Put);
            vec![link.encoder.request(kind::PUT_REQ, header, COOKIE); 9]
        },
    ];
    for case in cases.repeat(rounds.into()) {
        let mut link = site.dial();
        // An answer shows that the driver has taken the connection into use.
        link.say(ping);
        link.hear(kind::IMMEDIATE);
        link.say(noop);
        let messages = case(&mut link);
        link.provoke(&messages);
        // The driver reports a loss once it has drained, and as less if the peer is back by then.
        sleep(Duration::from_millis(300));
    }
}

/// Returns no credit until the driver has run out, and spends its own as they come.
pub(crate) fn scarce_credits(site: &Site, version: u16) {
    const PINGS: u32 = 64;
    let encoder = Encoder { version: 0x10 + version, ..site.encoder() };
    let (mut link, kept) = (site.offer(encoder, 8, 256).unwrap(), u8::from(encoder.version == V1));
    let (mut sent, mut acknowledged) = (0, 0);
    while acknowledged < PINGS {
        let count = u32::from(link.credits.saturating_sub(kept)).min(PINGS - sent);
        if count > 0 {
            (link.credits, sent) = (link.credits - count as u8, sent + count);
            assert_eq!(link.burst(&vec![ping(&link.encoder); count as usize]), IBV_WC_SUCCESS);
        }
        if link.owed >= link.depth - kept && link.credits >= kept {
            link.say(noop);
        }
        let message = link.next(PATIENCE).expect("traffic stopped");
        acknowledged += u32::from(message[6] == kind::IMMEDIATE);
        if kept > 0 && link.owed == link.depth {
            assert!(message[6] == kind::NOOP && message[7] > 0, "its last credit returned none");
        }
    }
}

pub(crate) fn one_way_traffic(site: &Site, mark: u16) {
    let mut link = site.dial();
    for _ in 0..10 {
        (0..mark).for_each(|_| link.say(one_way));
        let message = link.next(PATIENCE).expect("no credits came back");
        assert_eq!((message[6], message[7]), (kind::NOOP, mark as u8));
    }
}

pub(crate) fn no_receives(site: &Site, _: u16) {
    let encoder = site.encoder();
    let mut link =
        site.request(encoder, &encoder.private_data(kind::CONNREQ, 8, 256, 4096), 0).unwrap();
    link.say(ping);
    link.await_close();
}

/// The driver must allow no retry after receiver-not-ready, so that one would show.
pub(crate) fn bursts(site: &Site, _: u16) {
    let mut link = site.dial();
    for _ in 0..50 {
        let mut messages = vec![one_way(&link.encoder); std::mem::take(&mut link.credits).into()];
        messages.extend([noop(&link.encoder), noop(&link.encoder)]);
        assert_eq!(link.burst(&messages), IBV_WC_SUCCESS);
        link.next(PATIENCE).expect("no credits came back");
        while link.next(Duration::ZERO).is_some() {}
    }
}

pub(crate) fn wrong_key(site: &Site, _: u16) {
    let mut link = site.dial();
    link.say(|encoder| {
        get_request(encoder, Job::new(1, NOWHERE.len), &encoder.descriptor(0xbad00, &[NOWHERE]))
    });
    link.await_close();
}

/// Dials under ever new NIDs, and keeps what it gets until the driver closes it.
pub(crate) fn connection_flood(site: &Site, depth: u16) {
    let mut links = Vec::new();
    for number in 0..300_u16 {
        let mut encoder = site.encoder();
        encoder.source.nid.0 ^= u64::from(number + 1) << 8;
        match site.request(encoder, &encoder.private_data(kind::CONNREQ, depth, 256, 4096), 0) {
            Ok(link) => links.push(link),
            Err(refusal) => assert_eq!(refusal.reason, Refusal::NO_RESOURCES),
        }
    }
    println!("{}", links.len());
    // Of so many disconnect requests at once, the network drops some.
    while links.iter().all(|link| link.queue_pair.id.event(Duration::from_millis(5)).is_none()) {}
}

/// Sends NOOPs and asks for answers as fast as it may, and returns no credit.
pub(crate) fn message_flood(site: &Site, count: u16) {
    let mut link = site.offer(site.encoder(), 128, 256).unwrap();
    let mut sent = 0;
    while sent < count {
        let mut messages = vec![ping(&link.encoder); std::mem::take(&mut link.credits).into()];
        sent += messages.len() as u16;
        messages.extend(vec![noop(&link.encoder); 16]);
        assert_eq!(link.burst(&messages), IBV_WC_SUCCESS);
        while link.credits < link.depth / 2 {
            link.next(PATIENCE).expect("no credits came back");
        }
    }
    println!("{sent}");
    link.await_close();
}
