//! One operation's data, in whichever layout the caller gave it.

use super::cuda::{DeviceData, StreamOrdered};
use super::packer::Bounced;
use super::{Buffer, Bytes, Copied, Packer, Pieces, RawPacker, Refused, Run, Strided, bounce};
use crate::base::{Error, RawSpan, RawSpanMut, Result, Slice};
use std::ops::Range;

/// Data that is not one run of host memory.
pub(super) enum Layout {
    /// Contiguous memory of a collective's own, which this keeps alive.
    Owned(Slice),
    Pieces(Pieces),
    Strided(Strided),
    Packed(Box<dyn RawPacker>),
    Device(Box<DeviceData>),
    StreamOrdered(StreamOrdered<Data>),
    /// Stream-ordered data whose stream has failed.
    Failed(Error),
}

/// The memory that one operation sends from or receives into.
pub struct Data {
    /// Where there is a layout other than `Owned`, this holds only the length.
    pub(super) bytes: Bytes,
    pub(super) layout: Option<Box<Layout>>,
}

impl Data {
    /// Returns how many bytes the data has once it is packed.
    pub fn packed_length(&self) -> usize {
        self.length()
    }

    /// Data of this length that a packer reads or writes, through a bounce buffer.
    pub fn packed(length: usize, packer: Box<dyn Packer>) -> Self {
        Self::packed_raw(length, Box::new(Bounced { packer, buffer: Vec::new() }))
    }

    /// Like [`Self::packed`], without the bounce buffer.
    pub fn packed_raw(length: usize, packer: Box<dyn RawPacker>) -> Self {
        Self::laid_out(length, Layout::Packed(packer))
    }

    pub(super) fn laid_out(length: usize, layout: Layout) -> Self {
        Self { bytes: Bytes::unplaced(length), layout: Some(Box::new(layout)) }
    }

    /// The data's memory, if it is contiguous and may be registered.
    pub(crate) fn run(&self) -> Option<Run> {
        match self.on_device() {
            Some(device) => device.run(),
            None => {
                Some(Run { start: self.address()?, length: self.length() as u64, allocation: None })
            }
        }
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

impl From<Slice> for Data {
    fn from(slice: Slice) -> Self {
        // SAFETY: the memory is the collective's until its messages have ended, or is kept alive here.
        let bytes = unsafe { Bytes::new(slice.start(), slice.len()) };
        Self { bytes, layout: slice.is_owned().then(|| Box::new(Layout::Owned(slice))) }
    }
}

impl From<Pieces> for Data {
    fn from(pieces: Pieces) -> Self {
        match pieces.contiguous() {
            Some(bytes) => bytes.into(),
            None => Self::laid_out(pieces.length(), Layout::Pieces(pieces)),
        }
    }
}

impl From<Strided> for Data {
    fn from(strided: Strided) -> Self {
        match strided.contiguous() {
            Some(bytes) => bytes.into(),
            None => Self::laid_out(strided.length(), Layout::Strided(strided)),
        }
    }
}

impl Layout {
    #[inline(never)]
    fn read(&mut self, offset: usize, into: RawSpanMut) -> Copied {
        match self {
            _ if into.is_empty() => {}
            Self::Owned(slice) => slice.span().part(offset..offset + into.len()).copy_to(into),
            Self::Pieces(pieces) => pieces.read(offset, into),
            Self::Strided(strided) => bounce::pack(into, |at, into| {
                strided.read(offset + at, into);
                Ok(())
            })?,
            Self::Packed(packer) => bounce::pack(into, |at, into| {
                packer.pack(offset + at, into).then_some(()).ok_or(Refused)
            })?,
            Self::Device(device) => return device.read(offset, into),
            Self::StreamOrdered(_) | Self::Failed(_) => return Err(Refused),
        }
        Ok(())
    }

    #[inline(never)]
    fn write(&mut self, offset: usize, from: RawSpan) -> Copied {
        match self {
            _ if from.is_empty() => {}
            Self::Owned(slice) => slice.write(offset, from),
            Self::Pieces(pieces) => pieces.write(offset, from),
            Self::Strided(strided) => bounce::unpack(from, true, |at, from| {
                strided.write(offset + at, from);
                Ok(())
            })?,
            // A caller's function may count on getting a short message whole.
            Self::Packed(packer) => bounce::unpack(from, offset > 0, |at, from| {
                packer.unpack(offset + at, from).then_some(()).ok_or(Refused)
            })?,
            Self::Device(device) => return device.write(from),
            Self::StreamOrdered(ordered) => ordered.hold(from),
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
    fn try_fill(&mut self, message: RawSpan) -> bool {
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
        matches!(self.layout.as_deref(), Some(Device(_) | StreamOrdered(_) | Failed(_)))
    }

    fn has_begun(&mut self) -> bool {
        let Some(Layout::StreamOrdered(ordered)) = self.layout.as_deref_mut() else { return true };
        let Some(ready) = ordered.take_if_ready() else { return false };
        *self = ready.unwrap_or_else(|error| Self::laid_out(self.length(), Layout::Failed(error)));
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
            Some(Layout::StreamOrdered(ordered)) if ordered.holds_any() => {
                if !self.has_begun() {
                    return None;
                }
                self.settle()
            }
            Some(Layout::Device(device)) => device.settle(),
            Some(Layout::Failed(error)) => Some(Err(error.clone())),
            _ => Some(Ok(())),
        }
    }
}
