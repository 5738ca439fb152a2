// SPDX-License-Identifier: GPL-2.0

//! Negotiation, from both sides.

use proto::{
    handshake::{ConnParams, Offer, RejectCause, Rejection, Request},
    options::Settings,
    wire::{ByteOrder, Endpoint, Kind, Malformed, Parameters, Reason, Reject, Version},
    Cause, CmEvent, Nid, Violation,
};
use sim::{
    raw::{field, kind::*, Encoder},
    settings, Config, End, A, B,
};

fn judge(request: &[u8]) -> Result<ConnParams, Rejection> {
    Ok(Request::parse(request, 1023, true)?.judge(B, &settings(32))?.params)
}

fn reason(request: &[u8]) -> u8 {
    judge(request).unwrap_err().reject.reason.0
}

pub(crate) fn reject(reason: u8, depth: u16, fragments: u16) -> Reject {
    let limits = Parameters { depth, fragments, message_size: 4096 };
    Reject { version: Version::V2, reason: Reason(reason), incarnation: B.incarnation, limits }
}

/// A active of depth 32, after `event` has answered its request.
fn answered(event: CmEvent<'_>) -> End {
    let mut end = End::active(Config::depth(32));
    end.request();
    end.event(event);
    end.work();
    end
}

#[test]
fn the_request_offers_peer_credits_and_256_fragments() {
    let request = End::active(Config::depth(32)).request().unwrap();
    let encoder =
        Encoder { order: ByteOrder::NATIVE, ..Encoder::new(A, Endpoint { incarnation: 0, ..B }) };
    assert_eq!(request[..], encoder.private_data(CONNREQ, 32, 256, 4096));
}

#[test]
fn the_acceptance_echoes_any_offer_within_the_limits() {
    for (version, depth, fragments) in
        [(0x12, 1, 1), (0x12, 8, 16), (0x12, 32, 257), (0x11, 8, 256)]
    {
        for order in [ByteOrder::Little, ByteOrder::Big] {
            let request = Encoder { order, version, ..Encoder::new(A, B) }
                .private_data(CONNREQ, depth, fragments, 4096);
            let (_, answer) = End::passive(Config::depth(32), &request);
            let encoder = Encoder { order: ByteOrder::NATIVE, version, ..Encoder::new(B, A) };
            assert_eq!(answer.unwrap()[..], encoder.private_data(CONNACK, depth, fragments, 4096));
        }
    }
}

#[test]
fn an_offer_beyond_the_limits_is_told_the_limits() {
    for (depth, fragments, why) in [(33, 256, 7), (264, 256, 7), (32, 258, 6), (33, 258, 7)] {
        let rejection =
            judge(&Encoder::new(A, B).private_data(CONNREQ, depth, fragments, 4096)).unwrap_err();
        assert_eq!(rejection.reject, reject(why, 32, 257));
    }
}

#[test]
fn a_request_that_no_retry_can_mend_is_fatal() {
    let encoder = Encoder::new(A, B);
    let stranger = Endpoint { nid: Nid(A.nid.0 | (1 << 32)), ..A };
    for request in [
        vec![],
        [&b"cirE"[..], &[0; 52]].concat(),
        encoder.private_data(CONNREQ, 8, 256, 4096)[..55].to_vec(),
        Encoder { version: 0x13, ..encoder }.private_data(CONNREQ, 8, 256, 4096),
        Encoder::new(stranger, B).private_data(CONNREQ, 8, 256, 4096),
        encoder.private_data(CONNACK, 8, 256, 4096),
        encoder.private_data(CONNREQ, 0, 256, 4096),
        encoder.private_data(CONNREQ, 8, 0, 4096),
        encoder.private_data(CONNREQ, 32, 257, 4097),
    ] {
        assert_eq!(reason(&request), 3, "{request:x?}");
    }
}

#[test]
fn a_version_1_mismatch_is_fatal_in_version_1() {
    for (depth, fragments) in [(2, 256), (16, 256), (8, 258)] {
        let request = Encoder { version: 0x11, ..Encoder::new(A, B) }
            .private_data(CONNREQ, depth, fragments, 4096);
        let Reject { version, reason, .. } = judge(&request).unwrap_err().reject;
        assert_eq!((version, reason), (Version::V1, Reason(3)));
    }
}

#[test]
fn a_request_for_an_old_incarnation_is_told_the_new_one() {
    let request =
        Encoder::new(A, Endpoint { incarnation: 7, ..B }).private_data(CONNREQ, 8, 256, 4096);
    assert_eq!(judge(&request).unwrap_err().reject, reject(5, 32, 257));
}

#[test]
fn an_unprivileged_port_is_refused_only_on_request() {
    let request = Encoder::new(A, B).private_data(CONNREQ, 8, 256, 4096);
    assert_eq!(Request::parse(&request, 1024, true).unwrap_err().reject.reason, Reason(3));
    assert_eq!(Request::parse(&request, 1024, false).unwrap().target(), B.nid);
}

#[test]
fn local_objections_have_their_own_reasons() {
    let request =
        Request::parse(&Encoder::new(A, B).private_data(CONNREQ, 8, 256, 4096), 0, true).unwrap();
    let objections =
        [RejectCause::NotReady, RejectCause::NoResources, RejectCause::UnknownNid(B.nid)];
    assert_eq!(objections.map(|cause| request.reject(cause).reject.reason.0), [9, 2, 3]);
}

#[test]
fn only_race_stale_and_incompatible_are_retried_unchanged() {
    let offer = Offer::new(&settings(32));
    for reason in 0..=255 {
        let expected = [1, 4, 5].contains(&reason).then_some(offer);
        assert_eq!(offer.after(&reject(reason, 0, 0)), expected, "reason {reason}");
    }
}

