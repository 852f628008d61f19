//! Completion queues: requests that the worker owns, and whose ends the caller takes as entries.

use super::inspection::Awaited;
use super::queue_slots::{CompletionEntry, SlotPtr, SlotState};
use super::request::{Record, Report, RequestPtr};
use super::status::Status;
use super::worker::{Locked, Worker};
use crate::base::{Error, ErrorKind, Result};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;

/// The callback of every pending operation of a queue.
unsafe extern "C" fn make_entry(record: *mut Record) {
    // SAFETY: this is the callback of inner records alone. It runs inside a call on their worker,
    // which has not moved, and the record is ours until the entry is made.
    let (slot, worker, result) = unsafe {
        let slot = SlotPtr::from_inner(NonNull::new_unchecked(record));
        (slot, &*slot.worker().cast::<Worker>(), (*record).result)
    };
    // A failure here is the worker's, and its next call reports it.
    let _ = catch_unwind(AssertUnwindSafe(|| worker.finish(slot, result, worker.explain(&result))));
}

/// A queue is named by a number that is never zero, and that no other queue of the process has.
impl Worker {
    /// # Safety
    /// The worker does not move from now on, except to be dropped.
    pub unsafe fn create_queue(&self) -> Result<u64> {
        self.lock.with(|locked| locked.queues.create())
    }

    /// Cancels a queue's operations, waits up to `timeout` nanoseconds for them to end, and destroys
    /// it with its entries. Returns false, and keeps the queue, if one is still pending.
    pub fn destroy_queue(&self, queue: u64, timeout: u64) -> Result<bool> {
        self.cancel_in_queue(queue, None)?;
        let destroyed = self.find_within(timeout, || {
            self.lock.with(|Locked { engine, sleepers, queues, .. }| {
                let is_destroyed = queues.try_destroy(queue)?;
                if is_destroyed {
                    // Another thread may be waiting for this queue's entries.
                    sleepers.interrupt(&mut engine.transports);
                }
                Ok(is_destroyed.then_some(()))
            })?
        })?;
        Ok(destroyed.is_some())
    }

    /// Returns a request for [`Self::start_in_queue`], whose entry will have this argument.
    pub fn queue_request(&self, queue: u64, argument: u64) -> Result<NonNull<Record>> {
        let address = std::ptr::from_ref(self).cast();
        Ok(self.lock.with(|locked| locked.queues.allocate(address, queue, argument))??.outer())
    }

    /// # Safety
    /// The request is a queue's, and that queue's worker is alive.
    unsafe fn slot_of(&self, request: NonNull<Record>) -> Result<SlotPtr> {
        // SAFETY: the request is a queue's, and its worker is alive.
        let slot = unsafe { SlotPtr::from_outer(request) };
        if slot.worker() != std::ptr::from_ref(self).cast() {
            return Err(Error::invalid("the request is from another worker's queue"));
        }
        Ok(slot)
    }

    fn finish(&self, slot: SlotPtr, result: Report, error: Option<Error>) -> Result<()> {
        self.with_locked(|locked| locked.queues.finish(slot, result, error))?
    }

    /// Has `begin` start the operation of a queue's request. Unless this refuses the request, the
    /// queue gets one entry for it, whether the operation is pending, ends at once or fails to start.
    ///
    /// # Safety
    /// The request came from [`Self::queue_request`] of a worker that is alive. `begin` starts an
    /// operation on this worker with the record that it gets, and returns an error for any failure.
    pub unsafe fn start_in_queue(
        &self,
        request: NonNull<Record>,
        begin: impl FnOnce(NonNull<Record>) -> Result<Status>,
    ) -> Result<()> {
        // SAFETY: the request is a queue's, and its worker is alive.
        let slot = unsafe { self.slot_of(request) }?;
        self.lock.with(|locked| locked.queues.start(slot, make_entry))??;
        let started = begin(slot.inner());
        if started == Ok(Status::PENDING) {
            return Ok(());
        }
        // SAFETY: the operation is over, so the record is ours to read.
        let result = unsafe { (*slot.inner().as_ptr()).result };
        let status = started.as_ref().map_or_else(|error| error.kind().into(), |&status| status);
        self.finish(slot, Report { status, ..result }, started.err())
    }

