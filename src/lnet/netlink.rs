// SPDX-License-Identifier: GPL-2.0

//! Tunables, as `lnetctl` shows and sets them over netlink.

use core::ffi::CStr;

use bindings::ffi::{c_int, c_void, char_ptr};
use sys::{
    error::{to_result, to_status},
    log,
    prelude::*,
};

use super::{Lnd, LndTunables, NetTunables};

// The attribute numbers, which index `KEYS`.
const HIGH_WATER: c_int = 1;
const CONCURRENT_SENDS: c_int = 2;
const MAP_ON_DEMAND: c_int = 3;
const FMR_POOL_SIZE: c_int = 4;
const FMR_FLUSH_TRIGGER: c_int = 5;
const FMR_CACHE: c_int = 6;
const NTX: c_int = 7;
const CONNS_PER_PEER: c_int = 8;
const TIMEOUT: c_int = 9;
const TOS: c_int = 10;

/// An `ln_key_list` with its flexible array filled in.
#[repr(C)]
pub(super) struct Keys {
    last: u16,
    keys: [bindings::ln_key_props; TOS as usize + 1],
}

const _: () = assert!(
    core::mem::offset_of!(Keys, keys) == core::mem::offset_of!(bindings::ln_key_list, lkl_list)
);

// SAFETY: Nobody writes to the table, or to its strings.
unsafe impl Sync for Keys {}

const fn key(name: &'static CStr, kind: u32) -> bindings::ln_key_props {
    let lkp_value = char_ptr(name).cast_mut();
    bindings::ln_key_props { lkp_value, lkp_key_format: 0, lkp_data_type: kind as u16 }
}

pub(super) static KEYS: Keys = Keys {
    last: TOS as u16,
    keys: [
        bindings::ln_key_props {
            lkp_value: core::ptr::null_mut(),
            lkp_key_format: 0,
            lkp_data_type: 0,
        },
        key(c"peercredits_hiw", bindings::NLA_U32),
        key(c"concurrent_sends", bindings::NLA_U32),
        key(c"map_on_demand", bindings::NLA_FLAG),
        key(c"fmr_pool_size", bindings::NLA_U32),
        key(c"fmr_flush_trigger", bindings::NLA_U32),
        key(c"fmr_cache", bindings::NLA_U32),
        key(c"ntx", bindings::NLA_U16),
        key(c"conns_per_peer", bindings::NLA_U16),
        key(c"timeout", bindings::NLA_U32),
        key(c"tos", bindings::NLA_S16),
    ],
};

/// Appends the tunables to `message`, in the order that `lnetctl` has always printed them.
///
/// # Safety
///
/// `message` must be a netlink message under construction.
unsafe fn put(message: *mut bindings::sk_buff, lnd: &LndTunables, timeout: Option<u32>) -> Result {
    let put = |attribute, value: &[u8]| {
        // SAFETY: The caller guarantees the message. The value is copied.
        to_result(unsafe {
            bindings::nla_put(message, attribute, value.len() as c_int, value.as_ptr().cast())
        })
    };
    put(HIGH_WATER, &lnd.lnd_peercredits_hiw.to_ne_bytes())?;
    put(MAP_ON_DEMAND, &[])?;
    put(CONCURRENT_SENDS, &lnd.lnd_concurrent_sends.to_ne_bytes())?;
    put(FMR_POOL_SIZE, &lnd.lnd_fmr_pool_size.to_ne_bytes())?;
    put(FMR_FLUSH_TRIGGER, &lnd.lnd_fmr_flush_trigger.to_ne_bytes())?;
    put(FMR_CACHE, &lnd.lnd_fmr_cache.to_ne_bytes())?;
    put(NTX, &lnd.lnd_ntx.to_ne_bytes())?;
    put(CONNS_PER_PEER, &lnd.lnd_conns_per_peer.to_ne_bytes())?;
    timeout.map_or(Ok(()), |timeout| put(TIMEOUT, &timeout.to_ne_bytes()))?;
    put(TOS, &lnd.lnd_tos.to_ne_bytes())
}

