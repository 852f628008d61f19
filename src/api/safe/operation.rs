//! What a request shares with its worker.
//!
//! The worker holds one count of a pending operation, so the record and the data stay whatever
//! becomes of the request. The operation holds the worker weakly, so there is no cycle.

use super::convert::result_of;
use super::layout::Layout;
use super::worker::Worker;
use crate::api::raw::{self, Data, Record, Status};
use crate::base::{Envelope, Result};
use crate::sys::mutex;
use std::cell::UnsafeCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

/// The data of a request, and how it ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completion<D> {
    pub data: D,
    pub result: Result<Envelope>,
    /// The envelope's length, even after an error. For a stream's receive, the bytes it took.
    pub length: usize,
}

type Callback<D> = Box<dyn FnOnce(Option<&Worker>, Completion<D>) + Send>;

enum Stage<D> {
    Pending(Option<Callback<D>>),
    /// The completion is gone once it has been handed back.
    Complete(Option<Completion<D>>),
}

#[repr(C)]
pub(super) struct Operation<D> {
    /// The record comes first, so that its address is the operation's.
    record: UnsafeCell<Record>,
    /// The data is the worker's until `complete` takes it.
    data: UnsafeCell<Option<D>>,
    stage: Mutex<Stage<D>>,
    worker: Weak<raw::Worker>,
}

// SAFETY: the cells pass from `start` to the worker to `complete`, ordered by the worker's lock.
unsafe impl<D: Send> Sync for Operation<D> {}

impl<D: Layout> Operation<D> {
    /// # Safety
    /// `begin` starts an operation on `worker` with its arguments, and returns that call's result.
    pub unsafe fn start(
        worker: &Worker,
        data: D,
        begin: impl FnOnce(Data, NonNull<Record>) -> Result<Status>,
    ) -> Arc<Self> {
        let operation = Arc::new(Self {
            record: Record::new(Some(Self::call_back)).into(),
            data: Some(data).into(),
            stage: Mutex::new(Stage::Pending(None)),
            worker: Arc::downgrade(&worker.0),
        });
        // The count is taken first, since another thread may complete the operation before `begin` returns.
        let held = Arc::into_raw(operation.clone());
        // SAFETY: nothing else has the data yet, and that count keeps it in place.
        let described = unsafe {
            let data = (*operation.data.get()).as_mut().expect("it is new");
            data.describe().and_then(|described| match data.placement() {
                Some(placement) => worker.0.locate(described, placement),
                None => Ok(described),
            })
        };
        let started = described.and_then(|data| begin(data, operation.record()));
        if started != Ok(Status::PENDING) {
            // SAFETY: the worker has kept neither the record nor the data, and will not call back.
            unsafe { Arc::from_raw(held).complete(started.map(drop)) };
        }
        operation
    }

    unsafe extern "C" fn call_back(record: *mut Record) {
        // SAFETY: this is the count from `start`, and the worker calls once, when it is done.
        let finish = || unsafe { Arc::from_raw(record.cast::<Self>()).complete(Ok(())) };
        // The panic hook has reported it, and the call that made progress is not to blame.
        let _ = catch_unwind(AssertUnwindSafe(finish));
    }

    /// # Safety
    /// It is called once, when the worker is done with the record and the data.
    unsafe fn complete(&self, started: Result<()>) {
        // SAFETY: the worker is done with both cells, and only this one call reads them.
        let (report, data) = unsafe { ((*self.record.get()).result, (*self.data.get()).take()) };
        let worker = self.worker.upgrade();
        let result: Result<Envelope> = started.and_then(|()| result_of(worker.as_deref(), &report));
        let length = report.length as usize;
        let completion = Completion { data: data.expect("it completes once"), result, length };
        let mut stage = self.stage();
        if let Stage::Pending(Some(callback)) =
            std::mem::replace(&mut *stage, Stage::Complete(None))
        {
            drop(stage);
            callback(worker.map(Worker).as_ref(), completion);
        } else {
            *stage = Stage::Complete(Some(completion));
        }
    }
}

impl<D> Operation<D> {
    fn record(self: &Arc<Self>) -> NonNull<Record> {
        NonNull::new(Arc::as_ptr(self).cast_mut()).expect("an Arc is not null").cast()
    }

    fn stage(&self) -> MutexGuard<'_, Stage<D>> {
        mutex::lock(&self.stage)
    }

    pub fn is_complete(&self) -> bool {
        matches!(*self.stage(), Stage::Complete(_))
    }

    pub fn take(&self) -> Option<Completion<D>> {
        match &mut *self.stage() {
            Stage::Pending(_) => None,
            Stage::Complete(completion) => completion.take(),
        }
    }

    /// Gives the callback back if the operation is complete already.
    pub fn set_callback(&self, callback: Callback<D>) -> Option<Callback<D>> {
        match &mut *self.stage() {
            Stage::Pending(place) => place.replace(callback),
            Stage::Complete(_) => Some(callback),
        }
    }

    pub fn cancel(self: &Arc<Self>) -> Result<()> {
        match self.worker.upgrade() {
            // SAFETY: the record is valid, and `start` left it pending on this worker.
            Some(worker) if !self.is_complete() => unsafe { worker.cancel(self.record()) },
            _ => Ok(()),
        }
    }
}
