// SPDX-License-Identifier: GPL-2.0

//! A peer that does what no real driver can be made to do. It speaks to the traffic generator,
//! writes its messages without the driver's codec, and panics if an answer is wrong.
//!
//! `tests/guest/test_peer.py` runs each scenario, and plays the other side.

#![deny(unsafe_code)]

mod dialling;
mod invalidating;
mod job;
mod landing;
mod link;
mod listening;
mod sink;
mod site;
#[expect(unsafe_code, reason = "the wrapper")]
mod verbs;

use site::Site;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [local, driver, name, number] = &arguments[..] else {
        panic!("usage: o2ib-peer LOCAL_ADDRESS DRIVER_ADDRESS SCENARIO NUMBER");
    };
    let scenario = match name.as_str() {
        "bad-answers" => listening::bad_answers,
        "bad-messages" => dialling::bad_messages,
        "bad-requests" => dialling::bad_requests,
        "bursts" => dialling::bursts,
        "connection-flood" => dialling::connection_flood,
        "deeper" => listening::deeper,
        "each-slot" => landing::each_slot,
        "endless-rejection" => listening::endless_rejection,
        "excessive-offers" => dialling::excessive_offers,
        "fewer-fragments" => listening::fewer_fragments,
        "flag-byte" => invalidating::flag_byte,
        "foreign-requests" => dialling::foreign_requests,
        "fragments" => dialling::fragments,
        "invalidating" => invalidating::done_with_key,
        "late-write" => dialling::late_write,
        "message-flood" => dialling::message_flood,
        "no-receives" => dialling::no_receives,
        "one-way-traffic" => dialling::one_way_traffic,
        "race" => listening::race,
        "scarce-credits" => dialling::scarce_credits,
        "slow-then-silent" => listening::slow_then_silent,
        "version-1" => listening::version_1,
        "wrong-key" => dialling::wrong_key,
        _ => panic!("no scenario is called {name}"),
    };
    let site = Site { local: local.parse().unwrap(), driver: driver.parse().unwrap() };
    scenario(&site, number.parse().unwrap());
}
