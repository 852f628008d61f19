//! Sends, receives, probes and cancelling.

use super::request::{Record, Report, Token};
use super::status::Status;
use super::wait::FOREVER;
use super::worker::{Engine, Worker};
use crate::base::{Envelope, Error, ErrorKind, Handle, Key, Outcome, PeerId, Result, Selector};
use crate::memory::Buffer;
use crate::memory::{Bytes, Data};
use crate::protocol::{SendMode, Started};
use std::ptr::NonNull;

/// How long a blocking receive watches its peer's ring before it is posted: a few microseconds.
const DIRECT_SPINS: u32 = 128;

/// A message that a matched probe took. It must be received on the same worker.
#[derive(Debug, PartialEq, Eq)]
pub struct Message(pub(super) Handle);

impl Message {
    /// Never zero.
    pub fn into_bits(self) -> u64 {
        self.0.bits()
    }

    pub fn from_bits(bits: u64) -> Option<Self> {
        Handle::from_bits(bits).map(Self)
    }
}

/// A pending operation whose record is on the stack. Dropping it, as a panic in a handler or in the
/// host's progress does, ends the operation.
struct Loan<'a>(&'a Worker, NonNull<Record>);

impl Drop for Loan<'_> {
    #[cold]
    fn drop(&mut self) {
        // SAFETY: the record outlives the loan, and its operation was pending on this worker.
        let pending = || unsafe { Record::status(self.1) } == Status::PENDING;
        // It fails only on a worker that has failed for good, which has let go of all memory.
        // SAFETY: likewise.
        while pending() && unsafe { self.0.cancel_and_finish(self.1) }.is_ok() {}
    }
}

/// Leaves the record pending, or complete, so that a wait for it ends either way.
#[inline(always)]
pub(super) fn note(token: Token, started: Result<Started>) -> Result<Status> {
    match started {
        Ok(Started::Pending(ticket)) => {
            token.set_ticket(ticket);
            Ok(Status::PENDING)
        }
        Ok(Started::Done(outcome)) => {
            token.set_result(outcome);
            token.release();
            Ok(outcome.error.map_or(Status::OK, Status::from))
        }
        Err(error) => {
            token.set_result(Outcome::unmatched(&Selector::ANY, error.kind()));
            token.release();
            Err(error)
        }
    }
}

/// An `Err` from a call that starts an operation means that it never began. Otherwise the status
/// is `Pending`, or tells how it ended, and then the record has the result.
impl Worker {
    /// # Safety
    /// As for [`Self::send`].
    #[inline(always)]
    pub(super) unsafe fn start(
        &self,
        record: NonNull<Record>,
        begin: impl FnOnce(&mut Engine, Token) -> Result<Started>,
    ) -> Result<Status> {
        // SAFETY: the caller promises it.
        let token = unsafe { Token::pending(record) };
        self.with(|engine| note(token, begin(engine, token)))
    }

    /// The shortest way to send a short message. It does nothing, and returns false, wherever the
    /// message or the worker needs more thought; then use another call.
    #[doc(hidden)]
    #[inline(always)]
    pub fn send_quickly(&self, peer: PeerId, key: Key, bytes: Bytes) -> bool {
        self.plainly(
            #[inline(always)]
            |engine| engine.try_send(peer, key, bytes.as_span()).then_some(()),
        )
        .is_some()
    }

    /// Sends a message if it is short and can leave at once, and says whether it did.
    pub fn try_send(&self, peer: PeerId, key: Key, bytes: Bytes) -> Result<bool> {
        if !self.is_host(bytes) {
            return Ok(false);
        }
        self.with(|engine| {
            engine.prepare_send(peer, bytes.length())?;
            Ok(engine.try_send(peer, key, bytes.as_span()))
        })
    }

    /// # Safety
    /// The record stays valid and untouched until the operation completes.
    pub unsafe fn send(
        &self,
        peer: PeerId,
        key: Key,
        data: Data,
        mode: SendMode,
        record: NonNull<Record>,
    ) -> Result<Status> {
        // SAFETY: the caller promises it.
        unsafe { self.start(record, |engine, token| engine.send(peer, key, data, mode, token)) }
    }

