// SPDX-License-Identifier: GPL-2.0

//! The current task's capabilities.

use sys::prelude::*;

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
