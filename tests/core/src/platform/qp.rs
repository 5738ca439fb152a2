// SPDX-License-Identifier: GPL-2.0

//! A connection's QP, CQ and buffers, with the audits of its credits and its send queue.

use std::{collections::VecDeque, mem, rc::Rc};

use driver::verbs;
use proto::{wire::RemoteBuf, Area, BufferId, Completed, CreateError, Errno, MrState, QueueSizes};
use send_wrapper::SendWrapper;
use sys::{
    backend::{kernel, Context, Wait},
    prelude::{Error, Result},
    Linked, NumaNode, QueueKind,
};

use super::{
    device::{allocate, Mr},
    error,
    landing::LandingArea,
    Call, CmId, IdState, Markers, Pd, Platform, SimVerbs,
};
use crate::{
    check::{verdicts, SendAudit},
    lustre::Summary,
    report::{flag, note, require},
    verbs::{share, Capacity, Completion, Queue, QueuePair, Shared, Work},
};

/// Twice the real size, so that an overlong message reaches the peer's device.
const SEND_BUFFER: usize = 8192;

/// The completions that can be polled, in the order in which the two queues gave them.
#[derive(Default)]
pub(super) struct Cq {
    /// `None` stands for both markers.
    entries: VecDeque<Option<Completion>>,
    armed: bool,
    /// Whether markers are to follow what the QP still has.
    draining: bool,
}

impl IdState {
    /// Moves the oldest completion of `queue`, if there is one, to the CQ.
    pub(crate) fn complete(self: &Rc<Self>, queue: Queue) -> bool {
        let Some(queue_pair) = self.queue_pair.borrow().clone() else { return false };
        let completion = queue_pair.borrow_mut().poll(queue);
        let completed = completion.is_some();
        self.cq.borrow_mut().entries.extend(completion.map(Some));
        self.signal(&queue_pair.borrow());
        completed
    }

    /// Adds the markers if it is their turn, and raises an armed CQ's event.
    fn signal(self: &Rc<Self>, queue_pair: &QueuePair) {
        let cq = &mut *self.cq.borrow_mut();
        let flushed =
            ![Queue::Send, Queue::Receive].iter().any(|it| queue_pair.has_completion(*it));
        if flushed && mem::take(&mut cq.draining) {
            cq.entries.push_back(None);
        }
        if !cq.entries.is_empty() && self.socket.get().is_some() && mem::take(&mut cq.armed) {
            let (id, cpu) = (self.clone(), self.platform.conditions().interrupt_cpu);
            self.platform.kernel.spawn(Context::Interrupt, cpu, move || {
                id.handler.borrow().iter().for_each(|handler| handler.cq_event());
            });
        }
    }
}

type Areas = [Option<(Linked<LandingArea>, u64)>; 2];

/// A QP, its CQ and its message buffers.
pub struct Qp {
    id: SendWrapper<Rc<IdState>>,
    queue_pair: SendWrapper<Shared<QueuePair>>,
    number: u32,
    sizes: QueueSizes,
    /// `None` once it is stopped.
    queues: Option<Queues>,
    pub(super) audit: SendAudit,
    /// `None` while posted.
    receive_buffers: Vec<Option<Vec<u8>>>,
    /// The key that each one's last message invalidated.
    invalidated: Vec<Option<u32>>,
    send_buffer: Vec<u8>,
    staged: Vec<Work>,
    /// With what each held.
    staged_receives: Vec<(BufferId, Vec<u8>)>,
    /// With the last chain that names each.
    pub(super) areas: Areas,
    /// MRs of the FMR pool whose invalidation is under way, and the chain that has the last.
    retiring: Vec<Linked<Mr>>,
    retiring_chain: u64,
}

impl Qp {
    pub(super) fn platform(&self) -> &Platform {
        &self.id.platform
    }

    pub(super) fn stage(&mut self, call: Call, work: Work) -> Result {
        require!(self.queues.is_some(), "a request was added to a stopped QP");
        self.platform().call(call)?;
        self.audit.stage(&work, &self.sizes);
        self.staged.push(work);
        Ok(())
    }

