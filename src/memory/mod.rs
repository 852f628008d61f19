//! The caller's data in each of its layouts, and regions.

mod area;
mod atomics;
mod buffer;
mod bytes;
pub mod cuda;
mod packer;
mod pieces;
mod region;
pub mod segment;
mod strided;

pub use area::Area;
pub use buffer::{Buffer, Copied, Refused};
pub use bytes::Bytes;
pub use packer::{Packer, RawPacker};
pub use pieces::{Piece, Pieces};
pub use region::{Generation, Region, RegionAddress};
pub use strided::Strided;

use crate::base::{Error, RawSpan, RawSpanMut, Result};
use cuda::{DeviceData, Gated};
use std::ops::Range;

/// Contiguous memory that a card might reach.
#[derive(Clone, Copy)]
pub struct Run {
    pub start: u64,
    pub length: u64,
    /// The driver's id of the allocation, where it is a device's.
    pub allocation: Option<u64>,
}

impl Run {
    pub fn range(self) -> Range<u64> {
        self.start..self.start + self.length
    }
}

enum Layout {
    Pieces(Pieces),
    Strided(Strided),
    Packed(Box<dyn RawPacker>),
    Device(Box<DeviceData>),
    Gated(Gated),
    /// What became of gated data.
    Failed(Error),
}

/// The memory that one operation sends from or receives into.
pub struct Data {
    /// With a layout, only the length counts.
    bytes: Bytes,
    layout: Option<Box<Layout>>,
}

impl Data {
    pub fn packed(length: usize, packer: Box<dyn Packer>) -> Self {
        Self::packed_raw(length, Box::new(packer::Bounced { packer, buffer: Vec::new() }))
    }

    pub fn packed_raw(length: usize, packer: Box<dyn RawPacker>) -> Self {
        Self::laid_out(length, Layout::Packed(packer))
    }

    fn laid_out(length: usize, layout: Layout) -> Self {
        Self { bytes: Bytes::unplaced(length), layout: Some(Box::new(layout)) }
    }

    pub(crate) fn run(&self) -> Option<Run> {
        let on_host = |start| Run { start, length: self.length() as u64, allocation: None };
        self.on_device().map_or_else(|| self.address().map(on_host), DeviceData::run)
    }

    #[inline(always)]
    pub(crate) fn on_device(&self) -> Option<&DeviceData> {
        if let Layout::Device(device) = self.layout.as_deref()? { Some(device) } else { None }
    }

    #[inline(always)]
    pub(crate) fn on_device_mut(&mut self) -> Option<&mut DeviceData> {
        if let Layout::Device(device) = self.layout.as_deref_mut()? { Some(device) } else { None }
    }
}

impl From<DeviceData> for Data {
    fn from(device: DeviceData) -> Self {
        Self::laid_out(device.length(), Layout::Device(device.into()))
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
    fn read(&mut self, offset: usize, into: RawSpanMut) -> Copied {
        match self {
            _ if into.is_empty() => {}
            Self::Pieces(pieces) => pieces.read(offset, into),
            Self::Strided(strided) => strided.read(offset, into),
            Self::Packed(packer) => return packer.pack(offset, into).then_some(()).ok_or(Refused),
            Self::Device(device) => return device.read(offset, into),
            Self::Gated(_) | Self::Failed(_) => return Err(Refused),
        }
        Ok(())
    }

    #[inline(never)]
    fn write(&mut self, offset: usize, from: RawSpan) -> Copied {
        match self {
            _ if from.is_empty() => {}
            Self::Pieces(pieces) => pieces.write(offset, from),
            Self::Strided(strided) => strided.write(offset, from),
            Self::Packed(packer) => {
                return packer.unpack(offset, from).then_some(()).ok_or(Refused);
            }
            Self::Device(device) => return device.write(from),
            Self::Gated(gated) => gated.hold(from),
            Self::Failed(_) => return Err(Refused),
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

    fn view(&self, range: Range<usize>) -> Option<RawSpan<'_>> {
        match self.on_device() {
            None => self.bytes.view(range),
            Some(device) => device.view(range).map(RawSpan::from),
        }
    }

    fn window(&mut self, range: Range<usize>) -> Option<RawSpanMut<'_>> {
        self.bytes.window(range)
    }

    #[inline(always)]
    fn read(&mut self, offset: usize, into: RawSpanMut) -> Copied {
        match &mut self.layout {
            None => self.bytes.read(offset, into),
            Some(layout) => layout.read(offset, into),
        }
    }

    #[inline(always)]
    fn write(&mut self, offset: usize, from: RawSpan) -> Copied {
        match &mut self.layout {
            None => self.bytes.write(offset, from),
            Some(layout) => layout.write(offset, from),
        }
    }

    #[inline(always)]
    fn fill_plainly(&mut self, message: RawSpan) -> bool {
        self.layout.is_none()
            && message.len() <= self.length()
            && self.bytes.write(0, message).is_ok()
    }

    fn note_written(&mut self, range: Range<usize>) {
        if let Some(span) = self.bytes.view(range) {
            crate::sys::memcheck::mark_defined(span.as_ptr(), span.len());
        }
    }

    #[inline(always)]
    fn is_late(&self) -> bool {
        use Layout::*;
        matches!(self.layout.as_deref(), Some(Device(_) | Gated(_) | Failed(_)))
    }

    fn has_begun(&mut self) -> bool {
        let Some(Layout::Gated(gated)) = self.layout.as_deref_mut() else { return true };
        let Some(opened) = gated.open() else { return false };
        *self = opened.unwrap_or_else(|error| Self::laid_out(self.length(), Layout::Failed(error)));
        true
    }

    #[inline(always)]
    fn readable(&mut self, offset: usize, least: usize) -> usize {
        let length = self.length();
        if self.is_late() && !self.has_begun() {
            return offset;
        }
        self.on_device_mut().map_or(length, |device| device.readable(offset, least))
    }

    fn writable(&mut self) -> usize {
        let length = if self.has_begun() { self.length() } else { 0 };
        self.on_device_mut().map_or(length, DeviceData::writable)
    }

    fn settle(&mut self) -> Option<Result<()>> {
        match self.layout.as_deref_mut() {
            Some(Layout::Gated(gated)) if gated.holds_any() => {
                self.has_begun().then(|| self.settle())?
            }
            Some(Layout::Device(device)) => device.settle(),
            Some(Layout::Failed(error)) => Some(Err(error.clone())),
            _ => Some(Ok(())),
        }
    }
}
