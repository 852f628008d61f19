//! Calls that borrow a slice, and return only when nothing can touch it any more.

use super::{Worker, nanoseconds, result_of};
use crate::api::SendMode;
use crate::api::raw::{self, Bytes, FOREVER, Record, Status};
use crate::base::{Envelope, ErrorKind, Key, PeerId, Result, Selector};
use std::ptr::NonNull;
use std::time::Duration;

/// A pending operation on borrowed memory. Dropping it ends the operation.
struct Loan<'a> {
    worker: &'a raw::Worker,
    record: NonNull<Record>,
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        // SAFETY: the record outlives the loan, and its operation was pending on this worker.
        let pending = || unsafe { Record::status(self.record) } == Status::PENDING;
        // SAFETY: likewise.
        let finish = || unsafe { self.worker.cancel_and_finish(self.record) };
        // It fails only on a worker that has failed for good, which has let go of all memory.
        while pending() && finish().is_ok() {}
    }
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
        if mode == SendMode::Standard && self.0.send_quickly(peer, key, bytes) {
            return Ok(());
        }
        // SAFETY: `block` keeps the record until then.
        let start = |record| unsafe { self.0.send(peer, key, bytes.into(), mode, record) };
        self.block(FOREVER, start).map(drop)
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
        if let Some(report) = self.0.receive_quickly(&selector, bytes) {
            return result_of(Some(&self.0), &report);
        }
        // SAFETY: `block` keeps the record until then.
        let start = |record| unsafe { self.0.receive(&selector, bytes.into(), record) };
        self.block(nanoseconds(timeout), start)
    }

    /// `start` begins an operation on this worker, with the record it is given.
    fn block(
        &self,
        timeout: u64,
        start: impl FnOnce(NonNull<Record>) -> Result<Status>,
    ) -> Result<Envelope> {
        let mut storage = Record::new(None);
        let record = NonNull::from(&mut storage);
        // Made first, since a start that panics may have told the peer of the memory.
        let loan = Loan { worker: &self.0, record };
        let started = start(record);
        if started != Ok(Status::PENDING) {
            std::mem::forget(loan);
            started?;
        } else {
            // SAFETY: the operation is pending, and the loan ends it before the record goes.
            let waited = unsafe { self.0.wait_for(record, timeout) };
            drop(loan);
            // SAFETY: the record is still here.
            match unsafe { Record::status(record) } {
                Status::CANCELLED => return waited.and(Err(ErrorKind::TimedOut.into())),
                Status::PENDING => return waited.and(Err(ErrorKind::Internal.into())),
                _ => {}
            }
        }
        result_of(Some(&self.0), &storage.result)
    }
}
