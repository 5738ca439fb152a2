// SPDX-License-Identifier: GPL-2.0

//! The wire format, against literal bytes.

use proto::wire::{ByteOrder::*, *};
use sim::{
    raw::{kind, Encoder},
    A, B,
};

const HEADER: Header = Header([0x5a; 72]);
const COOKIE: Cookie = Cookie([1, 2, 3, 4, 5, 6, 7, 8]);
const PARAMETERS: Parameters = Parameters { depth: 8, fragments: 257, message_size: 4096 };
const WINDOW: RemoteBuf = RemoteBuf {
    key: 0xa1a2_a3a4,
    fragment: Fragment { address: 0xb1b2_b3b4_b5b6_b7b8, len: 0x2001 },
};

fn hex(text: &str) -> Vec<u8> {
    let digits = text.replace("HEADER", &"5a".repeat(72)).replace(' ', "");
    (0..digits.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap())
        .collect()
}

/// Every body, its type and length, and its bytes in each order.
fn bodies<Sink: Copy>(sink: Sink) -> [(Body<Sink>, u8, u8, [&'static str; 2]); 10] {
    let done = Done { cookie: COOKIE, status: -61 };
    let parameters = ["0800 0101 00100000", "0008 0101 00001000"];
    let completion = ["0102030405060708 c3ffffff", "0102030405060708 ffffffc3"];
    let put_ack = [
        "0102030405060708 0909090909090909 a4a3a2a1 01000000 01200000 b8b7b6b5b4b3b2b1",
        "0102030405060708 0909090909090909 a1a2a3a4 00000001 00002001 b1b2b3b4b5b6b7b8",
    ];
    let get_req = [
        "HEADER 0102030405060708 a4a3a2a1 01000000 01200000 b8b7b6b5b4b3b2b1",
        "HEADER 0102030405060708 a1a2a3a4 00000001 00002001 b1b2b3b4b5b6b7b8",
    ];
    [
        (Body::ConnReq(PARAMETERS), 0xc0, 56, parameters),
        (Body::ConnAck(PARAMETERS), 0xc1, 56, parameters),
        (Body::Noop, 0xd0, 48, [""; 2]),
        (Body::Immediate(HEADER, 3), 0xd1, 123, ["HEADER 777777"; 2]),
        (Body::PutReq(HEADER, COOKIE), 0xd2, 128, ["HEADER 0102030405060708"; 2]),
        (Body::PutNak(done), 0xd3, 60, completion),
        (Body::PutAck { source: COOKIE, cookie: Cookie([9; 8]), sink }, 0xd4, 84, put_ack),
        (Body::PutDone(done), 0xd5, 60, completion),
        (Body::GetReq(HEADER, COOKIE, sink), 0xd6, 148, get_req),
        (Body::GetDone(done), 0xd7, 60, completion),
    ]
}

fn message<Sink>(body: Body<Sink>) -> Message<Sink> {
    Message { version: Version::V2, credits: 3, source: A, target: B, body, trailer: None }
}

/// The bytes of entry `index` of `bodies`.
fn vector(index: usize, order: ByteOrder) -> Vec<u8> {
    let (_, kind, len, [little, big]) = bodies(())[index];
    hex(&match order {
        Little => format!(
            "911be90b 1200 {kind:x} 03 {len:02x}000000 00000000 \
             010200c000000500 1413121100000000 020200c000000500 2423222100000000 {little}"
        ),
        Big => format!(
            "0be91b91 0012 {kind:x} 03 000000{len:02x} 00000000 \
             00050000c0000201 0000000011121314 00050000c0000202 0000000021222324 {big}"
        ),
    })
}

pub(crate) fn vectors() -> impl Iterator<Item = (usize, ByteOrder, Vec<u8>)> {
    (0..10).flat_map(|index| [Little, Big].map(|order| (index, order, vector(index, order))))
}

fn patched(mut bytes: Vec<u8>, at: usize, patch: &[u8]) -> Vec<u8> {
    bytes[at..at + patch.len()].copy_from_slice(patch);
    bytes
}

fn sink_of(message: &Message<Descriptor>) -> Option<Descriptor> {
    match message.body {
        Body::PutAck { sink, .. } | Body::GetReq(.., sink) => Some(sink),
        _ => None,
    }
}

#[test]
fn every_message_is_emitted_in_both_orders_if_it_fits() {
    for (index, order, expected) in vectors() {
        let message = message(bodies(WINDOW)[index].0);
        let mut buffer = vec![0x77; expected.len()];
        assert_eq!(message.emit(&mut buffer, order, false), Some(expected.len()));
        assert_eq!(buffer, expected, "{message:?}");
        assert_eq!(message.emit(&mut buffer[1..], order, false), None);
    }
}

#[test]
fn every_message_is_parsed_in_both_orders_whatever_follows_it() {
    let unused = sink_of(&Message::parse(&vector(6, Little)).unwrap()).unwrap();
    for (index, _, mut bytes) in vectors() {
        bytes.resize(196, 0xff);
        let parsed = Message::parse(&bytes).unwrap();
        assert_eq!(parsed, message(bodies(sink_of(&parsed).unwrap_or(unused))[index].0));
        assert_eq!(Kind::peek(&bytes), Some((parsed.body.kind(), 3)));
        if let Some(sink) = sink_of(&parsed) {
            assert_eq!((sink.key, sink.total_len(&bytes)), (WINDOW.key, 0x2001));
            assert_eq!([0, 1].map(|at| sink.fragment(&bytes, at)), [Some(WINDOW.fragment), None]);
        }
    }
}

#[test]
fn the_longest_payload_fits_a_descriptor_wherever_it_starts() {
    assert_eq!((4095 + MAX_PAYLOAD).div_ceil(4096), MAX_FRAGMENTS.into());
}

#[test]
fn the_lnet_header_is_little_endian() {
    let header = Header::new(A.nid, B.nid, Operation::Reply, 0x0102, &[7; 40]);
    let common = "020200c000000500 010200c000000500 00000000 00000000 03000000 02010000";
    assert_eq!(header.0[..], [hex(common), vec![7; 40]].concat());
    assert_eq!((header.operation(), header.payload_len()), (Some(Operation::Reply), 0x0102));
    assert_eq!((header.detail(), HEADER.operation()), ([7; 40], None));
}

#[test]
fn a_reject_is_emitted_and_parsed_in_both_orders() {
    let reject = Reject {
        version: Version::V2,
        reason: Reason::DEPTH,
        incarnation: 0x0102,
        limits: PARAMETERS,
    };
    for (order, text) in [
        (Little, "911be90b 1200 07 00 0201000000000000 0800 0101 00100000"),
        (Big, "0be91b91 0012 07 00 0000000000000102 0008 0101 00001000"),
    ] {
        assert_eq!(reject.emit(order)[..], hex(text));
        assert_eq!(Reject::parse(&[hex(text), vec![0xff; 124]].concat()), Ok(reject));
        assert_eq!(Reject::parse(&hex(text)[..23]), Err(Malformed::Truncated));
    }
}

#[test]
fn a_version_1_reject_has_only_seven_bytes() {
    let reject = Reject::parse(&hex("911be90b 1100 03")).unwrap();
    assert_eq!(
        (reject.version, reject.reason, reject.incarnation),
        (Version::V1, Reason::FATAL, 0)
    );
}

#[test]
fn the_checksum_sent_is_unsigned_and_never_zero() {
    assert_eq!(checksum(&hex("911be90b1200d000")), 0x6f40);
    assert_eq!(checksum(&[0; 48]), 1);
    for (order, sum) in [(Little, "1d068d1c"), (Big, "465f6601")] {
        let mut buffer = [0; 48];
        message(Body::Noop).emit(&mut buffer, order, true);
        assert_eq!(buffer[..], patched(vector(2, order), 12, &hex(sum)));
    }
}

#[test]
fn signed_and_unsigned_checksums_are_accepted_and_catch_damage() {
    for (order, sum) in
        [(Little, "1d068d1c"), (Little, "0d86db1b"), (Big, "465f6601"), (Big, "460595f9")]
    {
        let bytes = patched(vector(2, order), 12, &hex(sum));
        assert_eq!(Message::parse(&bytes), Ok(message(Body::Noop)));
        assert_eq!(Message::parse(&patched(bytes, 40, &[0x55])), Err(Malformed::Checksum));
    }
}

#[test]
fn each_malformed_field_is_named() {
    for (at, patch, fault) in [
        (0, "63697245", Malformed::Magic(0x4572_6963)),
        (4, "1300", Malformed::Version(0x13)),
        (4, "1000", Malformed::Version(0x10)),
        (6, "d8", Malformed::Kind(0xd8)),
        (8, "55000000", Malformed::Truncated),
        (8, "ffffffff", Malformed::Truncated),
        (12, "01000000", Malformed::Checksum),
        (16, "ffffffffffffffff", Malformed::Anonymous),
        (68, "00000000", Malformed::Fragments(0)),
        (68, "02000000", Malformed::Truncated),
        (68, "02010000", Malformed::Fragments(258)),
        (68, "01000100", Malformed::Fragments(0x10001)),
    ] {
        assert_eq!(Message::parse(&patched(vector(6, Little), at, &hex(patch))), Err(fault));
    }
}

#[test]
fn a_message_cut_short_or_claiming_too_little_is_truncated() {
    for (index, order, bytes) in vectors() {
        let least = if index == 3 { 120 } else { bytes.len() };
        for len in 0..least {
            assert_eq!(Message::parse(&bytes[..len]), Err(Malformed::Truncated));
            let claimed = patched(bytes.clone(), if order == Big { 11 } else { 8 }, &[len as u8]);
            assert_eq!(Message::parse(&claimed), Err(Malformed::Truncated));
        }
    }
}

#[test]
fn the_total_of_257_huge_fragments_does_not_wrap() {
    let encoder = Encoder::new(A, B);
    let sink = encoder.descriptor(1, &[Fragment { address: u64::MAX, len: u32::MAX }; 257]);
    let bytes = encoder.message(kind::PUT_ACK, &[&[0; 16], &sink]);
    let sink = sink_of(&Message::parse(&bytes).unwrap()).unwrap();
    assert_eq!(sink.total_len(&bytes), 257 * u64::from(u32::MAX));
}
