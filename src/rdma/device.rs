// SPDX-License-Identifier: GPL-2.0

//! RDMA devices and protection domains (PDs).

use core::{ffi::CStr, ptr::NonNull};

use bindings::ffi::c_char;
use proto::{DeviceLimits, MrSize};
use sys::{prelude::*, with_noio, Ref};

use super::pointer::created;
use crate::os::{DmaDevice, PAGE_SIZE};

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

    fn driver(&self) -> bindings::rdma_driver_id {
        // SAFETY: The device is alive.
        unsafe { bindings::c_ib_driver_id(self.as_raw()) }
    }

    /// The sizes of inline data to ask for, in turn. The first holds any message without a payload.
    ///
    /// Only providers that are known to honour `IB_SEND_INLINE` get any: one that ignored it would
    /// take the CPU's address for its own. irdma refuses more than its generation has. From the
    /// kernel, bnxt_re sends inline data as an empty message, and siw refuses it with an invalidation.
    pub(super) fn inline_sizes(&self) -> &'static [u32] {
        match self.driver() {
            bindings::RDMA_DRIVER_MLX5 | bindings::RDMA_DRIVER_RXE => &[184, 0],
            bindings::RDMA_DRIVER_I40IW => &[184, 96, 48, 0],
            _ => &[0],
        }
    }

    /// `rvt_post_send` sends only a lone request from the caller's context.
    pub(super) fn delays_chains(&self) -> bool {
        self.driver() == bindings::RDMA_DRIVER_HFI1
    }

    pub(super) fn is_iwarp(&self) -> bool {
        // SAFETY: The device is alive, and has this port.
        unsafe { bindings::c_rdma_protocol_iwarp(self.as_raw(), self.port) }
    }

    /// `None` if its fast registration will not do. hns has no LOCAL_INV, which no attribute shows.
    fn mr_size(&self) -> Option<MrSize> {
        let attributes = self.attributes();
        let registers =
            attributes.device_cap_flags & u64::from(bindings::C_DEVICE_MEM_MGT_EXTENSIONS) != 0;
        MrSize::choose(PAGE_SIZE, attributes.page_size_cap, attributes.max_fast_reg_page_list_len)
            .filter(|_| registers && self.driver() != bindings::RDMA_DRIVER_HNS)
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
    pub(super) mr_size: MrSize,
    /// Whether an invalidation without a fence has run by the time that its post returns. On hfi1,
    /// `rvt_post_one_wr` sees to that, and a signalled one would stall the send queue.
    pub(super) invalidates_in_post: bool,
}

// SAFETY: Verbs on a PD may be called from any thread, at the same time.
unsafe impl Send for Pd {}
// SAFETY: As for `Send`.
unsafe impl Sync for Pd {}

impl Pd {
    pub(crate) fn new(device: Ref<Device>) -> Result<Arc<Self>> {
        let mr_size = device.mr_size().ok_or(EOPNOTSUPP)?;
        let invalidates_in_post = device.driver() == bindings::RDMA_DRIVER_HFI1;
        // SAFETY: The device is alive.
        let raw = created(unsafe { bindings::c_ib_alloc_pd(device.as_raw()) })?;
        Arc::new(Self { raw, device, mr_size, invalidates_in_post })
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
        with_noio(|| unsafe { bindings::c_ib_dealloc_pd(self.as_raw()) })
    }
}
