// SPDX-License-Identifier: GPL-2.0

//! NUMA nodes.

/// Where to allocate. The default is wherever the caller runs.
///
/// # Invariants
///
/// The number is a possible CPU's node, or `NUMA_NO_NODE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NumaNode(pub(crate) i32);

impl NumaNode {
    /// The node of `cpu`, or the default if that is not online.
    pub fn of_cpu(cpu: u32) -> Self {
        crate::backend::machine::node_of(cpu).map_or_else(Self::default, Self)
    }

    /// The kernel's number for it.
    pub fn get(self) -> i32 {
        self.0
    }
}

impl Default for NumaNode {
    fn default() -> Self {
        Self(-1)
    }
}
