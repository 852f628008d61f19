//! The caller's data in each of its layouts, and regions. Imports `base`, `fabric` and `sys`.

mod area;
mod atomics;
mod bytes;
mod pieces;
pub mod segment;
mod strided;

pub use area::Area;
pub use bytes::Bytes;
pub use pieces::{Piece, Pieces};
pub use strided::Strided;

use crate::fabric::{Buffer, Copied, Refused};
use std::ops::Range;

/// Data that the caller's own code lays out. It is packed or unpacked once, front to back, while
/// the worker is locked. An implementation returns false on failure.
pub trait Packer: Send {
    /// Fills all of `into` with the bytes from `offset` on.
    fn pack(&mut self, offset: usize, into: &mut [u8]) -> bool;
    fn unpack(&mut self, offset: usize, from: &[u8]) -> bool;
}

enum Layout {
    Pieces(Pieces),
    Strided(Strided),
    Packed(Box<dyn Packer>),
}

/// The memory that one operation sends from or receives into.
pub struct Data {
    /// With a layout, only the length counts.
    bytes: Bytes,
    layout: Option<Box<Layout>>,
}

impl Data {
    pub fn packed(length: usize, packer: Box<dyn Packer>) -> Self {
        Self::laid_out(length, Layout::Packed(packer))
    }

    fn laid_out(length: usize, layout: Layout) -> Self {
        Self { bytes: Bytes::unplaced(length), layout: Some(Box::new(layout)) }
    }
}

impl From<Bytes> for Data {
    #[inline(always)]
    fn from(bytes: Bytes) -> Self {
        Self { bytes, layout: None }
    }
}

impl From<Pieces> for Data {
    fn from(pieces: Pieces) -> Self {
        pieces
            .contiguous()
            .map_or_else(|| Self::laid_out(pieces.length(), Layout::Pieces(pieces)), Self::from)
    }
}

impl From<Strided> for Data {
    fn from(strided: Strided) -> Self {
        strided
            .contiguous()
            .map_or_else(|| Self::laid_out(strided.length(), Layout::Strided(strided)), Self::from)
    }
}

impl Layout {
    #[inline(never)]
    fn read(&mut self, offset: usize, into: &mut [u8]) -> Copied {
        match self {
            _ if into.is_empty() => {}
            Self::Pieces(pieces) => pieces.read(offset, into),
            Self::Strided(strided) => strided.read(offset, into),
            Self::Packed(packer) => return packer.pack(offset, into).then_some(()).ok_or(Refused),
        }
        Ok(())
    }

    #[inline(never)]
    fn write(&mut self, offset: usize, from: &[u8]) -> Copied {
        match self {
            _ if from.is_empty() => {}
            Self::Pieces(pieces) => pieces.write(offset, from),
            Self::Strided(strided) => strided.write(offset, from),
            Self::Packed(packer) => {
                return packer.unpack(offset, from).then_some(()).ok_or(Refused);
            }
        }
        Ok(())
    }
}

impl Buffer for Data {
    #[inline(always)]
    fn length(&self) -> usize {
        self.bytes.length()
    }

    fn address(&self) -> Option<u64> {
        self.bytes.address()
    }

    fn view(&self, range: Range<usize>) -> Option<&[u8]> {
        self.bytes.view(range)
    }

    fn window(&mut self, range: Range<usize>) -> Option<&mut [u8]> {
        self.bytes.window(range)
    }

    #[inline(always)]
    fn read(&mut self, offset: usize, into: &mut [u8]) -> Copied {
        match &mut self.layout {
            None => self.bytes.read(offset, into),
            Some(layout) => layout.read(offset, into),
        }
    }

    #[inline(always)]
    fn write(&mut self, offset: usize, from: &[u8]) -> Copied {
        match &mut self.layout {
            None => self.bytes.write(offset, from),
            Some(layout) => layout.write(offset, from),
        }
    }

    #[inline(always)]
    fn fill_plainly(&mut self, message: &[u8]) -> bool {
        self.layout.is_none()
            && message.len() <= self.length()
            && self.bytes.write(0, message).is_ok()
    }
}
