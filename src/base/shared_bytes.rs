//! Memory with several owners on one thread, which stands for a mapped region in the simulation.

use super::span::{RawSpan, RawSpanMut};
use std::cell::UnsafeCell;
use std::rc::Rc;

/// A clone refers to the same bytes.
#[derive(Clone, Default)]
pub struct SharedBytes(Rc<UnsafeCell<Vec<u8>>>);

impl SharedBytes {
    pub fn zeroed(length: usize) -> Self {
        Self(Rc::new(vec![0; length].into()))
    }

    pub fn all(&self) -> RawSpan<'_> {
        // SAFETY: the vector is never resized, and no reference to it outlives a method.
        let bytes = unsafe { &mut *self.0.get() };
        // SAFETY: this owner keeps the bytes, and a raw span allows the others to write them.
        unsafe { RawSpan::new(bytes.as_mut_ptr(), bytes.len()) }
    }

    pub fn view(&self, offset: usize, length: usize) -> Option<RawSpan<'_>> {
        let end = offset.checked_add(length).filter(|&end| end <= self.all().len())?;
        Some(self.all().part(offset..end))
    }

    pub fn window(&self, offset: usize, length: usize) -> Option<RawSpanMut<'_>> {
        let start = self.view(offset, length)?.as_ptr().cast_mut();
        // SAFETY: the range is within the vector, whose pointer `all` took for writing.
        Some(unsafe { RawSpanMut::new(start, length) })
    }
}
