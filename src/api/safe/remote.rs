//! Access to a peer's region.

use super::convert::{nanoseconds, result_of};
use super::layout::Layout;
use super::request::Request;
use super::worker::{Endpoint, Worker};
use crate::api::raw::Bytes;
use crate::api::{Location, RemoteId, RemoteInfo, Signal};
use crate::base::{ErrorKind, Operator, PeerId, Result, Shape, Update};
use std::ptr::NonNull;
use std::time::Duration;

/// A region whose key this worker has opened. It keeps the worker alive. Dropping it lets its
/// accesses go on.
#[derive(Debug)]
pub struct Remote {
    worker: Worker,
    id: RemoteId,
}

impl Endpoint {
    /// Opens a key that this endpoint's worker made. The connection is made on first use.
    pub fn open(&self, key: &[u8]) -> Result<Remote> {
        let worker = Worker(self.worker()?);
        Ok(Remote { id: worker.0.open_remote(self.id(), key)?, worker })
    }
}

impl Remote {
    pub fn info(&self) -> Result<RemoteInfo> {
        self.worker.0.remote_info(self.id)
    }

    /// Names the bytes from an offset on.
    pub fn at(&self, offset: u64) -> Location<'static> {
        self.shaped(offset, Shape::Contiguous)
    }

    pub fn shaped<'a>(&self, offset: u64, shape: Shape<'a>) -> Location<'a> {
        Location { remote: self.id, offset, shape }
    }

    /// Describes an update of the 64-bit word at an offset, for [`Worker::start_put`].
    pub fn signal(&self, offset: u64, operator: Operator, value: u64) -> Signal {
        Signal { remote: self.id, offset, operator, value }
    }

    /// Returns where loads and stores reach the region while this lasts, if they do. The first call
    /// for a local peer's region waits for its answer.
    pub fn pointer(&self, timeout: Duration) -> Result<Option<NonNull<u8>>> {
        let found = self.worker.0.remote_pointer(self.id, nanoseconds(timeout))?;
        found.map(NonNull::new).ok_or_else(|| ErrorKind::TimedOut.into())
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        let _ = self.worker.0.close_remote(self.id);
    }
}

/// An access completes when its data is free again, or filled; a flush tells when it has taken
/// effect. It cannot be cancelled. Accesses may take effect in any order, except across a fence,
/// and except that one worker's updates of an element keep theirs.
impl Worker {
    /// The signal, if any, takes effect after all the data, and only if that does.
    pub fn start_put<D: Layout>(
        &self,
        at: Location,
        data: D,
        signal: Option<Signal>,
    ) -> Request<D> {
        // SAFETY: the closure only starts the access, with the data and the record that it gets.
        unsafe { self.start(data, |data, record| self.0.put(at, data, signal, Some(record))) }
    }

    pub fn start_get<D: Layout>(&self, at: Location, data: D) -> Request<D> {
        // SAFETY: the closure only starts the access, with the data and the record that it gets.
        unsafe { self.start(data, |data, record| self.0.get(at, data, Some(record))) }
    }

    /// Updates each element with its operand, atomically with every other update of that element.
    pub fn start_accumulate<D: Layout>(
        &self,
        at: Location,
        update: Update,
        operands: D,
    ) -> Request<D> {
        // SAFETY: the closure only starts the access, with the data and the record that it gets.
        unsafe {
            self.start(operands, |data, record| {
                self.0.accumulate(at, update, (Some(data), None), Some(record))
            })
        }
    }

    /// Like [`Self::start_accumulate`], and the elements' old values take the operands' place.
    pub fn start_fetch_accumulate(
        &self,
        at: Location,
        update: Update,
        mut values: Vec<u8>,
    ) -> Request<Vec<u8>> {
        // SAFETY: the operation keeps the record and the vector, whose bytes do not move with it.
        // Each operand has been read before its old value is written.
        unsafe {
            let both = Bytes::new(values.as_mut_ptr(), values.len());
            self.start(values, |_, record| {
                self.0.accumulate(at, update, (Some(both.into()), Some(both.into())), Some(record))
            })
        }
    }

    /// Updates one element, waits, and gives its old value. Values are bits, in the low bytes; only
    /// a compare-and-swap looks at `expected`.
    pub fn fetch_update(
        &self,
        remote: &Remote,
        offset: u64,
        update: Update,
        operand: u64,
        expected: u64,
    ) -> Result<u64> {
        let (size, mut operands, mut old) =
            (update.simple()?.element().size(), [0; 16], vec![0; 8]);
        operands[..8].copy_from_slice(&operand.to_le_bytes());
        operands[size..size + 8].copy_from_slice(&expected.to_le_bytes());
        // SAFETY: the operation keeps the record and the vector, whose bytes do not move with it.
        let request = unsafe {
            let result = Bytes::new(old.as_mut_ptr(), size);
            self.start(old, |_, record| {
                self.0.atomic((remote.id, offset), update, operands, Some(result), Some(record))
            })
        };
        let completion = request.finish()?;
        completion.result?;
        Ok(u64::from_le_bytes(completion.data.try_into().expect("it has eight bytes")))
    }

    /// Later accesses to the peer, or to any, take effect after those to it that have started.
    pub fn fence(&self, peer: Option<PeerId>) -> Result<()> {
        self.0.fence(peer)
    }

    /// Waits until the accesses that have started, to the peer or to any, have taken effect. It
    /// fails with the first error since the last flush that no request has reported.
    pub fn flush(&self, peer: Option<PeerId>, timeout: Duration) -> Result<()> {
        // SAFETY: the flush starts with the record that it is given.
        let report = unsafe {
            self.0.run_blocking(nanoseconds(timeout), |record| self.0.flush(peer, false, record))
        }?;
        report.error().map_or(Ok(()), |_| result_of(Some(&self.0), &report).map(drop))
    }
}