    /// Posts a request that is in no chain.
    pub(super) fn post_unsignalled(&mut self, work: Work) -> Result {
        require!(self.queues.is_some() && self.staged.is_empty(), "a lone request was out of turn");
        note!("#{}: posts {work}, unsignalled", self.name());
        self.platform().call(Call::Post)?;
        let verb = work.verb();
        let result = self.queue_pair.borrow_mut().post_send(work, false);
        result.map_err(|errno| self.refused(verb.name(), errno))
    }

    /// Reports a post that the device has refused.
    fn refused(&self, what: &str, errno: Errno) -> Error {
        let device = self.platform().nic.borrow().profile.name;
        match errno {
            Errno::ENOMEM => flag(format!("{device}: a queue overflowed when posting: {what}")),
            _ => flag(format!("{device}: posting failed with {errno}: {what}")),
        }
        error(errno)
    }

    /// What the trace calls it.
    fn name(&self) -> u32 {
        self.number.saturating_sub(1)
    }
}

impl verbs::Qp<SimVerbs> for Qp {
    fn new(id: &CmId, pd: &Pd, sizes: &QueueSizes, vector: u32) -> Result<Self, CreateError> {
        kernel::might_sleep(Wait::Verbs);
        allocate().map_err(|_| CreateError::Failed(Errno::ENOMEM))?;
        let (state, platform) = (id.state(), &id.state().platform);
        assert!(state.queue_pair.borrow().is_none(), "created a second QP");
        require!(
            vector < platform.conditions().vectors,
            "asked for a vector that the device lacks"
        );
        let profile = platform.nic.borrow().profile;
        let granted = profile.least_sge.min(profile.limits.max_sge).max(sizes.max_sge.into());
        let capacity = Capacity {
            send_queue: sizes.send_queue(),
            receive_queue: sizes.receive_queue(),
            completions: sizes.completions(),
            max_sge: granted,
        };
        let worst = capacity.send_queue + capacity.receive_queue;
        require!(capacity.completions >= worst, "a flush would overrun the completion queue");
        let queue_pair =
            share(QueuePair::new(&platform.nic, capacity).map_err(CreateError::TooLarge)?);
        state.queue_pair.replace(Some(queue_pair.clone()));
        state.cq.borrow_mut().armed = true;
        if let Some(socket) = state.socket.get() {
            note!("#{socket}: creates {sizes:?}");
            platform.net.borrow_mut().set_queue_pair(socket, Some(queue_pair.clone()));
        }
        platform.observed().vector = vector;
        let conditions = &mut *platform.conditions();
        conditions.fault = conditions.fault.or(conditions.recurring_fault);
        Ok(Self {
            id: SendWrapper::new(state.clone()),
            queue_pair: SendWrapper::new(queue_pair),
            number: state.qp_number(),
            sizes: QueueSizes { max_sge: granted as u8, ..*sizes },
            queues: Some(Queues { id: id.clone(), _pd: pd.clone() }),
            audit: SendAudit::default(),
            receive_buffers: Vec::new(),
            invalidated: Vec::new(),
            send_buffer: Vec::new(),
            staged: Vec::new(),
            staged_receives: Vec::new(),
            areas: [None, None],
            retiring: Vec::new(),
            retiring_chain: 0,
        })
    }

    fn alloc_buffers(&mut self, sizes: &QueueSizes, node: NumaNode) -> Result {
        require!(
            *sizes == QueueSizes { max_sge: sizes.max_sge.min(self.sizes.max_sge), ..self.sizes }
                && self.send_buffer.is_empty(),
            "the buffers do not suit the QP"
        );
        allocate()?;
        self.platform().observed().numa_nodes[0] = Some(node.get());
        self.receive_buffers = vec![Some(Vec::new()); sizes.receives().into()];
        self.invalidated = vec![None; sizes.receives().into()];
        self.send_buffer = vec![0; SEND_BUFFER];
        Ok(())
    }

    fn number(&self) -> u32 {
        self.number
    }

    fn max_sge(&self) -> u32 {
        self.sizes.max_sge.into()
    }

