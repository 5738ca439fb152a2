// SPDX-License-Identifier: GPL-2.0

//! Work completions, and failed ones in words, which the driver's log and `o2ib-doctor` share.

use core::fmt;

/// A receive buffer, numbered from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BufferId(pub u16);

/// What a work completion says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completed {
    /// This receive buffer is filled.
    Receive(BufferId),
    /// The oldest send chain has run.
    Chain,
    /// A work request failed, and the QP with it.
    Failed(Failure),
    /// The markers that closing posts on both queues have completed.
    Drained,
}

/// The kind of a work request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    /// Waits for a message.
    Receive,
    /// Sends one.
    Send,
    /// Writes to the peer's memory.
    Write,
    /// Registers a memory region.
    Register,
    /// Invalidates one.
    Invalidate,
}

impl Verb {
    /// What it is called.
    pub fn name(self) -> &'static str {
        match self {
            Self::Receive => "receive",
            Self::Send => "send",
            Self::Write => "RDMA write",
            Self::Register => "registration",
            Self::Invalidate => "invalidation",
        }
    }
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// An `ib_wc_status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WcStatus(pub u32);

const REPORT_IT: &str = "report it as a fault of the driver or the device";
const PEER_LOG: &str = "see the peer's log";
const HEALTH: &str = "look for the device's health messages in this log";
const NOT_RC: (&str, &str) = ("a reliable connection cannot give this status", REPORT_IT);

macro_rules! statuses {
    ($($name:ident = $number:literal => $words:expr,)*) => {
        impl WcStatus {
            $(
                #[doc = concat!("`IB_WC_", stringify!($name), "`.")]
                pub const $name: Self = Self($number);
            )*

            /// Its name without `IB_WC_`, or `UNKNOWN`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)*
                    _ => "UNKNOWN",
                }
            }

            /// Its usual cause, and what to check.
            pub fn advice(self) -> (&'static str, &'static str) {
                match self {
                    $(Self::$name => $words,)*
                    _ => ("the kernel defines no such failure", REPORT_IT),
                }
            }
        }
    };
}

statuses! {
    LOC_LEN_ERR = 1 => (
        "a message was longer than its receive buffer",
        "compare the versions and message sizes of both ends"
    ),
    LOC_QP_OP_ERR = 2 => ("the device found the request malformed", REPORT_IT),
    LOC_EEC_OP_ERR = 3 => NOT_RC,
    LOC_PROT_ERR = 4 => (
        "the device could not reach a local buffer",
        "look for IOMMU faults in this log"
    ),
    WR_FLUSH_ERR = 5 => (
        "the queue pair had already failed",
        "look for an earlier error or disconnect, here and in the peer's log"
    ),
    MW_BIND_ERR = 6 => ("the device refused to register or invalidate a region", REPORT_IT),
    BAD_RESP_ERR = 7 => ("the peer's device answered out of turn", "check both ends' firmware"),
    LOC_ACCESS_ERR = 8 => ("the peer wrote where it may not", PEER_LOG),
    REM_INV_REQ_ERR = 9 => (
        "the peer refused the operation or its length",
        "look for LOC_LEN_ERR in the peer's log, and compare the MTUs"
    ),
    REM_ACCESS_ERR = 10 => (
        "the peer's buffer was withdrawn, or its key is wrong",
        "see in the peer's log whether it timed the transfer out"
    ),
    REM_OP_ERR = 11 => ("the peer could not finish the request", PEER_LOG),
    RETRY_EXC_ERR = 12 => (
        "the peer stopped acknowledging",
        "check that it is running, then the link, the MTU and packet loss"
    ),
    RNR_RETRY_EXC_ERR = 13 => (
        "the peer had no receive buffer posted",
        "check the peer's load and memory, and rnr_retry_count there"
    ),
    LOC_RDD_VIOL_ERR = 14 => NOT_RC,
    REM_INV_RD_REQ_ERR = 15 => NOT_RC,
    REM_ABORT_ERR = 16 => ("the peer aborted the operation", PEER_LOG),
    INV_EECN_ERR = 17 => NOT_RC,
    INV_EEC_STATE_ERR = 18 => NOT_RC,
    FATAL_ERR = 19 => ("the device or its firmware has failed", HEALTH),
    RESP_TIMEOUT_ERR = 20 => ("a response did not come in time", HEALTH),
    GENERAL_ERR = 21 => ("the device reported a fault that has no other status", HEALTH),
}

/// A work request that completed with an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    /// What it was.
    pub verb: Verb,
    /// Why it failed.
    pub status: WcStatus,
    /// The device's own code.
    pub vendor: u32,
}

impl Failure {
    /// A flush says only that something else went wrong first.
    pub fn is_flush(&self) -> bool {
        self.status == WcStatus::WR_FLUSH_ERR
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { verb, status, vendor } = self;
        let (name, number, (cause, check)) = (status.name(), status.0, status.advice());
        write!(f, "{verb} failed with {name} (status {number}, vendor code {vendor:#x}): ")?;
        write!(f, "{cause}; {check}")
    }
}
