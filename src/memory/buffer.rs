//! The caller's data, as the protocols and the transports see it.

use crate::base::{RawSpan, RawSpanMut, Result};
use std::ops::Range;

/// A copy did not happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refused;

pub type Copied = std::result::Result<(), Refused>;

/// The caller's data, seen as a run of bytes.
///
/// Data without an address is read or written once, front to back. It may be late: a device copies
/// it in its own time, or it may not be touched yet. Dropping it then waits for the device.
pub trait Buffer {
    fn length(&self) -> usize;
    /// Where the bytes lie, if they are contiguous and a peer may copy them itself.
    fn address(&self) -> Option<u64>;
    fn read(&mut self, offset: usize, into: RawSpanMut) -> Copied;
    fn write(&mut self, offset: usize, from: RawSpan) -> Copied;

    /// The bytes in a range, in place, if they are contiguous.
    fn view(&self, _range: Range<usize>) -> Option<RawSpan<'_>> {
        None
    }

    /// Like `view`, of a receive's buffer.
    fn window(&mut self, _range: Range<usize>) -> Option<RawSpanMut<'_>> {
        None
    }

    /// A shortcut for writing a whole message that fits, after which the buffer is forgotten, not
    /// dropped. It may decline, and then writes nothing.
    fn fill_plainly(&mut self, _message: RawSpan) -> bool {
        false
    }

    /// Notes that another process or a card has written a range, for tools that track such things.
    fn note_written(&mut self, _range: Range<usize>) {}

    fn is_late(&self) -> bool {
        false
    }

    /// Whether it may be touched. Before that it cannot be read, and keeps what is written.
    fn has_begun(&mut self) -> bool {
        true
    }

    /// The end of what can be read now from an offset on. It fetches ahead, lets go of what lies
    /// before the offset, and looks no further once it has found `least` bytes.
    fn readable(&mut self, _offset: usize, _least: usize) -> usize {
        self.length()
    }

    /// The end of what should be written by now. It takes more, and holds more memory for that.
    fn writable(&mut self) -> usize {
        self.length()
    }

    /// Nothing more is read or written. `None` while a copy still uses the caller's memory.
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
