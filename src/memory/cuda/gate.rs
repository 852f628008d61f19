//! Data that must not be touched until a caller's stream has got to a point.
//!
//! Tagwire's own streams never wait for it, since one operation would then hold up the others.

use super::station::Mark;
use crate::base::{ErrorKind, RawSpan, Result};
use crate::memory::Buffer;
use crate::memory::Data;

pub struct Gated {
    mark: Mark,
    data: Option<Data>,
    /// An eager message that has come early.
    held: Vec<u8>,
}

impl Gated {
    pub(super) fn new(mark: Mark, data: Data) -> Self {
        Self { mark, data: Some(data), held: Vec::new() }
    }

    pub fn hold(&mut self, bytes: RawSpan) {
        bytes.append_to(&mut self.held);
    }

    pub fn holds_any(&self) -> bool {
        !self.held.is_empty()
    }

    /// The data itself, once its time has come.
    pub fn open(&mut self) -> Option<Result<Data>> {
        let (reached, mut data) = (self.mark.poll()?, self.data.take()?);
        Some(reached.and_then(|()| {
            // Late data keeps its own failure.
            let is_sound = data.write(0, (&self.held).into()).is_ok() || data.is_late();
            if is_sound { Ok(data) } else { Err(ErrorKind::Packing.into()) }
        }))
    }
}
