//! Data that must not be touched until a caller's stream has reached an event.
//!
//! Tagwire's own streams never wait for that event, since one operation would then hold up the others.

use super::context_state::Event;
use crate::base::{ErrorKind, RawSpan, Result};
use crate::memory::Buffer;

pub struct StreamOrdered<B> {
    event: Event,
    buffer: Option<B>,
    /// An eager message that has arrived before the event.
    held: Vec<u8>,
}

impl<B: Buffer> StreamOrdered<B> {
    pub(super) fn new(event: Event, buffer: B) -> Self {
        Self { event, buffer: Some(buffer), held: Vec::new() }
    }

    pub fn hold(&mut self, bytes: RawSpan) {
        bytes.append_to(&mut self.held);
    }

    pub fn holds_any(&self) -> bool {
        !self.held.is_empty()
    }

    /// Once the stream has reached the event, gives the buffer with the held bytes written to it.
    pub fn take_if_ready(&mut self) -> Option<Result<B>> {
        let reached = self.event.poll()?;
        let mut buffer = self.buffer.take()?;
        Some(reached.and_then(|()| {
            // An asynchronous buffer remembers its own failure, and reports it later.
            let is_sound = buffer.write(0, (&self.held).into()).is_ok() || buffer.is_late();
            if is_sound { Ok(buffer) } else { Err(ErrorKind::Packing.into()) }
        }))
    }
}
