// SPDX-License-Identifier: GPL-2.0

//! Scenarios in which the driver dials.

use std::{thread::sleep, time::Duration};

use sim::raw::kind;

use crate::{
    link::{Link, V1},
    site::{Refusal, Site},
};

const V2: u16 = 0x12;

fn serve_put_and_get(mut link: Link) {
    link.serve();
    link.serve();
    link.await_close();
}

pub(crate) fn fewer_fragments(site: &Site, fragments: u16) {
    let listener = site.listen();
    let first = site.next_call(&listener);
    assert_eq!(first.fragments, 256);
    first.id.reject(&Refusal { reason: Refusal::FRAGMENTS, depth: 8, fragments }.bytes(V2));
    let second = site.next_call(&listener);
    assert_eq!(second.fragments, fragments);
    serve_put_and_get(second.accept());
}

pub(crate) fn version_1(site: &Site, _: u16) {
    let listener = site.listen();
    site.next_call(&listener).id.reject(&Refusal::plain(Refusal::FATAL).bytes(V1)[..7]);
    let second = site.next_call(&listener);
    assert_eq!((second.encoder.version, second.depth), (V1, 8));
    serve_put_and_get(second.accept());
}

/// Answers three calls, each in a way that leaves nothing to try.
pub(crate) fn bad_answers(site: &Site, _: u16) {
    let listener = site.listen();
    site.next_call(&listener).id.reject(&Refusal::plain(Refusal::DEPTH).bytes(V2)[..7]);
    site.next_call(&listener).id.reject(&[]);
    let call = site.next_call(&listener);
    let depth = call.depth + 1;
    call.grant(depth).await_close();
}

/// Wants a greater depth than was offered, as Lustre 2.7 does.
pub(crate) fn deeper(site: &Site, depth: u16) {
    let refusal = Refusal { reason: Refusal::DEPTH, depth, fragments: 256 };
    let listener = site.listen();
    site.next_call(&listener).id.reject(&refusal.bytes(V2));
}

/// Leaves the driver's call unanswered, and dials again and again instead.
pub(crate) fn race(site: &Site, rounds: u16) {
    let listener = site.listen();
    let _unanswered = site.next_call(&listener);
    site.dial().serve();
    (0..rounds).for_each(|_| drop(site.dial()));
}

/// Refuses until the driver has been silent for so many seconds, and prints how often it called.
pub(crate) fn endless_rejection(site: &Site, silence: u16) {
    let listener = site.listen();
    let (mut next, mut calls) = (Some(site.next_call(&listener)), 0);
    while let Some(call) = next {
        call.id.reject(&Refusal::plain([Refusal::RACE, Refusal::STALE][calls % 2]).bytes(V2));
        calls += 1;
        next = listener.event(Duration::from_secs(silence.into())).map(|event| site.call_of(event));
    }
    println!("{calls}");
}

/// Accepts late and answers a ping; then takes a PUT_REQ, and never answers that.
pub(crate) fn slow_then_silent(site: &Site, delay: u16) {
    let listener = site.listen();
    let call = site.next_call(&listener);
    sleep(Duration::from_secs(delay.into()));
    let mut link = call.accept();
    link.serve();
    link.hear(kind::PUT_REQ);
    link.await_close();
}
