//! Puts, gets, updates, fences and flushes.

use super::operations::note;
use super::request::{Record, Token};
use super::status::Status;
use super::worker::{Engine, Worker};
use crate::base::{PeerId, Result, Update};
use crate::memory::{Bytes, Data};
use crate::protocol::Started;
use crate::protocol::rma::{Location, RemoteId, Signal, TryMode};
use std::ptr::NonNull;

/// An access completes when its buffers are free and its results are in them; a flush tells when it
/// has taken effect. Without a record, only a flush tells either, and reports any failure.
///
/// The shortcuts work on mapped memory. Like [`Self::send_quickly`], they may do nothing.
impl Worker {
    /// # Safety
    /// As for [`Self::send`], where there is a record.
    #[inline(always)]
    unsafe fn access(
        &self,
        record: Option<NonNull<Record>>,
        start: impl FnOnce(&mut Engine, Option<Token>) -> Result<Started>,
    ) -> Result<Status> {
        // SAFETY: the caller promises it.
        let token = record.map(|record| unsafe { Token::pending(record) });
        let mut is_overfull = false;
        let status = self.with(|engine| {
            let started = start(engine, token);
            is_overfull = engine.is_overfull();
            match (started, token) {
                (started, Some(token)) => note(token, started),
                (Ok(Started::Pending(_)), None) => Ok(Status::PENDING),
                (Ok(Started::Done(outcome)), None) => {
                    outcome.error.map_or(Ok(Status::OK), |kind| Err(kind.into()))
                }
                (Err(error), None) => Err(error),
            }
        })?;
        if is_overfull {
            self.await_backlog()?;
        }
        Ok(status)
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn put_quickly(&self, remote: RemoteId, offset: u64, mut bytes: Bytes) -> bool {
        self.plainly(
            #[inline(always)]
            |engine| engine.try_put(remote, offset, &mut bytes, TryMode::MappedOnly),
        )
        .is_some()
    }

    /// Like [`Self::put`] without a signal, and quicker where the put is short.
    ///
    /// # Safety
    /// As for [`Self::put`].
    #[inline(always)]
    pub unsafe fn put_bytes(
        &self,
        at: (RemoteId, u64),
        mut bytes: Bytes,
        record: Option<NonNull<Record>>,
    ) -> Result<Status> {
        // SAFETY: the caller promises it.
        unsafe {
            if !self.is_host(bytes) {
                return self.put(at.into(), self.located(bytes)?, None, record);
            }
            match self.quickly(
                #[inline(always)]
                |engine| engine.try_put(at.0, at.1, &mut bytes, TryMode::MappedOrRequest),
            ) {
                Some(_) => Ok(Status::OK),
                None => self.put(at.into(), bytes.into(), None, record),
            }
        }
    }

    /// The signal, if any, takes effect after all the data, and wakes a target that waits.
    ///
    /// # Safety
    /// As for [`Self::send`], where there is a record.
    pub unsafe fn put(
        &self,
        at: Location,
        data: Data,
        signal: Option<Signal>,
        record: Option<NonNull<Record>>,
    ) -> Result<Status> {
        // SAFETY: the caller promises it.
        unsafe { self.access(record, |engine, token| engine.put(at, data, signal, token)) }
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn get_quickly(&self, remote: RemoteId, offset: u64, bytes: Bytes) -> bool {
        self.plainly(
            #[inline(always)]
            |engine| engine.try_get(remote, offset, bytes, TryMode::MappedOnly, None).ok(),
        )
        .is_some()
    }

    /// # Safety
    /// As for [`Self::put`].
    #[inline(always)]
    pub unsafe fn get_bytes(
        &self,
        at: (RemoteId, u64),
        bytes: Bytes,
        record: Option<NonNull<Record>>,
    ) -> Result<Status> {
        // SAFETY: the caller promises it.
        unsafe {
            if !self.is_host(bytes) {
                return self.get(at.into(), self.located(bytes)?, record);
            }
            self.access(record, |engine, token| engine.get(at.into(), bytes.into(), token))
        }
    }

    /// # Safety
    /// As for [`Self::put`].
    pub unsafe fn get(
        &self,
        at: Location,
        data: Data,
        record: Option<NonNull<Record>>,
    ) -> Result<Status> {
        // SAFETY: the caller promises it.
        unsafe { self.access(record, |engine, token| engine.get(at, data, token)) }
    }

    /// Gives the old value, in the first bytes.
    #[doc(hidden)]
    #[inline(always)]
    pub fn atomic_quickly(
        &self,
        (remote, offset): (RemoteId, u64),
        update: Update,
        operands: &[u8; 16],
    ) -> Option<[u8; 8]> {
        self.quickly(
            #[inline(always)]
            |engine| {
                let mut old = [0; 8];
                // SAFETY: a mapped update is over before `old` is read.
                let result =
                    Some(unsafe { Bytes::new(old.as_mut_ptr(), update.element().size().min(8)) });
                let mode = TryMode::MappedOnly;
                engine.try_atomic(remote, offset, update, operands, result, mode, None).ok()?;
                Some(old)
            },
        )
    }

    /// Updates one element. `operands` holds the operand, and any expected value right behind it.
    /// The result is host memory.
    ///
    /// # Safety
    /// As for [`Self::put`].
    #[inline(always)]
    pub unsafe fn atomic(
        &self,
        at: (RemoteId, u64),
        update: Update,
        operands: [u8; 16],
        result: Option<Bytes>,
        record: Option<NonNull<Record>>,
    ) -> Result<Status> {
        // SAFETY: the caller promises it.
        unsafe {
            self.access(record, |engine, token| {
                engine.atomic(at, update, operands, result.map(Data::from), token)
            })
        }
    }

    /// Updates each element, atomically by itself, and gives the old values if there are `results`.
    ///
    /// # Safety
    /// As for [`Self::put`].
    pub unsafe fn accumulate(
        &self,
        at: Location,
        update: Update,
        (operands, results): (Option<Data>, Option<Data>),
        record: Option<NonNull<Record>>,
    ) -> Result<Status> {
        // SAFETY: the caller promises it.
        unsafe {
            self.access(record, |engine, token| {
                engine.accumulate(at, update, operands, results, token)
            })
        }
    }

    /// Later accesses to the endpoint, or to any, take effect after those to it that have started.
    pub fn fence(&self, endpoint: Option<PeerId>) -> Result<()> {
        self.with(|engine| engine.fence(endpoint))
    }

    /// Whether a flush would be done at once, and succeed. It may always say no.
    #[doc(hidden)]
    #[inline(always)]
    pub fn flush_quickly(&self, endpoint: PeerId) -> bool {
        self.quickly(
            #[inline(always)]
            |engine| engine.try_flush(Some(endpoint)).then_some(()),
        )
        .is_some()
    }

    /// Completes when the accesses that have started, to the endpoint or to any, have taken effect;
    /// or, if `local`, when they have completed. Unless it is local, it fails for an endpoint that is gone.
    ///
    /// # Safety
    /// As for [`Self::send`].
    pub unsafe fn flush(
        &self,
        endpoint: Option<PeerId>,
        local: bool,
        record: NonNull<Record>,
    ) -> Result<Status> {
        // SAFETY: the caller promises it.
        unsafe {
            self.start(record, |engine, token| {
                // With no answer to wait for, only the descriptors can tell that the peer is gone.
                if !local && endpoint.is_some_and(|endpoint| engine.accesses_are_done(endpoint)) {
                    engine.transports.hurry_if_stale();
                    if engine.transports.is_due() {
                        engine.progress();
                    }
                }
                engine.flush(endpoint, local, token)
            })
        }
    }

    /// Ends the pending accesses to some of an endpoint's regions as cancelled, with no answer from
    /// the target. Each may have taken effect in part. No callback runs here.
    #[doc(hidden)]
    pub fn cancel_accesses(
        &self,
        endpoint: PeerId,
        wanted: impl Fn(RemoteId) -> bool,
    ) -> Result<()> {
        self.with(|engine| {
            engine.cancel_accesses(endpoint, wanted);
            Ok(())
        })
    }
}