    fn poll(&mut self) -> Option<Completed> {
        if self.id.established.get() {
            kernel::forbid_sleep_under_lock();
        }
        self.platform().observed().polling_cpus |= 1 << sys::current_cpu();
        let entry = self.id.cq.borrow_mut().entries.pop_front()?;
        Some(match entry {
            None => Completed::Drained,
            Some(Completion::Sent) => {
                note!("#{}: a chain completes", self.name());
                self.id.credits.borrow_mut().noops_completed(self.audit.complete().noops);
                Completed::Chain
            }
            Some(Completion::Received(buffer, bytes, invalidated)) => {
                note!("#{}: receives {}", self.name(), Summary(&bytes));
                self.id.credits.borrow_mut().arrived(&bytes);
                self.receive_buffers[usize::from(buffer)] = Some(bytes);
                self.invalidated[usize::from(buffer)] = invalidated;
                Completed::Receive(BufferId(buffer))
            }
            Some(Completion::Failed(failure)) => {
                if !failure.is_flush() && !self.platform().conditions().peer_abuses_keys {
                    note!("#{}: {failure}", self.name());
                    verdicts::completion(self.platform().nic.borrow().profile.name, failure);
                }
                Completed::Failed(failure)
            }
        })
    }

    fn arm(&mut self) -> bool {
        // A completion can come between the last poll and this.
        kernel::preempt();
        self.platform().observed().arms += 1;
        let cq = &mut *self.id.cq.borrow_mut();
        cq.armed = true;
        !cq.entries.is_empty()
    }

    fn add_recv_wr(&mut self, buffer: BufferId) -> Result {
        require!(self.queues.is_some(), "a receive was added to a stopped QP");
        let held = self.receive_buffers[usize::from(buffer.0)].take();
        self.staged_receives.push((buffer, held.expect("added a receive twice")));
        Ok(())
    }

    fn post_recv(&mut self) -> Result {
        require!(self.queues.is_some(), "a receive was posted to a stopped QP");
        require!(!self.staged_receives.is_empty(), "an empty chain was posted");
        self.platform().observed().posts[0] += 1;
        let result = mem::take(&mut self.staged_receives).into_iter().try_for_each(|(id, held)| {
            self.platform().call(Call::PostReceive)?;
            self.id.credits.borrow_mut().reposted(&held);
            let result = self.queue_pair.borrow_mut().post_receive(id.0);
            result.map_err(|errno| self.refused("receive", errno))
        });
        self.id.touch();
        result
    }

    fn received(&self, buffer: BufferId) -> &[u8] {
        let held = self.receive_buffers.get(usize::from(buffer.0)).and_then(Option::as_deref);
        require!(held.is_some(), "read a receive buffer that holds nothing");
        held.unwrap_or_default()
    }

    fn invalidated_with(&self, buffer: BufferId) -> Option<u32> {
        self.received(buffer);
        self.invalidated[usize::from(buffer.0)]
    }

    fn send_buffer(&mut self) -> Result<&mut [u8]> {
        self.audit.check_send_buffer(&self.sizes);
        Ok(&mut self.send_buffer)
    }

    fn add_send_wr(&mut self, len: usize, invalidates: Option<u32>) -> Result {
        let message = self.send_buffer()?[..len].to_vec();
        self.stage(Call::Send, Work::Send(message, invalidates))
    }

    fn add_idle_inv_wr(&mut self, mut mr: Linked<Mr>) -> Result {
        let alone = self.retiring.is_empty() || self.retiring_chain == self.audit.staging();
        require!(alone, "two flushes were under way on one connection");
        let key = mr.key();
        (mr.state, *mr.covers) = (MrState::Free(key), None);
        self.retiring.push(mr);
        self.retiring_chain = self.audit.staging();
        self.stage(Call::Invalidate, Work::Invalidate(key))
    }

    fn take_invalidated(&mut self) -> Option<Linked<Mr>> {
        let mr = self.retiring.pop()?;
        let free = self.platform().nic.borrow().state(mr.key()) == Some(mr.state);
        require!(
            free && self.audit.has_completed(self.retiring_chain),
            "an MR was reused before its flush"
        );
        Some(mr)
    }