#[test]
fn depth_is_negotiated_only_downwards() {
    let after =
        |depth| Offer::new(&settings(32)).after(&reject(7, depth, 257)).map(|o| o.params.depth);
    assert_eq!([0, 1, 31, 32, 33, 264].map(after), [None, Some(1), Some(31), None, None, None]);
}

#[test]
fn fragments_are_negotiated_either_way_but_once() {
    let offer = Offer::new(&Settings { fragments: 32, ..settings(8) });
    for wanted in [16, 256, 257] {
        let second = offer.after(&reject(6, 8, wanted)).unwrap();
        assert_eq!(second.params, ConnParams { fragments: wanted, ..offer.params });
        assert_eq!(second.after(&reject(6, 8, 8)), None);
    }
    assert_eq!([0, 32, 258].map(|wanted| offer.after(&reject(6, 8, wanted))), [None; 3]);
}

#[test]
fn a_version_1_listener_is_redialled_in_version_1_at_depth_8() {
    let old = |reason| Reject { version: Version::V1, ..reject(reason, 0, 0) };
    for reason in [1, 3, 4, 5] {
        let second = Offer::new(&settings(32)).after(&old(reason)).unwrap();
        assert_eq!((second.params.version, second.params.depth), (Version::V1, 8));
        assert_eq!(second.after(&old(3)), None);
    }
}

#[test]
fn a_dialler_takes_a_lower_grant_in_a_padded_swapped_acceptance() {
    let mut answer =
        Encoder { order: ByteOrder::Big, ..Encoder::new(B, A) }.private_data(CONNACK, 5, 16, 4096);
    answer.resize(196, 0);
    let end = answered(CmEvent::Established(&answer));
    assert_eq!(
        end.agreement.unwrap().params,
        ConnParams { version: Version::V2, depth: 5, fragments: 16 }
    );
    assert_eq!((end.agreement.unwrap().peer, end.balance().ours), (B, 5));
}

#[test]
fn a_bad_acceptance_ends_the_attempt() {
    let encoder = Encoder::new(B, A);
    let fine = |encoder: Encoder| encoder.private_data(CONNACK, 8, 256, 4096);
    let grant = |depth, fragments, message_size| {
        let violation = Violation::Grant(Parameters { depth, fragments, message_size });
        (encoder.private_data(CONNACK, depth, fragments, message_size), violation)
    };
    for (answer, violation) in [
        (vec![], Violation::Malformed(Malformed::Truncated)),
        (encoder.private_data(CONNREQ, 8, 256, 4096), Violation::Unexpected(Kind::ConnReq)),
        (fine(Encoder { version: 0x11, ..encoder }), Violation::Version(Version::V1)),
        (fine(Encoder::new(B, Endpoint { incarnation: 0, ..A })), Violation::Misaddressed),
        (fine(Encoder::new(B, Endpoint { nid: B.nid, ..A })), Violation::Misaddressed),
        (fine(Encoder::new(A, A)), Violation::Misaddressed),
        grant(33, 256, 4096),
        grant(264, 256, 4096),
        grant(0, 256, 4096),
        grant(8, 257, 4096),
        grant(8, 0, 4096),
        grant(8, 256, 4097),
    ] {
        let end = answered(CmEvent::Established(&answer));
        assert_eq!((end.cause, end.agreement), (Some(Cause::Protocol(violation)), None));
    }
}

#[test]
fn a_rejection_is_read_from_its_data_or_else_from_its_reason() {
    let data = reject(7, 8, 257).emit(ByteOrder::Big);
    let rejected = Cause::Rejected(reject(7, 8, 257), Offer::new(&settings(32)));
    for (reason, data, cause) in [
        (28, &data[..], rejected),
        // iWARP gives an error number.
        (-111, &data, rejected),
        (8, &[0; 148], Cause::NoListener),
        (10, &[0; 148], Cause::StaleQueuePair),
        (28, &[0; 148], Cause::Declined(28)),
        (3, &[], Cause::Declined(3)),
        (-111, &[], Cause::NoListener),
        (-111, &[0; 8], Cause::Declined(-111)),
    ] {
        assert_eq!(answered(CmEvent::Rejected(reason, data)).cause, Some(cause));
    }
}

#[test]
fn the_cksum_option_covers_the_handshake() {
    let mut config = Config::depth(8);
    config.cx.checksum = true;
    let request = End::active(config).request().unwrap();
    assert_ne!(field(&request, 12, 4), 0);
    assert!(judge(&request).is_ok());
}

#[test]
fn a_shortage_is_refused_in_the_callers_version_and_only_haggling_is_routine() {
    use RejectCause::*;
    let private_data =
        Encoder { version: 0x11, ..Encoder::new(A, B) }.private_data(CONNREQ, 8, 256, 4096);
    let request = Request::parse(&private_data, 0, true).unwrap();
    let rejects = [RemoteFull, AddressFull, NotReady].map(|why| request.reject(why).reject);
    assert_eq!(
        rejects.map(|reject| (reject.version, reject.reason.0, reject.limits.message_size)),
        [(Version::V1, 2, 4096), (Version::V1, 2, 4096), (Version::V2, 9, 4096)]
    );
    assert_eq!([NotReady, Stale, Depth, Fragments].map(RejectCause::is_routine), [true; 4]);
    assert_eq!([NoResources, RemoteFull, Unprivileged(1)].map(RejectCause::is_routine), [false; 3]);
}
