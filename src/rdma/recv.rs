// SPDX-License-Identifier: GPL-2.0

//! The receive queue: which buffers the device has, and what has arrived in the others.

use proto::{BufferId, Verb};
use sys::{error::to_result, prelude::*, NumaNode};

use super::{
    buffer::{self, Buffer},
    cq::{Wc, WrId},
    device::{Device, Pd},
    queues::Queues,
};

/// The device's word that a message from the peer has invalidated a key.
#[derive(Clone, Copy)]
pub(super) struct Invalidation {
    pub(super) key: u32,
    /// The last chain that had completed. A registration in a later one may yet run, or run again.
    pub(super) last_chain: u64,
}

struct Receive {
    buffer: Buffer,
    /// How much arrived, or `None` while the device has the buffer.
    len: Option<usize>,
    /// How many receives had been added before it.
    turn: u32,
    invalidated: Option<Invalidation>,
    /// Its work request. The pointers in that are set as its chain is posted.
    request: bindings::ib_recv_wr,
    sge: bindings::ib_sge,
    /// The buffer that was added before it, in a chain that is yet to be posted.
    previous: Option<BufferId>,
}

#[derive(Default)]
pub(super) struct RecvQueue {
    receives: Vec<Receive>,
    /// The last buffer of the next chain.
    last_added: Option<BufferId>,
    added: u32,
    completed: u32,
}

// SAFETY: The pointers in the work requests are followed only inside `post`, which sets them.
unsafe impl Send for RecvQueue {}

impl RecvQueue {
    /// Maps its buffers, once. After a failure, those that were made are still to be unmapped.
    pub(super) fn alloc(&mut self, pd: &Pd, count: u16, node: NumaNode) -> Result {
        self.receives = Vec::with_capacity_on(count.into(), node)?;
        (0..count).try_for_each(|index| {
            let buffer = Buffer::new(pd.device(), bindings::DMA_FROM_DEVICE, node)?;
            let (addr, length) = (buffer.address, buffer::LEN as u32);
            let mut request = bindings::ib_recv_wr { num_sge: 1, ..Default::default() };
            request.__bindgen_anon_1.wr_id = WrId::new(Verb::Receive, index.into()).0;
            self.receives.push_within_capacity(Receive {
                buffer,
                len: Some(0),
                turn: 0,
                invalidated: None,
                request,
                sge: bindings::ib_sge { addr, length, lkey: pd.local_key() },
                previous: None,
            })
        })
    }

    pub(super) fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.receives.iter().map(|receive| &receive.buffer)
    }

    /// The buffer is closed to the CPU from now until its completion.
    ///
    /// # Safety
    ///
    /// The buffers must be mapped for `device`.
    pub(super) unsafe fn add(&mut self, device: &Device, id: BufferId) -> Result {
        let receive =
            self.receives.get_mut(usize::from(id.0)).filter(|receive| receive.len.is_some());
        let receive = receive.ok_or(EINVAL)?;
        // SAFETY: The buffer is mapped, and `&mut self` means that no reference to it is out.
        unsafe { receive.buffer.sync_for_device(device, buffer::LEN) };
        (receive.len, receive.turn, receive.invalidated) = (None, self.added, None);
        receive.previous = self.last_added.replace(id);
        self.added = self.added.wrapping_add(1);
        Ok(())
    }

    /// After a failure, the buffers that were not posted stay closed.
    ///
    /// # Safety
    ///
    /// The buffers must be mapped for the device of `queues`, and be kept until that is destroyed.
    pub(super) unsafe fn post(&mut self, queues: &Queues) -> Result {
        let (receives, mut first) = (self.receives.as_mut_ptr(), core::ptr::null_mut());
        while let Some(id) = self.last_added {
            // SAFETY: `add` has checked the index. No reference to any of them is made until the post.
            unsafe {
                let receive = receives.add(id.0.into());
                (*receive).request.sg_list = &raw mut (*receive).sge;
                (*receive).request.next =
                    core::mem::replace(&mut first, &raw mut (*receive).request);
                self.last_added = (*receive).previous;
            }
        }
        if first.is_null() {
            return Err(EINVAL);
        }
        // SAFETY: The list is well formed, and the caller keeps its buffers.
        to_result(unsafe { bindings::c_ib_post_recv(queues.as_raw(), first) })
    }

    /// Matches a successful completion to the oldest posted receive, unless it is another's.
    ///
    /// # Safety
    ///
    /// The buffers must be mapped for `device`, and `wc` must be of this queue.
    pub(super) unsafe fn complete(
        &mut self,
        device: &Device,
        wc: &Wc,
        last_chain: u64,
    ) -> Option<BufferId> {
        let index = u16::try_from(wc.id.number()).ok()?;
        let receive = self.receives.get_mut(usize::from(index));
        let receive =
            receive.filter(|receive| receive.len.is_none() && receive.turn == self.completed)?;
        self.completed = self.completed.wrapping_add(1);
        let len = buffer::LEN.min(wc.len as usize);
        // SAFETY: The buffer is mapped, and `len` is within it.
        unsafe { receive.buffer.sync_for_cpu(device, len) };
        receive.len = Some(len);
        receive.invalidated = wc.invalidated.map(|key| Invalidation { key, last_chain });
        Some(BufferId(index))
    }

    pub(super) fn received(&self, id: BufferId) -> &[u8] {
        let Some(Receive { buffer, len: Some(len), .. }) = self.receives.get(usize::from(id.0))
        else {
            return &[];
        };
        // SAFETY: The buffer is not posted, and posting it takes `&mut self`.
        unsafe { buffer.bytes() }.get(..*len).unwrap_or_default()
    }

    pub(super) fn invalidation(&self, id: BufferId) -> Option<Invalidation> {
        self.receives.get(usize::from(id.0))?.invalidated
    }
}
