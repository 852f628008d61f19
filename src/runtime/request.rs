//! The request, which lives in the caller's storage, and the queue of callbacks that are due.

use super::status::Status;
use crate::base::{Envelope, ErrorKind, Handle, Key, Outcome, PeerId};
use crate::protocol::{Completions, OperationId};
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// How an operation ended, or what a probe found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Report {
    /// The message's key; the selector's, where a receive ended unmatched.
    pub key: Key,
    /// The endpoint of the other side. Zero where a receive from any peer ended unmatched.
    pub endpoint: u64,
    /// The message's length as sent, which is more than the buffer's where it was truncated.
    pub length: u64,
    pub status: Status,
    pub reserved: u32,
}

impl Report {
    pub const EMPTY: Self =
        Self { key: Key::new(0, 0), endpoint: 0, length: 0, status: Status::OK, reserved: 0 };

    pub fn error(&self) -> Option<ErrorKind> {
        Status::error_of(self.status as i32)
    }
}

impl From<Outcome> for Report {
    #[inline(always)]
    fn from(Outcome { key, peer, length, error }: Outcome) -> Self {
        let status = error.map_or(Status::OK, Status::from);
        let endpoint = peer.map_or(0, PeerId::bits);
        Self { key, endpoint, length: length as u64, status, reserved: 0 }
    }
}

impl From<Envelope> for Report {
    fn from(envelope: Envelope) -> Self {
        Outcome::of(envelope, None).into()
    }
}

/// The record of a pending operation, in the caller's storage: on its own, or inside a struct that
/// holds the caller's data. It must not move or change until the operation completes. A completion
/// queue gives out records in the library's storage instead.
#[repr(C)]
pub struct Record {
    /// Set before the operation starts; may be null. It is called once, with the worker unlocked,
    /// and only if the operation was pending. From its start the record is the caller's again.
    /// Another thread may call it before the starting call has returned.
    pub callback: Option<unsafe extern "C" fn(request: *mut Record)>,
    /// Valid once a pending operation has completed. Of those that end at once, a receive that
    /// matched sets all of it, and every other sets at least the status.
    pub result: Report,
    /// The library's own. It needs no initial value.
    pub(super) opaque: [u64; 6],
}

/// What `Record::opaque` holds.
#[repr(C)]
struct Private {
    stage: AtomicU32,
    handle: u64,
    next: *mut Record,
}

const _: () = assert!(size_of::<Private>() <= size_of::<[u64; 6]>());

const COMPLETE: u32 = 0;
const SENDING: u32 = 1;
const RECEIVING: u32 = 2;
/// The operation can no longer be cancelled: it is matched, or waits for its callback.
const CLOSING: u32 = 3;
const STREAM_RECEIVING: u32 = 4;
const FLUSHING: u32 = 5;

impl Record {
    pub const fn new(callback: Option<unsafe extern "C" fn(*mut Record)>) -> Self {
        Self { callback, result: Report::EMPTY, opaque: [0; 6] }
    }

    /// Marks a record, if there is one, as that of an operation that succeeded without it.
    ///
    /// # Safety
    /// The record is writable, and no operation is pending with it.
    #[inline(always)]
    pub(super) unsafe fn succeed(record: Option<NonNull<Self>>) -> Status {
        if let Some(record) = record {
            // SAFETY: the record is writable, and the engine does not have it.
            unsafe { (*record.as_ptr()).result.status = Status::OK };
            RequestPtr(record).release();
        }
        Status::OK
    }

    /// Like [`Self::succeed`], and gives the record its whole result.
    ///
    /// # Safety
    /// As for that function.
    #[inline(always)]
    pub(super) unsafe fn succeed_with(record: Option<NonNull<Self>>, outcome: Outcome) -> Status {
        if let Some(request) = record.map(RequestPtr) {
            request.set_result(outcome);
            request.release();
        }
        Status::OK
    }

    /// Completes a record with this result, and runs no callback.
    ///
    /// # Safety
    /// The record is writable, and no operation is pending with it.
    pub unsafe fn end(record: NonNull<Self>, result: Report) {
        // SAFETY: the record is writable, and the engine does not have it.
        unsafe { (&raw mut (*record.as_ptr()).result).write(result) };
        RequestPtr(record).release();
    }

    /// Returns `PENDING`, or how the operation ended. Any thread may ask.
    ///
    /// # Safety
    /// The record is valid, and its last operation was pending.
    #[inline(always)]
    pub unsafe fn status(record: NonNull<Self>) -> Status {
        // SAFETY: the record is valid, and its result is read only after the acquire load has seen
        // the store in `RequestPtr::release`, which is the library's last.
        unsafe {
            match RequestPtr(record).stage().load(Acquire) {
                COMPLETE => (*record.as_ptr()).result.status,
                _ => Status::PENDING,
            }
        }
    }
}

/// A record that its owner has promised to keep valid until it is released.
#[derive(Clone, Copy)]
pub struct RequestPtr(NonNull<Record>);

// SAFETY: the record is reached under the worker's lock, or through its atomic stage.
unsafe impl Send for RequestPtr {}

