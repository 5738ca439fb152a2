// SPDX-License-Identifier: GPL-2.0

//! An interface's peers, in buckets that are locked one at a time.

use proto::Nid;
use sys::{new_mutex, prelude::*, Map, Mutex, MutexGuard};

use super::{connection::Connection, heap::Heap, link::Cargo, Host};

const BUCKET_BITS: u32 = 8;
/// Peers that had trouble are remembered, so that a loss is reported once and a pattern shows.
/// Strangers must not fill memory so.
const IDLE_PER_BUCKET: usize = 64;

pub(super) type Peer<H> = proto::Peer<Cargo<H>, Connection<H>, Heap>;

pub(super) struct Bucket<H: Host>(Map<Nid, Peer<H>>);

impl<H: Host> Bucket<H> {
    pub(super) fn get(&mut self, nid: Nid) -> Option<&mut Peer<H>> {
        self.0.get_mut(&nid)
    }

    pub(super) fn get_or_add(&mut self, nid: Nid) -> Result<&mut Peer<H>> {
        if self.0.get(&nid).is_none() {
            self.0.insert(nid, Peer::default())?;
        }
        self.get(nid).ok_or(ENOMEM)
    }

    /// Forgets the peer if there is nothing to remember, or else the stalest one if it is full.
    pub(super) fn tidy(&mut self, nid: Nid) {
        let Some(peer) = self.0.get(&nid).filter(|peer| peer.is_idle()) else { return };
        let idle = || self.0.iter().filter(|(_, peer)| peer.is_idle());
        let since = |peer: &Peer<H>| peer.history().last_error.map(|(_, when)| when);
        let forgotten = match since(peer) {
            None => Some(nid),
            Some(_) if idle().count() <= IDLE_PER_BUCKET => None,
            Some(_) => idle().min_by_key(|(_, peer)| since(peer)).map(|(nid, _)| *nid),
        };
        forgotten.and_then(|nid| self.0.remove(&nid));
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (&Nid, &Peer<H>)> {
        self.0.iter()
    }

    /// The peers that have connections or messages.
    pub(super) fn active(&mut self) -> impl Iterator<Item = (Nid, &mut Peer<H>)> {
        self.0.iter_mut().filter(|(_, peer)| !peer.is_idle()).map(|(nid, peer)| (*nid, peer))
    }
}

pub(super) struct Peers<H: Host>(Vec<Mutex<Bucket<H>>>);

impl<H: Host> Peers<H> {
    pub(super) fn new() -> Result<Self> {
        Vec::from_fn(1 << BUCKET_BITS, || new_mutex!(Bucket(Map::default()))).map(Self)
    }

    /// Locks the bucket that `nid` belongs in.
    pub(super) fn lock(&self, nid: Nid) -> MutexGuard<'_, Bucket<H>> {
        // The kernel's `hash_64`.
        let hash = nid.0.wrapping_mul(0x61c8_8646_80b5_83eb) >> (u64::BITS - BUCKET_BITS);
        #[expect(clippy::indexing_slicing, reason = "the hash has `BUCKET_BITS` bits")]
        self.0[hash as usize].lock()
    }

    /// The first result that `visit` gives for a connection. It runs with a bucket locked.
    pub(super) fn find_connection<R>(
        &self,
        mut visit: impl FnMut(&Connection<H>) -> Option<R>,
    ) -> Option<R> {
        for bucket in self.buckets() {
            for (_, peer) in bucket.lock().all() {
                for connection in peer.connections() {
                    if let Some(found) = visit(connection) {
                        return Some(found);
                    }
                }
            }
        }
        None
    }

    pub(super) fn buckets(&self) -> impl Iterator<Item = &Mutex<Bucket<H>>> {
        self.0.iter()
    }
}
