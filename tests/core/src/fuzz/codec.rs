// SPDX-License-Identifier: GPL-2.0

//! The codec and the listener's judgement, against the second reading of the wire.

use proto::{
    handshake::{Offer, Request},
    wire::{
        Body, ByteOrder, Descriptor, Kind, Message, Reject, RemoteBuf, Trailer, Version,
        MAX_MESSAGE,
    },
};

use crate::{
    lustre::wire,
    raw::{field, kind::*, FEATURES},
    settings, B,
};

const DEPTH: u8 = 32;

/// Reads `bytes` as a message, a request and a reject. Returns whether they are a message.
pub fn codec(bytes: &[u8]) -> bool {
    let bytes = &bytes[..bytes.len().min(MAX_MESSAGE)];
    let expected = wire::check(bytes, false, 257).or_else(|_| wire::check(bytes, true, 257));
    let parsed = Message::parse(bytes);
    assert_eq!(parsed.is_ok(), expected.is_ok(), "{parsed:?}, but C says {expected:?}");
    match (parsed, expected) {
        (Ok(message), Ok(raw)) => compare(message, raw),
        (parsed, _) => assert!(parsed.is_err_and(|fault| !fault.to_string().is_empty())),
    }
    request(bytes, expected.is_ok());
    reject(bytes);
    parsed.is_ok()
}

fn order_of(raw: &[u8]) -> ByteOrder {
    if raw[0] == 0x0b {
        ByteOrder::Big
    } else {
        ByteOrder::Little
    }
}

/// Writing a message out again must give the bytes that it was read from.
fn compare(message: Message<Descriptor>, raw: &[u8]) {
    let Message { version, credits, source, target, body, trailer } = message;
    let extra = wire::trailer(raw);
    let word = |at| field(raw, raw.len() - extra.len() + at, 4) as u32;
    let has_trailer = match raw[6] {
        NOOP => extra.len() >= 36 && word(0) == FEATURES,
        PUT_REQ => extra.len() >= 4,
        PUT_ACK | GET_REQ => extra.len() >= 4 && word(0) % 2 == 1,
        _ => false,
    };
    assert_eq!(trailer.is_some(), has_trailer);
    assert!(wire::is_between(raw, source, target));
    assert_eq!(Kind::peek(raw), Some((body.kind(), raw[7])));
    let first = |sink: Descriptor| {
        let fragments: Vec<_> = (0..).map_while(|index| sink.fragment(raw, index)).collect();
        let total: u64 = fragments.iter().map(|fragment| u64::from(fragment.len)).sum();
        assert_eq!(sink.total_len(raw), total);
        let window = RemoteBuf { key: sink.key, fragment: fragments[0] };
        assert_eq!(Some((sink.key, fragments)), wire::descriptor(raw));
        window
    };
    let body = match body {
        Body::ConnReq(parameters) => Body::ConnReq(parameters),
        Body::ConnAck(parameters) => Body::ConnAck(parameters),
        Body::Noop => Body::Noop,
        Body::Immediate(header, len) => Body::Immediate(header, len),
        Body::PutReq(header, cookie) => Body::PutReq(header, cookie),
        Body::PutNak(done) => Body::PutNak(done),
        Body::PutAck { source, cookie, sink } => Body::PutAck { source, cookie, sink: first(sink) },
        Body::PutDone(done) => Body::PutDone(done),
        Body::GetReq(header, cookie, sink) => Body::GetReq(header, cookie, first(sink)),
        Body::GetDone(done) => Body::GetDone(done),
    };
    let mut again: Vec<_> = raw.iter().map(|byte| !byte).collect();
    if raw[6] == IMMEDIATE {
        again[120..].copy_from_slice(&raw[120..]);
    }
    // The flags of a sink are written without the unknown ones.
    let trailer = trailer.filter(|trailer| *trailer != Trailer::StaysOpen);
    let message = Message { version, credits, source, target, body, trailer };
    let len = message.emit(&mut again, order_of(raw), true).expect("it fits where it came from");
    assert_eq!(wire::check(&again, false, 1).map(<[u8]>::len), Ok(len));
    assert!(raw[6] != IMMEDIATE || len == raw.len());
    // The length, the checksum and the number of fragments may differ.
    let count = if matches!(raw[6], PUT_ACK | GET_REQ) { len - 16..len - 12 } else { 0..0 };
    for place in [8..16, count] {
        again[place.clone()].copy_from_slice(&raw[place]);
    }
    assert_eq!(again[..len], raw[..len]);
}

fn request(bytes: &[u8], is_message: bool) {
    let verdict = Request::parse(bytes, 0, true).and_then(|found| found.judge(B, &settings(DEPTH)));
    let acceptable = is_message && bytes[6] == CONNREQ && {
        let depths = if field(bytes, 4, 2) == 0x11 { 8..=8 } else { 1..=DEPTH.into() };
        depths.contains(&field(bytes, 48, 2))
            && (1..=257).contains(&field(bytes, 50, 2))
            && field(bytes, 52, 4) <= 4096
            && field(bytes, 16, 8) >> 32 == B.nid.0 >> 32
            && [0, B.incarnation].contains(&field(bytes, 40, 8))
    };
    assert_eq!(verdict.is_ok(), acceptable, "{verdict:?}");
    match verdict {
        Ok(agreement) => {
            let params = [agreement.params.depth.into(), agreement.params.fragments].map(u64::from);
            assert_eq!(params, [field(bytes, 48, 2), field(bytes, 50, 2)]);
        }
        Err(rejection) => {
            assert!(!rejection.to_string().is_empty());
            let echo = Reject::parse(&rejection.reject.emit(ByteOrder::Big));
            assert_eq!(echo.map(|reject| reject.reason), Ok(rejection.reject.reason));
        }
    }
}

fn reject(bytes: &[u8]) {
    let known = wire::has_magic_and_version(bytes);
    let len = if known && field(bytes, 4, 2) == 0x11 { 7 } else { 24 };
    let parsed = Reject::parse(bytes);
    assert_eq!(parsed.is_ok(), known && bytes.len() >= len);
    let Ok(reject) = parsed else { return };
    let again = reject.emit(order_of(bytes));
    assert!((0..len).all(|at| at == 7 || again[at] == bytes[at]));
    if let Some(Offer { params, .. }) = Offer::new(&settings(DEPTH)).after(&reject) {
        let depths = if params.version == Version::V1 { 8..=8 } else { 1..=DEPTH };
        assert!(depths.contains(&params.depth) && (1..=257).contains(&params.fragments));
    }
}
