//! Bytes that another thread or process may be writing, such as a region or a record in a ring.
//!
//! A slice promises the compiler that nobody else changes its bytes, so a value that was checked may
//! be loaded again and differ. A raw span promises only that the memory is there. Its bytes can be
//! copied and nothing else, and whatever is to be parsed is copied to private memory first. A copy
//! that races with a writer gives old or new bytes.

use super::copy::{around_cache, copy};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};
use zerocopy::FromBytes;

/// Bytes that can be copied out.
#[derive(Clone, Copy)]
pub struct RawSpan<'a> {
    start: *const u8,
    length: usize,
    memory: PhantomData<&'a [u8]>,
}

/// Bytes that can be copied in.
pub struct RawSpanMut<'a> {
    start: *mut u8,
    length: usize,
    memory: PhantomData<&'a mut [u8]>,
}

impl<'a> RawSpan<'a> {
    /// # Safety
    /// The memory is readable for `'a`.
    #[inline(always)]
    pub unsafe fn new(start: *const u8, length: usize) -> Self {
        Self { start, length, memory: PhantomData }
    }

    #[inline(always)]
    pub fn as_ptr(self) -> *const u8 {
        self.start
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.length
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.length == 0
    }

    /// Panics where the range is not within the span.
    #[inline(always)]
    pub fn part(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.length);
        Self { start: self.start.wrapping_add(range.start), length: range.len(), ..self }
    }

    /// The first `most` bytes, or all if there are fewer, and the rest.
    #[inline(always)]
    pub fn split(self, most: usize) -> (Self, Self) {
        let middle = most.min(self.length);
        (self.part(0..middle), self.part(middle..self.length))
    }

    /// Panics unless the destination is equally long.
    #[inline(always)]
    pub fn copy_to<'b>(self, into: impl Into<RawSpanMut<'b>>) {
        let into = into.into();
        assert!(self.length == into.length);
        // SAFETY: both spans are valid for this length, and the second is writable.
        unsafe { copy(self.start, into.start, self.length) };
        // The compiler may not serve a later read of the copy from the original, or the reverse.
        compiler_fence(SeqCst);
    }

    /// Like [`Self::copy_to`], but straight to main memory where the processor can do that.
    pub fn copy_around_cache(self, into: &mut [u8]) {
        assert!(self.length == into.len());
        // SAFETY: the span is readable for this length, and cannot overlap a mutable slice.
        unsafe { around_cache(self.start, into) };
    }

    /// A private copy of the value at the front, and the bytes behind it.
    #[inline(always)]
    pub fn load_prefix<T: FromBytes>(self) -> Option<(T, Self)> {
        if self.length < size_of::<T>() {
            return None;
        }
        let (front, rest) = self.split(size_of::<T>());
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: the span covers `value`, the copy fills all of it, and any bytes are a `T`.
        unsafe {
            front.copy_to(RawSpanMut::new(value.as_mut_ptr().cast(), size_of::<T>()));
            Some((value.assume_init(), rest))
        }
    }

    /// A private copy of the value, if the span has just its length.
    #[inline(always)]
    pub fn load<T: FromBytes>(self) -> Option<T> {
        self.load_prefix().filter(|(_, rest)| rest.is_empty()).map(|(value, _)| value)
    }

    #[inline]
    pub fn append_to(self, bytes: &mut Vec<u8>) {
        bytes.reserve(self.length);
        // SAFETY: the vector has that much spare room, and the copy fills it.
        unsafe {
            self.copy_to(RawSpanMut::new(bytes.as_mut_ptr().add(bytes.len()), self.length));
            bytes.set_len(bytes.len() + self.length);
        }
    }

    pub fn to_vec(self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.length);
        self.append_to(&mut bytes);
        bytes
    }
}

impl<'a> RawSpanMut<'a> {
    /// # Safety
    /// The memory is writable for `'a`.
    #[inline(always)]
    pub unsafe fn new(start: *mut u8, length: usize) -> Self {
        Self { start, length, memory: PhantomData }
    }

    #[inline(always)]
    pub fn as_mut_ptr(&self) -> *mut u8 {
        self.start
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.length
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Panics where the range is not within the span.
    #[inline(always)]
    pub fn part(&mut self, range: Range<usize>) -> RawSpanMut<'_> {
        assert!(range.start <= range.end && range.end <= self.length);
        Self { start: self.start.wrapping_add(range.start), length: range.len(), ..*self }
    }
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for RawSpan<'a> {
    #[inline(always)]
    fn from(bytes: &'a T) -> Self {
        let bytes = bytes.as_ref();
        Self { start: bytes.as_ptr(), length: bytes.len(), memory: PhantomData }
    }
}

impl<'a, T: AsMut<[u8]> + ?Sized> From<&'a mut T> for RawSpanMut<'a> {
    #[inline(always)]
    fn from(bytes: &'a mut T) -> Self {
        let bytes = bytes.as_mut();
        Self { start: bytes.as_mut_ptr(), length: bytes.len(), memory: PhantomData }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_of_any_short_length_moves_just_its_bytes() {
        let from: Vec<u8> = (1..=80).collect();
        for length in 0..=70 {
            let mut into = [0; 80];
            RawSpan::from(&from).part(3..3 + length).copy_to(&mut into[1..1 + length]);
            let expected = [&[0], &from[3..3 + length], &vec![0; 79 - length]].concat();
            assert_eq!(into[..], expected);
        }
    }

    #[test]
    fn a_value_is_loaded_only_from_enough_bytes() {
        let span = RawSpan::from(&[1, 2, 3, 4, 5]);
        let (front, rest) = span.load_prefix::<[u8; 2]>().unwrap();
        assert_eq!((front, rest.to_vec()), ([1, 2], vec![3, 4, 5]));
        assert_eq!(span.load(), Some([1u8, 2, 3, 4, 5]));
        assert!(span.load::<u32>().is_none() && span.load_prefix::<u64>().is_none());
    }
}
