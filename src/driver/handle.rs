// SPDX-License-Identifier: GPL-2.0

//! Counted references that can have methods, which `Arc<Self>` as a receiver cannot in stable Rust.

/// Declares a handle, which is cloned by counting, compared by identity, and derefs to its value.
macro_rules! handle {
    ($(#[$doc:meta])* $visibility:vis struct $name:ident<H>($pointer:ident<$inner:ident<H>>);) => {
        $(#[$doc])*
        $visibility struct $name<H: Host>($pointer<$inner<H>>);

        impl<H: Host> Clone for $name<H> {
            fn clone(&self) -> Self {
                Self(self.0.clone())
            }
        }

        impl<H: Host> PartialEq for $name<H> {
            fn eq(&self, other: &Self) -> bool {
                core::ptr::eq(&*self.0, &*other.0)
            }
        }

        impl<H: Host> core::ops::Deref for $name<H> {
            type Target = $inner<H>;

            fn deref(&self) -> &Self::Target {
                &self.0
            }
        }
    };
}

pub(super) use handle;
