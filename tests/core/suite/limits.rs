// SPDX-License-Identifier: GPL-2.0

//! How much a peer can make a node hold.

use proto::{
    admission::{admit, afford, buffer_bytes},
    handshake::RejectCause::*,
    Errno, Health,
};
use sim::{
    cluster::{Cluster, Fault, Software, SECOND},
    Config, Job, Script,
};

use crate::{failed, received};

#[test]
fn callers_and_addresses_have_a_limit_each() {
    let verdicts = [(255, 131_071), (256, 256), (0, 131_072)].map(|(own, all)| admit(own, all));
    assert_eq!(verdicts, [Ok(()), Err(RemoteFull), Err(AddressFull)]);
}

#[test]
fn buffers_may_take_half_of_memory() {
    assert_eq!([1, 8].map(buffer_bytes), [6 * 4096, 34 * 4096]);
    assert_eq!([500, 501].map(|bytes| afford(bytes, 1000)), [Ok(()), Err(NoResources)]);
}

#[test]
fn a_flood_of_requests_is_capped_and_others_still_connect() {
    let mut cluster = Cluster::new(0, &[Software::Rust(Config::depth(8)); 3]);
    (0..300).for_each(|_| cluster.inject(0, Fault::Impostor(1), 0));
    cluster.run_for(SECOND);
    assert_eq!(cluster.connections(0), 256);
    let tag = cluster.send(2, 0, Job::put(5000));
    cluster.run_for(5 * SECOND);
    assert_eq!(cluster.outcome(0, tag), received(5000));
    cluster.finish();
}

#[test]
fn a_peer_that_returns_no_credits_gets_a_limited_backlog() {
    let mut script = Script::new();
    let tags: Vec<_> = (0..4097).map(|_| script.end.send(Job::immediate(0))).collect();
    let outcomes = [4095, 4096].map(|index| script.end.outcome(tags[index]));
    assert_eq!(outcomes, [None, failed(Errno::ENOBUFS, Health::LocalDropped)]);
}
