// SPDX-License-Identifier: GPL-2.0

//! The receive queue: which buffers the device has, and what has arrived in the others.

use proto::{BufferId, Verb};
use sys::{error::to_result, prelude::*, NumaNode};

use super::{
    buffer::{self, Buffer},
    cq::{Wc, WrId},
    device::Device,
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
    /// How many receives had been posted before it.
    turn: u32,
    invalidated: Option<Invalidation>,
}

#[derive(Default)]
pub(super) struct RecvQueue {
    receives: Vec<Receive>,
    posted: u32,
    completed: u32,
}

impl RecvQueue {
    /// Maps its buffers, once. After a failure, those that were made are still to be unmapped.
    pub(super) fn alloc(&mut self, device: &Device, count: u16, node: NumaNode) -> Result {
        self.receives = Vec::with_capacity_on(count.into(), node)?;
        (0..count).try_for_each(|_| {
            let buffer = Buffer::new(device, bindings::DMA_FROM_DEVICE, node)?;
            self.receives.push_within_capacity(Receive {
                buffer,
                len: Some(0),
                turn: 0,
                invalidated: None,
            })
        })
    }

    pub(super) fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.receives.iter().map(|receive| &receive.buffer)
    }

    /// # Safety
    ///
    /// The buffers must be mapped for the device of `queues`, and be kept until that is destroyed.
    pub(super) unsafe fn post(&mut self, queues: &Queues, id: BufferId) -> Result {
        let receive =
            self.receives.get_mut(usize::from(id.0)).filter(|receive| receive.len.is_some());
        let (receive, pd) = (receive.ok_or(EINVAL)?, &queues.cq.pd);
        let mut sge = bindings::ib_sge {
            addr: receive.buffer.address,
            length: buffer::LEN as u32,
            lkey: pd.local_key(),
        };
        let mut request =
            bindings::ib_recv_wr { sg_list: &mut sge, num_sge: 1, ..Default::default() };
        request.__bindgen_anon_1.wr_id = WrId::new(Verb::Receive, id.0.into()).0;
        // SAFETY: The buffer is mapped, and `&mut self` means that no reference to it is out. It
        // stays closed to the CPU until its completion.
        to_result(unsafe {
            receive.buffer.sync_for_device(pd.device(), buffer::LEN);
            bindings::c_ib_post_recv(queues.as_raw(), &request)
        })?;
        (receive.len, receive.turn, receive.invalidated) = (None, self.posted, None);
        self.posted = self.posted.wrapping_add(1);
        Ok(())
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
