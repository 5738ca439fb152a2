// SPDX-License-Identifier: GPL-2.0

//! Lines for `printk`, which cannot format Rust's values on these kernels.

use core::fmt::{self, Write};

/// The driver's longest line is about half of this. A longer one is cut.
const MAX_LINE: usize = 512;

struct Line {
    bytes: [u8; MAX_LINE],
    len: usize,
}

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for (place, byte) in self.bytes.iter_mut().skip(self.len).zip(text.bytes()) {
            *place = byte;
            self.len = self.len.wrapping_add(1);
        }
        Ok(())
    }
}

// Not inlined, so that only a thread that logs has the buffer on its stack.
#[inline(never)]
pub fn print(level: u8, text: fmt::Arguments<'_>) {
    let mut line = Line { bytes: [0; MAX_LINE], len: 0 };
    let _ = line.write_fmt(text);
    // SAFETY: The buffer has `len` bytes, and no more are read.
    unsafe { bindings::c_printk(level.into(), line.bytes.as_ptr(), line.len as i32) }
}
