// SPDX-License-Identifier: GPL-2.0

//! Memory that the driver writes to, in many fragments.

use proto::wire::Fragment;
use sim::raw::Encoder;

use crate::verbs::{Memory, QueuePair};

const GUARD: usize = 64;
const BLANK: u8 = 0xee;

/// Its fragments have guard bytes around them, and odd edges that match no page's.
pub(crate) struct Sink {
    memory: Memory,
    lens: Vec<usize>,
}

impl Sink {
    pub(crate) fn new(queue_pair: &QueuePair, len: u32, fragments: u16) -> Self {
        let (len, count) = (len as usize, usize::from(fragments));
        let edge = |index| match index {
            0 => 0,
            _ if index == count => len,
            _ => (len / count * index) | 1,
        };
        let lens = (0..count).map(|index| edge(index + 1) - edge(index)).collect();
        Self { memory: queue_pair.register(vec![BLANK; len + GUARD * (count + 1)]), lens }
    }

    fn places(&self) -> impl Iterator<Item = (usize, usize)> + '_ {
        self.lens
            .iter()
            .scan(GUARD, |at, &len| Some((std::mem::replace(at, *at + len + GUARD), len)))
    }

    pub(crate) fn descriptor(&self, encoder: &Encoder) -> Vec<u8> {
        let fragment =
            |(at, len)| Fragment { address: self.memory.address() + at as u64, len: len as u32 };
        encoder
            .descriptor(self.memory.remote_key(), &self.places().map(fragment).collect::<Vec<_>>())
    }

    /// What was written. Panics if a guard byte was.
    pub(crate) fn bytes(&self) -> Vec<u8> {
        let pieces = self.places().map(|(at, len)| {
            for guard in [at - GUARD..at, at + len..at + len + GUARD] {
                assert_eq!(self.memory.read(guard), [BLANK; GUARD], "a write missed its fragment");
            }
            self.memory.read(at..at + len)
        });
        pieces.collect::<Vec<_>>().concat()
    }
}
