// SPDX-License-Identifier: GPL-2.0

//! What the driver may ask of a PD and its device.

use driver::verbs;
use proto::DeviceLimits;
use sys::{prelude::*, NumaNode};

use super::{
    device::{Name, Pd},
    landing::LandingArea,
    mr::Mr,
    Linux,
};

impl verbs::Pd<Linux> for Arc<Pd> {
    type Name = Name;

    fn device_name(&self) -> Name {
        self.device().name()
    }

    fn limits(&self) -> DeviceLimits {
        self.device().limits()
    }

    fn vectors(&self) -> u32 {
        self.device().completion_vectors()
    }

    fn can_register_gaps(&self) -> bool {
        self.device().can_register_gaps()
    }

    fn is_iwarp(&self) -> bool {
        self.device().is_iwarp()
    }

    fn delays_chains(&self) -> bool {
        self.device().delays_chains()
    }

    fn signals_local_requests(&self) -> bool {
        !self.invalidates_in_post
    }

    fn is_port_active(&self) -> bool {
        self.device().is_port_active()
    }

    fn alloc_mr(&self, gaps: bool, cached: bool, node: NumaNode) -> Result<Mr> {
        Mr::new(self, gaps, cached, node)
    }

    fn alloc_landing_area(&self, node: NumaNode) -> Result<LandingArea> {
        LandingArea::new(self, node)
    }
}
