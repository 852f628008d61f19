//! Data that the caller's own code lays out.

use crate::base::{RawSpan, RawSpanMut};

/// The most bytes that a [`Packer`] gets in one call.
const LONGEST_PIECE: usize = 64 << 10;

/// Data that the caller's own code lays out. It is packed or unpacked once, front to back, while
/// the worker is locked. An implementation returns false on failure.
pub trait Packer: Send {
    /// Fills all of `into` with the bytes from `offset` on.
    fn pack(&mut self, offset: usize, into: &mut [u8]) -> bool;
    fn unpack(&mut self, offset: usize, from: &[u8]) -> bool;
}

/// Like [`Packer`], straight into and out of a ring or a region, which saves a copy.
pub trait RawPacker: Send {
    fn pack(&mut self, offset: usize, into: RawSpanMut) -> bool;
    fn unpack(&mut self, offset: usize, from: RawSpan) -> bool;
}

/// Gives a packer slices of a private bounce buffer, since others may be writing a span.
pub(super) struct Bounced {
    pub packer: Box<dyn Packer>,
    pub buffer: Vec<u8>,
}

impl RawPacker for Bounced {
    fn pack(&mut self, offset: usize, mut into: RawSpanMut) -> bool {
        (0..into.len()).step_by(LONGEST_PIECE).all(|at| {
            self.buffer.resize(LONGEST_PIECE.min(into.len() - at), 0);
            let is_packed = self.packer.pack(offset + at, &mut self.buffer);
            if is_packed {
                RawSpan::from(&self.buffer).copy_to(into.part(at..at + self.buffer.len()));
            }
            is_packed
        })
    }

    fn unpack(&mut self, offset: usize, from: RawSpan) -> bool {
        (0..from.len()).step_by(LONGEST_PIECE).all(|at| {
            self.buffer.clear();
            from.part(at..from.len().min(at + LONGEST_PIECE)).append_to(&mut self.buffer);
            self.packer.unpack(offset + at, &self.buffer)
        })
    }
}
