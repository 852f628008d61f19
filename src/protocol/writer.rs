//! Incoming data, on its way into a receive's buffer.

use super::completion::{Ended, Request};
use crate::base::{Envelope, ErrorKind, RawSpan, RawSpanMut};
use crate::memory::Buffer;

/// Copies a whole message into a buffer, and returns the receive's error if it has one.
#[inline(always)]
pub fn fill(buffer: &mut impl Buffer, data: RawSpan) -> Option<ErrorKind> {
    let fits = data.len().min(buffer.length());
    match buffer.write(0, data.part(0..fits)) {
        Ok(()) => (fits < data.len()).then_some(ErrorKind::Truncated),
        Err(_) => Some(ErrorKind::Packing),
    }
}

/// A matched receive whose data comes in parts. It drops what does not fit.
pub struct Writer<B, T> {
    pub request: Request<B, T>,
    /// Packing or unpacking has failed, and the rest of the data is dropped.
    pub has_failed: bool,
}

impl<B: Buffer, T> Writer<B, T> {
    pub fn new(request: Request<B, T>) -> Self {
        Self { request, has_failed: false }
    }

    /// How many of `length` bytes at this offset are wanted.
    fn wanted(&self, offset: usize, length: usize) -> usize {
        let room = self.request.buffer.length().saturating_sub(offset);
        if self.has_failed { 0 } else { length.min(room) }
    }

    pub fn write(&mut self, offset: usize, data: RawSpan) {
        let wanted = self.wanted(offset, data.len());
        if wanted > 0 {
            self.has_failed = self.request.buffer.write(offset, data.part(0..wanted)).is_err();
        }
    }

    /// Returns the place of up to `most` bytes at this offset, if a transport can write there.
    pub fn window(&mut self, offset: usize, most: usize) -> Option<RawSpanMut<'_>> {
        match self.wanted(offset, most) {
            0 => None,
            wanted => self.request.buffer.window(offset..offset + wanted),
        }
    }

    pub fn end(self, envelope: Envelope, error: Option<ErrorKind>) -> Ended<B, T> {
        let is_truncated = envelope.length > self.request.buffer.length();
        let error = match error {
            None if self.has_failed => Some(ErrorKind::Packing),
            None if is_truncated => Some(ErrorKind::Truncated),
            error => error,
        };
        self.request.end(envelope, error)
    }
}
