// SPDX-License-Identifier: GPL-2.0

//! How many calls post a connection's work requests, and how often its CQ is armed.

use sim::{
    cluster::SECOND,
    raw::kind::*,
    verbs::{Queue, Response},
    Config, End, Job, Pair, Profile, Script, MIB,
};

use crate::{
    clusters::{cluster_of, exchange},
    received, SENT,
};

/// The calls for receives and for sends, since the last look.
fn posts(end: &mut End) -> [usize; 2] {
    std::mem::take(&mut end.ops().platform().observed().posts)
}

/// The peer's requests for so many bytes each have arrived, and have not been polled.
fn asked(profile: Profile, lengths: &[u32]) -> Script {
    let config = Config { profile, ..Config::depth(8) };
    let mut script = Script::connect(config, Script::new().encoder, 8, 256);
    for (tag, len) in (1..).zip(lengths) {
        let rest = [&[tag as u8; 8][..], &script.open_sink(*len, 1)].concat();
        script.tell(script.encoder.request(GET_REQ, Job::get(*len).header(tag), &rest));
    }
    script.open_sink(MIB, 1);
    posts(&mut script.end);
    script
}

#[test]
fn all_receives_of_a_new_connection_are_posted_in_one_call() {
    assert_eq!(posts(&mut Pair::new(8).a), [1, 0]);
}

#[test]
fn only_the_first_answer_to_a_batch_of_deliveries_goes_alone() {
    let mut script = asked(Profile::MLX5, &[4096; 6]);
    script.end.poll_all(Queue::Receive);
    assert_eq!(posts(&mut script.end), [2, 2]);
    assert_eq!(script.heard().len(), 6);
    assert!((1..=6).all(|tag| script.end.outcome(tag) == SENT));
    script.end.check_idle();
}

#[test]
fn answers_do_not_wait_for_a_delivery_that_lnet_keeps() {
    let mut script = asked(Profile::MLX5, &[4096; 3]);
    script.end.parks_from = Some(2);
    script.end.poll_all(Queue::Receive);
    assert_eq!(posts(&mut script.end)[1], 1);
    assert_eq!((script.heard().len(), script.end.parked()), (2, 1));
}

#[test]
fn nothing_waits_for_the_completion_of_a_later_long_write() {
    let mut script = asked(Profile::MLX5, &[4096, 4096, MIB]);
    script.end.poll_all(Queue::Receive);
    assert_eq!(posts(&mut script.end)[1], 3);
    (0..4).for_each(|_| _ = script.end.execute(&mut Response::Ack));
    script.end.poll_all(Queue::Send);
    assert_eq!([1, 2, 3].map(|tag| script.end.outcome(tag)), [SENT, SENT, None]);
}

#[test]
fn messages_that_waited_for_credits_go_in_one_call_except_on_hfi1() {
    for (profile, calls) in [(Profile::MLX5, 1), (Profile::HFI1, 2)] {
        let mut script = asked(profile, &[]);
        let tags = [(); 14].map(|()| script.end.send(Job::immediate(8)));
        assert_eq!((script.heard().len(), posts(&mut script.end)[1]), (8, 8));
        script.say(sim::raw::Encoder { credits: 8, ..script.encoder }.message(NOOP, &[]));
        assert_eq!((script.heard().len(), posts(&mut script.end)[1]), (6, calls));
        assert_eq!(tags.map(|tag| script.end.outcome(tag)), [SENT; 14]);
    }
}

#[test]
fn granted_gather_elements_spare_a_source_its_mr_unless_gathering_is_off() {
    for (profile, max_sge, used, registrations) in [
        (Profile::MLX5, 2, 10, 0),
        (Profile::MLX5, 1, 1, 1),
        (Profile::MLX5, 30, 30, 0),
        (Profile::MLX4, 2, 2, 1),
    ] {
        let mut config = Config { profile, ..Config::depth(8) };
        config.cx.max_sge = max_sge;
        let mut pair = Pair::connect(config, config);
        let tag = pair.a.send(Job::put(65_536));
        pair.finish();
        assert_eq!(pair.b.outcome(tag), received(65_536));
        assert_eq!(pair.a.core.status().sizes.map(|sizes| sizes.max_sge), Some(used));
        assert_eq!(pair.a.ops().nic().registrations, registrations);
    }
}

#[test]
fn busy_polling_spares_arming_and_ends() {
    let [plain, polling] = [0, u32::MAX].map(|busy_poll| {
        let mut cluster = cluster_of(&[Config { busy_poll, ..Config::depth(8) }; 2]);
        cluster.hurry();
        exchange(&mut cluster, 0, 1, Job::immediate(8));
        cluster.platform(0).observed().arms = 0;
        let start = cluster.now();
        assert_eq!(exchange(&mut cluster, 0, 1, Job::put(9000)), SENT);
        assert!(cluster.now() - start < SECOND / 100);
        assert!(cluster.platform(0).kernel.is_idle());
        let arms = cluster.platform(0).observed().arms;
        cluster.finish();
        arms
    });
    assert!(plain > 1 && polling == 1, "{plain} and {polling}");
    assert_eq!([0, 30, 201, -1].map(proto::options::busy_poll), [0, 30_000, 200_000, 200_000]);
}
