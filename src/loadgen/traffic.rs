// SPDX-License-Identifier: GPL-2.0

//! The generator's messages. They follow LNet's patterns: a PUT is acknowledged, and a GET is
//! answered in place or by a REPLY.

use driver::{Arrival, Ni, Placement, Rx, Ulp, Upcalls};
use proto::{
    options::{LndTunables, NetTunables},
    wire::{Header, Operation, MAX_IMMEDIATE},
    Errno, Nid, Outcome, Seconds, TransferKind,
};
use sys::{prelude::*, NumaNode};

use super::{
    job::{Job, Task},
    run::Ledger,
};
use crate::{
    os::{Labelled, PageBuffer, Pages, ThisModule},
    rdma,
};

pub(super) struct Generator {
    pub(super) tunables: (NetTunables, LndTunables),
    pub(super) ledger: Arc<Ledger>,
}

/// What is left to do when a message has been sent or received.
#[derive(Clone, Copy)]
enum Purpose {
    /// Nothing, unless it fails: the peer's answer ends the job.
    Request,
    /// Check the bytes; that ends our GET.
    Fetch,
    /// Check the bytes, and acknowledge them.
    Receipt,
    /// Nothing: the job is the peer's.
    Response,
}

pub(super) struct Label {
    header: Header,
    peer: Nid,
    job: Job,
    purpose: Purpose,
}

type Message = Labelled<Label>;
type Node = Ni<Generator>;

fn message(
    node: &Node,
    peer: Nid,
    operation: Operation,
    job: Job,
    purpose: Purpose,
    buffer: PageBuffer,
) -> Message {
    let payload = if operation == Operation::Get { 0 } else { buffer.span().len() };
    let header = Header::new(node.nid(), peer, operation, payload, &job.encode());
    Labelled { label: Label { header, peer, job, purpose }, buffer }
}

/// Starts one of our jobs.
pub(super) fn start(node: &Node, peer: Nid, task: Task, job: Job) -> Result {
    let operation = if task == Task::Get { Operation::Get } else { Operation::Put };
    let kind = TransferKind::choose(operation, job.shape.len, false, false);
    let (purpose, buffer) = match (task, kind) {
        (Task::Get, TransferKind::Get) => (Purpose::Fetch, job.sink()?),
        (Task::Get, _) => (Purpose::Request, PageBuffer::default()),
        _ => (Purpose::Request, job.source()?),
    };
    node.route(peer).launch_tx(message(node, peer, operation, job, purpose, buffer), kind);
    Ok(())
}

fn respond(node: &Node, peer: Nid, operation: Operation, job: Job, buffer: PageBuffer) {
    let kind = TransferKind::choose(operation, buffer.span().len(), false, false);
    node.route(peer)
        .launch_tx(message(node, peer, operation, job, Purpose::Response, buffer), kind);
}

impl Ulp for Generator {
    type Module = ThisModule;
    type Verbs = rdma::Linux;
    type Message = Message;
    type Mapping = rdma::Mapping<Message>;

    fn header(message: &Message) -> Header {
        message.label.header
    }

    fn default_timeout() -> Seconds {
        Seconds(50)
    }

    fn cpts() -> usize {
        1
    }

    fn node_of(_cpt: usize) -> NumaNode {
        NumaNode::default()
    }

    fn cpt_of(_cpu: u32) -> Option<usize> {
        Some(0)
    }

    fn place(&self, _peer: Nid, turn: u32) -> Placement {
        let cpus = sys::cpu_ids();
        Placement { cpt: 0, cpus, cpu: turn.checked_rem(cpus).unwrap_or(0) }
    }

    fn tunables(&self) -> (NetTunables, LndTunables) {
        self.tunables
    }

    fn is_ready(&self) -> bool {
        true
    }

    fn link_changed(&self, _up: bool) {}
}

fn parse(
    node: &Node,
    from: Nid,
    Arrival { header, kind, rx }: Arrival<Rx<Generator>>,
) -> Result<(), Errno> {
    let (operation, job) =
        header.operation().zip(Job::decode(&header.detail())).ok_or(Errno::EPROTO)?;
    let (purpose, buffer) = match (operation, kind) {
        (Operation::Put, _) => (Purpose::Receipt, job.sink()),
        (Operation::Reply, _) => (Purpose::Fetch, job.sink()),
        (Operation::Get, TransferKind::Get) => (Purpose::Response, job.source()),
        // Its answer is made at once, so a large one would let a peer pin much memory.
        (Operation::Get, _) if job.shape.len > MAX_IMMEDIATE => return Err(Errno::EMSGSIZE),
        (Operation::Get, _) => {
            let source = job.source().map_err(|_| Errno::ENOMEM)?;
            Rx::recv(rx, None);
            respond(node, from, Operation::Reply, job, source);
            return Ok(());
        }
        (Operation::Ack, _) => {
            Rx::recv(rx, None);
            node.ulp.ledger.record(job.id, Ok(!job.corrupt));
            return Ok(());
        }
    };
    let buffer = buffer.map_err(|_| Errno::ENOMEM)?;
    Rx::recv(rx, Some(message(node, from, operation, job, purpose, buffer)));
    Ok(())
}

impl Upcalls for Generator {
    fn parse(
        node: &Node,
        from: Nid,
        arrivals: &mut impl Iterator<Item = Arrival<Rx<Self>>>,
    ) -> Result<(), Errno> {
        arrivals.try_for_each(|arrival| parse(node, from, arrival))
    }

    fn finalize(node: &Node, message: Message, outcome: Outcome) {
        let Label { peer, job, purpose, .. } = message.label;
        let intact = |received| received == job.shape.len && job.verify(&message.buffer);
        match (purpose, outcome) {
            (Purpose::Request | Purpose::Fetch, Outcome::Failed(errno, _)) => {
                node.ulp.ledger.record(job.id, Err(errno))
            }
            (Purpose::Fetch, Outcome::Done { received }) => {
                node.ulp.ledger.record(job.id, Ok(intact(received)))
            }
            (Purpose::Receipt, Outcome::Done { received }) => {
                let job = Job { corrupt: !intact(received), ..job };
                respond(node, peer, Operation::Ack, job, PageBuffer::default());
            }
            _ => {}
        }
    }

    fn peer_down(&self, _peer: Nid, _silent_for: Option<Seconds>) {}
}
