//! Data in a list of runs.

use super::bytes::Bytes;
use crate::base::copy::copy;
use crate::base::{Error, RawSpan, RawSpanMut, Result};
use std::ffi::c_void;

/// One run of an iovec.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Piece {
    pub start: *mut c_void,
    pub length: u64,
}

/// Data in an iovec.
pub struct Pieces {
    list: Vec<Piece>,
    length: usize,
    cursor: Cursor,
}

/// The piece that the last copy ended in, from which the next one searches.
#[derive(Clone, Copy, Default)]
struct Cursor {
    index: usize,
    /// The offset of the piece's first byte in the data.
    offset: usize,
}

// SAFETY: `new` makes the memory the operation's alone, whichever thread advances it.
unsafe impl Send for Pieces {}

impl Pieces {
    /// # Safety
    /// Each piece keeps the promises of [`Bytes::new`].
    pub unsafe fn new(list: &[Piece]) -> Result<Self> {
        let list: Vec<_> = list.iter().copied().filter(|piece| piece.length > 0).collect();
        if list.iter().any(|piece| piece.start.is_null()) {
            return Err(Error::invalid("a piece of the iovec is null but not empty"));
        }
        let length: u128 = list.iter().map(|piece| u128::from(piece.length)).sum();
        if length > isize::MAX as u128 {
            return Err(Error::invalid("the iovec is longer than 2^63 - 1 bytes"));
        }
        Ok(Self { list, length: length as usize, cursor: Cursor::default() })
    }

    pub(super) fn length(&self) -> usize {
        self.length
    }

    pub(super) fn list(&self) -> &[Piece] {
        &self.list
    }

    pub(super) fn contiguous(&self) -> Option<Bytes> {
        let [only] = self.list[..] else { return None };
        // SAFETY: the caller of `new` made the promises of `Bytes::new` for each piece.
        Some(unsafe { Bytes::new(only.start.cast(), self.length) })
    }

    /// Calls `each` with an address, how many bytes came before it, and how many lie there.
    fn walk(&mut self, offset: usize, length: usize, mut each: impl FnMut(*mut u8, usize, usize)) {
        let mut cursor = if offset < self.cursor.offset { Cursor::default() } else { self.cursor };
        let mut done = 0;
        while done < length {
            let piece = self.list[cursor.index];
            let skip = offset + done - cursor.offset;
            if skip < piece.length as usize {
                let run = (piece.length as usize - skip).min(length - done);
                each(piece.start.cast::<u8>().wrapping_add(skip), done, run);
                done += run;
            } else {
                cursor.index += 1;
                cursor.offset += piece.length as usize;
            }
        }
        self.cursor = cursor;
    }

    pub(super) fn read(&mut self, offset: usize, into: RawSpanMut) {
        let packed = into.as_mut_ptr();
        // SAFETY: `walk` stays within the pieces and within the length given.
        self.walk(offset, into.len(), |place, done, run| unsafe {
            copy(place, packed.add(done), run)
        });
    }

    pub(super) fn write(&mut self, offset: usize, from: RawSpan) {
        // SAFETY: `walk` stays within the pieces, which a receive may write, and within the span.
        self.walk(offset, from.len(), |place, done, run| unsafe {
            copy(from.as_ptr().add(done), place, run)
        });
    }
}
