// SPDX-License-Identifier: GPL-2.0

//! RDMA hardware. It answers a wrong request as its [`Profile`] says, and leaves it to the checkers
//! to object.

mod nic;
mod profile;
mod queue_pair;

pub use nic::{Nic, Segments};
pub use profile::{Overtaking, Profile, StaleKey};
pub use queue_pair::{Capacity, Completion, Progress, Queue, QueuePair, Remote, Response, Work};

use std::{cell::RefCell, rc::Rc};

/// Something with several owners.
pub type Shared<T> = Rc<RefCell<T>>;

/// Makes `value` fit for several owners.
pub fn share<T>(value: T) -> Shared<T> {
    Rc::new(RefCell::new(value))
}