    fn add_area_reg_wr(&mut self, area: Area, mut pages: Linked<LandingArea>) -> Result<RemoteBuf> {
        let whole = pages.open();
        let old = self.areas[area as usize].replace((pages, self.audit.staging()));
        assert!(old.is_none(), "opened a landing area twice");
        self.stage(Call::Register, Work::Register(whole.key, true)).map(|()| whole)
    }

    fn add_area_inv_wr(&mut self, area: Area) -> Result {
        let (pages, chain) = self.areas[area as usize].as_mut().expect("it has that area");
        *chain = self.audit.staging();
        let key = pages.close();
        self.stage(Call::Invalidate, Work::Invalidate(key))
    }

    fn take_area(&mut self, area: Area) -> Option<Linked<LandingArea>> {
        let (mut pages, chain) = self.areas[area as usize].take()?;
        require!(self.audit.has_completed(chain), "a landing area was pooled too early");
        pages.closed();
        Some(pages)
    }

    fn post_send(&mut self, signalled: bool) -> Result {
        kernel::forbid_sleep_under_lock();
        self.platform().observed().posts[1] += 1;
        self.audit.post(signalled);
        let count = self.staged.len();
        let is_local = matches!(self.staged.last(), Some(Work::Register(..) | Work::Invalidate(_)));
        let in_post = self.platform().nic.borrow().profile.invalidates_in_post();
        require!(
            !(signalled && is_local && in_post),
            "a signalled registration or invalidation stalls the send queue"
        );
        let result = (1..).zip(mem::take(&mut self.staged)).try_for_each(|(position, work)| {
            note!("#{}: posts {work}", self.name());
            if let Work::Send(message, _) = &work {
                self.id.credits.borrow_mut().sent(message);
            }
            self.platform().call(Call::Post)?;
            let verb = work.verb();
            let result =
                self.queue_pair.borrow_mut().post_send(work, signalled && position == count);
            result.map_err(|errno| self.refused(verb.name(), errno))
        });
        self.id.touch();
        result
    }

    fn stop(&mut self) -> Option<Queues> {
        self.queues.take()
    }

    fn detach(&mut self, destroyed: &mut Destroyed) {
        destroyed.retiring = mem::take(&mut self.retiring);
        destroyed.areas = mem::take(&mut self.areas);
        self.id.cq.take();
    }
}

/// A stopped QP.
pub struct Queues {
    id: CmId,
    _pd: Pd,
}

impl Queues {
    /// The QP, once the CM's handler is not running.
    fn wait_for_handler(&self) -> Shared<QueuePair> {
        kernel::might_sleep(Wait::Verbs);
        let id = self.id.state();
        drop(id.handler_mutex.lock());
        id.queue_pair.borrow().clone().expect("it has a QP")
    }
}

impl verbs::Queues<SimVerbs> for Queues {
    fn flush(&mut self) -> bool {
        let (queue_pair, id) = (self.wait_for_handler(), self.id.state());
        let until = id.platform.conditions().disconnects_sleep_until;
        kernel::sleep(Wait::Verbs, until.saturating_sub(kernel::now()));
        id.socket.get().inspect(|socket| id.platform.net.borrow_mut().disconnect(*socket));
        queue_pair.borrow_mut().drain();
        let markers = id.platform.conditions().markers;
        id.cq.borrow_mut().draining = markers == Markers::Complete;
        id.signal(&queue_pair.borrow());
        id.touch();
        markers != Markers::Refused
    }

    fn destroy(self) -> Destroyed {
        self.wait_for_handler().borrow_mut().destroy();
        let id = self.id.state();
        id.socket
            .get()
            .inspect(|socket| id.platform.net.borrow_mut().set_queue_pair(*socket, None));
        Destroyed { retiring: Vec::new(), areas: [None, None], _queues: self }
    }
}

/// What is left of a destroyed QP.
pub struct Destroyed {
    retiring: Vec<Linked<Mr>>,
    areas: Areas,
    _queues: Queues,
}

impl Drop for Destroyed {
    fn drop(&mut self) {
        kernel::might_sleep(Wait::Work);
        let ordinary =
            matches!(kernel::context(), Context::Work(QueueKind::Dev) | Context::Process);
        require!(
            ordinary || std::thread::panicking(),
            "a CQ was destroyed by work that serves memory reclaim"
        );
    }
}