    /// The shortest way to post a receive, which is then pending. Like [`Self::send_quickly`], it
    /// may do nothing.
    ///
    /// # Safety
    /// As for [`Self::send`].
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn post_quickly(
        &self,
        selector: &Selector,
        bytes: Bytes,
        record: NonNull<Record>,
    ) -> bool {
        // SAFETY: the caller promises it.
        let token = unsafe { Token::new(record) };
        self.plainly(
            #[inline(always)]
            |engine| engine.try_post(selector, bytes, token).map(|ticket| token.set_ticket(ticket)),
        )
        .is_some()
    }

    /// # Safety
    /// As for [`Self::send`].
    pub unsafe fn receive(
        &self,
        selector: &Selector,
        data: Data,
        record: NonNull<Record>,
    ) -> Result<Status> {
        // SAFETY: the caller promises it.
        unsafe { self.start(record, |engine, token| engine.receive(selector, data, token)) }
    }

    /// # Safety
    /// As for [`Self::send`].
    pub unsafe fn receive_message(
        &self,
        message: Message,
        data: Data,
        record: NonNull<Record>,
    ) -> Result<Status> {
        // SAFETY: the caller promises it.
        unsafe { self.start(record, |engine, token| engine.mrecv(message.0, data, token)) }
    }

    /// The shortest way to receive a short message that has come, or soon will from a named peer. Like
    /// [`Self::send_quickly`], it may do nothing; otherwise it has succeeded.
    #[doc(hidden)]
    #[inline(always)]
    pub fn receive_quickly(&self, selector: &Selector, mut bytes: Bytes) -> Option<Report> {
        let spins = if self.is_crowded() { 0 } else { DIRECT_SPINS };
        self.plainly(
            #[inline(always)]
            |engine| engine.try_receive(selector, &mut bytes, spins),
        )
        .map(Report::from)
    }

    /// Like [`Self::receive_quickly`], without waiting at all.
    #[doc(hidden)]
    #[inline(always)]
    pub fn collect_quickly(&self, selector: &Selector, mut bytes: Bytes) -> Option<Report> {
        self.plainly(
            #[inline(always)]
            |engine| engine.try_receive(selector, &mut bytes, 0),
        )
        .map(Report::from)
    }

    /// Like [`Self::receive_quickly`], where there is a CUDA driver or threads take turns at the
    /// worker. It keeps the others out, so among threads it waits less.
    #[doc(hidden)]
    pub fn receive_promptly(
        &self,
        selector: &Selector,
        mut bytes: Bytes,
    ) -> Result<Option<Report>> {
        if !self.is_host(bytes) {
            return Ok(None);
        }
        let is_first_look = self.has_cuda() && !self.engine.is_thread_safe();
        let spins = if is_first_look { DIRECT_SPINS } else { DIRECT_SPINS / 8 };
        let spins = if self.is_crowded() { 0 } else { spins };
        self.with(|engine| Ok(engine.try_receive(selector, &mut bytes, spins).map(Report::from)))
    }

