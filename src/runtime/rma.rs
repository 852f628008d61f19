//! Puts, gets, atomics, fences and flushes.

use super::engine::Engine;
use super::operations::note;
use super::placement::Contiguous;
use super::request::{Record, RequestPtr};
use super::status::Status;
use super::worker::Worker;
use crate::base::{PeerId, Result, Update};
use crate::memory::{Bytes, Data};
use crate::protocol::Started;
use crate::protocol::rma::{Location, RemoteId, Signal, TryMode, success};
use std::ptr::NonNull;

/// An access completes when its buffers are free and its results are in them; a flush tells when it
/// has taken effect. Without a record, only a flush tells either, and reports any failure.
///
/// The `try_` forms work by loads and stores on a mapped region, so what they do is complete and in
/// effect. Where they decline they have done nothing, and the general call finds the reason.
impl Worker {
    /// # Safety
    /// As for [`Self::send`], where there is a record.
    #[inline(always)]
    unsafe fn access(
        &self,
        record: Option<NonNull<Record>>,
        start: impl FnOnce(&mut Engine, Option<RequestPtr>) -> Result<Started>,
    ) -> Result<Status> {
        // SAFETY: the caller keeps the record valid and untouched until the operation completes.
        let request = record.map(|record| unsafe { RequestPtr::pending(record) });
        let mut is_overfull = false;
        let status = self.with(|engine| {
            let started = start(engine, request);
            is_overfull = engine.is_overfull();
            match (started, request) {
                (started, Some(request)) => note(request, started),
                (Ok(Started::Pending(_)), None) => Ok(Status::PENDING),
                (Ok(Started::Done(outcome)), None) => {
                    outcome.error.map_or(Ok(Status::OK), |kind| Err(kind.into()))
                }
                (Err(error), None) => Err(error),
            }
        })?;
        if is_overfull {
            // An error would say that the access never began. The worker's next call reports it.
            let _ = self.await_backlog();
        }
        Ok(status)
    }

    /// Writes a short buffer to a mapped region, and says whether it did.
    #[inline(always)]
    pub fn try_put(&self, remote: RemoteId, offset: u64, buffer: impl Into<Contiguous>) -> bool {
        let buffer @ Contiguous { mut bytes, .. } = buffer.into();
        self.try_with_host(
            buffer,
            #[inline(always)]
            |engine| engine.try_put(remote, offset, &mut bytes, TryMode::MappedOnly),
        )
        .is_some()
    }

    /// Puts contiguous memory at an offset of a region. Where it succeeds at once, only the record's
    /// status may be set.
    ///
    /// # Safety
    /// As for [`Self::put`].
    #[inline(always)]
    pub unsafe fn put_bytes(
        &self,
        (remote, offset): (RemoteId, u64),
        buffer: impl Into<Contiguous>,
        record: Option<NonNull<Record>>,
    ) -> Result<Status> {
        let buffer = buffer.into();
        // SAFETY: the caller keeps the record valid and untouched until the operation completes.
        Ok(unsafe {
            match self.try_put(remote, offset, buffer) {
                true => Record::succeed(record),
                false => self.put_bytes_slow(remote, offset, buffer, record)?,
            }
        })
    }

    #[inline(never)]
    unsafe fn put_bytes_slow(
        &self,
        remote: RemoteId,
        offset: u64,
        buffer: Contiguous,
        record: Option<NonNull<Record>>,
    ) -> Result<Status> {
        let mut buffer = self.resolve(buffer);
        // A put that is one request needs no record either.
        let sent = self.try_with_host(
            buffer,
            #[inline(always)]
            |engine| engine.try_put(remote, offset, &mut buffer.bytes, TryMode::MappedOrRequest),
        );
        // SAFETY: `put_bytes` passes on a record that its caller keeps until the put completes.
        unsafe {
            match sent {
                Some(_) => Ok(Record::succeed(record)),
                None => self.put((remote, offset).into(), self.located(buffer)?, None, record),
            }
        }
    }

