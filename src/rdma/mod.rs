// SPDX-License-Identifier: GPL-2.0

//! [`Verbs`] on Linux: safe wrappers over verbs and the RDMA connection manager (CM).
//!
//! They hold no policy, but they enforce one thing themselves: memory that a device can reach does
//! not go back to its owner. See [`Mapping`].

// Each module imports only from those before it.
mod pointer;

mod device;

mod buffer;
mod mr;

mod cm;
mod dma;
mod landing;

mod cq;
mod listener;
mod pd;

mod queues;
mod recv;
mod send;

mod qp;

mod mapping;
mod stack;

use core::net::Ipv4Addr;

use driver::verbs::{NetdevHandler, Verbs};
use proto::wire::MAX_PAYLOAD;
use sys::{prelude::*, NumaNode};

use crate::os::{self, net, PageBuffer};
pub(crate) use {mapping::Mapping, stack::check_stack};

/// The kernel's RDMA core.
pub(crate) enum Linux {}

impl Verbs for Linux {
    type Namespace = net::Namespace;
    type Watch = net::Watch;
    type Listener = listener::Listener;
    type Pd = Arc<device::Pd>;
    type Mr = mr::Mr;
    type SgTable = dma::SgTable;
    type Bounce = PageBuffer;
    type LandingArea = landing::LandingArea;
    type CmId = cm::CmId;
    type Qp = qp::Qp;
    type Queues = queues::Queues;
    type Destroyed = queues::Destroyed;

    fn alloc_sg_table(node: NumaNode) -> Result<Self::SgTable> {
        dma::SgTable::new(node)
    }

    fn alloc_bounce(node: NumaNode) -> Result<PageBuffer> {
        PageBuffer::new(MAX_PAYLOAD, node, |_| 0)
    }

    fn with_privileged_ports<R>(work: impl FnOnce() -> Result<R>) -> Result<R> {
        os::with_privileged_ports(work)
    }

    fn watch(handler: impl NetdevHandler) -> Result<net::Watch> {
        net::Watch::new(handler)
    }

    fn is_live(namespace: &net::Namespace, address: Ipv4Addr) -> bool {
        namespace.is_live(address)
    }
}
