// SPDX-License-Identifier: GPL-2.0

//! Pages of our own.

use core::ptr::NonNull;

use sys::prelude::*;

use super::{counters::Counter, Pages, Span, PAGE_SIZE};

/// # Invariants
///
/// The page is ours to free.
struct Page(NonNull<bindings::page>);

impl Page {
    fn zeroed() -> Result<Self> {
        // SAFETY: No preconditions.
        NonNull::new(unsafe { bindings::c_alloc_zeroed_page() }).map(Self).ok_or(ENOMEM)
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::c_free_page(self.0.as_ptr()) }
    }
}

/// A buffer in pages that were allocated one by one.
///
/// # Invariants
///
/// Each of `vectors` lies within one of `pages`, and their lengths add up to `skip + len`.
#[derive(Default)]
pub(crate) struct PageBuffer {
    pages: Vec<Page>,
    vectors: Vec<bindings::bio_vec>,
    skip: u32,
    len: u32,
}

// SAFETY: The pointers in `vectors` are to `pages`, which any thread may use or free.
unsafe impl Send for PageBuffer {}

impl PageBuffer {
    /// A zeroed buffer of `len` bytes. Its part in page `n` starts `start(n)` bytes into the page.
    pub(crate) fn new(len: u32, start: impl Fn(usize) -> u32) -> Result<Self> {
        let mut buffer = Self::default();
        while buffer.len < len {
            let page = Page::zeroed()?;
            let bv_page = page.0.as_ptr();
            let bv_offset = start(buffer.pages.len()) % PAGE_SIZE;
            let bv_len = PAGE_SIZE.wrapping_sub(bv_offset).min(len.wrapping_sub(buffer.len));
            buffer.pages.push(page)?;
            buffer.vectors.push(bindings::bio_vec { bv_page, bv_len, bv_offset })?;
            buffer.len = buffer.len.wrapping_add(bv_len);
        }
        Ok(buffer)
    }

    /// Leaves the first `bytes` out of the span, as LNet does for a slice of a descriptor.
    #[cfg(not(lnet))]
    pub(crate) fn skipping(self, bytes: u32) -> Result<Self> {
        let len = self.len.checked_sub(bytes).ok_or(EINVAL)?;
        Ok(Self { skip: self.skip.wrapping_add(bytes), len, ..self })
    }
}

// SAFETY: The buffer owns its pages, and hands out no reference into them.
unsafe impl Pages for PageBuffer {
    fn span(&self) -> Span<'_> {
        // SAFETY: By the invariants.
        unsafe { Span::new(&self.vectors, self.skip, self.len, None) }
    }
}

/// A sink that can be received into gapless stand-in pages, and copied into place afterwards.
pub(crate) struct Bounce<P> {
    inner: P,
    stand_in: Option<Box<PageBuffer>>,
}

impl<P: Pages> Bounce<P> {
    pub(crate) fn new(inner: P) -> Self {
        Self { inner, stand_in: None }
    }

    pub(crate) fn inner(&self) -> &P {
        &self.inner
    }

    /// Switches to stand-in pages.
    pub(crate) fn divert(&mut self) -> Result {
        let buffer = PageBuffer::new(self.inner.span().len(), |_| 0)?;
        self.stand_in = Some(Box::new(buffer)?);
        Counter::Bounces.add(1);
        Ok(())
    }

    /// Copies the first `received` bytes into place, if they went to stand-in pages.
    pub(crate) fn settle(&self, received: u32) -> Result {
        const STEP: usize = 512;
        let Some(stand_in) = &self.stand_in else { return Ok(()) };
        let (from, to) = (stand_in.span(), self.inner.span());
        let mut chunk = [0; STEP];
        for offset in (0..received as usize).step_by(STEP) {
            let len = (received as usize).saturating_sub(offset).min(STEP);
            let chunk = chunk.get_mut(..len).ok_or(EFAULT)?;
            from.read(offset, chunk)?;
            to.write(offset, chunk)?;
        }
        Ok(())
    }

    pub(crate) fn into_inner(self) -> P {
        self.inner
    }
}

// SAFETY: Both alternatives keep the promise, and only `&mut self` switches between them.
unsafe impl<P: Pages> Pages for Bounce<P> {
    fn span(&self) -> Span<'_> {
        self.stand_in.as_ref().map_or_else(|| self.inner.span(), |buffer| buffer.span())
    }
}

/// A buffer with something to say about it.
#[cfg(not(lnet))]
pub(crate) struct Labelled<T> {
    pub(crate) label: T,
    pub(crate) buffer: PageBuffer,
}

#[cfg(not(lnet))]
// SAFETY: The buffer keeps the promise, and replacing it takes `&mut self`.
unsafe impl<T> Pages for Labelled<T> {
    fn span(&self) -> Span<'_> {
        self.buffer.span()
    }
}
