// SPDX-License-Identifier: GPL-2.0

//! Compiles only if the kernel's Rust is usable: it was made by this compiler, and has all that the
//! reference back end takes from it.

#![allow(warnings)]

#[path = "../../src/sys/linux/rfl.rs"]
pub mod backend;

pub trait Module: Sized {
    fn init() -> kernel::error::Result<Self>;
    fn exit(self) {}
}

impl Module for () {
    fn init() -> kernel::error::Result {
        backend::new_mutex((), lock_class!()).map(drop).ok_or(kernel::error::code::ENOMEM)
    }
}

module! {
    type: (),
    name: "probe",
    description: "Never linked",
}
