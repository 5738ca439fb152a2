// SPDX-License-Identifier: GPL-2.0

//! What each context may wait for, and the order of locks.

use std::thread::panicking;

use super::{kernel::Current, LockClass};
use crate::QueueKind;

/// What a task is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Context {
    /// A completion event.
    Interrupt,
    /// A work item.
    Work(QueueKind),
    /// A handler of the connection manager's.
    CmEvent,
    /// A thread of the upper layer's, which may be reclaiming memory.
    Sender,
    /// An administrator's thread.
    Process,
}

/// What a task may have to sleep for, other than a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Memory,
    /// Firmware, or the connection manager.
    Verbs,
    /// Another task.
    Work,
    UpperLayer,
}

/// A lock that a task has.
pub(super) struct Held {
    pub(super) class: LockClass,
    /// Whatever polls, keeps time or closes waits for it, itself or through another lock.
    pub(super) polled: bool,
}

pub(super) fn check_sleep(task: &Current, wait: Wait) {
    if panicking() {
        return;
    }
    let context = task.context;
    let allowed = match context {
        Context::Interrupt | Context::Work(QueueKind::Io | QueueKind::Timer) => false,
        Context::CmEvent | Context::Work(QueueKind::Cm) => wait != Wait::UpperLayer,
        Context::Work(QueueKind::Close) => matches!(wait, Wait::Verbs | Wait::Work),
        Context::Sender => wait != Wait::Memory || task.noio,
        Context::Process | Context::Work(_) => true,
    };
    assert!(allowed, "forbidden sleep: {context:?} waits for {wait:?}");
    if let Some(held) = task.held.iter().find(|held| held.polled || wait == Wait::UpperLayer) {
        panic!("forbidden sleep: {context:?} waits for {wait:?} under the lock of {}", held.class);
    }
}

/// Each pair of classes of which the second has been taken under the first.
#[derive(Default)]
pub(super) struct LockOrder(Vec<(LockClass, LockClass)>);

impl LockOrder {
    /// Notes that `task` wants a lock. Returns whether that makes it [`Held::polled`].
    pub(super) fn check(&mut self, task: &Current, class: LockClass) -> bool {
        if panicking() {
            return false;
        }
        assert!(task.context != Context::Interrupt, "an interrupt takes the lock of {class}");
        for &Held { class: outer, .. } in &task.held {
            if !self.0.contains(&(outer, class)) {
                assert!(!self.leads(class, outer), "lock order: {class} is taken under {outer}");
                self.0.push((outer, class));
            }
        }
        matches!(task.context, Context::Work(QueueKind::Io | QueueKind::Timer | QueueKind::Close))
            || task.held.iter().any(|held| held.polled)
    }

    fn leads(&self, from: LockClass, to: LockClass) -> bool {
        from == to || self.0.iter().any(|&(outer, inner)| outer == from && self.leads(inner, to))
    }
}
