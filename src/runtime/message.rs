//! Messages that have arrived and are in the caller's hands.

use crate::base::{Envelope, Handle};
use std::sync::Arc;

/// A message that a matched probe took. It must be received on the same worker.
#[derive(Debug, PartialEq, Eq)]
pub struct Message(pub(super) Handle);

impl Message {
    /// Returns a number for the message, which is never zero.
    pub fn into_bits(self) -> u64 {
        self.0.bits()
    }

    /// Undoes [`Self::into_bits`].
    pub fn from_bits(bits: u64) -> Option<Self> {
        Handle::from_bits(bits).map(Self)
    }
}

/// What a handler gets.
#[non_exhaustive]
pub struct ActiveMessage {
    /// The key's low word is the handler's number.
    pub envelope: Envelope,
    pub header: Vec<u8>,
    /// This is the payload if all of it is here, or else a message that must be received, now or later.
    pub payload: std::result::Result<Vec<u8>, Message>,
}

/// A handler runs with the worker unlocked, on any thread that makes progress.
pub type Handler = Arc<dyn Fn(ActiveMessage) + Send + Sync>;
