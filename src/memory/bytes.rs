//! Contiguous data.

use crate::fabric::{Buffer, Copied};
use crate::sys::copy::{LONG, long};
use std::ops::Range;
use std::ptr::copy_nonoverlapping;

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

    /// A length alone, which must never be read or written.
    pub(super) fn unplaced(length: usize) -> Self {
        Self { start: std::ptr::null_mut(), length }
    }

    #[inline(always)]
    pub fn start(self) -> *const u8 {
        self.start
    }

    #[inline(always)]
    fn at(&self, offset: usize, length: usize) -> *mut u8 {
        assert!(offset <= self.length && length <= self.length - offset);
        self.start.wrapping_add(offset)
    }
}

/// Like `memcpy`, without the call where that would cost more than the copy.
///
/// # Safety
/// As for `copy_nonoverlapping`.
#[inline(always)]
pub(super) unsafe fn copy(from: *const u8, to: *mut u8, length: usize) {
    /// Both ends, which overlap unless the length is `2 * N`.
    #[inline(always)]
    unsafe fn ends<const N: usize>(from: *const u8, to: *mut u8, length: usize) {
        // SAFETY: the caller passes a length of at least `N`.
        unsafe {
            copy_nonoverlapping(from, to, N);
            copy_nonoverlapping(from.add(length - N), to.add(length - N), N);
        }
    }
    // SAFETY: each arm stays within `length`.
    unsafe {
        if (8..=16).contains(&length) {
            ends::<8>(from, to, length);
        } else if length > 64 {
            if length < LONG {
                copy_nonoverlapping(from, to, length)
            } else {
                long(from, to, length)
            }
        } else if length > 32 {
            ends::<32>(from, to, length);
        } else if length > 16 {
            ends::<16>(from, to, length);
        } else if length >= 4 {
            ends::<4>(from, to, length);
        } else if length >= 2 {
            ends::<2>(from, to, length);
        } else if length == 1 {
            copy_nonoverlapping(from, to, 1);
        }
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

    fn view(&self, range: Range<usize>) -> Option<&[u8]> {
        // SAFETY: `at` keeps the range within what `new` was promised.
        self.address().map(|_| unsafe {
            std::slice::from_raw_parts(self.at(range.start, range.len()), range.len())
        })
    }

    fn window(&mut self, range: Range<usize>) -> Option<&mut [u8]> {
        // SAFETY: as in `view`, and only receives ask.
        self.address().map(|_| unsafe {
            std::slice::from_raw_parts_mut(self.at(range.start, range.len()), range.len())
        })
    }

    #[inline(always)]
    fn read(&mut self, offset: usize, into: &mut [u8]) -> Copied {
        // SAFETY: `at` keeps the range within what `new` was promised.
        unsafe { copy(self.at(offset, into.len()), into.as_mut_ptr(), into.len()) };
        Ok(())
    }

    #[inline(always)]
    fn write(&mut self, offset: usize, from: &[u8]) -> Copied {
        // SAFETY: as in `read`, and only receives write.
        unsafe { copy(from.as_ptr(), self.at(offset, from.len()), from.len()) };
        Ok(())
    }
}
