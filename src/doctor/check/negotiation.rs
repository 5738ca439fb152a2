// SPDX-License-Identifier: GPL-2.0

//! Plays the handshake between two interfaces.
//!
//! A Rust end is `proto`'s own code. A C end follows `kiblnd_passive_connect` and
//! `kiblnd_check_reconnect` of its release.

use std::net::Ipv4Addr;

use proto::{
    handshake::{ConnParams, Offer, Request},
    wire::{
        Body, ByteOrder, Endpoint, Message, Parameters, Reason, Reject, RemoteBuf, Version,
        HANDSHAKE_LEN, MAX_MESSAGE,
    },
    Nid,
};
use serde::Serialize;

use super::interface::Interface;

/// Neither the NIDs nor the incarnations bear on the terms.
fn endpoint(host: u8) -> Endpoint {
    Endpoint { nid: Nid::o2ib(0, Ipv4Addr::new(192, 0, 2, host)), incarnation: 1 }
}

/// An interface of node 1 or 2.
#[derive(Clone, Serialize)]
pub(super) struct End {
    pub(super) node: usize,
    pub(super) interface: String,
}

/// What happens when one interface dials another.
#[derive(Serialize)]
pub(super) struct Connection {
    pub(super) from: End,
    pub(super) to: End,
    pub(super) connects: bool,
    /// What `connects` depends on, and the files leave open.
    pub(super) conditions: Vec<String>,
    pub(super) depth: Option<u8>,
    pub(super) fragments: Option<u16>,
    /// The offers that are rejected on the way.
    pub(super) rejections: Vec<String>,
    /// Why it does not connect, or will not work well.
    pub(super) problem: Option<String>,
}

pub(super) fn dial(
    from: (usize, &Interface),
    to: (usize, &Interface),
    conditions: &[String],
) -> Connection {
    let end =
        |(node, interface): (usize, &Interface)| End { node, interface: interface.name.clone() };
    let mut rejections = Vec::new();
    let outcome = obstacle(from, to).map_or_else(|| haggle(from, to, &mut rejections), Err);
    let params = outcome.as_ref().ok();
    Connection {
        from: end(from),
        to: end(to),
        connects: params.is_some(),
        conditions: if params.is_some() { conditions.into() } else { Vec::new() },
        depth: params.map(|params| params.depth),
        fragments: params.map(|params| params.fragments),
        rejections,
        problem: outcome
            .map_or_else(Some, |params| stall(from, &params).or_else(|| stall(to, &params))),
    }
}

/// What stops a request before its terms are looked at.
fn obstacle(
    (a, dialler): (usize, &Interface),
    (b, listener): (usize, &Interface),
) -> Option<String> {
    let port = |interface: &Interface| interface.options["service"] as u16;
    if !dialler.starts || !listener.starts {
        Some(format!("the network of node {} does not start", if dialler.starts { b } else { a }))
    } else if dialler.is_down || listener.is_down {
        Some(format!("the interface of node {} is down", if dialler.is_down { a } else { b }))
    } else if port(dialler) != port(listener) {
        Some(format!(
            "node {a} dials port {}, and node {b} listens on {}; give both the same service",
            port(dialler),
            port(listener)
        ))
    } else if listener.options["require_privileged_port"] != 0
        && dialler.options["use_privileged_port"] == 0
    {
        Some(format!(
            "node {b} has require_privileged_port set; set use_privileged_port=1 on node {a}"
        ))
    } else {
        None
    }
}

