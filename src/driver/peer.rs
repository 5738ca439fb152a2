// SPDX-License-Identifier: GPL-2.0

//! An NI's peers, in buckets that are locked one at a time. Closing takes those locks, so nobody
//! sleeps under them.

use proto::{Addition, Nid};
use sys::{new_mutex, prelude::*, with_noio, Map, MapEntry, Mutex, MutexGuard};

use crate::{
    conn::{Conn, ConnOwner, MappingOf},
    heap::Heap,
};

const BUCKET_BITS: u32 = 8;
/// Peers that had trouble are remembered, so that a loss is reported once and a pattern shows.
/// Strangers must not fill memory so.
const IDLE_PER_BUCKET: usize = 64;

pub(crate) type Peer<N> = proto::Peer<MappingOf<N>, Conn<N>, Heap>;

pub(crate) struct Bucket<N: ConnOwner>(Map<Nid, Peer<N>>);

impl<N: ConnOwner> Bucket<N> {
    pub(crate) fn get(&mut self, nid: Nid) -> Option<&mut Peer<N>> {
        self.0.get_mut(&nid)
    }

    /// Forgets the peer if there is nothing to remember, or else the stalest one if it is full.
    pub(crate) fn tidy(&mut self, nid: Nid) {
        let Some(peer) = self.0.get(&nid).filter(|peer| peer.is_idle()) else { return };
        let forgotten = match peer.history().last_error {
            None => Some(nid),
            Some(_) => self.surplus(),
        };
        forgotten.and_then(|nid| self.0.remove(&nid));
    }

    /// The stalest idle peer, if there are too many. As an iterator chain, this gets symbols that
    /// are longer than the kernel allows.
    fn surplus(&self) -> Option<Nid> {
        let (mut idle, mut stalest) = (0usize, None);
        for (nid, peer) in self.0.iter() {
            if !peer.is_idle() {
                continue;
            }
            idle = idle.saturating_add(1);
            let this = (peer.history().last_error.map(|(_, when)| when), *nid);
            stalest = Some(stalest.map_or(this, |other| this.min(other)));
        }
        stalest.filter(|_| idle > IDLE_PER_BUCKET).map(|(_, nid)| nid)
    }

    fn newest_before(&self, serial: u64) -> Option<Conn<N>> {
        let conns = self.all().flat_map(|(_, peer)| peer.connections());
        conns.filter(|conn| conn.info.serial < serial).max_by_key(|conn| conn.info.serial).cloned()
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = (&Nid, &Peer<N>)> {
        self.0.iter()
    }
}

pub(crate) struct Peers<N: ConnOwner>(Vec<Mutex<Bucket<N>>>);

impl<N: ConnOwner> Peers<N> {
    pub(crate) fn new() -> Result<Self> {
        Vec::from_fn(1 << BUCKET_BITS, || new_mutex!(Bucket(Map::default()))).map(Self)
    }

    /// Locks the bucket that `nid` belongs in.
    pub(crate) fn lock(&self, nid: Nid) -> MutexGuard<'_, Bucket<N>> {
        // The kernel's `hash_64`.
        let hash = nid.0.wrapping_mul(0x61c8_8646_80b5_83eb) >> (u64::BITS - BUCKET_BITS);
        #[expect(clippy::indexing_slicing, reason = "the hash has `BUCKET_BITS` bits")]
        self.0[hash as usize].lock()
    }

    /// As [`lock`](Self::lock), once the peer is there and has room for `what`. Unless the caller
    /// adds that, it must [`tidy`](Bucket::tidy). May wait for memory, with the bucket unlocked.
    pub(crate) fn lock_with_room(
        &self,
        nid: Nid,
        what: Addition,
    ) -> Result<MutexGuard<'_, Bucket<N>>> {
        let mut bucket = self.lock(nid);
        while let Some(capacity) = bucket.get(nid).unwrap_or(&mut Peer::default()).lacks(what) {
            drop(bucket);
            let new = Peer::with_room(what, capacity).map_err(|_| ENOMEM)?;
            let entry = with_noio(|| MapEntry::new(nid, new))?;
            bucket = self.lock(nid);
            match bucket.get(nid) {
                Some(peer) => peer.grow(entry.into_value()),
                None => bucket.0.insert(entry),
            }
        }
        Ok(bucket)
    }

    /// Every connection that is there throughout, newest first within a bucket. No bucket is locked
    /// between them, so whoever waits for a connection holds up no sender.
    pub(crate) fn conns(&self) -> Conns<'_, N> {
        Conns { buckets: &self.0, serial: u64::MAX }
    }

    pub(crate) fn buckets(&self) -> impl Iterator<Item = &Mutex<Bucket<N>>> {
        self.0.iter()
    }
}

/// See [`Peers::conns`]. Made of adapters, it would give symbols that are too long for the kernel.
pub(crate) struct Conns<'a, N: ConnOwner> {
    buckets: &'a [Mutex<Bucket<N>>],
    /// That of the last connection from the first of `buckets`.
    serial: u64,
}

impl<N: ConnOwner> Iterator for Conns<'_, N> {
    type Item = Conn<N>;

    fn next(&mut self) -> Option<Conn<N>> {
        loop {
            let (bucket, rest) = self.buckets.split_first()?;
            if let Some(conn) = bucket.lock().newest_before(self.serial) {
                self.serial = conn.info.serial;
                return Some(conn);
            }
            (self.buckets, self.serial) = (rest, u64::MAX);
        }
    }
}
