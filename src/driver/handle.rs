// SPDX-License-Identifier: GPL-2.0

//! Counted references that can have methods, which `Arc<Self>` as a receiver cannot in stable Rust.

/// Declares a handle, which is cloned by counting, compared by identity, and derefs to its value.
macro_rules! handle {
    ($(#[$doc:meta])* $visibility:vis struct $name:ident<$T:ident: $bound:ident>($pointer:ident<$inner:ident>);) => {
        $(#[$doc])*
        $visibility struct $name<$T: $bound>($pointer<$inner<$T>>);

        impl<$T: $bound> Clone for $name<$T> {
            fn clone(&self) -> Self {
                Self(self.0.clone())
            }
        }

        impl<$T: $bound> PartialEq for $name<$T> {
            fn eq(&self, other: &Self) -> bool {
                core::ptr::eq(&*self.0, &*other.0)
            }
        }

        impl<$T: $bound> core::ops::Deref for $name<$T> {
            type Target = $inner<$T>;

            fn deref(&self) -> &Self::Target {
                &self.0
            }
        }
    };
}

pub(super) use handle;
