// SPDX-License-Identifier: GPL-2.0

//! Declarations that bindgen makes at build time. Only `sys`, `os`, `rdma` and `lnet` use them.

#![allow(
    clippy::all,
    clippy::as_underscore,
    clippy::cast_lossless,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    improper_ctypes,
    unknown_lints,
    unnecessary_transmutes,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unsafe_op_in_unsafe_fn
)]

/// C's types as the kernel has them: a `char` is unsigned, and a `long` is as wide as a pointer.
pub mod ffi {
    use core::ffi::CStr;
    pub use core::ffi::{
        c_int, c_longlong, c_schar, c_short, c_uchar, c_uint, c_ulonglong, c_ushort, c_void,
    };

    pub type c_char = u8;
    pub type c_long = isize;
    pub type c_ulong = usize;

    /// `CStr::as_ptr`, for that `char`.
    pub const fn char_ptr(text: &CStr) -> *const c_char {
        text.as_ptr().cast()
    }

    /// `CStr::from_ptr`, for that `char`, and with its conditions.
    pub unsafe fn c_str<'a>(text: *const c_char) -> &'a CStr {
        CStr::from_ptr(text.cast())
    }
}

type __kernel_size_t = usize;
type __kernel_ssize_t = isize;

include!(env!("O2IB_GENERATED"));
