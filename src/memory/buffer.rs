//! The caller's data, as the protocols and the transports see it.

use crate::base::{RawSpan, RawSpanMut, Result};
use std::ops::Range;

/// A copy failed, because a packer or a device did, or because the buffer cannot go that way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refused;

pub type Copied = std::result::Result<(), Refused>;

/// The caller's data, seen as a run of bytes.
///
/// Data without an address is read or written once, front to back. It may be asynchronous: either a GPU
/// copies it in its own time, or it waits for a CUDA stream. Dropping it then waits for the GPU.
pub trait Buffer {
    fn length(&self) -> usize;
    /// Where the bytes lie, if they are contiguous and a peer may copy them itself.
    fn address(&self) -> Option<u64>;
    fn read(&mut self, offset: usize, into: RawSpanMut) -> Copied;
    fn write(&mut self, offset: usize, from: RawSpan) -> Copied;

    /// Gives a range for reading in place, if its bytes are contiguous.
    fn view(&self, _range: Range<usize>) -> Option<RawSpan<'_>> {
        None
    }

    /// Gives a range for writing in place, if its bytes are contiguous.
    fn window(&mut self, _range: Range<usize>) -> Option<RawSpanMut<'_>> {
        None
    }

    /// Writes a whole message, if it fits and the buffer is contiguous host memory. Such a buffer
    /// owns nothing, so the caller may then forget it. Otherwise this writes nothing.
    fn try_fill(&mut self, _message: RawSpan) -> bool {
        false
    }

    /// Notes that another process or an adapter has written a range, which valgrind cannot see.
    fn note_written(&mut self, _range: Range<usize>) {}

    /// Whether the methods below must be asked before the data is read, written or given back.
    fn is_late(&self) -> bool {
        false
    }

    /// Whether the CUDA stream that the data waits for has got there. Until then the data cannot be
    /// read, and what is written is kept aside.
    fn has_begun(&mut self) -> bool {
        true
    }

    /// Returns the end of what can be read now from an offset on. It prefetches, frees the staging
    /// memory before the offset, and looks no further once it has found `least` bytes.
    fn readable(&mut self, _offset: usize, _least: usize) -> usize {
        self.length()
    }

    /// Returns the offset at which a writer should pause. Writing past it works, but takes more
    /// staging memory.
    fn writable(&mut self) -> usize {
        self.length()
    }

    /// Ends the reading or writing. It gives `None` while a GPU's copy still uses the caller's memory.
    fn settle(&mut self) -> Option<Result<()>> {
        Some(Ok(()))
    }
}

/// Bytes that can only be read, such as a part of a region that a peer gets.
impl Buffer for RawSpan<'_> {
    fn length(&self) -> usize {
        self.len()
    }

    fn address(&self) -> Option<u64> {
        Some(self.as_ptr() as u64)
    }

    fn read(&mut self, offset: usize, into: RawSpanMut) -> Copied {
        self.part(offset..offset + into.len()).copy_to(into);
        Ok(())
    }

    fn write(&mut self, _offset: usize, _from: RawSpan) -> Copied {
        Err(Refused)
    }

    fn view(&self, range: Range<usize>) -> Option<RawSpan<'_>> {
        Some(self.part(range))
    }
}

/// Bytes that can only be written, such as a part of a region that a peer puts to.
impl Buffer for RawSpanMut<'_> {
    fn length(&self) -> usize {
        self.len()
    }

    fn address(&self) -> Option<u64> {
        Some(self.as_mut_ptr() as u64)
    }

    fn read(&mut self, _offset: usize, _into: RawSpanMut) -> Copied {
        Err(Refused)
    }

    fn write(&mut self, offset: usize, from: RawSpan) -> Copied {
        from.copy_to(self.part(offset..offset + from.len()));
        Ok(())
    }

    fn window(&mut self, range: Range<usize>) -> Option<RawSpanMut<'_>> {
        Some(self.part(range))
    }
}
