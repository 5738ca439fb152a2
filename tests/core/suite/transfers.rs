// SPDX-License-Identifier: GPL-2.0

//! IMMEDIATE, PUT and GET between two ends. The harness checks the bytes of every sink.

use proto::{wire::Operation, Errno, Health, TransferKind};
use sim::{
    pattern,
    raw::{field, kind::*},
    Config, Job, Layout, Pair, Profile, Script, MIB,
};

use crate::{failed, received, SENT};

/// Runs `job`, and returns the outcomes at its sender and its receiver.
fn run(pair: &mut Pair, job: Job) -> [Option<proto::Outcome>; 2] {
    let tag = pair.a.send(job);
    pair.finish();
    assert_eq!((pair.a.cause, pair.b.cause), (None, None));
    [pair.a.outcome(tag), pair.b.outcome(tag)]
}

fn pair_of(profile: Profile) -> Pair {
    let config = Config { profile, ..Config::depth(8) };
    Pair::connect(config, config)
}

fn move_both_ways(pair: &mut Pair, len: u32) {
    assert_eq!(run(pair, Job::put(len)), [SENT, received(len)]);
    assert_eq!(run(pair, Job::get(len)), [received(len), SENT]);
}

#[test]
fn the_kind_follows_size_memory_and_route() {
    use {Operation::*, TransferKind as C};
    for (operation, len, gpu, routed, kind) in [
        (Put, 3976, false, false, C::Immediate),
        (Put, 3977, false, false, C::Put),
        (Reply, 3977, false, true, C::Put),
        (Put, 8, true, false, C::Put),
        (Put, 0, true, false, C::Immediate),
        (Get, 3976, false, false, C::Immediate),
        (Get, 3977, false, false, C::Get),
        (Get, 8, true, false, C::Get),
        (Get, MIB, true, true, C::Immediate),
        (Ack, 0, true, false, C::Immediate),
    ] {
        assert_eq!(C::choose(operation, len, gpu, routed), kind, "{operation:?} of {len}");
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
    assert_eq!(pair.a.ops().nic().registrations + pair.b.ops().nic().registrations, 0);
}

#[test]
fn fault_11_puts_and_gets_move_every_boundary_size() {
    let mut pair = Pair::new(8);
    for len in [1, 8, 3968, 3976, 3977, 3984, 4095, 4096, 4097, 24_576, 24_577, MIB - 1, MIB] {
        move_both_ways(&mut pair, len);
    }
}

#[test]
fn fault_11_a_receiver_may_take_less_or_nothing() {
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
fn fault_06_a_mebibyte_moves_from_257_pages_and_across_gaps() {
    let pages = [8, 2048, 4088].map(Layout::Pages);
    for layout in [&pages[..], &[Layout::Gaps(4000), Layout::Contiguous]].concat() {
        for max_sge in [1, 2, 30] {
            let mut config = Config::depth(2);
            config.cx.max_sge = max_sge;
            let mut pair = Pair::connect(config, config);
            (pair.a.layout, pair.b.layout) = (layout, layout);
            move_both_ways(&mut pair, MIB);
        }
    }
}

#[test]
fn only_a_source_of_many_fragments_takes_a_region() {
    for (len, registrations) in [(24_576, 0), (24_577, 1)] {
        let mut pair = Pair::new(8);
        run(&mut pair, Job::put(len));
        assert_eq!(pair.a.ops().nic().registrations, registrations);
    }
}

#[test]
fn fault_01_a_new_region_is_recycled_until_its_key_wraps() {
    for profile in Profile::ALL {
        let mut pair = pair_of(profile);
        // A source of more than three writes gets a region.
        let len = 3 * profile.least_sge.max(2) * profile.page + 424;
        (0..130).for_each(|_| move_both_ways(&mut pair, len.min(MIB)));
        let nic = pair.a.ops().nic();
        // Behind an IOMMU it is one segment, and needs none.
        let expected = if profile.merges_pages || len > MIB { 130 } else { 260 };
        assert_eq!((nic.registrations, nic.census()[2]), (expected, 1), "{}", profile.name);
    }
}

#[test]
fn fault_03_a_transfer_of_several_posts_registers_once() {
    let mut script = Script::new();
    for _ in 0..2 {
        // Each takes three chains, and the others take regions from the pool meanwhile.
        let sink = script.open_sink(65_536, 70);
        let tags = [(); 4].map(|()| script.end.send(Job::put(65_536)));
        for request in script.heard() {
            let encoder = sim::raw::Encoder { credits: 1, ..script.encoder };
            script.tell(encoder.message(PUT_ACK, &[&request[120..], &[0; 8], &sink]));
        }
        assert_eq!(script.heard().len(), 4);
        assert_eq!(tags.map(|tag| script.end.outcome(tag)), [SENT; 4]);
    }
    script.end.check_idle();
    let nic = script.end.ops().nic();
    assert_eq!((nic.registrations, nic.invalidations), (8, 8 - nic.valid_mrs()));
}

#[test]
fn fault_06_a_sinks_address_keeps_its_offset_in_the_page() {
    for offset in [8, 2048, 4088] {
        let mut script = Script::new();
        script.end.layout = Layout::Pages(offset);
        let tag = script.end.send(Job::get(MIB));
        let request = script.hear(GET_REQ);
        assert_eq!(
            [field(&request, 136, 4), field(&request, 140, 8) % 4096],
            [MIB, offset].map(u64::from)
        );
        script.fill(&request, 128, &pattern(tag, MIB));
        script.say(script.encoder.done(GET_DONE, &request[120..128], MIB as i32));
        assert_eq!(script.end.outcome(tag), received(MIB));
    }
}

#[test]
fn hosts_with_4_and_64_kib_pages_move_every_size_from_any_offset() {
    let [small, large] =
        [Profile::MLX5, Profile::MLX5_64K].map(|profile| Config { profile, ..Config::depth(8) });
    for (a, b) in [(large, large), (large, small), (small, large)] {
        for offset in [0, 8, 4096, 65_528] {
            let mut pair = Pair::connect(a, b);
            pair.a.layout = Layout::Pages(offset % a.profile.page);
            pair.b.layout = Layout::Pages(offset % b.profile.page);
            for len in [1, 4097, 65_535, 65_536, 65_537, MIB - 1, MIB] {
                move_both_ways(&mut pair, len);
            }
        }
    }
}

#[test]
fn pieces_of_4_kib_leave_gaps_in_64_kib_pages() {
    // A region cannot cover such a source, so it is written from piece by piece.
    for (profile, registrations) in [(Profile::MLX5, 1), (Profile::MLX5_64K, 0)] {
        let mut pair = pair_of(profile);
        (pair.a.layout, pair.b.layout) = (Layout::Gaps(4096), Layout::Gaps(4096));
        assert_eq!(run(&mut pair, Job::put(MIB)), [SENT, received(MIB)]);
        assert_eq!(pair.a.ops().nic().registrations, registrations);
        move_both_ways(&mut pair, MIB);
    }
}

#[test]
fn fault_08_a_buffer_with_holes_moves_exactly_with_or_without_gap_support() {
    for (profile, registrations) in [(Profile::MLX5, 0), (Profile::MLX5_GAPS, 1)] {
        let mut pair = pair_of(profile);
        (pair.a.layout, pair.b.layout) = (Layout::Gaps(3000), Layout::Gaps(2500));
        assert_eq!(run(&mut pair, Job::put(99_000)), [SENT, received(99_000)]);
        assert_eq!(pair.a.ops().nic().registrations, registrations);
        [5000, 7500].into_iter().for_each(|len| move_both_ways(&mut pair, len));
    }
}

#[test]
fn fault_09_merged_pages_count_as_one_segment() {
    // 32 segments are worth an MR, and one is not.
    for (profile, registrations) in [(Profile::MLX5_IOMMU, 0), (Profile::MLX5, 1)] {
        let mut pair = pair_of(profile);
        (pair.a.layout, pair.b.layout) = (Layout::Contiguous, Layout::Contiguous);
        assert_eq!(run(&mut pair, Job::put(131_072)), [SENT, received(131_072)]);
        assert_eq!(pair.a.ops().nic().registrations, registrations);
        move_both_ways(&mut pair, MIB);
    }
}
