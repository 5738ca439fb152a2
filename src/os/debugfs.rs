// SPDX-License-Identifier: GPL-2.0

//! Text files in debugfs. An open file pins the module.

use core::{ffi::CStr, fmt};

use bindings::ffi::{c_int, c_void, char_ptr};
use sys::{box_dyn, error::to_status, prelude::*};

/// The longest command that a file takes.
const MAX_COMMAND: usize = 256;

/// What stands behind a file.
pub(crate) trait File: Send + Sync {
    /// Writes its contents.
    fn show(&self, out: &mut dyn fmt::Write) -> fmt::Result;

    /// Carries out one write to it.
    fn store(&self, _command: &str) -> Result {
        Err(EPERM)
    }
}

/// A top-level folder. Dropping it waits for reads and writes in progress.
///
/// # Invariants
///
/// The private data of each file in `dentry` points to one of `files`.
pub(crate) struct Folder {
    dentry: *mut bindings::dentry,
    files: Vec<Box<Box<dyn File>>>,
}

// SAFETY: debugfs does its own locking, and `File` is `Send` and `Sync`.
unsafe impl Send for Folder {}
// SAFETY: A shared `Folder` offers nothing.
unsafe impl Sync for Folder {}

impl Folder {
    /// debugfs is optional, so a folder that cannot be made only stays invisible.
    pub(crate) fn new(name: &CStr) -> Self {
        // SAFETY: `name` is a C string. Every debugfs call accepts the error pointer of a failure.
        let dentry = unsafe { bindings::debugfs_create_dir(char_ptr(name), core::ptr::null_mut()) };
        Self { dentry, files: Vec::new() }
    }

    pub(crate) fn add(&mut self, name: &CStr, mode: u16, file: impl File + 'static) -> Result {
        self.files.push(Box::new(box_dyn!(file => dyn File)?)?)?;
        let data: *const Box<dyn File> = &**self.files.last().ok_or(ENOMEM)?;
        // SAFETY: `data` is boxed, and is freed only after `drop` has removed the file.
        unsafe {
            bindings::c_debugfs_create_file(
                char_ptr(name),
                mode,
                self.dentry,
                data.cast_mut().cast(),
            )
        };
        Ok(())
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // SAFETY: `dentry` is from `debugfs_create_dir`.
        unsafe { bindings::c_debugfs_remove_recursive(self.dentry) }
    }
}

struct Sequence(*mut bindings::seq_file);

impl fmt::Write for Sequence {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // SAFETY: A `Sequence` exists only within `show`. After an overflow, that runs again.
        unsafe { bindings::seq_write(self.0, text.as_ptr().cast(), text.len()) };
        Ok(())
    }
}

/// # Safety
///
/// `sequence` must be from `o2ib_debugfs_open`, with debugfs holding off the file's removal.
unsafe extern "C" fn show(sequence: *mut bindings::seq_file, _: *mut c_void) -> c_int {
    // SAFETY: By the invariant of `Folder`; debugfs holds off the removal during this call.
    let file = unsafe { &*(*sequence).private.cast::<Box<dyn File>>() };
    file.show(&mut Sequence(sequence)).map_or(EIO.to_errno(), |()| 0)
}

/// # Safety
///
/// debugfs must be calling this for a file of a `Folder`.
#[no_mangle]
unsafe extern "C" fn o2ib_debugfs_open(
    _: *mut bindings::inode,
    file: *mut bindings::file,
) -> c_int {
    // SAFETY: `file` is being opened.
    unsafe { bindings::single_open(file, Some(show), bindings::c_file_inode_private(file)) }
}

/// # Safety
///
/// As for `o2ib_debugfs_open`.
#[no_mangle]
unsafe extern "C" fn o2ib_debugfs_write(
    file: *mut bindings::file,
    text: *mut c_void,
    len: usize,
    _position: *mut i64,
) -> isize {
    // SAFETY: By the invariant of `Folder`; debugfs holds off the removal during this call.
    let file = unsafe { &*bindings::c_file_inode_private(file).cast::<Box<dyn File>>() };
    let stored = to_status(|| {
        let mut command = [0; MAX_COMMAND];
        let command = command.get_mut(..len).ok_or(E2BIG)?;
        // SAFETY: `command` is `len` long, and the call checks the user's address.
        if unsafe { bindings::c_copy_from_user(command.as_mut_ptr().cast(), text, len) } != 0 {
            return Err(EFAULT);
        }
        file.store(core::str::from_utf8(command).map_err(|_| EINVAL)?)
    });
    if stored < 0 {
        stored as isize
    } else {
        len as isize
    }
}
