//! Calls that do not block, and their requests.

use super::convert::nanoseconds;
use super::layout::Layout;
use super::operation::{Completion, Operation};
use super::worker::Worker;
use crate::api::SendMode;
use crate::api::raw::{Awaited, Data, Record, Status};
use crate::base::{Key, PeerId, Result, Selector};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

/// A send or a receive that owns its data. One that could not begin is complete, with the error.
///
/// Dropping it cancels a receive and lets a send go on. The data is freed when that is over.
/// An error from its methods is the worker's; its own is in the [`Completion`].
pub struct Request<D> {
    worker: Worker,
    operation: Arc<Operation<D>>,
    cancel_on_drop: bool,
}

/// Can cancel a request that has a callback. Dropping it changes nothing.
pub struct Canceller<D>(Arc<Operation<D>>);

impl Worker {
    /// The request completes when the data may be used again.
    pub fn start_send<D: Layout>(&self, peer: PeerId, key: impl Into<Key>, data: D) -> Request<D> {
        self.send_owned(peer, key.into(), data, SendMode::Standard)
    }

    /// The request completes only after a receive has matched the message.
    pub fn start_send_synchronous<D: Layout>(
        &self,
        peer: PeerId,
        key: impl Into<Key>,
        data: D,
    ) -> Request<D> {
        self.send_owned(peer, key.into(), data, SendMode::Synchronous)
    }

    fn send_owned<D: Layout>(&self, peer: PeerId, key: Key, data: D, mode: SendMode) -> Request<D> {
        // SAFETY: the closure only starts the send, with the data and the record that it gets.
        unsafe { self.start(data, |data, record| self.0.send(peer, key, data, mode, record)) }
    }

    pub fn start_receive<D: Layout>(&self, selector: Selector, data: D) -> Request<D> {
        // SAFETY: the closure only starts the receive, with the data and the record that it gets.
        unsafe { self.start(data, |data, record| self.0.receive(&selector, data, record)) }
            .cancelled_on_drop()
    }

    /// Starts an operation that keeps the data and its record until it completes.
    ///
    /// # Safety
    /// `begin` starts an operation on this worker with its arguments, and returns that call's result.
    pub(super) unsafe fn start<D: Layout>(
        &self,
        data: D,
        begin: impl FnOnce(Data, NonNull<Record>) -> Result<Status>,
    ) -> Request<D> {
        // SAFETY: that function asks the same of `begin`.
        let operation = unsafe { Operation::start(self, data, begin) };
        Request { worker: self.clone(), operation, cancel_on_drop: false }
    }
}

impl<D> Request<D> {
    pub(super) fn cancelled_on_drop(mut self) -> Self {
        self.cancel_on_drop = true;
        self
    }

    /// Returns whether the request is complete, and makes no progress.
    pub fn is_complete(&self) -> bool {
        self.operation.is_complete()
    }

    /// Makes progress once if the request is pending, and returns whether it is complete.
    pub fn test(&self) -> Result<bool> {
        if !self.is_complete() {
            self.worker.progress()?;
        }
        Ok(self.is_complete())
    }

    /// Makes progress until the request is complete or the time is up, and returns whether it is.
    pub fn wait(&self, timeout: Duration) -> Result<bool> {
        let awaited = || Awaited::Request(std::sync::Arc::as_ptr(&self.operation).cast());
        self.worker.0.wait_on(awaited, nanoseconds(timeout), || self.is_complete())
    }

    /// Waits with no time limit, and hands the data back.
    pub fn finish(self) -> Result<Completion<D>> {
        self.wait(Duration::MAX)?;
        Ok(self.operation.take().expect("the request is complete"))
    }

    /// Asks for the request to end early. It still completes, as cancelled or as it would have.
    /// A send whose envelope has left needs its peer's answer first.
    pub fn cancel(&self) -> Result<()> {
        self.operation.cancel()
    }

    /// Has `callback` run once: here if the request is complete, else in a call on any thread that
    /// makes progress. A panic in it does not reach such a call.
    ///
    /// It may call the worker it is given, which is `None` while that is being dropped. If it
    /// holds a handle or a request of its own, the worker lasts until it has run.
    pub fn on_completion(
        mut self,
        callback: impl FnOnce(Option<&Worker>, Completion<D>) + Send + 'static,
    ) -> Canceller<D> {
        self.cancel_on_drop = false;
        if let Some(callback) = self.operation.set_callback(Box::new(callback)) {
            callback(Some(&self.worker), self.operation.take().expect("the request is complete"));
        }
        Canceller(self.operation.clone())
    }
}

impl<D> Drop for Request<D> {
    fn drop(&mut self) {
        if self.cancel_on_drop {
            let _ = self.cancel();
        }
    }
}

impl<D> Canceller<D> {
    /// Does what [`Request::cancel`] does.
    pub fn cancel(&self) -> Result<()> {
        self.0.cancel()
    }
}
