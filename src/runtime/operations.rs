//! What all operations have in common: starting one, waiting for it, and cancelling it.

use super::engine::Engine;
use super::inspection::Awaited;
use super::request::{Record, Report, RequestPtr};
use super::status::Status;
use super::wait::FOREVER;
use super::worker::Worker;
use crate::base::{Error, ErrorKind, Outcome, PeerId, Result, Selector};
use crate::protocol::Started;
use std::ptr::NonNull;

/// A pending operation whose record is on the stack. Dropping it, as a panic in a handler or in the
/// outer runtime's progress does, ends the operation.
struct CancelOnDrop<'a> {
    worker: &'a Worker,
    record: NonNull<Record>,
}

impl Drop for CancelOnDrop<'_> {
    #[cold]
    fn drop(&mut self) {
        // Cancelling fails only on a worker that has failed for good, and has let go of all memory.
        // SAFETY: the record outlives this guard, and its operation was pending on this worker.
        while unsafe {
            Record::status(self.record) == Status::PENDING
                && self.worker.cancel_and_finish(self.record).is_ok()
        } {}
    }
}

/// Leaves the record pending, or complete, so that a wait for it ends either way.
#[inline(always)]
pub(super) fn note(request: RequestPtr, started: Result<Started>) -> Result<Status> {
    match started {
        Ok(Started::Pending(id)) => {
            request.set_id(id);
            Ok(Status::PENDING)
        }
        Ok(Started::Done(outcome)) => {
            request.set_result(outcome);
            request.release();
            Ok(outcome.error.map_or(Status::OK, Status::from))
        }
        Err(error) => {
            request.set_result(Outcome::unmatched(&Selector::ANY, error.kind()));
            request.release();
            Err(error)
        }
    }
}

/// An `Err` from a call that starts an operation means that it never began. Otherwise the status
/// is `Pending`, or tells how it ended, and then the record has the result.
impl Worker {
    /// Has `begin` start an operation under the lock, and notes the answer in the record.
    ///
    /// # Safety
    /// As for [`Self::send`].
    #[inline(always)]
    pub(super) unsafe fn start(
        &self,
        record: NonNull<Record>,
        begin: impl FnOnce(&mut Engine, RequestPtr) -> Result<Started>,
    ) -> Result<Status> {
        // SAFETY: the record stays valid until the operation completes, which ends its use.
        let request = unsafe { RequestPtr::pending(record) };
        self.with(|engine| note(request, begin(engine, request)))
    }

    /// Starts an operation and waits for it. After `timeout` nanoseconds it is cancelled.
    ///
    /// # Safety
    /// `start` starts an operation on this worker with its argument, and returns that call's result.
    #[inline(always)]
    pub unsafe fn run_blocking(
        &self,
        timeout: u64,
        start: impl FnOnce(NonNull<Record>) -> Result<Status>,
    ) -> Result<Report> {
        let mut record = Record::new(None);
        let place = NonNull::from(&mut record);
        // SAFETY: the record stays until it completes, or until the worker can never touch it.
        unsafe {
            if start(place)? == Status::PENDING {
                let guard = CancelOnDrop { worker: self, record: place };
                let waited = self.wait_for(place, timeout);
                if waited == Ok(true) {
                    std::mem::forget(guard);
                } else {
                    drop(guard);
                    match Record::status(place) {
                        Status::PENDING => return waited.and(Err(ErrorKind::Internal.into())),
                        Status::ERROR_CANCELLED => {
                            record.result.status = waited.map(|_| Status::ERROR_TIMED_OUT)?
                        }
                        _ => {}
                    }
                }
            }
        }
        Ok(record.result)
    }

    /// Waits for a record that has no callback. Returns whether it completed.
    ///
    /// # Safety
    /// The record is valid, and its last operation was pending on this worker.
    #[inline(always)]
    pub unsafe fn wait_for(&self, record: NonNull<Record>, timeout: u64) -> Result<bool> {
        let awaited = || Awaited::Request(record.as_ptr());
        // SAFETY: the record is valid throughout this call, and its operation was pending.
        self.wait_on(awaited, timeout, || unsafe { Record::status(record) } != Status::PENDING)
    }

    /// Asks for an operation to end early. It still completes, as cancelled or as it would have.
    /// A send whose envelope has left for another worker needs its answer first.
    ///
    /// # Safety
    /// As for [`Self::wait_for`].
    pub unsafe fn cancel(&self, record: NonNull<Record>) -> Result<()> {
        // SAFETY: the record is valid throughout this call.
        let request = unsafe { RequestPtr::new(record) };
        let due = self.with(|engine| {
            engine.cancel(request.id());
            Ok(engine.completions().pop())
        })?;
        due.map_or(Ok(()), |request| self.run_callbacks(request))
    }

    /// Like [`Self::cancel`], and runs no callback but the record's own.
    ///
    /// # Safety
    /// As for [`Self::wait_for`].
    pub unsafe fn cancel_quietly(&self, record: NonNull<Record>) -> Result<()> {
        // SAFETY: the record is valid throughout this call.
        let request = unsafe { RequestPtr::new(record) };
        let is_due = self.with(|engine| {
            engine.cancel(request.id());
            Ok(engine.completions().remove(request))
        })?;
        if is_due {
            request.call_back();
        }
        Ok(())
    }

    /// Cancels, and waits until the record is free. Fails only if the worker has failed for good.
    ///
    /// # Safety
    /// As for [`Self::wait_for`].
    #[cold]
    pub unsafe fn cancel_and_finish(&self, record: NonNull<Record>) -> Result<()> {
        // SAFETY: the record is valid throughout this call, and its operation was pending here.
        unsafe {
            self.cancel(record)?;
            while self
                .wait_for(record, FOREVER)
                .is_err_and(|error| error.kind() == ErrorKind::Resource)
            {}
        }
        self.inspect(|_| ())
    }

    /// Makes progress until `search` finds something, for up to `timeout` nanoseconds.
    #[inline(always)]
    pub(super) fn find_within<T>(
        &self,
        timeout: u64,
        search: impl Fn() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        self.find_awaited(|| Awaited::Unknown, timeout, search)
    }

    #[inline(never)]
    pub(super) fn find_awaited<T>(
        &self,
        awaited: impl Fn() -> Awaited,
        timeout: u64,
        search: impl Fn() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut found = search().transpose();
        if found.is_none() && timeout > 0 {
            self.wait_on(awaited, timeout, || {
                found = found.take().or_else(|| search().transpose());
                found.is_some()
            })?;
        } else if found.is_none() && self.progress()? {
            return search();
        }
        found.transpose()
    }

    /// Returns the error of a failed operation, with its peer and cause.
    pub fn explain(&self, report: &Report) -> Option<Error> {
        let kind = report.error()?;
        let cause = PeerId::from_bits(report.endpoint)
            .and_then(|peer| self.inspect(|engine| engine.cause(peer, kind)).ok()?);
        Some(match (kind, cause) {
            (_, Some(cause)) => cause,
            (ErrorKind::Truncated, _) => Error::new(
                kind,
                format_args!(
                    "the message has {} bytes, more than the buffer; probe for its length first",
                    report.length
                ),
            ),
            // A client's rejection ends its connection, and so has a cause.
            (ErrorKind::Rejected, _) => Error::new(kind, "the peer dropped the message"),
            _ => kind.into(),
        })
    }
}
