// SPDX-License-Identifier: GPL-2.0

//! The kernel's error numbers.

use core::num::{NonZeroI32, TryFromIntError};

/// A negative error number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Error(NonZeroI32);

/// A result whose error is, by default, an error number.
pub type Result<T = (), E = Error> = core::result::Result<T, E>;

impl Error {
    /// The lowest error number, `-MAX_ERRNO`.
    pub const MIN: i32 = -4095;

    /// Anything that is not a negative error number becomes `EINVAL`.
    pub const fn from_errno(errno: i32) -> Self {
        match NonZeroI32::new(errno) {
            Some(number) if errno >= Self::MIN && errno < 0 => Self(number),
            _ => Self::from_errno(-22),
        }
    }

    /// The negative number.
    pub const fn to_errno(self) -> i32 {
        self.0.get()
    }
}

/// The numbers that the wrappers return. x86-64 and arm64 agree on them.
pub mod code {
    macro_rules! codes {
        ($($name:ident = $errno:literal,)*) => {$(
            #[doc = concat!("`-", stringify!($name), "`.")]
            pub const $name: super::Error = super::Error::from_errno($errno);
        )*};
    }

    codes! {
        EPERM = -1,
        ENOENT = -2,
        EINTR = -4,
        EIO = -5,
        E2BIG = -7,
        ENOEXEC = -8,
        ENOMEM = -12,
        EFAULT = -14,
        EBUSY = -16,
        EEXIST = -17,
        ENODEV = -19,
        EINVAL = -22,
        ENOSPC = -28,
        EPIPE = -32,
        ERANGE = -34,
        EMSGSIZE = -90,
        EOPNOTSUPP = -95,
        ESHUTDOWN = -108,
    }
}

impl From<TryFromIntError> for Error {
    fn from(_: TryFromIntError) -> Self {
        code::EINVAL
    }
}

/// The status of a C function, as a result.
#[inline]
pub fn to_result(status: i32) -> Result {
    if status < 0 {
        return Err(Error::from_errno(status));
    }
    Ok(())
}

/// The result of `work`, as the status of a C function.
pub fn to_status(work: impl FnOnce() -> Result) -> i32 {
    work().map_or_else(Error::to_errno, |()| 0)
}
