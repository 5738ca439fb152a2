// SPDX-License-Identifier: GPL-2.0

//! The FMR pool.

use driver::Heap;
use proto::{DirtyMrs, FmrPolicy};
use sim::{Config, Job, Layout, Pair};

use crate::SENT;

const LEN: u32 = 65_536;
const POLICY: FmrPolicy = FmrPolicy { size: 256, flush_trigger: 40, caches: true };

fn pair(policy: FmrPolicy) -> Pair {
    let mut config = Config::depth(8);
    config.fmr = Some(policy);
    let mut pair = Pair::connect(config, Config::depth(8));
    pair.a.layout = Layout::Pages(0);
    pair
}

/// Sends PUTs one after another, and returns the source's registrations and invalidations so far.
fn put(pair: &mut Pair, lens: impl IntoIterator<Item = u32>) -> (usize, usize) {
    for len in lens {
        let tag = pair.a.send(Job::put(len));
        pair.finish();
        assert_eq!(pair.a.outcome(tag), SENT);
    }
    let nic = pair.a.ops().nic();
    (nic.registrations, nic.invalidations)
}

#[test]
fn the_same_pages_are_registered_once() {
    assert_eq!(put(&mut pair(POLICY), [LEN; 10]), (1, 0));
    assert_eq!(put(&mut pair(FmrPolicy { caches: false, ..POLICY }), [LEN; 10]), (10, 0));
}

#[test]
fn regions_are_invalidated_together_at_the_trigger() {
    let mut pair = pair(POLICY);
    assert_eq!(put(&mut pair, LEN..LEN + 39), (39, 0));
    assert_eq!(put(&mut pair, [LEN + 39]), (40, 40));
    assert_eq!(put(&mut pair, [LEN]), (41, 40), "a flushed region must not be found again");
}

#[test]
fn a_failed_transfer_flushes_the_pool() {
    let mut pair = pair(POLICY);
    assert_eq!(put(&mut pair, LEN..LEN + 5), (5, 0));
    pair.a.send(Job::get(LEN).matching(None));
    // The GET's own sink, and then the five.
    assert_eq!(put(&mut pair, [LEN]).1, 6);
}

#[test]
fn a_full_pool_gives_up_its_oldest_region() {
    let policy = FmrPolicy { size: 3, ..POLICY };
    let mut dirty = DirtyMrs::<char, Heap>::default();
    for (region, fingerprint) in [('a', 1), ('b', 2), ('c', 3)] {
        assert_eq!(dirty.evict(&policy), None);
        assert_eq!(dirty.keep(region, fingerprint, &policy), Ok(false));
    }
    assert_eq!(dirty.find(2), Some('b'));
    assert_eq!(dirty.keep('b', 2, &policy), Ok(false));
    assert_eq!(dirty.evict(&policy), Some('a'));
    assert!(dirty.flush());
    assert_eq!(dirty.find(3), None);
    assert_eq!([(); 3].map(|()| dirty.take_due()), [Some('c'), Some('b'), None]);
}

#[test]
fn regions_kept_during_a_flush_wait_for_the_next() {
    let policy = FmrPolicy { flush_trigger: 2, ..POLICY };
    let mut dirty = DirtyMrs::<char, Heap>::default();
    assert_eq!((dirty.flush(), dirty.is_due()), (false, false));
    let started = [('a', 1), ('b', 2), ('c', 3)].map(|(name, at)| dirty.keep(name, at, &policy));
    assert_eq!((started, dirty.count()), ([Ok(false), Ok(true), Ok(false)], 3));
    assert_eq!([(); 3].map(|()| dirty.take_due()), [Some('a'), Some('b'), None]);
    assert_eq!((dirty.find(3), dirty.count()), (Some('c'), 0));
}
