// SPDX-License-Identifier: GPL-2.0

//! Landing areas: pages of the driver's own that stay registered, so that a small sink needs no MR.
//!
//! A connection opens one when it first has a use for it, and closes it when it has gone unused.
//! This file keeps the books; `Documentation/protocol.md` has the rules.

use core::mem;

use super::transfer::TransferKind;
use crate::{
    handshake::Agreement,
    limits::{LANDING_IDLE, LANDING_SLOT, LANDING_SLOTS},
    wire::{Features, RemoteBuf, Slots, Version},
    Area, Instant, Violation,
};

/// A bit for each slot that is in use.
#[derive(Clone, Copy, Default)]
struct Busy(u32);

impl Busy {
    /// Marks the first free one of `count`.
    fn take(&mut self, count: u32) -> Option<u8> {
        let slot = self.0.trailing_ones();
        (slot < count && self.claim(slot)).then_some(slot as u8)
    }

    /// Marks `slot`, unless it is in use.
    fn claim(&mut self, slot: u32) -> bool {
        let bit = 1_u32.checked_shl(slot).filter(|bit| self.0 & bit == 0);
        bit.map(|bit| self.0 |= bit).is_some()
    }

    fn release(&mut self, slot: u8) {
        self.0 &= !1_u32.wrapping_shl(slot.into());
    }
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// There is none. The pool is not asked again before this.
    Closed(Instant),
    /// It is yet to be registered.
    Wanted,
    Open(Slots),
    /// The peer has been told to stop using it, at this time, and has not yet agreed.
    Withdrawn(Instant),
    /// It takes no more payloads, and is to be invalidated once its slots are empty.
    Unused,
    /// Its invalidation is under way.
    Closing,
}

struct AreaState {
    state: State,
    busy: Busy,
    last_used: Instant,
}

/// A work request that an area needs.
pub(super) enum AreaWork {
    Register(Area),
    Invalidate(Area),
}

pub(super) struct Landing {
    own: AreaState,
    lent: AreaState,
    /// Whether the peer may know of trailers, and this end wants to use them.
    negotiates: bool,
    /// Whether this end's features have gone to the peer, or are to.
    offered: bool,
    /// Whether the peer has offered the feature too.
    pub(super) agreed: bool,
    /// Whether the peer can be kept from invalidating the key of a sink.
    has_own: bool,
    /// Counts the changes of what is lent, and the peer's count.
    serial: u32,
    peer_serial: u32,
    /// What the peer has lent. Its slots stay busy until their PUT_REQs are answered.
    borrowed: Slots,
    borrowed_busy: Busy,
    /// Whether a NOOP must tell the peer the present state.
    pub(super) has_news: bool,
    /// Whether [`next_work`](Self::next_work) may have something.
    pub(super) has_work: bool,
    /// No area has been idle for long enough before this.
    pub(super) expires_at: Instant,
}

impl Landing {
    /// The active side speaks first, as iWARP requires.
    pub(super) fn new(enabled: bool, agreement: &Agreement, is_active: bool) -> Self {
        let negotiates =
            enabled && agreement.params.version == Version::V2 && agreement.peer.is_marked();
        let closed = || AreaState {
            state: State::Closed(Instant::AT_ONCE),
            busy: Busy::default(),
            last_used: Instant::AT_ONCE,
        };
        Self {
            own: closed(),
            lent: closed(),
            negotiates,
            offered: negotiates && is_active,
            agreed: false,
            has_own: enabled && !agreement.invalidates_remotely(),
            serial: 0,
            peer_serial: 0,
            borrowed: Slots::default(),
            borrowed_busy: Busy::default(),
            has_news: negotiates && is_active,
            has_work: false,
            expires_at: Instant::NEVER,
        }
    }

    fn area(&mut self, area: Area) -> &mut AreaState {
        match area {
            Area::Own => &mut self.own,
            Area::Lent => &mut self.lent,
        }
    }

    /// Whether the peer has a right to send trailers other than its features.
    pub(super) fn reads_trailers(&self) -> bool {
        self.offered
    }

    /// How many areas the peer may be able to write to.
    pub(super) fn open_areas(&self) -> usize {
        let is_open = |area: &&AreaState| !matches!(area.state, State::Closed(_) | State::Wanted);
        [&self.own, &self.lent].into_iter().filter(is_open).count()
    }

    /// The trailer for a NOOP, if one is due.
    pub(super) fn take_news(&mut self) -> Option<Features> {
        let lent = if let State::Open(slots) = self.lent.state { slots } else { Slots::default() };
        let (serial, heard) = (self.serial, self.peer_serial);
        mem::take(&mut self.has_news).then_some(Features {
            bits: Features::LANDING,
            serial,
            heard,
            lent,
        })
    }

    /// Takes the trailer of the peer's NOOP.
    pub(super) fn hear(&mut self, features: &Features) {
        if !self.negotiates || features.bits & Features::LANDING == 0 {
            return;
        }
        (self.agreed, self.has_own) = (true, true);
        self.has_news |= !mem::replace(&mut self.offered, true);
        if mem::replace(&mut self.peer_serial, features.serial) != features.serial {
            self.borrowed = features.lent;
            self.has_news |= features.lent.count == 0;
        }
        if matches!(self.lent.state, State::Withdrawn(_)) && features.heard == self.serial {
            (self.lent.state, self.has_work) = (State::Unused, true);
        }
    }

