// SPDX-License-Identifier: GPL-2.0

//! Loading, unloading and panicking.

use core::cell::UnsafeCell;

use crate::{error::to_status, Module};

/// Holds the module's value while it is loaded.
pub struct Loaded<M>(UnsafeCell<Option<M>>);

// SAFETY: Only loading and unloading touch the value, and they never overlap.
unsafe impl<M: Module> Sync for Loaded<M> {}

impl<M: Module> Loaded<M> {
    #[expect(clippy::new_without_default, reason = "only a static is of use")]
    pub const fn new() -> Self {
        Self(UnsafeCell::new(None))
    }

    /// # Safety
    ///
    /// Only the module's `init` may call this.
    pub unsafe fn init(&self) -> i32 {
        // SAFETY: Nothing else is using the cell, as the caller guarantees.
        to_status(|| M::init().map(|module| unsafe { *self.0.get() = Some(module) }))
    }

    /// # Safety
    ///
    /// Only the module's `exit` may call this.
    pub unsafe fn exit(&self) {
        // SAFETY: Nothing else is using the cell, as the caller guarantees.
        unsafe { (*self.0.get()).take() }.into_iter().for_each(M::exit);
    }
}

/// `text` as an array, which is what a section can hold.
pub const fn modinfo<const LEN: usize>(text: &str) -> [u8; LEN] {
    match text.as_bytes().first_chunk() {
        Some(bytes) => *bytes,
        None => [0; LEN],
    }
}

/// Declares the module, at the root of its crate. The type is a [`Module`]. `bindings/standalone.h`
/// calls the two functions, and Kbuild gives the name.
#[macro_export]
macro_rules! module {
    (type: $type:ty, name: $name:tt, description: $description:tt,) => {
        const _: () = {
            const INFO: &str = concat!("description=", $description, "\0license=GPL\0");

            // Exported, to be kept. With `#[used]`, newer compilers give the section a flag that
            // stops it from merging with C's, and the loader takes only one.
            #[no_mangle]
            #[link_section = ".modinfo"]
            static O2IB_MODINFO: [u8; INFO.len()] = $crate::backend::modinfo(INFO);
            static LOADED: $crate::backend::Loaded<$type> = $crate::backend::Loaded::new();

            #[no_mangle]
            unsafe extern "C" fn o2ib_init() -> i32 {
                // SAFETY: This is the module's `init`.
                unsafe { LOADED.init() }
            }

            #[no_mangle]
            unsafe extern "C" fn o2ib_exit() {
                // SAFETY: This is the module's `exit`.
                unsafe { LOADED.exit() }
            }
        };
    };
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    crate::always!(Critical, "{info}");
    // A loop, so that objtool can see that this does not return.
    loop {
        // SAFETY: No preconditions.
        unsafe { bindings::c_bug_on(true) };
    }
}