fn haggle(
    (a, dialler): (usize, &Interface),
    (b, listener): (usize, &Interface),
    rejections: &mut Vec<String>,
) -> Result<ConnParams, String> {
    let mut offer = Offer::new(&dialler.settings);
    loop {
        let params = offer.params;
        let answer = if listener.release.is_rust() { rust_answer } else { c_answer };
        let Some(reject) = answer(listener, &params) else { return Ok(params) };
        let Parameters { depth, fragments, .. } = reject.limits;
        let (rejection, remedy) = if reject.reason == Reason::DEPTH {
            (
                format!("node {a} offers depth {}, and node {b} wants {depth}", params.depth),
                "give both the same peer_credits".into(),
            )
        } else {
            (
                format!(
                    "node {a} offers {} fragments, and node {b} wants {fragments}",
                    params.fragments
                ),
                fragments_remedy((a, dialler), (b, listener)),
            )
        };
        rejections.push(rejection.clone());
        let retry = if dialler.release.is_rust() {
            offer.after(&reject)
        } else {
            c_retry(dialler, offer, &reject)
        };
        offer = retry.ok_or_else(|| {
            format!("{rejection}, and node {a} does not retry with that; {remedy}")
        })?;
    }
}

fn fragments_remedy(
    (a, dialler): (usize, &Interface),
    (b, listener): (usize, &Interface),
) -> String {
    let lacks_pool = |end: &Interface| !end.maps_on_demand;
    if dialler.release.is_before(8, 0) || listener.release.is_before(8, 0) {
        "with Lustre 2.7, map_on_demand must make both offer the same".into()
    } else {
        let is_lower = dialler.settings.fragments < listener.settings.fragments;
        let node = if is_lower && lacks_pool(listener) { b } else { a };
        format!("set map_on_demand=256 on node {node}")
    }
}

fn parameters(depth: u8, fragments: u16) -> Parameters {
    Parameters { depth: depth.into(), fragments, message_size: MAX_MESSAGE as u32 }
}

fn rust_answer(listener: &Interface, params: &ConnParams) -> Option<Reject> {
    let body = Body::<RemoteBuf>::ConnReq(parameters(params.depth, params.fragments));
    let (source, target) = (endpoint(1), endpoint(2));
    let mut bytes = [0; HANDSHAKE_LEN];
    Message { version: params.version, credits: 0, source, target, body, trailer: None }.emit(
        &mut bytes,
        ByteOrder::NATIVE,
        false,
    );
    let verdict = Request::parse(&bytes, 0, false)
        .and_then(|request| request.judge(target, &listener.settings));
    verdict.err().map(|rejection| rejection.reject)
}

fn c_answer(listener: &Interface, params: &ConnParams) -> Option<Reject> {
    let (own, negotiates) = (&listener.settings, !listener.release.is_before(8, 0));
    let reason = if params.depth > own.depth || (params.depth < own.depth && !negotiates) {
        Reason::DEPTH
    } else if params.fragments > own.fragments
        || (params.fragments < own.fragments && !(negotiates && listener.maps_on_demand))
    {
        Reason::FRAGMENTS
    } else {
        return None;
    };
    let limits = parameters(own.depth, own.fragments);
    Some(Reject { version: Version::V2, reason, incarnation: endpoint(2).incarnation, limits })
}

/// C retries only downwards.
fn c_retry(dialler: &Interface, mut offer: Offer, reject: &Reject) -> Option<Offer> {
    let (params, wanted) = (&mut offer.params, reject.limits);
    match reject.reason {
        _ if dialler.release.is_before(8, 0) => return None,
        Reason::DEPTH if wanted.depth < params.depth.into() => params.depth = wanted.depth as u8,
        Reason::FRAGMENTS if wanted.fragments < params.fragments && dialler.maps_on_demand => {
            params.fragments = wanted.fragments;
        }
        _ => return None,
    }
    Some(offer)
}

/// Old releases keep their high-water mark when the depth is negotiated down, out of reach.
fn stall((node, end): (usize, &Interface), params: &ConnParams) -> Option<String> {
    let (mark, depth) = (end.settings.high_water, params.depth);
    (end.release.is_before(12, 3) && mark > depth).then(|| {
        format!(
            "node {node} returns credits unasked only once it owes {mark}, and the depth is \
             {depth}, so one-way traffic to it stalls; give both the same peer_credits"
        )
    })
}
