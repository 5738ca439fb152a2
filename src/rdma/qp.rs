// SPDX-License-Identifier: GPL-2.0

//! A queue pair's books: what the device has been given, and what it has given back.

use core::mem;

use sys::{error::to_result, prelude::*};

use super::{
    buffer::{self, Buffer},
    queues::{Destroyed, Queues, Serial},
    send::SendQueue,
    CmId, Completion, Direction, Pd, Sizes,
};
use crate::os::counters::Counter;

/// What a [`Completion`] says.
pub(crate) enum Completed {
    /// This receive buffer is filled.
    Receive(u16),
    /// The oldest chain has run.
    Chain,
    /// A work request failed, and the queue pair with it.
    Failed { opcode: Opcode, status: u32, vendor: u32 },
}

/// The kind of a work request. The device does not say which kind has failed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Opcode {
    Receive,
    Send,
    Write,
    Register,
    Invalidate,
}

struct Receive {
    buffer: Buffer,
    /// How much arrived, or `None` while the device has the buffer.
    len: Option<usize>,
    /// How many receives had been posted before it.
    turn: u32,
    invalidated: Option<Invalidation>,
}

/// The device's word that a message from the peer has invalidated a key.
#[derive(Clone, Copy)]
pub(super) struct Invalidation {
    pub(super) key: u32,
    /// The last chain that had completed. A registration in a later one may yet run, or run again.
    pub(super) last_chain: u64,
}

pub(super) enum Life {
    Open(Queues),
    /// The queues have been handed out to be destroyed, and may still be running.
    Stopping,
    /// The device is done with everything.
    Quiet,
}

/// A queue pair with its message buffers.
///
/// Its completion entries are one for each receive buffer, then those of the send queue.
///
/// # Invariants
///
/// The buffers are mapped for as long as there is a `pd`.
pub(crate) struct Qp {
    pub(super) life: Life,
    pub(super) serial: Serial,
    pub(super) pd: Option<Arc<Pd>>,
    number: u32,
    receives: Vec<Receive>,
    receives_posted: u32,
    receives_completed: u32,
    pub(super) sends: SendQueue,
}

impl Qp {
    /// Makes the queue pair of a resolved `id`.
    pub(crate) fn new(id: &CmId, pd: &Arc<Pd>, sizes: &Sizes) -> Result<Self> {
        let receives = usize::from(sizes.receive_buffers);
        let mut this = Self {
            life: Life::Quiet,
            serial: Serial::NONE,
            pd: Some(pd.clone()),
            number: 0,
            receives: Vec::with_capacity(receives)?,
            receives_posted: 0,
            receives_completed: 0,
            sends: SendQueue::new(sizes, receives)?,
        };
        // There is room for each buffer, so none is dropped while it is mapped.
        for _ in 0..receives {
            let buffer = Buffer::new(pd.device(), Direction::FromDevice)?;
            this.receives.push(Receive { buffer, len: Some(0), turn: 0, invalidated: None })?;
        }
        for _ in 0..sizes.send_buffers {
            this.sends.add_buffer(Buffer::new(pd.device(), Direction::ToDevice)?)?;
        }
        // Last, because destroying queues waits for handlers, and this may be called from one.
        let queues = Queues::new(id, pd, sizes, this.sends.entries_end())?;
        (this.serial, this.number) = (queues.serial(), queues.number());
        this.life = Life::Open(queues);
        Ok(this)
    }

    /// The number that the device gave it.
    pub(crate) fn number(&self) -> u32 {
        self.number
    }

    pub(super) fn open(&self) -> Result<(&Queues, &Arc<Pd>)> {
        match (&self.life, &self.pd) {
            (Life::Open(queues), Some(pd)) => Ok((queues, pd)),
            _ => Err(EPIPE),
        }
    }

