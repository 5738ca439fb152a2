// SPDX-License-Identifier: GPL-2.0

//! One node's DMA mappings and memory regions. A key works through every queue pair of the node.

use std::{ops::Range, rc::Rc};

use proto::{
    wire::{Fragment, RemoteBuf},
    MrState, Role, WcStatus,
};

use super::{Overtaking, Profile, StaleKey};
use crate::{
    message::Pages,
    report::{note, require},
    Layout, Message, Rng,
};

/// A DMA address holds its mapping, its segment and its offset, in that order.
const MAPPING_SHIFT: u32 = 40;
const SEGMENT_SHIFT: u32 = 24;

/// Longer than any message, with its offset.
const WHOLE: u32 = 2 << 20;

/// The low byte of a new region's key. It wraps soon.
const FIRST_KEY: u32 = 0xf0;

/// The DMA entries of one mapping.
pub type Segments = Rc<[Fragment]>;

/// It outlives its unmapping, so that a stray write shows what it would have hit.
struct Mapping {
    pages: Rc<Pages>,
    segments: Segments,
    role: Role,
}

/// DMA entries seen as one stretch that starts at `base`.
#[derive(Clone)]
struct Translation {
    base: u64,
    segments: Segments,
}

struct Mr {
    key: u32,
    /// What the next registration will expose.
    loaded: Option<Translation>,
    /// What it exposes, if it is valid.
    valid: Option<Translation>,
    /// Held while a peer may write.
    opening: Option<Rc<()>>,
    /// Whether a peer's invalidation was the last thing to happen to it.
    closed_by_peer: bool,
}

/// An adapter with one protection domain. A region goes by its key, whatever the low byte.
pub struct Nic {
    /// Its kind.
    pub profile: Profile,
    /// How many registrations have run.
    pub registrations: usize,
    /// How many invalidations have run.
    pub invalidations: usize,
    /// How many regions have been invalidated by a peer's message.
    pub remote_invalidations: usize,
    /// Whether peers may use [`DMA_KEY`](Self::DMA_KEY), as old kernels allowed.
    pub(crate) global_region: bool,
    pub(super) queue_pairs: usize,
    /// How many of the mappings, and of the regions, are those of landing areas.
    pub(crate) landing_areas: usize,
    mappings: Vec<Mapping>,
    /// The latest is used first, as an IOMMU does, so that page lists repeat.
    unmapped: Vec<usize>,
    regions: Vec<Option<Mr>>,
    rng: Rng,
}

impl Nic {
    /// Covers every mapped address.
    pub const DMA_KEY: u32 = 0x42;

    /// An idle adapter, whose unfenced requests hurry as `seed` says.
    pub fn new(profile: Profile, seed: u64) -> Self {
        Self {
            profile,
            registrations: 0,
            invalidations: 0,
            remote_invalidations: 0,
            global_region: false,
            queue_pairs: 0,
            landing_areas: 0,
            mappings: Vec::new(),
            unmapped: Vec::new(),
            regions: vec![None],
            rng: Rng(seed),
        }
    }

    /// How many queue pairs, mappings of messages, and regions exist.
    pub fn census(&self) -> [usize; 3] {
        let mappings = self.mappings.len() - self.unmapped.len() - self.landing_areas;
        [self.queue_pairs, mappings, self.regions.iter().flatten().count()]
    }

    /// Maps a message that is not empty, as if it lay in `layout`.
    pub fn map(&mut self, message: &Message, layout: Layout) -> Segments {
        let slot = self.unmapped.pop().unwrap_or(self.mappings.len());
        let (mut offset, piece) = match layout {
            Layout::Contiguous if self.profile.merges_pages => (0, WHOLE),
            Layout::Pages(offset) if self.profile.merges_pages => (offset, WHOLE),
            Layout::Contiguous => (0, self.profile.page),
            Layout::Pages(offset) => (offset, self.profile.page),
            Layout::Gaps(piece) => (0, piece),
        };
        let (mut left, mut segments) = (message.len(), Vec::new());
        while left > 0 {
            let start =
                ((slot as u64 + 1) << MAPPING_SHIFT) | ((segments.len() as u64) << SEGMENT_SHIFT);
            let len = left.min(piece - offset);
            segments.push(Fragment { address: start + u64::from(offset), len });
            (left, offset) = (left - len, 0);
        }
        let segments = Segments::from(segments);
        message.pages.mapped.set(true);
        let mapping = Mapping {
            pages: message.pages.clone(),
            segments: segments.clone(),
            role: message.role,
        };
        match self.mappings.get_mut(slot) {
            Some(old) => *old = mapping,
            None => self.mappings.push(mapping),
        }
        segments
    }

