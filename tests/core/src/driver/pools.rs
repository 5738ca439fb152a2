// SPDX-License-Identifier: GPL-2.0

//! What the connections of one node share.

use proto::{DirtyMrs, FmrPolicy, MrState};

use crate::{
    report::require,
    verbs::{share, Nic, Runs, Shared},
    Heap, Profile,
};

/// How many are made when a pool is found empty.
const GROWTH: usize = 4;

/// A region of the FMR pool, and the DMA entries that it is still registered for.
pub(crate) struct Cached {
    pub(super) key: u32,
    pub(super) runs: Runs,
}

/// Idle regions and scatterlists. A [`MrState`] stands for its region.
pub(crate) struct Pools {
    pub(crate) nic: Shared<Nic>,
    /// Set if sources use the FMR pool.
    pub(super) fmr: Option<FmrPolicy>,
    pub(super) dirty: DirtyMrs<Cached, Heap>,
    /// Whether they grow the moment they are found empty, with no worker.
    bottomless: bool,
    exhausted: bool,
    regions: Vec<MrState>,
    tables: usize,
}

impl Pools {
    /// Empty pools, which only [`refill`](Self::refill) stocks.
    pub(crate) fn new(profile: Profile, fmr: Option<FmrPolicy>, seed: u64) -> Self {
        Self {
            nic: share(Nic::new(profile, seed)),
            fmr,
            dirty: DirtyMrs::default(),
            bottomless: false,
            exhausted: false,
            regions: Vec::new(),
            tables: 0,
        }
    }

    pub(crate) fn bottomless(self) -> Self {
        Self { bottomless: true, ..self }
    }

    pub(super) fn new_region(&self) -> MrState {
        MrState::Free(self.nic.borrow_mut().create_region())
    }

    pub(super) fn destroy(&self, (MrState::Free(key) | MrState::Valid(key)): MrState) {
        self.nic.borrow_mut().destroy_region(key);
    }

    pub(super) fn take_region(&mut self) -> Option<MrState> {
        self.regions.pop().or_else(|| self.bottomless.then(|| self.new_region()))
    }

    pub(super) fn put_region(&mut self, region: MrState) {
        self.regions.push(region);
    }

    pub(super) fn take_table(&mut self) -> bool {
        self.tables.checked_sub(1).map(|left| self.tables = left).is_some() || self.bottomless
    }

    pub(super) fn put_table(&mut self) {
        self.tables += 1;
    }

    /// Restocks what is empty, and returns whether it could.
    pub(crate) fn refill(&mut self) -> bool {
        if !self.exhausted {
            if self.regions.is_empty() {
                self.regions = (0..GROWTH).map(|_| self.new_region()).collect();
            }
            if self.tables == 0 {
                self.tables = GROWTH;
            }
        }
        !self.exhausted
    }

    /// Empties them and keeps them from growing, or lets them grow again.
    pub(crate) fn set_exhausted(&mut self, exhausted: bool) {
        self.exhausted = exhausted;
        if exhausted {
            std::mem::take(&mut self.regions).into_iter().for_each(|region| self.destroy(region));
            self.tables = 0;
        }
    }

    pub(crate) fn is_flush_due(&self) -> bool {
        self.dirty.is_due()
    }

    /// Ends a flush that no connection can carry out.
    pub(crate) fn destroy_due(&mut self) {
        while let Some(cached) = self.dirty.take_due() {
            self.destroy(MrState::Valid(cached.key));
        }
    }

    /// With no connection left, the device must hold nothing but what is in the pools.
    pub(crate) fn check_released(&self) {
        let (census, pooled) =
            (self.nic.borrow().census(), self.regions.len() + self.dirty.count());
        require!(census == [0, 0, pooled], "a queue pair, a mapping or a region leaked");
    }
}
