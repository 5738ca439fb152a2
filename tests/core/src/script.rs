// SPDX-License-Identifier: GPL-2.0

//! One end, against a peer that does only what a test writes by hand.

use std::collections::VecDeque;

use proto::{
    wire::{Fragment, RemoteBuf},
    CmEvent,
};

use crate::{
    pair::LIVELOCK,
    raw::{field, kind, Encoder},
    verbs::{Queue, Remote, Response},
    Config, End, A, B,
};

const KEY: u32 = 0xcafe_0142;

#[derive(Default)]
struct ScriptedPeer {
    inbox: VecDeque<Vec<u8>>,
    /// The kinds of the messages that have invalidated its key.
    invalidating: Vec<u8>,
    sink: Vec<(Fragment, Vec<u8>)>,
}

impl Remote for ScriptedPeer {
    fn on_write(&mut self, to: RemoteBuf, bytes: &[u8]) -> Response {
        assert_eq!(to.key, KEY, "wrong key");
        let (fragment, memory) = (self.sink.iter_mut())
            .rfind(|(fragment, _)| fragment.address <= to.fragment.address)
            .expect("write outside the sink");
        let start = (to.fragment.address - fragment.address) as usize;
        let target = memory.get_mut(start..start + bytes.len());
        target.expect("write past a fragment").copy_from_slice(bytes);
        Response::Ack
    }

    fn on_send(&mut self, bytes: &[u8], invalidates: Option<u32>) -> Response {
        if let Some(key) = invalidates {
            assert_eq!(key, KEY, "wrong key");
            self.invalidating.push(bytes[6]);
        }
        assert_eq!(field(bytes, 8, 4), bytes.len() as u64, "ibm_nob is not the length sent");
        self.inbox.push_back(bytes.to_vec());
        Response::Ack
    }
}

/// A listener under test, and the peer that has dialled it.
pub struct Script {
    /// The listener.
    pub end: End,
    /// Writes the peer's messages.
    pub encoder: Encoder,
    peer: ScriptedPeer,
}

impl Script {
    /// Connected with defaults at both ends.
    pub fn new() -> Self {
        Self::connect(Config::depth(8), Encoder::new(A, B), 8, 256)
    }

    /// Connected by a peer that offers `depth` and `fragments`.
    pub fn connect(config: Config, encoder: Encoder, depth: u16, fragments: u16) -> Self {
        let request = encoder.private_data(kind::CONNREQ, depth, fragments, 4096);
        let (mut end, _) = End::passive(config, &request);
        end.event(CmEvent::Established(&[]));
        let mut script = Self { end, encoder, peer: ScriptedPeer::default() };
        script.settle();
        script
    }

    /// Runs until nothing is left to do.
    pub fn settle(&mut self) {
        let Self { end, peer, .. } = self;
        let mut step =
            || end.poll(Queue::Receive) || end.work() || end.execute(peer) || end.poll(Queue::Send);
        assert!((0..LIVELOCK).any(|_| !step()), "the connection never goes quiet");
    }

    /// Lets time pass, and settles.
    pub fn wait(&mut self, seconds: u64) {
        self.end.cx.now.0 += seconds * 1000;
        self.settle();
    }

    /// Sends a message from the peer.
    pub fn tell(&mut self, message: Vec<u8>) {
        assert_eq!(self.end.queue_pair().borrow_mut().on_send(&message, None), Response::Ack);
    }

    /// Sends a message from the peer that invalidates `key`.
    pub fn invalidate(&mut self, message: &[u8], key: u32) -> Response {
        self.end.queue_pair().borrow_mut().on_send(message, Some(key))
    }

    /// Sends a NOOP that invalidates a key that the peer was never shown.
    pub fn guess_key(&mut self, key: u32) {
        self.end.ops().platform.conditions().peer_abuses_keys = true;
        assert_eq!(self.invalidate(&self.encoder.message(kind::NOOP, &[]), key), Response::Ack);
    }

    /// The kinds of the messages that have invalidated the peer's key.
    pub fn invalidating(&self) -> &[u8] {
        &self.peer.invalidating
    }

    /// Sends a message from the peer, and settles.
    pub fn say(&mut self, message: Vec<u8>) {
        self.tell(message);
        self.settle();
    }

    /// Settles, and takes all that the peer has received.
    pub fn heard(&mut self) -> Vec<Vec<u8>> {
        self.settle();
        self.peer.inbox.drain(..).collect()
    }

    /// Takes the one message that the peer has received, which must be of this kind.
    #[track_caller]
    pub fn hear(&mut self, kind: u8) -> Vec<u8> {
        let mut heard = self.heard();
        assert_eq!(heard.iter().map(|message| message[6]).collect::<Vec<_>>(), [kind]);
        heard.remove(0)
    }

    /// Runs the send queue without polling it, and takes the peer's next message.
    pub fn hear_unacknowledged(&mut self) -> Vec<u8> {
        while self.end.execute(&mut self.peer) {}
        self.peer.inbox.pop_front().expect("nothing was sent")
    }

    /// Opens a sink of `len` bytes in `count` scattered fragments from address 0, and returns its
    /// descriptor. Their edges are odd, so none is at a page boundary of an even source.
    pub fn open_sink(&mut self, len: u32, count: u32) -> Vec<u8> {
        let edge = |index: u32| match index {
            0 => 0,
            _ if index == count => len,
            _ => (len / count * index) | 1,
        };
        let fragments: Vec<_> = (0..count)
            .map(|at| Fragment { address: u64::from(at) << 24, len: edge(at + 1) - edge(at) })
            .collect();
        self.peer.sink = fragments.iter().map(|f| (*f, vec![0; f.len as usize])).collect();
        self.encoder.descriptor(KEY, &fragments)
    }

    /// Lends `count` slots of `size` bytes as its sink, under `serial`, and settles.
    pub fn lend(&mut self, serial: u32, count: u32, size: u32) {
        self.open_sink(count * size, 1);
        self.say(self.encoder.features([1, serial, 0, count, size, KEY], 0));
    }

    /// What the peer's sink holds.
    pub fn sink(&self) -> Vec<u8> {
        self.peer.sink.iter().map(|(_, memory)| &memory[..]).collect::<Vec<_>>().concat()
    }

    /// Writes `bytes` to the sink whose descriptor lies at an offset in `message`.
    pub fn fill(&mut self, message: &[u8], at: usize, bytes: &[u8]) -> Response {
        assert_eq!(field(message, at + 4, 4), 1, "only one fragment suits every peer");
        let (key, len) = (field(message, at, 4) as u32, field(message, at + 8, 4) as u32);
        assert!(bytes.len() <= len as usize, "the sink is too small");
        let fragment = Fragment { address: field(message, at + 12, 8), len: bytes.len() as u32 };
        self.end.queue_pair().borrow_mut().on_write(RemoteBuf { key, fragment }, bytes)
    }
}

impl Default for Script {
    fn default() -> Self {
        Self::new()
    }
}
