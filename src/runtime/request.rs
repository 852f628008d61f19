//! The completion record, which lives in the caller's storage.

use super::channels::Handler;
use super::status::Status;
use crate::base::{Envelope, ErrorKind, Handle, Key, Outcome, PeerId};
use crate::protocol::Completions;
use crate::protocol::OperationId;
use std::collections::BTreeMap;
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
        Self {
            key,
            endpoint: peer.map_or(0, PeerId::bits),
            length: length as u64,
            status,
            reserved: 0,
        }
    }
}

impl From<Envelope> for Report {
    fn from(envelope: Envelope) -> Self {
        Outcome::of(envelope, None).into()
    }
}

/// The record of a pending operation, in the caller's storage: on its own, or inside a struct that
/// holds the caller's data. It must not move or change until the operation completes.
#[repr(C)]
pub struct Record {
    /// Set before the operation starts; may be null. It is called once, with the worker unlocked,
    /// and only if the operation was pending. From its start the record is the caller's again.
    /// Another thread may call it before the starting call has returned.
    pub callback: Option<unsafe extern "C" fn(request: *mut Record)>,
    /// Valid once a pending operation has completed. Of those that end at once, a receive that
    /// matched sets all of it, and the others that succeed set the status.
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
/// Past cancelling: matched, or waiting for its callback.
const CLOSING: u32 = 3;
const READING: u32 = 4;
const FLUSHING: u32 = 5;

impl Record {
    pub const fn new(callback: Option<unsafe extern "C" fn(*mut Record)>) -> Self {
        Self { callback, result: Report::EMPTY, opaque: [0; 6] }
    }

    /// Marks a record, unless it is null, as that of an operation that succeeded without it.
    ///
    /// # Safety
    /// The record is null or valid.
    #[inline(always)]
    pub(crate) unsafe fn succeed(record: *mut Self) -> Status {
        if let Some(record) = NonNull::new(record) {
            // SAFETY: the caller promises that it is valid.
            unsafe { (*record.as_ptr()).result.status = Status::OK };
            Token(record).release();
        }
        Status::OK
    }

    /// `Pending`, or how the operation ended. Any thread may ask.
    ///
    /// # Safety
    /// The record is valid, and its last operation was pending.
    #[inline(always)]
    pub unsafe fn status(record: NonNull<Self>) -> Status {
        // SAFETY: the caller promises it. Acquire: pairs with `Token::release`.
        unsafe {
            match Token(record).stage().load(Acquire) {
                COMPLETE => (*record.as_ptr()).result.status,
                _ => Status::PENDING,
            }
        }
    }
}

/// A record that its owner has promised to keep valid until it is released.
#[derive(Clone, Copy)]
pub struct Token(NonNull<Record>);

// SAFETY: the record is reached under the worker's lock, or through its atomic stage.
unsafe impl Send for Token {}

impl Token {
    /// # Safety
    /// The record stays valid while the token is used.
    #[inline(always)]
    pub(super) unsafe fn new(record: NonNull<Record>) -> Self {
        Self(record)
    }

    #[inline(always)]
    fn private(self) -> *mut Private {
        // SAFETY: the record is valid, as `new` was promised. The same holds in all that follows.
        unsafe { (&raw mut (*self.0.as_ptr()).opaque).cast() }
    }

    #[inline(always)]
    fn stage(&self) -> &AtomicU32 {
        // SAFETY: the record is valid.
        unsafe { &(*self.private()).stage }
    }

    #[inline(always)]
    pub(super) fn set_result(self, outcome: Outcome) {
        // SAFETY: the record is valid, and its owner does not read it yet.
        unsafe { (&raw mut (*self.0.as_ptr()).result).write(outcome.into()) };
    }

    /// Marks the record before the engine gets the token, since a matched receive can complete in
    /// the very call that reports it pending.
    ///
    /// # Safety
    /// As for [`Self::new`].
    #[inline(always)]
    pub(super) unsafe fn pending(record: NonNull<Record>) -> Self {
        // SAFETY: the caller promises it.
        let token = unsafe { Self::new(record) };
        token.stage().store(CLOSING, Relaxed);
        token
    }

    /// Called under the lock, which orders it before the completion.
    #[inline(always)]
    pub(super) fn set_ticket(self, ticket: OperationId) {
        let (stage, handle) = match ticket {
            OperationId::Send(handle) => (SENDING, handle.bits()),
            OperationId::Receive(handle) => (RECEIVING, handle.bits()),
            OperationId::StreamReceive(handle) => (READING, handle.bits()),
            OperationId::Flush(handle) => (FLUSHING, handle.bits()),
            OperationId::Matched => return,
        };
        // SAFETY: the record is valid.
        unsafe { (*self.private()).handle = handle };
        self.stage().store(stage, Relaxed);
    }

    pub(super) fn ticket(self) -> OperationId {
        let ticket = match self.stage().load(Relaxed) {
            SENDING => OperationId::Send,
            RECEIVING => OperationId::Receive,
            READING => OperationId::StreamReceive,
            FLUSHING => OperationId::Flush,
            _ => return OperationId::Matched,
        };
        // SAFETY: the record is valid, and `set_ticket` wrote the handle before each of those stages.
        Handle::from_bits(unsafe { (*self.private()).handle }).map_or(OperationId::Matched, ticket)
    }

    /// Hands the record back, after which it may be gone.
    #[inline(always)]
    pub(super) fn release(self) {
        self.stage().store(COMPLETE, Release);
    }

    /// For a token that came from [`Finished::pop`], with the worker unlocked.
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
pub struct Finished {
    first: Option<Token>,
    last: Option<Token>,
    /// Of active messages, by number. They are here to be under the worker's lock.
    pub(super) handlers: BTreeMap<u32, (Handler, crate::protocol::Delivery)>,
    pub(super) summary: Option<super::summary::Summary>,
}

impl Finished {
    #[inline(always)]
    pub fn pop(&mut self) -> Option<Token> {
        let token = self.first?;
        // SAFETY: a listed record is valid.
        self.first = NonNull::new(unsafe { (*token.private()).next }).map(Token);
        Some(token)
    }

    /// Takes one record off the list, and says whether it was there.
    pub fn remove(&mut self, token: Token) -> bool {
        // SAFETY: a listed record is valid.
        let next = |listed: Token| NonNull::new(unsafe { (*listed.private()).next }).map(Token);
        let (mut before, mut listed) = (None, self.first);
        while let Some(other) = listed.filter(|other| other.0 != token.0) {
            (before, listed) = (Some(other), next(other));
        }
        match (listed, before) {
            (None, _) => return false,
            (_, None) => self.first = next(token),
            // SAFETY: both records are listed.
            (_, Some(before)) => unsafe { (*before.private()).next = (*token.private()).next },
        }
        if next(token).is_none() {
            self.last = before;
        }
        true
    }

    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }
}

impl Completions for Finished {
    type Token = Token;

    #[inline(always)]
    fn complete(&mut self, token: Token, outcome: Outcome) {
        token.set_result(outcome);
        // SAFETY: this record and the listed ones are valid.
        unsafe {
            if (*token.0.as_ptr()).callback.is_none() {
                return token.release();
            }
            token.stage().store(CLOSING, Relaxed);
            (*token.private()).next = null_mut();
            match (self.first, self.last.replace(token)) {
                (Some(_), Some(last)) => (*last.private()).next = token.0.as_ptr(),
                _ => self.first = Some(token),
            }
        }
    }
}
