// SPDX-License-Identifier: GPL-2.0

//! Which RDMA stack is loaded.

use sys::{log, prelude::*};

use crate::os::modules::Dependency;

/// Refuses a stack whose structures may differ from those that this module was built for.
///
/// Where the kernel has symbol versions, the loader has already compared them. Without them the
/// build accepts only the kernel's own stack.
pub(crate) fn check_stack() -> Result {
    let replaced = || Dependency::rdma_core().is_some_and(|core| core.is_out_of_tree());
    if bindings::C_MODVERSIONS == 0 && replaced() {
        log::always!(
            Error,
            "built for the kernel's own RDMA stack, but an out-of-tree ib_core is loaded"
        );
        return Err(ENOEXEC);
    }
    Ok(())
}
