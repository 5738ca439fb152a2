// SPDX-License-Identifier: GPL-2.0

//! Two ends, joined in memory.

use std::mem;

use proto::{CmEvent, Failure, Verb, WcStatus};

use crate::{verbs::Queue, Config, End};

/// More steps than any test needs without new input.
pub(crate) const LIVELOCK: usize = 200_000;

/// A send that failed with `status`.
pub const fn failed_send(status: WcStatus) -> Failure {
    Failure { verb: Verb::Send, status, vendor: 0 }
}

/// Something that can happen at one end, in any order with the others.
#[derive(Clone, Copy, Debug)]
pub enum Move {
    /// The device runs a work request.
    Execute,
    /// A send completion is polled.
    PollChain,
    /// A receive completion is polled.
    PollReceive,
    /// The worker runs.
    Work,
    /// News of the other end's teardown arrives.
    Hangup,
}

impl Move {
    /// All of them.
    pub const ALL: [Self; 5] =
        [Self::Execute, Self::PollChain, Self::PollReceive, Self::Work, Self::Hangup];
}

/// A connection seen from both ends.
pub struct Pair {
    /// The active, side 0.
    pub a: End,
    /// The listener, side 1.
    pub b: End,
    hung_up: [bool; 2],
}

impl Pair {
    /// Connected with the defaults that go with `depth`.
    pub fn new(depth: u8) -> Self {
        Self::connect(Config::depth(depth), Config::depth(depth))
    }

    /// Connected.
    pub fn connect(a: Config, b: Config) -> Self {
        let mut pair = Self::half_open(a, b);
        pair.b.event(CmEvent::Established(&[]));
        pair.settle();
        pair
    }

    /// Connected, except that the listener has not been told.
    pub fn half_open(a: Config, b: Config) -> Self {
        let mut a = End::active(a);
        let (b, answer) = End::passive(b, &a.request().expect("the active failed"));
        a.event(CmEvent::Established(&answer.expect("the listener failed")));
        Self { a, b, hung_up: [false; 2] }
    }

    /// The end on `side`.
    pub fn end(&mut self, side: usize) -> &mut End {
        [&mut self.a, &mut self.b].into_iter().nth(side).unwrap()
    }

    /// Makes a move on one side, if it can be made.
    pub fn step(&mut self, side: usize, what: Move) -> bool {
        let (near, far) =
            if side == 0 { (&mut self.a, &mut self.b) } else { (&mut self.b, &mut self.a) };
        match what {
            Move::Execute => near.execute(&mut *far.queue_pair().borrow_mut()),
            Move::PollChain => near.poll(Queue::Send),
            Move::PollReceive => near.poll(Queue::Receive),
            Move::Work => near.work(),
            Move::Hangup => {
                let news = far.ops().is_destroyed() && !mem::replace(&mut self.hung_up[side], true);
                news.then(|| near.event(CmEvent::Disconnected)).is_some()
            }
        }
    }

    /// Makes at most `limit` moves, fairly, and returns whether nothing was left to do.
    pub fn run(&mut self, limit: usize) -> bool {
        let (mut made, mut idle) = (0, 0);
        for (side, what) in Move::ALL.into_iter().flat_map(|what| [(0, what), (1, what)]).cycle() {
            if made == limit || idle == 2 * Move::ALL.len() {
                break;
            }
            (made, idle) = if self.step(side, what) { (made + 1, 0) } else { (made, idle + 1) };
        }
        made < limit
    }

    /// Runs until nothing is left to do, without letting time pass.
    pub fn settle(&mut self) {
        assert!(self.run(LIVELOCK), "the connection never goes quiet");
    }

    /// Settles, then checks that both ends are idle.
    pub fn finish(&mut self) {
        self.settle();
        self.a.check_idle();
        self.b.check_idle();
    }

    /// Lets time pass, and settles.
    pub fn wait(&mut self, seconds: u64) {
        self.a.cx.now.0 += seconds * 1000;
        self.b.cx.now.0 += seconds * 1000;
        self.settle();
    }
}