/// Stores one attribute. A value out of range fails with the tunable's name.
fn set(lnd: &mut LndTunables, attribute: c_int, value: i64) -> Result<(), &'static str> {
    fn store<T: TryFrom<i64>>(
        field: &mut T,
        value: i64,
        name: &'static str,
    ) -> Result<(), &'static str> {
        value.try_into().map(|value| *field = value).map_err(|_| name)
    }
    match attribute {
        HIGH_WATER => store(&mut lnd.lnd_peercredits_hiw, value, "peercredits_hiw"),
        CONCURRENT_SENDS => store(&mut lnd.lnd_concurrent_sends, value, "concurrent_sends"),
        FMR_POOL_SIZE => store(&mut lnd.lnd_fmr_pool_size, value, "fmr_pool_size"),
        FMR_FLUSH_TRIGGER => store(&mut lnd.lnd_fmr_flush_trigger, value, "fmr_flush_trigger"),
        FMR_CACHE => store(&mut lnd.lnd_fmr_cache, value, "fmr_cache"),
        NTX => store(&mut lnd.lnd_ntx, value, "ntx"),
        CONNS_PER_PEER if value > i8::MAX.into() => Err("conns_per_peer"),
        CONNS_PER_PEER => store(&mut lnd.lnd_conns_per_peer, value, "conns_per_peer"),
        // The `lnetctl` of 2.16 prints -1 as unsigned.
        TOS if value == u32::MAX.into() => store(&mut lnd.lnd_tos, -1, "tos"),
        TOS if !(-1..=255).contains(&value) => Err("tos"),
        TOS => store(&mut lnd.lnd_tos, value, "tos"),
        // Exported files carry `map_on_demand` and `timeout`, which only the module's options set.
        _ => Ok(()),
    }
}

/// # Safety
///
/// Only LNet may call this, as the callback of an o2ib LND.
pub(super) unsafe extern "C" fn get_tunables<T: Lnd>(
    command: c_int,
    message: *mut bindings::sk_buff,
    attribute: c_int,
    ni: *mut c_void,
    #[cfg(have_lnd_nl_get_export)] for_export: bool,
) -> c_int {
    #[cfg(not(have_lnd_nl_get_export))]
    let for_export = false;
    if (command as u32, attribute as u32)
        != (bindings::LNET_CMD_NETS, bindings::LNET_NET_LOCAL_NI_ATTR_LND_TUNABLES)
    {
        return EOPNOTSUPP.to_errno();
    }
    // SAFETY: For this attribute, the data is an interface. LNet is building `message`.
    to_status(|| unsafe {
        let lnd = (*ni.cast::<bindings::lnet_ni>()).ni_lnd_tunables.lnd_tun_u.lnd_o2ib;
        put(message, &lnd, (!for_export).then(T::timeout))
    })
}

/// # Safety
///
/// Only LNet may call this, as the callback of an o2ib LND.
pub(super) unsafe extern "C" fn set_tunable<T: Lnd>(
    command: c_int,
    value: *mut bindings::nlattr,
    attribute: c_int,
    all: *mut c_void,
) -> c_int {
    if command as u32 != bindings::LNET_CMD_NETS {
        return EOPNOTSUPP.to_errno();
    }
    // SAFETY: For this command the data is a `lnet_lnd_tunables`.
    let stored =
        unsafe { &raw mut (*all.cast::<bindings::lnet_lnd_tunables>()).lnd_tun_u.lnd_o2ib };
    // Without `lnd_tun_defaults`, LNet asks so for each default, before it sets any value.
    if value.is_null() {
        // SAFETY: The tunables are the request's own.
        unsafe { stored.write(T::default_tunables(&mut NetTunables::default())) };
        return 0;
    }
    // SAFETY: The value is an attribute of the request.
    if unsafe { bindings::c_nla_type(value) } as u32 != bindings::LN_SCALAR_ATTR_INT_VALUE {
        return EINVAL.to_errno();
    }
    // SAFETY: `nla_get_s64` copies no more than the attribute holds. Readers of the tunables cope
    // with any value, and LNet serialises their writers.
    unsafe {
        let value = bindings::c_nla_get_s64(value);
        let mut lnd = stored.read_volatile();
        if let Err(name) = set(&mut lnd, attribute, value) {
            log::limited!(Node, Error, "{name}={value} is out of range");
            return ERANGE.to_errno();
        }
        stored.write_volatile(lnd);
    }
    0
}
