// SPDX-License-Identifier: GPL-2.0

//! The C driver's two sides of the handshake.

use proto::{wire::ByteOrder, Nid};

use super::{
    channel::Complaint,
    release::Registration,
    wire::{self, Reject, FATAL, QUEUE_SIZE, RACE, RDMA_FRAGS, STALE, UNCOMPAT},
    Lustre, Stage,
};
use crate::{
    cluster::{endpoint, Env, SocketId},
    raw::{field, kind::*, Encoder},
    report::note,
};

/// After so many race rejects for one peer, it accepts.
const RACES: u32 = 20;

fn params(private_data: &[u8]) -> (u16, u16) {
    (field(private_data, 48, 2) as u16, field(private_data, 50, 2) as u16)
}

impl Lustre {
    fn encoder(&self, peer: usize, incarnation: u64) -> Encoder {
        let release = self.setup.release;
        let encoder = Encoder::new(self.local, endpoint(peer, incarnation));
        Encoder { order: release.order, version: release.version, ..encoder }
    }

    fn rank(&self, nid: Nid) -> u64 {
        let (net, address) = ((nid.0 >> 32) as u32, nid.0 as u32);
        match (self.setup.release.ranks_by_hash, self.setup.release.order) {
            (false, _) => nid.0,
            (true, ByteOrder::Big) => (net ^ address).into(),
            (true, ByteOrder::Little) => (net ^ address.swap_bytes()).into(),
        }
    }

    pub(super) fn request(&mut self, env: &mut Env<'_>, id: SocketId) {
        let peer = env.net.peer_of(id);
        let record = self.record(peer);
        let ((depth, fragments), incarnation) = (record.offer, record.incarnation.unwrap_or(0));
        let request = self.encoder(peer, incarnation).private_data(CONNREQ, depth, fragments, 4096);
        let queue_pair = self.create_queues(depth);
        env.net.connect(id, &queue_pair, &self.setup.signed(request));
        let connection = self.connection(id);
        (connection.stage, connection.queue_pair) =
            (Stage::Requested(depth, fragments), Some(queue_pair));
    }

    /// Checks the CONNACK for an `offer`.
    pub(super) fn agree(
        &self,
        peer: usize,
        offer: (u16, u16),
        answer: &[u8],
    ) -> Result<(Encoder, u16, u16), Complaint> {
        let release = self.setup.release;
        let answer = wire::check(answer, release.signed_char, release.descriptor_limit)?;
        let encoder = self.encoder(peer, field(answer, 24, 8));
        if answer[6] != CONNACK || field(answer, 4, 2) != u64::from(release.version) {
            return Err("it is not the CONNACK that was asked for");
        }
        let (depth, fragments) = params(answer);
        let within = depth <= offer.0 && fragments <= offer.1 && field(answer, 52, 4) <= 4096;
        if !within || (!release.negotiates && (depth, fragments) != offer) {
            return Err("it does not match the offer");
        }
        let addressed = wire::is_between(answer, encoder.target, encoder.source);
        addressed.then_some((encoder, depth, fragments)).ok_or("it is misaddressed")
    }

    /// Learns from a rejected `offer`, and returns whether to try again.
    pub(super) fn rejected(&mut self, peer: usize, offer: (u16, u16), data: &[u8]) -> bool {
        let release = self.setup.release;
        let Some(reject) = Reject::read(data) else { return false };
        let record = self.record(peer);
        match reject.why {
            RACE | STALE | UNCOMPAT => {
                let known = reject.version == 0x12 && reject.incarnation != 0;
                record.incarnation = known.then_some(reject.incarnation);
            }
            QUEUE_SIZE if release.negotiates && reject.depth < offer.0 => {
                record.offer.0 = reject.depth;
            }
            RDMA_FRAGS if release.negotiates && reject.fragments < offer.1 => {
                record.offer.1 = reject.fragments;
            }
            _ => return false,
        }
        true
    }

    /// The passive side's tests, in C's order. An error is the reason to reject with.
    fn judge(&mut self, env: &mut Env<'_>, peer: usize, request: &[u8]) -> Result<(), u8> {
        let (release, own_depth) = (self.setup.release, u16::from(self.setup.depth));
        if let Some(why) = self.rejects {
            return Err(why);
        }
        if let Err(complaint) = wire::check(request, release.signed_char, release.descriptor_limit)
        {
            self.complain(complaint);
            return Err(FATAL);
        }
        if self.stopping
            || field(request, 4, 2) != u64::from(release.version)
            || field(request, 32, 8) != self.local.nid.0
        {
            return Err(FATAL);
        }
        if ![0, self.local.incarnation].contains(&field(request, 40, 8)) {
            return Err(STALE);
        }
        let (depth, fragments) = params(request);
        let mismatch = |why| Err(if release.version == 0x11 { FATAL } else { why });
        if depth > own_depth || (depth < own_depth && !release.negotiates) {
            return mismatch(QUEUE_SIZE);
        }
        let has_pool = release.registration != Registration::Global;
        if fragments > release.fragments || (fragments < release.fragments && !has_pool) {
            return mismatch(RDMA_FRAGS);
        }
        if request[6] != CONNREQ || field(request, 52, 4) > 4096 {
            return Err(FATAL);
        }

        let incarnation = field(request, 24, 8);
        if self.record(peer).incarnation.replace(incarnation).is_some_and(|old| old != incarnation)
        {
            self.close_stale(env, peer, incarnation);
            return Err(STALE);
        }
        let dialling =
            self.any(peer, |stage| matches!(stage, Stage::Resolving | Stage::Requested(..)));
        if dialling && self.rank(endpoint(peer, 0).nid) < self.rank(self.local.nid) {
            let races = &mut self.record(peer).races;
            *races += 1;
            if !release.since_2_10 || *races <= RACES {
                return Err(RACE);
            }
        }
        self.record(peer).races = 0;
        Ok(())
    }

    pub(super) fn passive(&mut self, env: &mut Env<'_>, id: SocketId, request: &[u8]) {
        let (peer, release) = (env.net.peer_of(id), self.setup.release);
        if let Err(why) = self.judge(env, peer, request) {
            note!("#{id}: refuses for reason {why}");
            let reject = Reject {
                version: release.version,
                why,
                incarnation: self.local.incarnation,
                depth: self.setup.depth.into(),
                fragments: release.fragments,
            };
            env.net.reject(id, &reject.write(release.order));
            return self.review(env, peer, false);
        }
        let (encoder, (depth, fragments)) =
            (self.encoder(peer, field(request, 24, 8)), params(request));
        let queue_pair = self.create_queues(depth);
        let answer = self.setup.signed(encoder.private_data(CONNACK, depth, fragments, 4096));
        env.net.accept(id, &queue_pair, &answer);
        self.add(env, id, Stage::Accepted(encoder, depth, fragments)).queue_pair = Some(queue_pair);
    }
}
