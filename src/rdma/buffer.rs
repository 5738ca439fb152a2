// SPDX-License-Identifier: GPL-2.0

//! Long-lived message buffers, which the CPU and the device own in turn.

use core::cell::UnsafeCell;

use sys::{prelude::*, NumaNode};

use super::device::Device;

/// The size of every buffer.
pub(super) const LEN: usize = 4096;

/// A buffer that is mapped for one direction. It does not know when the device is using it.
pub(super) struct Buffer {
    memory: Box<UnsafeCell<[u8; LEN]>>,
    pub(super) address: u64,
    direction: bindings::dma_data_direction,
}

impl Buffer {
    /// The mapping lasts until `unmap`.
    pub(super) fn new(
        device: &Device,
        direction: bindings::dma_data_direction,
        node: NumaNode,
    ) -> Result<Self> {
        let mut memory = Box::<UnsafeCell<[u8; LEN]>>::new_uninit_on(node)?;
        // SAFETY: The room is ours, and zeros are valid bytes. In place, to spare the stack.
        let memory = unsafe {
            memory.as_mut_ptr().write_bytes(0, 1);
            memory.assume_init()
        };
        let device = device.as_raw();
        // SAFETY: The memory is from kmalloc, and `LEN` long.
        let address =
            unsafe { bindings::c_ib_dma_map_single(device, memory.get().cast(), LEN, direction) };
        // SAFETY: `address` is what the mapping call returned.
        match unsafe { bindings::c_ib_dma_mapping_error(device, address) } {
            0 => Ok(Self { memory, address, direction }),
            _ => Err(ENOMEM),
        }
    }

    /// Where the CPU has it.
    pub(super) fn cpu_address(&self) -> u64 {
        self.memory.get() as u64
    }

    /// # Safety
    ///
    /// The device must not write the buffer while the result lives.
    pub(super) unsafe fn bytes(&self) -> &[u8; LEN] {
        // SAFETY: The device is not writing it, and the CPU writes only through `&mut self`.
        unsafe { &*self.memory.get() }
    }

    /// # Safety
    ///
    /// The device must not use the buffer while the result lives.
    pub(super) unsafe fn bytes_mut(&mut self) -> &mut [u8; LEN] {
        self.memory.get_mut()
    }

    /// # Safety
    ///
    /// The buffer must be mapped for `device`, and `len` at most `LEN`.
    pub(super) unsafe fn sync_for_cpu(&self, device: &Device, len: usize) {
        // SAFETY: The caller guarantees that `address` is mapped for `device`, and `len <= LEN`.
        unsafe {
            bindings::c_ib_dma_sync_single_for_cpu(
                device.as_raw(),
                self.address,
                len,
                self.direction,
            )
        }
    }

    /// # Safety
    ///
    /// As for `sync_for_cpu`.
    pub(super) unsafe fn sync_for_device(&self, device: &Device, len: usize) {
        // SAFETY: The caller guarantees that `address` is mapped for `device`, and `len <= LEN`.
        unsafe {
            bindings::c_ib_dma_sync_single_for_device(
                device.as_raw(),
                self.address,
                len,
                self.direction,
            )
        }
    }

    /// # Safety
    ///
    /// The buffer must be mapped for `device`, which must be done with it for good.
    pub(super) unsafe fn unmap(&self, device: &Device) {
        // SAFETY: This mirrors the mapping call, and the caller guarantees that the device is done.
        unsafe {
            bindings::c_ib_dma_unmap_single(device.as_raw(), self.address, LEN, self.direction)
        }
    }
}
