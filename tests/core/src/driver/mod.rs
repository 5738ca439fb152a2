// SPDX-License-Identifier: GPL-2.0

//! What `src/driver` does for one connection, on the simulated hardware.

mod link;
mod pools;

pub(crate) use link::Dma;
pub use link::{Call, Link};
pub(crate) use pools::Pools;

use proto::{handshake::PrivateData, BufferId, CmEvent, CmStep, Context, Ending};

use crate::{
    check::verdicts,
    report::require,
    verbs::{Completion, Queue},
};

/// The code under test.
pub type Core = proto::Connection<Link>;

pub(crate) fn accept(core: &mut Core, cx: &Context) -> Option<PrivateData> {
    let acceptance = core.accept(cx)?;
    core.ops().connect(&acceptance);
    Some(acceptance)
}

pub(crate) fn cm_event(core: &mut Core, event: CmEvent<'_>, cx: &Context) -> CmStep {
    let step = core.cm_event(event, cx);
    if let (CmEvent::Established(acceptance), true) = (event, core.is_established()) {
        core.ops().connect(acceptance);
    }
    step
}

/// Passes on one completion, if there is one.
pub(crate) fn complete(core: &mut Core, queue: Queue, cx: &Context) -> bool {
    match core.ops().poll(queue) {
        None => return false,
        Some(Completion::Sent) => core.chain_completed(cx),
        Some(Completion::Received(buffer, ..)) => core.received(BufferId(buffer), cx),
        Some(Completion::Failed(failure)) => core.request_failed(failure),
    }
    true
}

/// Drains and destroys the queues, and lets go of the device.
pub(crate) fn tear_down(core: &mut Core, cx: &Context) -> Ending {
    core.ops().queue_pair().inspect(|queue_pair| queue_pair.borrow_mut().drain());
    while complete(core, Queue::Send, cx) || complete(core, Queue::Receive, cx) {}
    core.ops().queue_pair().inspect(|queue_pair| queue_pair.borrow_mut().destroy());
    let ending = core.torn_down().expect("asked for a teardown without closing");
    verdicts::consistent(&ending.cause);
    core.ops().detach();
    ending
}

/// Checks a connection on which nothing is under way, and whose host holds `parked` deliveries.
pub(crate) fn check_at_rest(core: &mut Core, parked: usize) {
    let status = core.status();
    require!(status.transfers == 0, "a transfer was left over");
    core.ops().check_unmapped();
    if let (true, 0, Some((_, balance)), Some(sizes)) =
        (core.is_established(), parked, status.agreed, status.sizes)
    {
        let link = core.ops();
        link.credits.check_at_rest(balance);
        require!(link.receives_posted() == sizes.receives().into(), "a receive buffer was lost");
        require!(status.free == Some((sizes.sends, sizes.requests())), "a send slot was lost");
    }
}
