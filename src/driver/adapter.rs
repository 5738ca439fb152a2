// SPDX-License-Identifier: GPL-2.0

//! What the connections of one port share on its RDMA device.

use proto::{DeviceLimits, MrState};
use sys::{log, prelude::*, Loan};

use super::{fmr::FmrPool, pool::Pool};
use crate::{
    os::options,
    rdma::{Device, Domain, Region, Table},
};

/// A region that no transfer is using, and what the device knows of it.
pub(super) type IdleRegion = (Region, MrState);

/// The pools of one CPU partition.
pub(super) struct Pools {
    pub(super) regions: Pool<IdleRegion>,
    pub(super) tables: Pool<Table>,
    pub(super) fmr: FmrPool,
}

/// A protection domain and its pools. The device cannot be removed while one exists.
pub(super) struct Adapter {
    pub(super) domain: Arc<Domain>,
    pub(super) partitions: Vec<Pools>,
    /// Whether its regions can cover buffers with gaps.
    pub(super) covers_gaps: bool,
}

impl Adapter {
    pub(super) fn new(device: &Loan<Device>, partitions: usize) -> Result<Arc<Self>> {
        let pools =
            || Ok(Pools { regions: Pool::new()?, tables: Pool::new()?, fmr: FmrPool::new()? });
        let wants_gaps = options::use_fastreg_gaps() != 0;
        if wants_gaps && !device.can_register_gaps() {
            log::limited!(
                Node,
                Info,
                "use_fastreg_gaps has no effect: {} cannot register buffers with gaps",
                device.name()
            );
        }
        let adapter = Self {
            domain: Domain::new(device.clone())?,
            partitions: Vec::from_fn(partitions, pools)?,
            covers_gaps: wants_gaps && device.can_register_gaps(),
        };
        Arc::new(adapter)
    }

    pub(super) fn limits(&self) -> DeviceLimits {
        let device = self.domain.device();
        DeviceLimits {
            requests: device.max_requests(),
            completions: device.max_completions(),
            max_sge: device.max_gather(),
        }
    }

    pub(super) fn pools(&self, partition: usize) -> Result<&Pools> {
        self.partitions.get(partition).ok_or(EINVAL)
    }

    pub(super) fn new_region(&self) -> Result<IdleRegion> {
        let region = Region::new(&self.domain, self.covers_gaps, options::use_fmr_pool() != 0)?;
        let key = MrState::Free(region.key());
        Ok((region, key))
    }

    pub(super) fn trim(&self) {
        for pools in self.partitions.iter() {
            pools.regions.trim();
            pools.tables.trim();
        }
    }
}