    /// Makes progress until a queue has entries, for up to `timeout` nanoseconds. It then passes up
    /// to `most` of them to `store`, each with its place in the batch, and returns how many.
    /// `store` runs under the worker's lock.
    pub fn take_entries(
        &self,
        queue: u64,
        most: usize,
        timeout: u64,
        store: impl Fn(usize, CompletionEntry),
    ) -> Result<usize> {
        let take = || {
            self.lock.with(|locked| {
                let mut count = 0;
                while count < most
                    && let Some(entry) = locked.queues.take(queue)?
                {
                    store(count, entry);
                    count += 1;
                }
                Ok((count > 0).then_some(count))
            })?
        };
        // Otherwise a stream of operations that end at once would starve the pending ones.
        self.progress()?;
        Ok(if timeout == 0 { take()? } else { self.find_within(timeout, take)? }.unwrap_or(0))
    }

    /// Does a [`Self::cancel`] of a queue's pending operations that have this argument, or any.
    pub fn cancel_in_queue(&self, queue: u64, argument: Option<u64>) -> Result<()> {
        let due = self.with_locked(|Locked { engine, queues, .. }| {
            for slot in queues.started(queue, argument)? {
                // SAFETY: the slot lasts as long as the worker.
                engine.cancel(unsafe { RequestPtr::new(slot.inner()) }.id());
            }
            Ok::<_, Error>(engine.completions().pop())
        })??;
        due.map_or(Ok(()), |request| self.run_callbacks(request))
    }

    /// Like [`Self::cancel`], for a queue's request. One that has had no operation ends as cancelled.
    ///
    /// # Safety
    /// The request came from [`Self::queue_request`] of a worker that is alive.
    pub unsafe fn cancel_queue_request(&self, request: NonNull<Record>) -> Result<()> {
        // SAFETY: the request is a queue's, and its worker is alive.
        let slot = unsafe { self.slot_of(request) }?;
        let due = self.with_locked(|Locked { engine, queues, .. }| {
            match queues.state(slot)? {
                SlotState::Unused => {
                    let result = Report { status: Status::ERROR_CANCELLED, ..Report::EMPTY };
                    queues.finish(slot, result, Some(ErrorKind::Cancelled.into()))?;
                }
                // SAFETY: the slot lasts as long as the worker.
                SlotState::Started => engine.cancel(unsafe { RequestPtr::new(slot.inner()) }.id()),
                _ => {}
            }
            Ok::<_, Error>(engine.completions().pop())
        })??;
        due.map_or(Ok(()), |request| self.run_callbacks(request))
    }

    /// Like [`Self::wait_for`], for a queue's request, and fails as its operation did. The entry stays
    /// in the queue.
    ///
    /// # Safety
    /// The request came from [`Self::queue_request`] of a worker that is alive.
    pub unsafe fn wait_for_queue_request(
        &self,
        request: NonNull<Record>,
        timeout: u64,
    ) -> Result<bool> {
        // SAFETY: the request is a queue's, and its worker is alive.
        let slot = unsafe { self.slot_of(request) }?;
        let ended = self.find_awaited(
            || Awaited::Request(request.as_ptr()),
            timeout,
            || {
                self.lock.with(|locked| match locked.queues.state(slot)? {
                    SlotState::Unused => Err(Error::invalid("the request has had no operation")),
                    SlotState::Ready(_, error) => error.clone().map_or(Ok(Some(())), Err),
                    _ => Ok(None),
                })?
            },
        )?;
        Ok(ended.is_some())
    }
}