    /// Asks for `area` to be opened, if it is closed.
    fn want(&mut self, area: Area, now: Instant) {
        let state = &mut self.area(area).state;
        if matches!(*state, State::Closed(not_before) if now >= not_before) {
            *state = State::Wanted;
            self.has_work = true;
        }
    }

    /// A slot for a sink of `len` bytes, and its descriptor. Without one, the sink takes an MR.
    pub(super) fn take_own(
        &mut self,
        kind: TransferKind,
        len: u32,
        now: Instant,
    ) -> Option<(u8, RemoteBuf)> {
        if !self.has_own || !(1..=LANDING_SLOT).contains(&len) {
            return None;
        }
        let State::Open(slots) = self.own.state else {
            // The peer's next PUTs will use the lent area.
            if kind == TransferKind::Get || !self.agreed {
                self.want(Area::Own, now);
            }
            return None;
        };
        self.own.busy.take(slots.count).map(|slot| (slot, slots.window(slot, len)))
    }

    /// A PUT of `len` bytes has come without its payload.
    pub(super) fn could_have_landed(&mut self, len: u32, now: Instant) {
        if self.agreed && len <= LANDING_SLOT {
            self.want(Area::Lent, now);
        }
    }

    /// The peer says that it has written `len` bytes to a lent `slot`.
    pub(super) fn landed(&mut self, slot: u32, len: u32) -> Result<u8, Violation> {
        let allowed = matches!(self.lent.state, State::Open(_) | State::Withdrawn(_))
            && slot < LANDING_SLOTS
            && len <= LANDING_SLOT;
        (allowed && self.lent.busy.claim(slot)).then_some(slot as u8).ok_or(Violation::Slot(slot))
    }

    /// This end has no more use for what is in a slot.
    pub(super) fn emptied(&mut self, area: Area, slot: u8, now: Instant) {
        let area = self.area(area);
        area.busy.release(slot);
        area.last_used = now;
        self.has_work |= area.state == State::Unused;
    }

    /// Whether the peer has lent a free slot that holds `len` bytes.
    pub(super) fn can_borrow(&self, len: u32) -> bool {
        let mut busy = self.borrowed_busy;
        len <= self.borrowed.size.min(LANDING_SLOT) && busy.take(self.borrowed.count).is_some()
    }

    /// Takes that slot.
    pub(super) fn borrow(&mut self, len: u32) -> Option<(u8, RemoteBuf)> {
        let slot = self.borrowed_busy.take(self.borrowed.count)?;
        Some((slot, self.borrowed.window(slot, len)))
    }

    /// The PUT_REQ that named a borrowed `slot` has been answered.
    pub(super) fn answered(&mut self, slot: u8) {
        self.borrowed_busy.release(slot);
    }

    /// What to post next. [`registered`](Self::registered) must follow a registration.
    pub(super) fn next_work(&mut self) -> Option<AreaWork> {
        for which in [Area::Own, Area::Lent] {
            let area = self.area(which);
            match area.state {
                State::Wanted => return Some(AreaWork::Register(which)),
                State::Unused if area.busy.0 == 0 => {
                    area.state = State::Closing;
                    return Some(AreaWork::Invalidate(which));
                }
                _ => {}
            }
        }
        self.has_work = false;
        None
    }

    /// The registration is staged, for this key and address; or there was no area to be had.
    pub(super) fn registered(&mut self, which: Area, whole: Option<RemoteBuf>, now: Instant) {
        let area = self.area(which);
        let Some(RemoteBuf { key, fragment }) = whole else {
            area.state = State::Closed(now.after_millis(1));
            return;
        };
        let slots =
            Slots { count: LANDING_SLOTS, size: LANDING_SLOT, key, address: fragment.address };
        (area.state, area.last_used) = (State::Open(slots), now);
        self.expires_at = self.expires_at.min(now.after(LANDING_IDLE));
        if which == Area::Lent {
            self.announce_change();
        }
    }

    /// The invalidation has completed.
    pub(super) fn invalidated(&mut self, area: Area) {
        self.area(area).state = State::Closed(Instant::AT_ONCE);
    }

    fn announce_change(&mut self) {
        (self.serial, self.has_news) = (self.serial.wrapping_add(1), true);
    }

    /// Begins to close the areas that have gone unused.
    pub(super) fn expire(&mut self, now: Instant) {
        self.expires_at = Instant::NEVER;
        for which in [Area::Own, Area::Lent] {
            let area = self.area(which);
            if !matches!(area.state, State::Open(_)) {
                continue;
            }
            let expiry = if area.busy.0 == 0 { area.last_used } else { now }.after(LANDING_IDLE);
            if now < expiry {
                self.expires_at = self.expires_at.min(expiry);
            } else if which == Area::Own {
                (area.state, self.has_work) = (State::Unused, true);
            } else {
                area.state = State::Withdrawn(now);
                self.announce_change();
            }
        }
    }

    /// Since when the peer has owed its word that it no longer uses the lent area.
    pub(super) fn withdrawn_since(&self) -> Option<Instant> {
        let State::Withdrawn(since) = self.lent.state else { return None };
        Some(since)
    }
}
