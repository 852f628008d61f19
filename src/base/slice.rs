//! Memory that a collective keeps across progress calls, and cuts into parts.

use super::{Error, ErrorKind, RawSpan, RawSpanMut, Result};
use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::ops::Range;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

/// A run of host memory: the caller's, or some that the slice keeps alive. Clones and parts name the
/// same bytes, so these are reached only by copying, as a [`RawSpan`]'s are.
pub struct Slice {
    start: *mut u8,
    length: usize,
    owner: Option<Arc<Box<dyn Send + Sync>>>,
}

// SAFETY: the memory is the process's, and no reference to its bytes is ever made.
unsafe impl Send for Slice {}

impl Clone for Slice {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self { owner: self.owner.as_ref().map(Arc::clone), ..*self }
    }
}

struct Heap(NonNull<u8>, Layout);

// SAFETY: it only frees its allocation, which any thread may do.
unsafe impl Send for Heap {}
// SAFETY: it has no methods.
unsafe impl Sync for Heap {}

impl Drop for Heap {
    fn drop(&mut self) {
        // SAFETY: `Slice::zeroed` allocated it with this layout, and no slice of it is left.
        unsafe { dealloc(self.0.as_ptr(), self.1) };
    }
}

impl Slice {
    pub const EMPTY: Self = Self { start: null_mut(), length: 0, owner: None };

    /// # Safety
    /// Until the collective that gets this value completes, the memory stays valid and nothing else
    /// writes it. Where it takes results it is writable, and nothing else reads it. It overlaps that
    /// collective's other memory only as its constructor allows.
    #[inline(always)]
    pub unsafe fn new(start: *const u8, length: usize) -> Self {
        Self { start: start.cast_mut(), length, owner: None }
    }

    /// # Safety
    /// The memory is readable and writable for as long as `owner` lasts.
    pub(crate) unsafe fn owned(start: *mut u8, length: usize, owner: Box<dyn Send + Sync>) -> Self {
        Self { start, length, owner: Some(Arc::new(owner)) }
    }

    /// Allocates zeroed memory, aligned as `malloc`'s is.
    pub(crate) fn zeroed(length: usize) -> Result<Self> {
        let no_memory = || {
            let message = format!("there is no memory for {length} bytes of scratch space");
            Error::new(ErrorKind::Resource, message)
        };
        let layout = Layout::from_size_align(length.max(1), 16).map_err(|_| no_memory())?;
        // SAFETY: the layout is not empty.
        let start = NonNull::new(unsafe { alloc_zeroed(layout) }).ok_or_else(no_memory)?;
        // SAFETY: the allocation has this length, and lasts until the owner frees it.
        Ok(unsafe { Self::owned(start.as_ptr(), length, Box::new(Heap(start, layout))) })
    }

    #[inline(always)]
    pub fn start(&self) -> *const u8 {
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

    #[inline(always)]
    pub(crate) fn is_owned(&self) -> bool {
        self.owner.is_some()
    }

    /// Panics where the range is not within the slice.
    pub fn part(&self, range: Range<usize>) -> Self {
        let start = self.span().part(range.clone()).as_ptr().cast_mut();
        Self { start, length: range.len(), owner: self.owner.clone() }
    }

    #[inline(always)]
    pub(crate) fn span(&self) -> RawSpan<'_> {
        // SAFETY: the constructors demand that the memory is valid while the slice is used.
        unsafe { RawSpan::new(self.start, self.length) }
    }

    /// Gives the bytes of a range that is within the slice. A collective asks this only of memory that
    /// takes its results, or is its own.
    #[inline(always)]
    pub(crate) fn window(&self, range: Range<usize>) -> RawSpanMut<'_> {
        let part = self.span().part(range);
        // SAFETY: the range is within the slice, and such memory is writable.
        unsafe { RawSpanMut::new(part.as_ptr().cast_mut(), part.len()) }
    }

    /// Copies bytes to an offset, unless they are the bytes there.
    #[inline(always)]
    pub(crate) fn write(&self, offset: usize, from: RawSpan) {
        let into = self.window(offset..offset + from.len());
        if into.as_mut_ptr().cast_const() != from.as_ptr() {
            from.copy_to(into);
        }
    }
}

/// A part of a shared segment that has atomic words, and may have other bytes between them.
pub(crate) struct Words(Slice);

impl Words {
    pub fn new(memory: Slice) -> Self {
        assert!((memory.start.addr() | memory.length).is_multiple_of(8));
        Self(memory)
    }

    #[inline(always)]
    pub fn memory(&self) -> &Slice {
        &self.0
    }

    /// Returns the word that has the byte at an offset, which must be within the memory.
    #[inline(always)]
    pub fn at(&self, offset: usize) -> &AtomicU64 {
        assert!(offset < self.0.length);
        // SAFETY: the word is valid and aligned, and a segment's words are only used atomically.
        unsafe { AtomicU64::from_ptr(self.0.start.add(offset & !7).cast()) }
    }
}
