// SPDX-License-Identifier: GPL-2.0

//! An established connection, with this end's own count of the credits.

use std::{mem, time::Duration};

use proto::wire::Operation;
use sim::raw::{field, kind, Encoder};

use crate::{
    job::Job,
    sink::Sink,
    verbs::{Event, QueuePair, Target, IBV_WC_SUCCESS, PATIENCE},
};

pub(crate) const V1: u16 = 0x11;
pub(crate) const COOKIE: &[u8] = b"a cookie";

pub(crate) struct Link {
    pub(crate) queue_pair: QueuePair,
    pub(crate) encoder: Encoder,
    pub(crate) depth: u8,
    pub(crate) fragments: u16,
    /// Requests that this end may send.
    pub(crate) credits: u8,
    /// Credits that the driver has spent, and not had back.
    pub(crate) owed: u8,
    /// The NOOPs with a trailer that it has heard.
    pub(crate) noops: Vec<Vec<u8>>,
}

impl Link {
    /// `grant` is the CONNACK, from either end.
    pub(crate) fn new(queue_pair: QueuePair, encoder: Encoder, grant: &[u8]) -> Self {
        let (depth, fragments) = (field(grant, 48, 2) as u8, field(grant, 50, 2) as u16);
        Self { queue_pair, encoder, depth, fragments, credits: depth, owed: 0, noops: Vec::new() }
    }

    /// Sends the messages in one burst, as they are, and returns the status.
    pub(crate) fn burst(&self, messages: &[Vec<u8>]) -> u32 {
        self.queue_pair.transmit(&sends(messages))
    }

    /// Sends messages that must make the driver close. It may do so before they are acknowledged.
    pub(crate) fn provoke(self, messages: &[Vec<u8>]) {
        let _sending = self.queue_pair.post(&sends(messages));
        self.await_close();
    }

    /// Sends a message that returns all that is owed.
    pub(crate) fn say(&mut self, write: impl FnOnce(&Encoder) -> Vec<u8>) {
        let message = write(&Encoder { credits: mem::take(&mut self.owed), ..self.encoder });
        if self.costs_a_credit(message[6], kind::PUT_REQ) {
            while self.credits == 0 {
                let noop = self.next(PATIENCE).expect("no credit came back");
                assert_eq!(noop[6], kind::NOOP);
            }
            self.credits -= 1;
        }
        assert_eq!(self.burst(&[message]), IBV_WC_SUCCESS);
    }

    /// A PUT's credit is spent with its PUT_REQ, and may come back after its PUT_DONE.
    fn costs_a_credit(&self, message: u8, put: u8) -> bool {
        [kind::IMMEDIATE, kind::GET_REQ, put].contains(&message)
            || (message == kind::NOOP && self.encoder.version == V1)
    }

    /// The next message, whose addresses and credits must be right.
    pub(crate) fn next(&mut self, limit: Duration) -> Option<Vec<u8>> {
        let message = self.queue_pair.receive(limit)?;
        let Encoder { source, target, version, .. } = self.encoder;
        assert_eq!(field(&message, 4, 2), version.into());
        assert_eq!(
            [16, 24, 32, 40].map(|at| field(&message, at, 8)),
            [target.nid.0, target.incarnation, source.nid.0, source.incarnation]
        );
        self.credits += message[7];
        self.owed += u8::from(self.costs_a_credit(message[6], kind::PUT_DONE));
        assert!(self.credits <= self.depth, "the driver invented credits");
        assert!(self.owed <= self.depth, "the driver overspent");
        if message[6] == kind::NOOP && message.len() > 48 {
            self.noops.push(message.clone());
        }
        Some(message)
    }

    /// The next message that is not a NOOP.
    fn next_request(&mut self) -> Vec<u8> {
        loop {
            let message = self.next(PATIENCE).expect("the driver fell silent");
            if message[6] != kind::NOOP {
                return message;
            }
        }
    }

    #[track_caller]
    pub(crate) fn hear(&mut self, kind: u8) -> Vec<u8> {
        let message = self.next_request();
        assert_eq!(message[6], kind);
        message
    }

