// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers over the parts of the kernel that only a real node has: pages, network interfaces,
//! credentials, and the module's options, counters, trace events and files.

pub(crate) mod counters;
mod credentials;
pub(crate) mod debugfs;
mod device;
pub(crate) mod modules;
pub(crate) mod net;
pub(crate) mod options;
mod page_buffer;
mod pages;
mod this_module;
pub(crate) mod trace;

pub(crate) use credentials::with_privileged_ports;
pub(crate) use device::DmaDevice;
#[cfg(not(lnet))]
pub(crate) use page_buffer::Labelled;
pub(crate) use page_buffer::PageBuffer;
pub(crate) use pages::{DeviceMemory, Pages, Span, PAGE_SIZE};
pub(crate) use this_module::ThisModule;
