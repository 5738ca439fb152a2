// SPDX-License-Identifier: GPL-2.0

//! The checkers. They see what crosses the core's boundary, and share no code with it.

mod credits;
mod ledger;
mod send_queue;
pub(crate) mod verdicts;

pub(crate) use credits::CreditAudit;
pub(crate) use ledger::Ledger;
pub(crate) use send_queue::SendAudit;