    /// Writes to the sink whose descriptor lies at an offset in `message`, and returns the status.
    pub(crate) fn write(&self, message: &[u8], at: usize, bytes: &[u8]) -> u32 {
        assert_eq!([field(message, at + 4, 4), field(message, at + 8, 4)], [1, bytes.len() as u64]);
        let (key, address) = (field(message, at, 4) as u32, field(message, at + 12, 8));
        self.queue_pair.transmit(&[(Target::Memory { key, address }, bytes)])
    }

    /// Carries out a PUT, which the generator must find intact. Returns the PUT_ACK.
    pub(crate) fn put(&mut self, job: Job) -> Vec<u8> {
        self.say(|encoder| encoder.request(kind::PUT_REQ, job.header(Operation::Put), COOKIE));
        let ack = self.hear(kind::PUT_ACK);
        assert_eq!(&ack[48..56], COOKIE);
        assert_eq!(self.write(&ack, 64, &job.bytes()), IBV_WC_SUCCESS);
        self.say(|encoder| encoder.done(kind::PUT_DONE, &ack[56..64], job.len as i32));
        assert_eq!(Job::of(&self.hear(kind::IMMEDIATE)), (Operation::Ack, job));
        ack
    }

    /// Carries out a GET into as many fragments as were agreed.
    pub(crate) fn get(&mut self, job: Job) {
        let sink = Sink::new(&self.queue_pair, job.len, self.fragments);
        self.say(|encoder| get_request(encoder, job, &sink.descriptor(encoder)));
        let done = self.hear(kind::GET_DONE);
        assert_eq!((&done[48..56], field(&done, 56, 4)), (COOKIE, job.len.into()));
        assert!(sink.bytes() == job.bytes(), "a GET brought wrong bytes");
    }

    /// Answers one ping, PUT or GET of the generator's.
    pub(crate) fn serve(&mut self) {
        let request = self.next_request();
        let (_, job) = Job::of(&request);
        let bytes = match request[6] {
            kind::IMMEDIATE => request[120..].to_vec(),
            kind::PUT_REQ => {
                let sink = Sink::new(&self.queue_pair, job.len, self.fragments);
                let cookie = &request[120..128];
                self.say(|encoder| {
                    encoder.message(kind::PUT_ACK, &[cookie, COOKIE, &sink.descriptor(encoder)])
                });
                assert_eq!(&self.hear(kind::PUT_DONE)[48..56], COOKIE);
                sink.bytes()
            }
            other => {
                assert_eq!(other, kind::GET_REQ);
                assert_eq!(self.write(&request, 128, &job.bytes()), IBV_WC_SUCCESS);
                return self.say(|encoder| {
                    encoder.done(kind::GET_DONE, &request[120..128], job.len as i32)
                });
            }
        };
        assert!(bytes == job.bytes(), "a PUT brought wrong bytes");
        self.say(|encoder| encoder.request(kind::IMMEDIATE, job.header(Operation::Ack), &[]));
    }

    #[track_caller]
    pub(crate) fn await_close(&self) {
        let event = self.queue_pair.id.event(PATIENCE);
        assert!(matches!(event, Some(Event::Disconnected)), "the driver kept the connection");
    }
}

fn sends(messages: &[Vec<u8>]) -> Vec<(Target, &[u8])> {
    messages.iter().map(|bytes| (Target::Receive, &bytes[..])).collect()
}

pub(crate) fn get_request(encoder: &Encoder, job: Job, descriptor: &[u8]) -> Vec<u8> {
    encoder.request(kind::GET_REQ, job.header(Operation::Get), &[COOKIE, descriptor].concat())
}

/// A message that the generator acknowledges.
pub(crate) fn ping(encoder: &Encoder) -> Vec<u8> {
    encoder.request(kind::IMMEDIATE, Job::new(0, 0).header(Operation::Put), &[])
}

/// A message that costs a credit and gets no answer.
pub(crate) fn one_way(encoder: &Encoder) -> Vec<u8> {
    encoder.request(kind::IMMEDIATE, Job::new(u64::MAX, 0).header(Operation::Ack), &[])
}

pub(crate) fn noop(encoder: &Encoder) -> Vec<u8> {
    encoder.message(kind::NOOP, &[])
}
