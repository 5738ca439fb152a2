// SPDX-License-Identifier: GPL-2.0

//! The module's options, which `proto` lists and `bindings/options.c` holds.

use bindings::ffi::{c_char, c_int, c_void};
use proto::options::Opt;
use sys::{
    error::{to_result, to_status},
    log,
    prelude::*,
};

macro_rules! getter {
    ($($name:ident: $type:ident = $default:literal, $mode:literal, $text:literal;)*) => {
        #[inline]
        pub(super) fn get(option: Opt) -> i32 {
            // SAFETY: The static lives as long as the module, and each field is an `int` or an
            // `unsigned int`. sysfs may store to one meanwhile; as with C's `READ_ONCE`, it is then
            // read as one value or the other.
            unsafe {
                let field: *const i32 = match option {
                    $(Opt::$name => (&raw const bindings::o2ib_options.$name).cast(),)*
                };
                field.read_volatile()
            }
        }
    };
}
proto::with_options!(getter);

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
