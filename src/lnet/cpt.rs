// SPDX-License-Identifier: GPL-2.0

//! LNet's CPU partitions (CPTs). Its table of them lives as long as its module.

use bindings::ffi::c_int;

/// How many there are.
pub(crate) fn count() -> usize {
    // SAFETY: No preconditions.
    unsafe { bindings::c_cfs_cpt_number() as usize }
}

/// The one that `cpu` is in. Usable in any context.
pub(crate) fn of_cpu(cpu: u32) -> Option<usize> {
    if cpu >= sys::cpu_ids() {
        return None;
    }
    // SAFETY: LNet asserts no more than that the CPU is below `nr_cpu_ids`.
    unsafe { bindings::c_cfs_cpt_of_cpu(cpu as c_int) }.try_into().ok()
}

/// The CPUs of `cpt`, in order.
pub(crate) fn cpus(cpt: usize) -> impl Iterator<Item = u32> {
    let next = move |after: c_int| {
        if cpt >= count() {
            return None;
        }
        // SAFETY: The CPT exists, and `after` is -1 or a CPU.
        let cpu = unsafe { bindings::c_cfs_cpt_next_cpu(cpt as c_int, after) };
        u32::try_from(cpu).ok().filter(|cpu| *cpu < sys::cpu_ids())
    };
    core::iter::successors(next(-1), move |cpu| next(*cpu as c_int))
}