    /// Receives, waiting up to `timeout` nanoseconds for a match; a matched message is always
    /// received to its end.
    pub fn receive_blocking(
        &self,
        selector: &Selector,
        data: Data,
        timeout: u64,
    ) -> Result<Report> {
        // SAFETY: the receive starts with the record that it is given.
        unsafe { self.run_blocking(timeout, |record| self.receive(selector, data, record)) }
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
                let loan = Loan(self, place);
                let waited = self.wait_for(place, timeout);
                if waited == Ok(true) {
                    std::mem::forget(loan);
                } else {
                    drop(loan);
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
        // SAFETY: the caller promises it.
        self.wait(timeout, || unsafe { Record::status(record) } != Status::PENDING)
    }

    /// Asks for an operation to end early. It still completes, as cancelled or as it would have.
    /// A send whose envelope has left for another worker needs its answer first.
    ///
    /// # Safety
    /// As for [`Self::wait_for`].
    pub unsafe fn cancel(&self, record: NonNull<Record>) -> Result<()> {
        // SAFETY: the caller promises it.
        let token = unsafe { Token::new(record) };
        let due = self.with(|engine| {
            engine.cancel(token.ticket());
            Ok(engine.completions().pop())
        })?;
        due.map_or(Ok(()), |token| self.call_back(token))
    }

    /// Like [`Self::cancel`], and runs no callback but the record's own.
    ///
    /// # Safety
    /// As for [`Self::wait_for`].
    #[doc(hidden)]
    pub unsafe fn cancel_alone(&self, record: NonNull<Record>) -> Result<()> {
        // SAFETY: the caller promises that the record is valid.
        let token = unsafe { Token::new(record) };
        let is_due = self.with(|engine| {
            engine.cancel(token.ticket());
            Ok(engine.completions().remove(token))
        })?;
        if is_due {
            token.call_back();
        }
        Ok(())
    }

    /// Drops a claimed message. Where its sender waits for an answer, the send ends as rejected,
    /// with `reason` in the low word of its result's key.
    #[doc(hidden)]
    pub fn reject_message(&self, message: Message, reason: u64) -> Result<()> {
        self.with(|engine| engine.reject(message.0, reason))
    }

    /// Cancels, and waits until the record is free. Fails only if the worker has failed for good.
    ///
    /// # Safety
    /// As for [`Self::wait_for`].
    #[cold]
    pub unsafe fn cancel_and_finish(&self, record: NonNull<Record>) -> Result<()> {
        // SAFETY: the caller promises it.
        unsafe {
            self.cancel(record)?;
            while self
                .wait_for(record, FOREVER)
                .is_err_and(|error| error.kind() == ErrorKind::Resource)
            {}
        }
        self.engine.with(|_| ())
    }

    /// The first message that a receive with this selector would get, within `timeout` nanoseconds.
    pub fn probe(&self, selector: &Selector, timeout: u64) -> Result<Option<Envelope>> {
        self.look(timeout, || self.search(selector, |engine| engine.probe(selector)))
    }

    /// Like [`Self::probe`], and no other receive can get the message.
    pub fn claim(&self, selector: &Selector, timeout: u64) -> Result<Option<(Envelope, Message)>> {
        let found =
            self.look(timeout, || self.search(selector, |engine| engine.mprobe(selector)))?;
        Ok(found.map(|(envelope, handle)| (envelope, Message(handle))))
    }

    /// Most probes find nothing, and should not pay for more.
    #[inline(always)]
    fn search<T>(
        &self,
        selector: &Selector,
        find: impl FnOnce(&mut Engine) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        match self.engine.with_favour(|engine| engine.has_nothing_for(selector).then_some(())) {
            Some(()) => Ok(None),
            None => self.engine.with(find)?,
        }
    }

    #[inline(always)]
    pub(super) fn look<T>(
        &self,
        timeout: u64,
        search: impl Fn() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        match search()? {
            None if timeout > 0 => self.keep_looking(timeout, search),
            None => self.progress().and_then(|_| search()),
            found => Ok(found),
        }
    }

    #[inline(never)]
    fn keep_looking<T>(
        &self,
        timeout: u64,
        search: impl Fn() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut found = None;
        self.wait(timeout, || {
            found = found.take().or_else(|| search().transpose());
            found.is_some()
        })?;
        found.transpose()
    }

    /// The error of a failed operation, with its peer and cause.
    pub fn explain(&self, report: &Report) -> Option<Error> {
        let kind = report.error()?;
        let cause = PeerId::from_bits(report.endpoint)
            .and_then(|peer| self.engine.with(|engine| engine.cause(peer, kind)).ok()?);
        Some(match (kind, cause) {
            (_, Some(cause)) => cause,
            (ErrorKind::Truncated, _) => Error::new(
                kind,
                format_args!(
                    "the message has {} bytes, more than the buffer; probe for its length first",
                    report.length
                ),
            ),
            _ => kind.into(),
        })
    }
}
