// SPDX-License-Identifier: GPL-2.0

//! Devices of the driver core.

use core::ptr::NonNull;

/// The device that DMA is mapped for.
///
/// # Invariants
///
/// Holds a reference to it.
pub(crate) struct DmaDevice(NonNull<bindings::device>);

// SAFETY: Any thread may give up a reference.
unsafe impl Send for DmaDevice {}
// SAFETY: A shared `DmaDevice` offers only its pointer.
unsafe impl Sync for DmaDevice {}

impl DmaDevice {
    /// # Safety
    ///
    /// `raw` must be a device with a non-zero count.
    pub(crate) unsafe fn get(raw: NonNull<bindings::device>) -> Self {
        // SAFETY: The caller guarantees that the device is alive.
        unsafe { bindings::get_device(raw.as_ptr()) };
        Self(raw)
    }

    pub(crate) fn as_raw(&self) -> *mut bindings::device {
        self.0.as_ptr()
    }
}

impl Drop for DmaDevice {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::put_device(self.as_raw()) }
    }
}