    /// Writes data of any layout to a location of any shape.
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
        // SAFETY: the caller keeps the record valid and untouched until the operation completes.
        unsafe { self.access(record, |engine, request| engine.put(at, data, signal, request)) }
    }

    /// Fills a short buffer from a mapped region, and says whether it did.
    #[inline(always)]
    pub fn try_get(&self, remote: RemoteId, offset: u64, buffer: impl Into<Contiguous>) -> bool {
        let buffer @ Contiguous { bytes, .. } = buffer.into();
        self.try_with_host(
            buffer,
            #[inline(always)]
            |engine| engine.try_get(remote, offset, bytes, TryMode::MappedOnly, None).ok(),
        )
        .is_some()
    }

    /// Like [`Self::put_bytes`], for a get.
    ///
    /// # Safety
    /// As for [`Self::put`].
    #[inline(always)]
    pub unsafe fn get_bytes(
        &self,
        (remote, offset): (RemoteId, u64),
        buffer: impl Into<Contiguous>,
        record: Option<NonNull<Record>>,
    ) -> Result<Status> {
        let buffer = buffer.into();
        // SAFETY: the caller keeps the record valid and untouched until the operation completes.
        Ok(unsafe {
            match self.try_get(remote, offset, buffer) {
                true => Record::succeed(record),
                false => self.get_bytes_slow(remote, offset, buffer, record)?,
            }
        })
    }

    #[inline(never)]
    unsafe fn get_bytes_slow(
        &self,
        remote: RemoteId,
        offset: u64,
        buffer: Contiguous,
        record: Option<NonNull<Record>>,
    ) -> Result<Status> {
        // SAFETY: `get_bytes` passes on a record that its caller keeps until the get completes.
        unsafe { self.get((remote, offset).into(), self.located(buffer)?, record) }
    }

    /// Reads a location of any shape into data of any layout.
    ///
    /// # Safety
    /// As for [`Self::put`].
    pub unsafe fn get(
        &self,
        at: Location,
        data: Data,
        record: Option<NonNull<Record>>,
    ) -> Result<Status> {
        // SAFETY: the caller keeps the record valid and untouched until the operation completes.
        unsafe { self.access(record, |engine, request| engine.get(at, data, request)) }
    }

    /// Does an [`Self::atomic`] on a mapped region, and says whether it did.
    #[inline(always)]
    pub fn try_atomic(
        &self,
        remote: RemoteId,
        offset: u64,
        update: Update,
        operands: &[u8; 16],
        result: Option<Bytes>,
    ) -> bool {
        self.atomic_in_mapping(remote, offset, update, operands, result).is_some()
    }

    #[inline(always)]
    fn atomic_in_mapping(
        &self,
        remote: RemoteId,
        offset: u64,
        update: Update,
        operands: &[u8; 16],
        result: Option<Bytes>,
    ) -> Option<Started> {
        const MODE: TryMode = TryMode::MappedOnly;
        self.try_with(
            #[inline(always)]
            |engine| engine.try_atomic(remote, offset, update, operands, result, MODE, None).ok(),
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
        (remote, offset): (RemoteId, u64),
        update: Update,
        operands: [u8; 16],
        result: Option<Bytes>,
        record: Option<NonNull<Record>>,
    ) -> Result<Status> {
        // SAFETY: the caller keeps the record valid and untouched until the operation completes.
        unsafe {
            let tried = self.atomic_in_mapping(remote, offset, update, &operands, result);
            if let Some(Started::Done(outcome)) = tried {
                return Ok(Record::succeed_with(record, outcome));
            }
            self.access(record, |engine, request| {
                engine.atomic((remote, offset), update, operands, result.map(Data::from), request)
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
        // SAFETY: the caller keeps the record valid and untouched until the operation completes.
        unsafe {
            self.access(record, |engine, request| {
                engine.accumulate(at, update, operands, results, request)
            })
        }
    }

    /// Later accesses to the endpoint, or to any, take effect after those to it that have started.
    pub fn fence(&self, endpoint: Option<PeerId>) -> Result<()> {
        self.with(|engine| engine.fence(endpoint))
    }

    /// Whether a flush would be done at once, and succeed. It may always say no.
    #[inline(always)]
    pub fn try_flush(&self, endpoint: PeerId) -> bool {
        self.try_with(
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
    #[inline(always)]
    pub unsafe fn flush(
        &self,
        endpoint: Option<PeerId>,
        local: bool,
        record: NonNull<Record>,
    ) -> Result<Status> {
        // SAFETY: the caller keeps the record valid and untouched until the operation completes.
        Ok(unsafe {
            match endpoint {
                Some(peer) if self.try_flush(peer) => {
                    Record::succeed_with(Some(record), success(peer, 0))
                }
                _ => self.flush_slow(endpoint, local, record)?,
            }
        })
    }

    #[inline(never)]
    unsafe fn flush_slow(
        &self,
        endpoint: Option<PeerId>,
        local: bool,
        record: NonNull<Record>,
    ) -> Result<Status> {
        // SAFETY: the caller keeps the record valid and untouched until the operation completes.
        unsafe {
            self.start(record, |engine, request| {
                // With no answer to wait for, only the descriptors can tell that the peer is gone.
                if !local && endpoint.is_some_and(|endpoint| engine.accesses_are_done(endpoint)) {
                    engine.transports.hurry_if_stale();
                    if engine.transports.is_due() {
                        engine.progress();
                    }
                }
                engine.flush(endpoint, local, request)
            })
        }
    }

    /// Whether every access to an endpoint has taken effect or failed.
    pub fn accesses_are_done(&self, endpoint: PeerId) -> Result<bool> {
        self.inspect(|engine| engine.accesses_are_done(endpoint))
    }

    /// Ends the pending accesses to some of an endpoint's regions as cancelled, with no answer from
    /// the target. Each may have taken effect in part. No callback runs here. If no region is left
    /// out, an ordered worker's messages stop waiting for those accesses.
    pub fn cancel_accesses(
        &self,
        endpoint: PeerId,
        wanted: impl Fn(RemoteId) -> bool,
    ) -> Result<()> {
        self.with_locked(|locked| locked.engine.cancel_accesses(endpoint, wanted))
    }
}
