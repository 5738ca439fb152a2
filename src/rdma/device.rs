// SPDX-License-Identifier: GPL-2.0

//! RDMA devices and protection domains (PDs).

use core::{ffi::CStr, ptr::NonNull};

use bindings::ffi::c_char;
use proto::DeviceLimits;
use sys::{prelude::*, Ref};

use super::pointer::created;
use crate::os::{DmaDevice, PAGE_SIZE};

/// The most pieces in one message: 1 MiB that starts in the middle of a 4 KiB page.
pub(super) const MAX_PAGES: u32 = 257;

/// One port of an RDMA device.
///
/// # Invariants
///
/// A listener that is bound to the device outlives this value. The removal of
/// a device waits until all ids bound to it are destroyed, so the device is usable.
#[derive(PartialEq)]
pub(crate) struct Device {
    raw: NonNull<bindings::ib_device>,
    port: u32,
}

// SAFETY: Verbs on a device may be called from any thread, at the same time.
unsafe impl Send for Device {}
// SAFETY: As for `Send`.
unsafe impl Sync for Device {}

impl Device {
    /// # Safety
    ///
    /// The invariant must hold.
    pub(super) unsafe fn new(raw: NonNull<bindings::ib_device>, port: u32) -> Self {
        Self { raw, port }
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_device {
        self.raw.as_ptr()
    }

    /// The device that DMA is mapped for; null for a software device.
    pub(super) fn dma_device(&self) -> *mut bindings::device {
        // SAFETY: The device is alive, and this field is fixed once it is registered.
        unsafe { (*self.as_raw()).dma_device }
    }

    /// A reference to that device, which may outlive this one.
    pub(crate) fn hold_dma_device(&self) -> Option<DmaDevice> {
        let device = NonNull::new(self.dma_device())?;
        // SAFETY: The RDMA device holds a reference to it.
        Some(unsafe { DmaDevice::get(device) })
    }

    fn attributes(&self) -> &bindings::ib_device_attr {
        // SAFETY: The device is alive, and its attributes are fixed once it is registered.
        unsafe { &(*self.as_raw()).attrs }
    }

    /// Its name, as of now: devices can be renamed.
    pub(crate) fn name(&self) -> Name {
        // SAFETY: The device is alive. A rename during the copy only garbles it.
        Name(unsafe { (&raw const (*self.as_raw()).name).read_volatile() })
    }

    pub(super) fn limits(&self) -> DeviceLimits {
        let attributes = self.attributes();
        DeviceLimits {
            max_qp_wr: attributes.max_qp_wr as u32,
            max_cqe: attributes.max_cqe as u32,
            max_sge: attributes.max_send_sge as u32,
        }
    }

    pub(crate) fn completion_vectors(&self) -> u32 {
        // SAFETY: As for `dma_device`.
        unsafe { (*self.as_raw()).num_comp_vectors as u32 }
    }

    /// Whether one fast registration can cover any message.
    pub(crate) fn can_register(&self) -> bool {
        let attributes = self.attributes();
        attributes.device_cap_flags & u64::from(bindings::C_DEVICE_MEM_MGT_EXTENSIONS) != 0
            && attributes.max_fast_reg_page_list_len >= MAX_PAGES
    }

    /// The size of the pages that its MRs are loaded in: the kernel's own, or else 4 KiB. irdma,
    /// for one, takes a size that it lacks for 4 KiB without complaint.
    pub(super) fn mr_page_size(&self) -> u32 {
        let has_own = self.attributes().page_size_cap & u64::from(PAGE_SIZE) != 0;
        if has_own {
            PAGE_SIZE
        } else {
            4096
        }
    }

    pub(crate) fn can_register_gaps(&self) -> bool {
        // SAFETY: The attributes are valid for reads.
        unsafe { bindings::c_ib_can_register_gaps(self.attributes()) }
    }

    /// From the core's cache: asking a RoCE device takes RTNL.
    pub(crate) fn is_port_active(&self) -> bool {
        let mut state = bindings::IB_PORT_DOWN;
        // SAFETY: The device is alive, and `state` is valid for writes.
        unsafe { bindings::c_ib_get_cached_port_state(self.as_raw(), self.port, &mut state) };
        state == bindings::IB_PORT_ACTIVE
    }
}

/// A device's name.
pub(crate) struct Name([c_char; 64]);

impl core::fmt::Display for Name {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        let name = CStr::from_bytes_until_nul(&self.0).unwrap_or_default();
        name.to_bytes().escape_ascii().fmt(f)
    }
}

/// A PD.
///
/// # Invariants
///
/// `raw` is a live PD of `device`. Whatever is made in it holds an `Arc` of it.
pub(crate) struct Pd {
    raw: NonNull<bindings::ib_pd>,
    device: Ref<Device>,
}

// SAFETY: Verbs on a PD may be called from any thread, at the same time.
unsafe impl Send for Pd {}
// SAFETY: As for `Send`.
unsafe impl Sync for Pd {}

impl Pd {
    pub(crate) fn new(device: Ref<Device>) -> Result<Arc<Self>> {
        // SAFETY: The device is alive.
        let raw = created(unsafe { bindings::c_ib_alloc_pd(device.as_raw()) })?;
        Arc::new(Self { raw, device })
    }

    pub(crate) fn device(&self) -> &Device {
        &self.device
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_pd {
        self.raw.as_ptr()
    }

    /// The key that covers every DMA address, for local access.
    pub(super) fn local_key(&self) -> u32 {
        // SAFETY: The PD is alive, and this field is fixed.
        unsafe { (*self.as_raw()).local_dma_lkey }
    }
}

impl Drop for Pd {
    fn drop(&mut self) {
        // SAFETY: By the invariant, nothing is left in it.
        unsafe { bindings::c_ib_dealloc_pd(self.as_raw()) }
    }
}
