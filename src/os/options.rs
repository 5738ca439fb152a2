// SPDX-License-Identifier: GPL-2.0

//! The module's options, which `bindings/options.h` declares.

use bindings::ffi::{c_char, c_int, c_void};
use sys::{
    error::{to_result, to_status},
    log,
    prelude::*,
};

macro_rules! options {
    ($($name:ident: $type:ty,)*) => {$(
        pub(crate) fn $name() -> $type {
            // SAFETY: The static lives as long as the module. sysfs may store to it meanwhile; as
            // with C's `READ_ONCE`, an aligned word is then read as one value or the other.
            unsafe { (&raw const bindings::o2ib_options.$name).read_volatile() }
        }
    )*};
}

options! {
    service: i32,
    cksum: i32,
    timeout: i32,
    nscheds: i32,
    conns_per_peer: u32,
    ntx: i32,
    credits: i32,
    peer_credits: i32,
    peer_credits_hiw: i32,
    peer_buffer_credits: i32,
    peer_timeout: i32,
    retry_count: i32,
    rnr_retry_count: i32,
    keepalive: i32,
    ib_mtu: i32,
    concurrent_sends: i32,
    use_fastreg_gaps: i32,
    map_on_demand: i32,
    fmr_pool_size: i32,
    fmr_flush_trigger: i32,
    fmr_cache: i32,
    dev_failover: i32,
    require_privileged_port: i32,
    use_privileged_port: i32,
    wrq_sge: u32,
    use_fmr_pool: i32,
    remote_invalidation: i32,
    tos: i32,
}

#[cfg(lnet)]
pub(crate) fn ipif_name() -> &'static core::ffi::CStr {
    // SAFETY: The option is read-only, so this string is fixed before the module starts, and is
    // freed after it has stopped.
    unsafe { bindings::ffi::c_str(bindings::o2ib_options.ipif_name) }
}

/// Refuses a `tos` that is out of range when the module is loaded, as C does.
///
/// # Safety
///
/// `text` must be a C string, and nothing else may be using the option.
#[no_mangle]
unsafe extern "C" fn o2ib_set_tos(text: *const c_char, _parameter: *const c_void) -> c_int {
    to_status(|| {
        let mut tos = 0;
        // SAFETY: `text` is a C string, and `tos` is valid for writes.
        to_result(unsafe { bindings::kstrtoint(text, 0, &mut tos) })?;
        if !(-1..=255).contains(&tos) {
            log::always!(Error, "tos={tos} is invalid: it must be from -1 to 255");
            return Err(ERANGE);
        }
        // SAFETY: Nothing else is using the option.
        unsafe { bindings::o2ib_options.tos = tos };
        Ok(())
    })
}