impl RequestPtr {
    /// # Safety
    /// The record stays valid while the request is used.
    #[inline(always)]
    pub(super) unsafe fn new(record: NonNull<Record>) -> Self {
        Self(record)
    }

    pub(super) fn as_ptr(self) -> *const Record {
        self.0.as_ptr()
    }

    #[inline(always)]
    fn private(self) -> *mut Private {
        // SAFETY: the record is valid while this pointer is used, and no reference to it is made.
        unsafe { (&raw mut (*self.0.as_ptr()).opaque).cast() }
    }

    #[inline(always)]
    fn stage(&self) -> &AtomicU32 {
        // SAFETY: the record is valid, and every thread reaches its stage through this atomic.
        unsafe { &(*self.private()).stage }
    }

    #[inline(always)]
    pub(super) fn set_result(self, outcome: Outcome) {
        // SAFETY: the record is valid, and its owner does not read it yet.
        unsafe { (&raw mut (*self.0.as_ptr()).result).write(outcome.into()) };
    }

    /// Marks the record before the engine gets the request, since a matched receive can complete in
    /// the very call that reports it pending.
    ///
    /// # Safety
    /// As for [`Self::new`].
    #[inline(always)]
    pub(super) unsafe fn pending(record: NonNull<Record>) -> Self {
        let request = Self(record);
        request.stage().store(CLOSING, Relaxed);
        request
    }

    /// Notes what a cancel needs. The worker's lock orders this before the completion.
    #[inline(always)]
    pub(super) fn set_id(self, id: OperationId) {
        let (stage, handle) = match id {
            OperationId::Send(handle) => (SENDING, handle.bits()),
            OperationId::Receive(handle) => (RECEIVING, handle.bits()),
            OperationId::StreamReceive(handle) => (STREAM_RECEIVING, handle.bits()),
            OperationId::Flush(handle) => (FLUSHING, handle.bits()),
            OperationId::Matched => return,
        };
        // SAFETY: the record is valid, and its handle is used only under the worker's lock.
        unsafe { (*self.private()).handle = handle };
        self.stage().store(stage, Relaxed);
    }

    pub(super) fn id(self) -> OperationId {
        let id = match self.stage().load(Relaxed) {
            SENDING => OperationId::Send,
            RECEIVING => OperationId::Receive,
            STREAM_RECEIVING => OperationId::StreamReceive,
            FLUSHING => OperationId::Flush,
            _ => return OperationId::Matched,
        };
        // SAFETY: the record is valid, and `set_id` wrote the handle before each of those stages.
        Handle::from_bits(unsafe { (*self.private()).handle }).map_or(OperationId::Matched, id)
    }

    /// Returns the request behind this one, which must be in the callback queue.
    #[inline(always)]
    fn next(self) -> Option<Self> {
        // SAFETY: a queued record is valid, and `complete` set its link when it queued it.
        NonNull::new(unsafe { (*self.private()).next }).map(Self)
    }

    /// Hands the record back, after which it may be gone.
    #[inline(always)]
    pub(super) fn release(self) {
        self.stage().store(COMPLETE, Release);
    }

    /// Releases a request that came from the queue, and runs its callback. The worker must be unlocked.
    #[inline(always)]
    pub(super) fn call_back(self) {
        // SAFETY: the record is valid until it is released; the callback is its owner's own.
        unsafe {
            let callback = (*self.0.as_ptr()).callback;
            self.release();
            if let Some(callback) = callback {
                callback(self.0.as_ptr());
            }
        }
    }
}

/// The records whose callbacks are due, oldest first, linked through themselves.
#[derive(Default)]
pub struct CallbackQueue {
    first: Option<RequestPtr>,
    last: Option<RequestPtr>,
}

impl CallbackQueue {
    #[inline(always)]
    pub fn pop(&mut self) -> Option<RequestPtr> {
        let request = self.first?;
        self.first = request.next();
        Some(request)
    }

    /// Takes one record off the list, and says whether it was there.
    pub fn remove(&mut self, request: RequestPtr) -> bool {
        let (mut before, mut listed) = (None, self.first);
        while let Some(other) = listed.filter(|other| other.0 != request.0) {
            before = Some(other);
            listed = other.next();
        }
        match (listed, before) {
            (None, _) => return false,
            (_, None) => self.first = request.next(),
            // SAFETY: both records are queued, so they are valid and their links are the queue's.
            (_, Some(before)) => unsafe { (*before.private()).next = (*request.private()).next },
        }
        if request.next().is_none() {
            self.last = before;
        }
        true
    }

    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }
}

impl Completions for CallbackQueue {
    type Token = RequestPtr;

    #[inline(always)]
    fn complete(&mut self, request: RequestPtr, outcome: Outcome) {
        request.set_result(outcome);
        // SAFETY: this record and the queued ones are not released yet, so they are valid.
        unsafe {
            if (*request.0.as_ptr()).callback.is_none() {
                return request.release();
            }
            request.stage().store(CLOSING, Relaxed);
            (*request.private()).next = null_mut();
            match (self.first, self.last.replace(request)) {
                (Some(_), Some(last)) => (*last.private()).next = request.0.as_ptr(),
                _ => self.first = Some(request),
            }
        }
    }
}
