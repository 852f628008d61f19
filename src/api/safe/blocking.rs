//! Calls that borrow a slice, and return only when nothing can touch it any more.

use super::convert::{nanoseconds, result_of};
use super::worker::Worker;
use crate::api::raw::{Bytes, Contiguous, FOREVER};
use crate::api::{MemoryKind, SendMode};
use crate::base::{Envelope, Key, PeerId, Result, Selector};
use std::time::Duration;

/// A slice is host memory, so the CUDA driver need not be asked.
fn on_host(bytes: Bytes) -> Contiguous {
    Contiguous { bytes, memory: MemoryKind::Host }
}

impl Worker {
    /// Returns when `data` may be used again, which for a long message is after it was matched.
    pub fn send(&self, peer: PeerId, key: impl Into<Key>, data: &[u8]) -> Result<()> {
        self.send_borrowed(peer, key.into(), data, SendMode::Standard)
    }

    /// Returns only after a receive has matched the message.
    pub fn send_synchronous(&self, peer: PeerId, key: impl Into<Key>, data: &[u8]) -> Result<()> {
        self.send_borrowed(peer, key.into(), data, SendMode::Synchronous)
    }

    fn send_borrowed(&self, peer: PeerId, key: Key, data: &[u8], mode: SendMode) -> Result<()> {
        // SAFETY: the send is over when this call ends.
        let bytes = unsafe { Bytes::new(data.as_ptr(), data.len()) };
        if mode == SendMode::Standard && self.0.try_send(peer, key, on_host(bytes))? {
            return Ok(());
        }
        // SAFETY: the send starts with the record that it is given.
        let report = unsafe {
            self.0
                .run_blocking(FOREVER, |record| self.0.send(peer, key, bytes.into(), mode, record))
        }?;
        result_of(Some(&self.0), &report).map(drop)
    }

    /// Fails with `TimedOut` if nothing matches in time. A matched message is received to its end.
    pub fn receive(
        &self,
        selector: Selector,
        buffer: &mut [u8],
        timeout: Duration,
    ) -> Result<Envelope> {
        // SAFETY: the receive is over when this call ends.
        let bytes = unsafe { Bytes::new(buffer.as_mut_ptr(), buffer.len()) };
        let report =
            self.0.receive_bytes_blocking(&selector, on_host(bytes), nanoseconds(timeout))?;
        result_of(Some(&self.0), &report)
    }
}
