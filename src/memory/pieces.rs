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

pub struct Pieces {
    list: Vec<Piece>,
    length: usize,
    /// The piece that the last copy ended in, and the offset at which it starts.
    cursor: (usize, usize),
}

// SAFETY: as for `Bytes`.
unsafe impl Send for Pieces {}

impl Pieces {
    /// # Safety
    /// Each piece keeps the promises of [`Bytes::new`].
    pub unsafe fn new(list: &[Piece]) -> Result<Self> {
        let list: Vec<_> = list.iter().copied().filter(|piece| piece.length > 0).collect();
        if list.iter().any(|piece| piece.start.is_null()) {
            return Err(Error::invalid("a piece of the iovec is null but not empty"));
        }
        let length = (list
            .iter()
            .try_fold(0isize, |sum, piece| sum.checked_add_unsigned(piece.length as usize)))
        .ok_or_else(|| Error::invalid("the iovec is longer than 2^63 - 1 bytes"))?;
        Ok(Self { list, length: length as usize, cursor: (0, 0) })
    }

    pub(super) fn length(&self) -> usize {
        self.length
    }

    pub(super) fn list(&self) -> &[Piece] {
        &self.list
    }

    pub(super) fn contiguous(&self) -> Option<Bytes> {
        // SAFETY: `new` was promised it.
        matches!(self.list[..], [_])
            .then(|| unsafe { Bytes::new(self.list[0].start.cast(), self.length) })
    }

    /// Calls `each` with an address, how many bytes came before it, and how many lie there.
    fn walk(&mut self, offset: usize, length: usize, mut each: impl FnMut(*mut u8, usize, usize)) {
        let (mut at, mut start) = if offset < self.cursor.1 { (0, 0) } else { self.cursor };
        let mut done = 0;
        while done < length {
            let (piece, skip) = (self.list[at], offset + done - start);
            if skip < piece.length as usize {
                let run = (piece.length as usize - skip).min(length - done);
                each(piece.start.cast::<u8>().wrapping_add(skip), done, run);
                done += run;
            } else {
                (at, start) = (at + 1, start + piece.length as usize);
            }
        }
        self.cursor = (at, start);
    }

    pub(super) fn read(&mut self, offset: usize, into: RawSpanMut) {
        let packed = into.as_mut_ptr();
        // SAFETY: `walk` stays within the pieces and within the length given.
        self.walk(offset, into.len(), |place, done, run| unsafe {
            copy(place, packed.add(done), run)
        });
    }

    pub(super) fn write(&mut self, offset: usize, from: RawSpan) {
        // SAFETY: as in `read`.
        self.walk(offset, from.len(), |place, done, run| unsafe {
            copy(from.as_ptr().add(done), place, run)
        });
    }
}
