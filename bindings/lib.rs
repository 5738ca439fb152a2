// SPDX-License-Identifier: GPL-2.0

//! Declarations that bindgen makes at build time. Only `os`, `rdma` and `lnet` use them.

#![allow(
    clippy::all,
    clippy::as_underscore,
    clippy::cast_lossless,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unsafe_op_in_unsafe_fn
)]

pub use kernel::bindings::page;

type __kernel_size_t = usize;
type __kernel_ssize_t = isize;

include!(env!("O2IB_GENERATED"));
