// SPDX-License-Identifier: GPL-2.0

//! This end's address and the driver's, and the handshakes between them.

use std::net::{Ipv4Addr, SocketAddrV4};

use proto::{wire::Endpoint, Nid};
use sim::raw::{field, kind, Encoder};

use crate::{
    link::Link,
    verbs::{Event, Id, QueuePair, PATIENCE},
};

const SERVICE: u16 = 987;

pub(crate) struct Site {
    pub(crate) local: Ipv4Addr,
    pub(crate) driver: Ipv4Addr,
}

/// What a reject says.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Refusal {
    pub(crate) reason: u8,
    pub(crate) depth: u16,
    pub(crate) fragments: u16,
}

impl Refusal {
    pub(crate) const RACE: u8 = 1;
    pub(crate) const NO_RESOURCES: u8 = 2;
    pub(crate) const FATAL: u8 = 3;
    pub(crate) const STALE: u8 = 5;
    pub(crate) const FRAGMENTS: u8 = 6;
    pub(crate) const DEPTH: u8 = 7;

    pub(crate) fn plain(reason: u8) -> Self {
        Self { reason, ..Self::default() }
    }

    fn parse(bytes: &[u8]) -> Self {
        assert_eq!(field(bytes, 0, 4), 0x0be9_1b91, "the reject is not the driver's");
        let [depth, fragments] = [16, 18].map(|at| field(bytes, at, 2) as u16);
        Self { reason: bytes[6], depth, fragments }
    }

    pub(crate) fn bytes(&self, version: u16) -> Vec<u8> {
        let fields: [&[u8]; 6] = [
            &0x0be9_1b91_u32.to_le_bytes(),
            &version.to_le_bytes(),
            &[self.reason, 0, 1, 0, 0, 0, 0, 0, 0, 0],
            &self.depth.to_le_bytes(),
            &self.fragments.to_le_bytes(),
            &4096_u32.to_le_bytes(),
        ];
        fields.concat()
    }
}

/// A connection request from the driver.
pub(crate) struct Call {
    pub(crate) id: Id,
    pub(crate) encoder: Encoder,
    pub(crate) depth: u16,
    pub(crate) fragments: u16,
}

impl Call {
    /// Grants `depth`, and the fragments that were offered.
    pub(crate) fn grant(self, depth: u16) -> Link {
        let queue_pair = QueuePair::new(self.id, receives(depth));
        let grant = self.encoder.private_data(kind::CONNACK, depth, self.fragments, 4096);
        assert!(matches!(queue_pair.call(false, &grant), Event::Established(_)));
        Link::new(queue_pair, self.encoder, &grant)
    }

    pub(crate) fn accept(self) -> Link {
        let depth = self.depth;
        self.grant(depth)
    }
}

fn receives(depth: u16) -> usize {
    2 * usize::from(depth) + 2
}

impl Site {
    pub(crate) fn encoder(&self) -> Encoder {
        let endpoint = |address, incarnation| Endpoint { nid: Nid::o2ib(0, address), incarnation };
        Encoder::new(endpoint(self.local, 1), endpoint(self.driver, 0))
    }

    /// Dials with any private data, having posted so many receives.
    pub(crate) fn request(
        &self,
        mut encoder: Encoder,
        data: &[u8],
        receives: usize,
    ) -> Result<Link, Refusal> {
        let id =
            Id::resolve(SocketAddrV4::new(self.local, 0), SocketAddrV4::new(self.driver, SERVICE));
        let queue_pair = QueuePair::new(id, receives);
        match queue_pair.call(true, data) {
            Event::Established(grant) => {
                assert_eq!(
                    (grant[6], field(&grant, 4, 2)),
                    (kind::CONNACK, encoder.version.into())
                );
                encoder.target.incarnation = field(&grant, 24, 8);
                Ok(Link::new(queue_pair, encoder, &grant))
            }
            Event::Rejected(data) => Err(Refusal::parse(&data)),
            Event::Other(code) => panic!("dialling ended in event {code}"),
            _ => panic!("dialling ended in an event of another stage"),
        }
    }

    pub(crate) fn offer(
        &self,
        encoder: Encoder,
        depth: u16,
        fragments: u16,
    ) -> Result<Link, Refusal> {
        self.request(
            encoder,
            &encoder.private_data(kind::CONNREQ, depth, fragments, 4096),
            receives(depth),
        )
    }

    /// Connects as every release does by default.
    pub(crate) fn dial(&self) -> Link {
        self.offer(self.encoder(), 8, 256).unwrap()
    }

    pub(crate) fn listen(&self) -> Id {
        Id::listen(SocketAddrV4::new(self.local, SERVICE))
    }

    pub(crate) fn next_call(&self, listener: &Id) -> Call {
        self.call_of(listener.event(PATIENCE).expect("the driver did not dial"))
    }

    pub(crate) fn call_of(&self, event: Event) -> Call {
        let Event::Request(id, request) = event else { panic!("a listener got another event") };
        assert_eq!(request[6], kind::CONNREQ);
        let mut encoder = Encoder { version: field(&request, 4, 2) as u16, ..self.encoder() };
        encoder.target.incarnation = field(&request, 24, 8);
        let [depth, fragments] = [48, 50].map(|at| field(&request, at, 2) as u16);
        Call { id, encoder, depth, fragments }
    }
}
