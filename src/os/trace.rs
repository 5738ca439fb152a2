// SPDX-License-Identifier: GPL-2.0

//! The tracepoints of `bindings/events.h`. A peer is a NID.

pub(crate) fn connection(peer: u64, qp: u32, state: &str, cause: &str) {
    let (state, cause) = (text(state), text(cause));
    // SAFETY: The texts outlive the call.
    unsafe { bindings::c_trace_connection(peer, qp, &state, &cause) }
}

pub(crate) fn message(peer: u64, sent: bool, kind: &str, credits: u8, len: usize) {
    // SAFETY: The text outlives the call.
    unsafe { bindings::c_trace_message(peer, sent, &text(kind), credits, len as u32) }
}

pub(crate) fn mr(action: &str, key: u32, len: u32) {
    // SAFETY: The text outlives the call.
    unsafe { bindings::c_trace_region(&text(action), key, len) }
}

pub(crate) fn error(peer: u64, qp: u32, verb: &str, status: &str, vendor: u32) {
    let (verb, status) = (text(verb), text(status));
    // SAFETY: The texts outlive the call.
    unsafe { bindings::c_trace_error(peer, qp, &verb, &status, vendor) }
}

fn text(text: &str) -> bindings::o2ib_text {
    bindings::o2ib_text { bytes: text.as_ptr(), len: text.len() }
}