    /// Undoes [`map`](Self::map).
    pub fn unmap(&mut self, segments: &Segments) {
        let slot = (segments[0].address >> MAPPING_SHIFT) as usize - 1;
        self.mappings[slot].pages.mapped.set(false);
        self.unmapped.push(slot);
    }

    /// Makes a free region, and returns its key.
    pub fn create_mr(&mut self) -> u32 {
        let key = ((self.regions.len() as u32) << 8) | FIRST_KEY;
        self.regions.push(Some(Mr {
            key,
            loaded: None,
            valid: None,
            opening: None,
            closed_by_peer: false,
        }));
        key
    }

    /// Destroys a region in any state.
    pub fn destroy_mr(&mut self, key: u32) {
        require!(self.regions[key as usize >> 8].take().is_some(), "a region was destroyed twice");
    }

    fn region(&mut self, key: u32) -> Option<&mut Mr> {
        self.regions.get_mut(key as usize >> 8)?.as_mut()
    }

    /// How many regions are registered.
    pub fn valid_mrs(&self) -> usize {
        self.regions.iter().flatten().filter(|region| region.valid.is_some()).count()
    }

    /// The state of a region, as of the last request that has run.
    pub fn state(&self, key: u32) -> Option<MrState> {
        let region = self.regions.get(key as usize >> 8)?.as_ref()?;
        Some(if region.valid.is_some() {
            MrState::Valid(region.key)
        } else {
            MrState::Free(region.key)
        })
    }

    /// Whether `segments` meet only at page boundaries.
    pub(crate) fn is_gapless(&self, segments: &[Fragment]) -> bool {
        let page = u64::from(self.profile.page);
        let ends_on_page =
            |segment: &Fragment| (segment.address + u64::from(segment.len)) % page == 0;
        segments[..segments.len() - 1].iter().all(ends_on_page)
    }

    /// Whether a region has room for `segments`, which are without gaps.
    pub(crate) fn has_pages_for(&self, segments: &[Fragment]) -> bool {
        let page = u64::from(self.profile.page);
        let len: u64 = segments.iter().map(|segment| u64::from(segment.len)).sum();
        (segments[0].address % page + len).div_ceil(page) <= self.profile.mr_pages.into()
    }

    /// Gives a region the pages that its next registration will expose from `base` on.
    pub fn load(&mut self, key: u32, base: u64, segments: &Segments) {
        let at_once = self.profile.loads_at_once;
        let region = self.region(key).expect("loaded a destroyed region");
        region.loaded = Some(Translation { base, segments: segments.clone() });
        if at_once && region.valid.is_some() {
            region.valid = region.loaded.clone();
        }
    }

    pub(super) fn overtakes(&mut self, overtaking: Overtaking) -> bool {
        overtaking == Overtaking::Always
            || (overtaking == Overtaking::Sometimes && self.rng.one_in(2))
    }

    /// Registers a region under `key`, `open` to remote writes or not.
    pub(crate) fn register(&mut self, key: u32, open: bool) -> Result<(), WcStatus> {
        let Profile { name, mr_error, registers_twice, .. } = self.profile;
        let region = self.region(key).ok_or(mr_error)?;
        if region.valid.is_some() && !registers_twice {
            note!("{name} refuses to register {key:#x}: it is valid as {:#x}", region.key);
            return Err(mr_error);
        }
        let loaded = region.loaded.clone().ok_or(mr_error)?;
        let mapping = self.locate(loaded.segments[0]).filter(|_| open);
        let opening = mapping.map(|(mapping, _)| mapping.pages.openings.clone());
        let region = self.region(key).ok_or(mr_error)?;
        (region.key, region.valid, region.opening) = (key, Some(loaded), opening);
        region.closed_by_peer = false;
        self.registrations += 1;
        Ok(())
    }

