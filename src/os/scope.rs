// SPDX-License-Identifier: GPL-2.0

//! Changes to the current task that last for one call.

use kernel::prelude::*;

/// Runs `work` so that its allocations start no I/O. Lustre sends from memory reclaim, so reclaim
/// entered from the driver could wait for the driver.
pub(crate) fn without_io<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: Changes only the current task's flags.
    let flags = unsafe { bindings::c_memalloc_noio_save() };
    let result = work();
    // SAFETY: `flags` is from the matching call, on this task.
    unsafe { bindings::c_memalloc_noio_restore(flags) };
    result
}

/// Runs `work` with the right to bind ports below 1024.
pub(crate) fn with_privileged_ports<R>(work: impl FnOnce() -> Result<R>) -> Result<R> {
    // SAFETY: No preconditions.
    let raised = unsafe { bindings::c_prepare_creds() };
    if raised.is_null() {
        return Err(ENOMEM);
    }
    // SAFETY: `raised` is a private copy, and outlives the override.
    let usual = unsafe {
        bindings::c_cap_raise_net_bind_service(raised);
        bindings::c_override_creds(raised)
    };
    let result = work();
    // SAFETY: Undoes the override on the same task, then gives up our reference.
    unsafe {
        bindings::c_revert_creds(usual);
        bindings::abort_creds(raised);
    }
    result
}
