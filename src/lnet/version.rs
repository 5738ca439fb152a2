// SPDX-License-Identifier: GPL-2.0

//! Which LNet is loaded.

use core::ffi::CStr;

use kernel::prelude::*;

/// The `version` and `srcversion` of the LNet module; empty where it has none.
pub(crate) fn loaded_version(this: &ThisModule) -> Result<(&CStr, &CStr)> {
    // SAFETY: This module is in sysfs before it is initialised.
    let object =
        unsafe { bindings::c_find_module_kobject(this.as_ptr().cast(), c"lnet".as_char_ptr()) };
    if object.is_null() {
        return Err(ENOENT);
    }
    // SAFETY: The object is that of a module whose symbols this one uses, so it and its strings
    // outlive this one. The reference that the look-up took is given back.
    unsafe {
        let text =
            |text: *const c_char| if text.is_null() { c"" } else { CStr::from_char_ptr(text) };
        let versions =
            (text(bindings::c_module_version(object)), text(bindings::c_module_srcversion(object)));
        bindings::kobject_put(object);
        Ok(versions)
    }
}
