// SPDX-License-Identifier: GPL-2.0

//! The workqueues, by what their work may wait for.

/// Each but the last has a rescuer, so work on it goes on under memory reclaim, and never
/// waits behind work of another kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueKind {
    /// Polling. Per CPU; waits only for locks under which nobody sleeps.
    Io,
    /// Handing messages to the upper layer. Per CPU; may wait for anything.
    Rx,
    /// Finalizing messages. Per CPU; may wait for anything.
    Done,
    /// Deadlines. Unbound; waits as `Io` does.
    Timer,
    /// Connecting. Unbound; may wait for verbs, the CM, and memory.
    Cm,
    /// Closing. Unbound; may wait for verbs and the CM, and for locks as `Io` does.
    Close,
    /// Devices and pools. Unbound, with no rescuer; may wait for anything, other work included.
    Dev,
}