    pub(super) fn invalidate(&mut self, key: u32) -> Result<(), WcStatus> {
        self.close(key, false).inspect(|()| self.invalidations += 1)
    }

    /// Returns whether the key was good.
    pub(super) fn invalidate_for_peer(&mut self, key: u32) -> bool {
        self.close(key, true).inspect(|()| self.remote_invalidations += 1).is_ok()
    }

    fn close(&mut self, key: u32, by_peer: bool) -> Result<(), WcStatus> {
        let Profile { name, mr_error, invalidates_free, stale_key, .. } = self.profile;
        let region = self.region(key).ok_or(mr_error)?;
        let stale = region.key != key && stale_key != StaleKey::Ignored;
        // The owner cannot always know of a peer's invalidation, so every device must allow this.
        let after_peer = region.closed_by_peer && !by_peer;
        if stale || (region.valid.is_none() && !invalidates_free && !after_peer) {
            note!("{name} refuses to invalidate {key:#x}: it is {:x?}", self.state(key));
            return Err(mr_error);
        }
        (region.valid, region.opening, region.closed_by_peer) = (None, None, by_peer);
        Ok(())
    }

    /// The mapping and the bytes in it, if `piece` lies within one DMA entry.
    fn locate(&self, piece: Fragment) -> Option<(&Mapping, Range<usize>)> {
        let slot = (piece.address >> MAPPING_SHIFT).checked_sub(1)?;
        let mapping = self.mappings.get(slot as usize)?;
        let index = usize::from((piece.address >> SEGMENT_SHIFT) as u16);
        let segment = mapping.segments.get(index)?;
        let offset = piece.address.checked_sub(segment.address)? as usize;
        // Only the first and the last segment differ in length.
        let before = match index {
            0 => 0,
            _ => mapping.segments[0].len as usize + (index - 1) * mapping.segments[1].len as usize,
        };
        let end = offset + piece.len as usize;
        (end <= segment.len as usize).then_some((mapping, before + offset..before + end))
    }

    /// The DMA addresses behind `window`, if its key covers all of it.
    fn translate(
        &self,
        RemoteBuf { key, fragment }: RemoteBuf,
        remote: bool,
    ) -> Option<Vec<Fragment>> {
        if key == Self::DMA_KEY {
            return (!remote || self.global_region).then(|| vec![fragment]);
        }
        let region = self.regions.get(key as usize >> 8)?.as_ref()?;
        let allowed = region.key == key && (!remote || region.opening.is_some());
        let Translation { base, segments } = region.valid.as_ref().filter(|_| allowed)?;
        let (mut skip, mut left) = (fragment.address.checked_sub(*base)?, fragment.len);
        let mut pieces = Vec::new();
        for segment in segments.iter() {
            if let Some(beyond) = skip.checked_sub(segment.len.into()) {
                skip = beyond;
                continue;
            }
            let len = left.min(segment.len - skip as u32);
            pieces.push(Fragment { address: segment.address + skip, len });
            (skip, left) = (0, left - len);
            if left == 0 {
                return Some(pieces);
            }
        }
        None
    }

    pub(super) fn gather(&self, elements: &[RemoteBuf]) -> Option<Vec<u8>> {
        let len: u32 = elements.iter().map(|element| element.fragment.len).sum();
        let mut bytes = Vec::with_capacity(len as usize);
        for element in elements {
            for piece in self.translate(*element, false)? {
                let (mapping, range) = self.locate(piece)?;
                mapping.pages.mapped.get().then_some(())?;
                bytes.extend_from_slice(&mapping.pages.bytes.borrow()[range]);
            }
        }
        Some(bytes)
    }

    /// Takes a peer's write, if its key allows it.
    pub(super) fn scatter(&self, to: RemoteBuf, mut bytes: &[u8]) -> Option<()> {
        for piece in self.translate(to, true)? {
            let (mapping, range) = self.locate(piece)?;
            require!(mapping.role == Role::Sink, "a peer wrote to a source");
            let (now, rest) = bytes.split_at(range.len());
            mapping.pages.write(range.start, now);
            bytes = rest;
        }
        Some(())
    }
}
