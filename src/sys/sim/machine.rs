// SPDX-License-Identifier: GPL-2.0

//! The simulated machine: four CPUs, on two NUMA nodes.

use super::kernel::{self, CPUS};
use crate::log::Topic;

pub fn total_memory() -> u64 {
    kernel::with(|state| state.settings.memory)
}

pub fn cpu_ids() -> u32 {
    CPUS
}

pub fn current_cpu() -> u32 {
    kernel::with(|state| state.current.cpu)
}

pub fn is_cpu_online(cpu: u32) -> bool {
    cpu < CPUS && kernel::with(|state| state.settings.offline_cpu != Some(cpu))
}

pub(crate) fn node_of(cpu: u32) -> Option<i32> {
    is_cpu_online(cpu).then_some(cpu as i32 / 2)
}

pub(crate) fn warn_once() {
    assert!(std::thread::panicking(), "WARN_ON_ONCE: an invariant of the driver is broken");
}

pub fn random() -> u32 {
    kernel::with(|state| state.random()) as u32
}

pub fn with_noio<R>(work: impl FnOnce() -> R) -> R {
    let before = kernel::with(|state| core::mem::replace(&mut state.current.noio, true));
    let result = work();
    kernel::with(|state| state.current.noio = before);
    result
}

pub(crate) fn within_rate(_: Topic) -> bool {
    true
}
