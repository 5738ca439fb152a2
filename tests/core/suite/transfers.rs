// SPDX-License-Identifier: GPL-2.0

//! IMMEDIATE, PUT and GET between two ends. The harness checks the bytes of every sink.

use proto::{wire::Operation, Carrier, Errno, Health};
use sim::{Config, Job, Layout, Pair, MIB};

use crate::{failed, received, SENT};

/// Runs `job`, and returns the outcomes at its sender and its receiver.
fn run(pair: &mut Pair, job: Job) -> [Option<proto::Outcome>; 2] {
    let tag = pair.a.send(job);
    pair.finish();
    assert_eq!((pair.a.cause, pair.b.cause), (None, None));
    [pair.a.outcome(tag), pair.b.outcome(tag)]
}

fn move_both_ways(pair: &mut Pair, len: u32) {
    assert_eq!(run(pair, Job::put(len)), [SENT, received(len)]);
    assert_eq!(run(pair, Job::get(len)), [received(len), SENT]);
}

#[test]
fn the_carrier_follows_size_memory_and_route() {
    use {Carrier as C, Operation::*};
    for (operation, len, gpu, routed, carrier) in [
        (Put, 3976, false, false, C::Immediate),
        (Put, 3977, false, false, C::Put),
        (Reply, 3977, false, true, C::Put),
        (Put, 8, true, false, C::Put),
        (Get, 3976, false, false, C::Immediate),
        (Get, 3977, false, false, C::Get),
        (Get, 8, true, false, C::Get),
        (Get, MIB, true, true, C::Immediate),
        (Ack, 0, true, false, C::Immediate),
    ] {
        assert_eq!(C::choose(operation, len, gpu, routed), carrier, "{operation:?} of {len}");
    }
}

#[test]
fn immediates_carry_up_to_3976_bytes_without_a_region() {
    let mut pair = Pair::new(8);
    for len in [0, 1, 8, 3968, 3976] {
        assert_eq!(run(&mut pair, Job::immediate(len)), [SENT, received(len)]);
    }
    let too_long = failed(Errno::EMSGSIZE, Health::LocalError);
    assert_eq!(run(&mut pair, Job::immediate(3977)), [too_long, None]);
    assert_eq!(pair.a.device().registrations + pair.b.device().registrations, 0);
}

#[test]
fn puts_and_gets_move_every_boundary_size() {
    let mut pair = Pair::new(8);
    for len in [1, 8, 3976, 3977, 3984, 4095, 4096, 4097, 24_576, 24_577, MIB - 1, MIB] {
        move_both_ways(&mut pair, len);
    }
}

#[test]
fn a_receiver_may_take_less_or_nothing() {
    let mut pair = Pair::new(8);
    for job in [Job::immediate(3000), Job::put(MIB)] {
        assert_eq!(run(&mut pair, job.matching(Some(1001))), [SENT, received(1001)]);
        assert_eq!(run(&mut pair, job.matching(Some(0))), [SENT, received(0)]);
        assert_eq!(run(&mut pair, job.matching(None)), [SENT, None]);
    }
}

#[test]
fn a_short_or_empty_get_reports_its_true_length() {
    let mut pair = Pair::new(8);
    for len in [0, 1, 5000] {
        assert_eq!(run(&mut pair, Job::get(65_536).matching(Some(len))), [received(len), SENT]);
    }
}

#[test]
fn an_unmatched_get_fails_with_enodata() {
    let outcomes = run(&mut Pair::new(8), Job::get(8192).matching(None));
    assert_eq!(outcomes, [failed(Errno::ENODATA, Health::RemoteError), None]);
}

#[test]
fn an_answer_larger_than_the_request_fails_at_both_ends() {
    let expected = [Health::RemoteError, Health::LocalError].map(|h| failed(Errno::EMSGSIZE, h));
    for job in [Job::put(8192), Job::get(8192)] {
        assert_eq!(run(&mut Pair::new(8), job.matching(Some(8193))), expected);
    }
}

#[test]
fn a_mebibyte_moves_from_257_pages_and_across_gaps() {
    let pages = [8, 2048, 4088].map(Layout::Pages);
    for layout in [&pages[..], &[Layout::Gaps(4000), Layout::Contiguous]].concat() {
        for gather in [1, 2, 30] {
            let mut configs = [Config::depth(2), Config::depth(2)];
            configs.iter_mut().for_each(|config| config.cx.gather = gather);
            let [a, b] = configs;
            let mut pair = Pair::connect(a, b);
            (pair.a.layout, pair.b.layout) = (layout, layout);
            move_both_ways(&mut pair, MIB);
        }
    }
}

#[test]
fn only_a_source_of_many_fragments_takes_a_region() {
    for (len, registrations) in [(8192, 0), (MIB, 1)] {
        let mut pair = Pair::new(8);
        run(&mut pair, Job::put(len));
        assert_eq!(pair.a.device().registrations, registrations);
    }
}

#[test]
fn one_region_serves_as_source_and_sink_while_its_key_wraps() {
    let mut pair = Pair::new(8);
    (0..300).for_each(|_| move_both_ways(&mut pair, 32_768));
    assert_eq!(pair.a.device().registrations, 600);
}
