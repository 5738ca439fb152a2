// SPDX-License-Identifier: GPL-2.0

//! Memory regions, under the rules of the strictest provider.

use proto::{
    wire::{Fragment, Window},
    DirtyRegions, FmrPolicy, Key, Role,
};

use crate::{
    message::{Memory, Message},
    Heap,
};

struct Region {
    /// As of the last request that has run. None once nobody can know.
    key: Option<Key>,
    /// What the next registration will expose.
    loaded: Option<(Memory, Fragment, Role)>,
    /// What the last one exposed.
    exposed: Option<(Memory, Fragment, Role)>,
}

/// A pool. A key is its region's index, and then the caller's byte.
#[derive(Default)]
pub(crate) struct Regions {
    all: Vec<Region>,
    idle: Vec<usize>,
    /// The FMR pool. Sources of one length stand for sources with one page list.
    pub(crate) dirty: DirtyRegions<usize, Heap>,
    /// Regions whose flush is posted.
    pub(crate) retiring: Vec<usize>,
}

impl Regions {
    pub(crate) fn in_use(&self) -> usize {
        self.all.iter().filter(|region| region.loaded.is_some()).count()
    }

    pub(crate) fn take(&mut self, message: &Message) -> (usize, Key) {
        let index = self.idle.pop().unwrap_or_else(|| {
            let key = Some(Key::Free(((self.all.len() as u32) << 8) | 0xf0));
            self.all.push(Region { key, loaded: None, exposed: None });
            self.all.len() - 1
        });
        let region = &mut self.all[index];
        region.loaded = Some((message.memory.clone(), message.span(), message.role));
        (index, region.key.unwrap())
    }

    /// The same DMA addresses now lead to this message's pages.
    pub(crate) fn take_cached(&mut self, message: &Message) -> Option<(usize, Key)> {
        let index = self.dirty.find(message.len().into())?;
        let region = &mut self.all[index];
        assert!(region.exposed.is_some(), "found a region that is not registered");
        region.loaded = Some((message.memory.clone(), message.span(), message.role));
        region.exposed = region.loaded.clone();
        Some((index, region.key.unwrap()))
    }

    pub(crate) fn retire(&mut self) -> Option<(usize, u32)> {
        let index = self.dirty.take_due()?;
        let Some(Key::Valid(key)) = self.all[index].key else { panic!("flushed a free region") };
        self.retiring.push(index);
        Some((index, key))
    }

    pub(crate) fn retired(&mut self) {
        for index in self.retiring.drain(..) {
            assert!(matches!(self.all[index].key, Some(Key::Free(_))), "reused before its flush");
            self.idle.push(index);
        }
    }

    pub(crate) fn put(&mut self, index: usize, claimed: Option<Key>, fmr: Option<&FmrPolicy>) {
        let region = &mut self.all[index];
        region.loaded = None;
        if claimed.is_none() {
            (region.key, region.exposed) = (None, None);
            return;
        }
        assert!(region.key.is_some(), "a region in an unknown state went back to the pool");
        assert_eq!(claimed, region.key, "the pool's record of a key is wrong");
        assert!(!matches!(region.exposed, Some((.., Role::Sink))), "released an open sink");
        match (fmr, &region.exposed) {
            (Some(policy), Some((_, span, _))) => {
                _ = self.dirty.keep(index, span.len.into(), policy)
            }
            _ => self.idle.push(index),
        }
    }

    pub(crate) fn forget(&mut self, index: usize) {
        self.all[index].key = None;
    }

    pub(crate) fn register(&mut self, index: usize, key: u32) {
        let region = &mut self.all[index];
        let Some(Key::Free(old)) = region.key else { panic!("registered a region not free") };
        assert_eq!(key >> 8, old >> 8, "changed the device's part of a key");
        assert_eq!(key as u8, (old as u8).wrapping_add(1), "the key was not stepped");
        (region.key, region.exposed) = (Some(Key::Valid(key)), region.loaded.clone());
    }

    pub(crate) fn invalidate(&mut self, index: usize, key: u32) {
        let region = &mut self.all[index];
        assert_eq!(region.key, Some(Key::Valid(key)), "invalidated a free region or a stale key");
        (region.key, region.exposed) = (Some(Key::Free(key)), None);
    }

    pub(crate) fn check_readable(&self, index: usize, memory: &Memory) {
        let exposed = self.all[index].exposed.as_ref();
        let registered = exposed.is_some_and(|(pages, ..)| Memory::ptr_eq(pages, memory));
        assert!(registered, "gathered from a region that is not registered for this message");
    }

    pub(crate) fn write(&self, to: Window, bytes: &[u8]) {
        let region = self.all.get(to.key as usize >> 8);
        let region = region.filter(|region| region.key == Some(Key::Valid(to.key)));
        let (memory, span, role) = region.and_then(|r| r.exposed.as_ref()).expect("wrong key");
        assert_eq!(*role, Role::Sink, "remote access to a source");
        let start = to.fragment.address.checked_sub(span.address).expect("write before a region");
        let mut memory = memory.borrow_mut();
        let target = memory.get_mut(start as usize..start as usize + bytes.len());
        target.expect("write past a region").copy_from_slice(bytes);
    }
}