    pub(crate) fn post_receive(&mut self, index: u16) -> Result {
        let (queues, pd) = self.open()?;
        let receive = self.receives.get(usize::from(index)).filter(|receive| receive.len.is_some());
        let buffer = &receive.ok_or(EINVAL)?.buffer;
        let mut element = bindings::ib_sge {
            addr: buffer.address,
            length: buffer::LEN as u32,
            lkey: pd.local_key(),
        };
        let mut request =
            bindings::ib_recv_wr { sg_list: &mut element, num_sge: 1, ..Default::default() };
        request.__bindgen_anon_1.wr_cqe = queues.entry(index.into())?;
        // SAFETY: The buffer is mapped, and `&mut self` means that no reference to it is out. It
        // stays closed to the CPU, and allocated, until its completion or the queues' destruction.
        to_result(unsafe {
            buffer.sync_for_device(pd.device(), buffer::LEN);
            bindings::c_ib_post_recv(queues.as_raw(), &request)
        })?;
        if let Some(receive) = self.receives.get_mut(usize::from(index)) {
            (receive.len, receive.turn, receive.invalidated) = (None, self.receives_posted, None);
        }
        self.receives_posted = self.receives_posted.wrapping_add(1);
        Ok(())
    }

    /// What arrived in a receive buffer; nothing while it is posted.
    pub(crate) fn received(&self, index: u16) -> &[u8] {
        let Some(Receive { buffer, len: Some(len), .. }) = self.receives.get(usize::from(index))
        else {
            return &[];
        };
        // SAFETY: The buffer is not posted, and posting it takes `&mut self`.
        unsafe { buffer.bytes() }.get(..*len).unwrap_or_default()
    }

    pub(super) fn invalidation(&self, index: u16) -> Option<Invalidation> {
        self.receives.get(usize::from(index))?.invalidated
    }

    /// The key that was invalidated by what arrived in a receive buffer.
    pub(crate) fn invalidated_with(&self, index: u16) -> Option<u32> {
        self.invalidation(index).map(|invalidation| invalidation.key)
    }

    /// Enters a completion in the books. One that they do not expect counts as a failure.
    pub(crate) fn complete(&mut self, completion: Completion) -> Completed {
        let Completion { queue, entry, status, vendor, len, invalidated: key } = completion;
        let failed = |this: &Self, status| {
            let opcode = this.sends.opcode_of(entry).unwrap_or(Opcode::Receive);
            Completed::Failed { opcode, status, vendor }
        };
        if queue != self.serial || status != bindings::IB_WC_SUCCESS {
            return failed(self, status);
        }
        match (self.receives.get_mut(entry), &self.pd) {
            (Some(Receive { buffer, len: filled @ None, turn, invalidated }), Some(pd))
                if *turn == self.receives_completed =>
            {
                self.receives_completed = turn.wrapping_add(1);
                let len = buffer::LEN.min(len as usize);
                // SAFETY: The buffer is mapped.
                unsafe { buffer.sync_for_cpu(pd.device(), len) };
                *filled = Some(len);
                *invalidated =
                    key.map(|key| Invalidation { key, last_chain: self.sends.completed() });
                Completed::Receive(entry as u16)
            }
            (None, _) if self.sends.complete(entry) => Completed::Chain,
            _ => failed(self, bindings::IB_WC_GENERAL_ERR),
        }
    }

    /// Refuses all further posts, and hands out the queues, to be destroyed with no lock held.
    pub(crate) fn stop(&mut self) -> Option<Queues> {
        match mem::replace(&mut self.life, Life::Stopping) {
            Life::Open(queues) => Some(queues),
            other => {
                self.life = other;
                None
            }
        }
    }

    /// Notes that the queues are gone, so that every mapping can be released.
    pub(crate) fn stopped(&mut self, proof: Destroyed) {
        if proof.0 == self.serial {
            self.life = Life::Quiet;
        }
    }

    /// Lets go of the device, once stopped. Received bytes stay readable; mappings that have not
    /// been released by now never will be.
    pub(crate) fn detach(&mut self) {
        if let (Life::Quiet, Some(pd)) = (&self.life, self.pd.as_ref()) {
            let receives = self.receives.iter().map(|receive| &receive.buffer);
            for buffer in Iterator::chain(receives, self.sends.buffers()) {
                // SAFETY: The buffer is mapped, and the queues are gone.
                unsafe { buffer.unmap(pd.device()) };
            }
            self.sends.retiring.clear();
            self.pd = None;
        }
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        if let Some(queues) = self.stop() {
            self.stopped(queues.destroy().0);
        }
        self.detach();
        if self.pd.is_some() {
            // The device may still be using the buffers.
            mem::forget(mem::take(&mut self.receives));
            self.sends.leak();
            Counter::Dropped.add(1);
        }
    }
}
