//! Contiguous data.

use crate::base::{RawSpan, RawSpanMut};
use crate::memory::{Buffer, Copied};
use std::ops::Range;

/// A run of the caller's memory.
#[derive(Clone, Copy)]
pub struct Bytes {
    start: *mut u8,
    length: usize,
}

// SAFETY: `new` makes the memory the operation's alone, whichever thread advances it.
unsafe impl Send for Bytes {}

impl Bytes {
    /// # Safety
    /// Until the operation that gets this value completes, the memory stays valid and nothing else
    /// writes it; for a receive it is writable and nothing else reads it. `length` is at most
    /// `isize::MAX`, and `start` may be null only where that is zero.
    #[inline(always)]
    pub unsafe fn new(start: *const u8, length: usize) -> Self {
        Self { start: start.cast_mut(), length }
    }

    /// Holds a length and no memory, so it must never be read or written.
    pub(super) fn unplaced(length: usize) -> Self {
        Self { start: std::ptr::null_mut(), length }
    }

    #[inline(always)]
    pub fn start(self) -> *const u8 {
        self.start
    }

    /// All the bytes, for a send that copies them at once.
    #[inline(always)]
    pub fn as_span(&self) -> RawSpan<'_> {
        self.span(0, self.length)
    }

    #[inline(always)]
    fn at(&self, offset: usize, length: usize) -> *mut u8 {
        assert!(offset <= self.length && length <= self.length - offset);
        self.start.wrapping_add(offset)
    }

    #[inline(always)]
    fn span(&self, offset: usize, length: usize) -> RawSpan<'_> {
        // SAFETY: `at` keeps the range within the memory that was given to `new`.
        unsafe { RawSpan::new(self.at(offset, length), length) }
    }

    #[inline(always)]
    fn span_mut(&mut self, offset: usize, length: usize) -> RawSpanMut<'_> {
        // SAFETY: `at` keeps the range within the memory that was given to `new`, and the engine
        // writes only the buffer of a receive or a get.
        unsafe { RawSpanMut::new(self.at(offset, length), length) }
    }
}

impl Buffer for Bytes {
    #[inline(always)]
    fn length(&self) -> usize {
        self.length
    }

    fn address(&self) -> Option<u64> {
        (!self.start.is_null()).then_some(self.start as u64)
    }

    fn view(&self, range: Range<usize>) -> Option<RawSpan<'_>> {
        self.address().map(|_| self.span(range.start, range.len()))
    }

    fn window(&mut self, range: Range<usize>) -> Option<RawSpanMut<'_>> {
        self.address().map(|_| self.span_mut(range.start, range.len()))
    }

    #[inline(always)]
    fn read(&mut self, offset: usize, into: RawSpanMut) -> Copied {
        self.span(offset, into.len()).copy_to(into);
        Ok(())
    }

    #[inline(always)]
    fn write(&mut self, offset: usize, from: RawSpan) -> Copied {
        from.copy_to(self.span_mut(offset, from.len()));
        Ok(())
    }
}
