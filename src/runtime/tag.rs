//! Tagged sends, receives and probes.
//!
//! Each general call on contiguous memory begins with its `try_` form, inlined, and keeps the rest
//! out of line. The rest takes a buffer's parts apart, so that the fast path keeps them in registers.

use super::engine::Engine;
use super::inspection::Awaited;
use super::message::Message;
use super::placement::Contiguous;
use super::request::{Record, Report, RequestPtr};
use super::status::Status;
use super::worker::Worker;
use crate::base::{Envelope, Key, PeerId, Result, Selector};
use crate::memory::cuda::MemoryKind;
use crate::memory::{Buffer, Bytes, Data};
use crate::protocol::SendMode;
use std::ptr::NonNull;

/// How often a blocking receive looks at its peer's ring before it is posted. That takes a few
/// microseconds.
const RECEIVE_SPINS: u32 = 128;

impl Worker {
    /// Sends a message if it is short and can leave at once, and says whether it did.
    #[inline(always)]
    pub fn try_send(&self, peer: PeerId, key: Key, buffer: impl Into<Contiguous>) -> Result<bool> {
        let buffer = buffer.into();
        Ok(self.try_send_fast(peer, key, buffer)
            || self.try_send_slow(peer, key, buffer.bytes, buffer.memory)?)
    }

    #[inline(always)]
    fn try_send_fast(&self, peer: PeerId, key: Key, buffer: Contiguous) -> bool {
        self.try_with_host(
            buffer,
            #[inline(always)]
            |engine| engine.try_send(peer, key, buffer.bytes.as_span()).then_some(()),
        )
        .is_some()
    }

    /// Sees to whatever else may have made the fast path decline: the kind of memory, the lock, the
    /// connection or the credits.
    #[inline(never)]
    fn try_send_slow(
        &self,
        peer: PeerId,
        key: Key,
        bytes: Bytes,
        memory: MemoryKind,
    ) -> Result<bool> {
        let stated = Contiguous { bytes, memory };
        let buffer @ Contiguous { bytes, memory: MemoryKind::Host } = self.resolve(stated) else {
            return Ok(false);
        };
        if self.is_unplaced(stated) && self.try_send_fast(peer, key, buffer) {
            return Ok(true);
        }
        self.with(|engine| {
            engine.prepare_send(peer, bytes.length())?;
            Ok(engine.try_send(peer, key, bytes.as_span()))
        })
    }

    /// Makes a standard send of contiguous memory. Where it succeeds at once, only the record's
    /// status is set. Without a record it returns `ERROR_WOULD_BLOCK` instead of `PENDING`, and has
    /// then sent nothing.
    ///
    /// # Safety
    /// As for [`Self::send`], where there is a record.
    #[inline(always)]
    pub unsafe fn send_bytes(
        &self,
        peer: PeerId,
        key: Key,
        buffer: impl Into<Contiguous>,
        record: Option<NonNull<Record>>,
    ) -> Result<Status> {
        let buffer = buffer.into();
        // SAFETY: the caller keeps the record valid and untouched until the operation completes.
        Ok(unsafe {
            match record {
                _ if self.try_send(peer, key, buffer)? => Record::succeed(record),
                Some(record) => {
                    self.send_bytes_slow(peer, key, buffer.bytes, buffer.memory, record)?
                }
                None => Status::ERROR_WOULD_BLOCK,
            }
        })
    }

    #[inline(never)]
    unsafe fn send_bytes_slow(
        &self,
        peer: PeerId,
        key: Key,
        bytes: Bytes,
        memory: MemoryKind,
        record: NonNull<Record>,
    ) -> Result<Status> {
        let buffer = Contiguous { bytes, memory };
        // SAFETY: `send_bytes` passes on a record that its caller keeps until the send completes.
        unsafe { self.send(peer, key, self.located(buffer)?, SendMode::Standard, record) }
    }

    /// Sends data of any layout, in any mode.
    ///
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
        // SAFETY: the caller keeps the record valid and untouched until the operation completes.
        unsafe { self.start(record, |engine, request| engine.send(peer, key, data, mode, request)) }
    }

    /// Posts a receive if no unexpected message could match it, and says whether it did. The
    /// receive is then pending.
    ///
    /// # Safety
    /// As for [`Self::send`].
    #[inline(always)]
    pub unsafe fn try_post(
        &self,
        selector: &Selector,
        buffer: impl Into<Contiguous>,
        record: NonNull<Record>,
    ) -> bool {
        let buffer @ Contiguous { bytes, .. } = buffer.into();
        // SAFETY: the caller keeps the record valid and untouched until the operation completes.
        let request = unsafe { RequestPtr::new(record) };
        self.try_with_host(
            buffer,
            #[inline(always)]
            |engine| engine.try_post(selector, bytes, request).map(|id| request.set_id(id)),
        )
        .is_some()
    }

    /// Receives a short message if all of it has arrived and it fits. It never waits.
    #[inline(always)]
    pub fn try_receive(
        &self,
        selector: &Selector,
        buffer: impl Into<Contiguous>,
    ) -> Option<Report> {
        self.try_receive_spinning(selector, buffer.into(), 0)
    }

    #[inline(always)]
    fn try_receive_spinning(
        &self,
        selector: &Selector,
        buffer @ Contiguous { mut bytes, .. }: Contiguous,
        spins: u32,
    ) -> Option<Report> {
        self.try_with_host(
            buffer,
            #[inline(always)]
            |engine| engine.try_receive(selector, &mut bytes, spins),
        )
        .map(Report::from)
    }

    /// Receives into contiguous memory.
    ///
    /// # Safety
    /// As for [`Self::send`].
    #[inline(always)]
    pub unsafe fn receive_bytes(
        &self,
        selector: &Selector,
        buffer: impl Into<Contiguous>,
        record: NonNull<Record>,
    ) -> Result<Status> {
        let buffer = buffer.into();
        // SAFETY: the caller keeps the record valid and untouched until the operation completes.
        Ok(unsafe {
            match self.try_post(selector, buffer, record) {
                true => Status::PENDING,
                false => self.receive_bytes_slow(*selector, buffer.bytes, buffer.memory, record)?,
            }
        })
    }

    /// The selector is passed by value, so that the fast path can keep its own in registers.
    #[inline(never)]
    unsafe fn receive_bytes_slow(
        &self,
        selector: Selector,
        bytes: Bytes,
        memory: MemoryKind,
        record: NonNull<Record>,
    ) -> Result<Status> {
        let stated = Contiguous { bytes, memory };
        let buffer = self.resolve(stated);
        // SAFETY: the caller keeps the record until the receive completes, and since `try_post`
        // declined, nothing else can be writing it.
        unsafe {
            if self.is_unplaced(stated) && self.try_post(&selector, buffer, record) {
                return Ok(Status::PENDING);
            }
            match self.try_receive(&selector, buffer) {
                Some(report) => {
                    (&raw mut (*record.as_ptr()).result).write(report);
                    Ok(Record::succeed(Some(record)))
                }
                None => self.receive(&selector, self.located(buffer)?, record),
            }
        }
    }

    /// Receives into data of any layout.
    ///
    /// # Safety
    /// As for [`Self::send`].
    pub unsafe fn receive(
        &self,
        selector: &Selector,
        data: Data,
        record: NonNull<Record>,
    ) -> Result<Status> {
        // SAFETY: the caller keeps the record valid and untouched until the operation completes.
        unsafe { self.start(record, |engine, request| engine.receive(selector, data, request)) }
    }

    /// Like [`Self::receive_blocking`], into contiguous memory. A short message that comes soon from
    /// a named peer is taken straight from its transport, and no receive is posted.
    #[inline(always)]
    pub fn receive_bytes_blocking(
        &self,
        selector: &Selector,
        buffer: impl Into<Contiguous>,
        timeout: u64,
    ) -> Result<Report> {
        let buffer = buffer.into();
        Ok(match self.try_receive_spinning(selector, buffer, self.receive_spins()) {
            Some(report) => report,
            None => {
                self.receive_bytes_blocking_slow(*selector, buffer.bytes, buffer.memory, timeout)?
            }
        })
    }

    #[inline(always)]
    fn receive_spins(&self) -> u32 {
        if self.is_crowded() { 0 } else { RECEIVE_SPINS }
    }

    #[inline(never)]
    fn receive_bytes_blocking_slow(
        &self,
        selector: Selector,
        bytes: Bytes,
        memory: MemoryKind,
        timeout: u64,
    ) -> Result<Report> {
        let stated = Contiguous { bytes, memory };
        let mut buffer = self.resolve(stated);
        if buffer.memory == MemoryKind::Host {
            // Spinning keeps other threads out, and the fast path has done it unless it could not
            // tell where the buffer is.
            let is_first_look =
                self.is_unplaced(stated) && self.lock.try_with(|_| Some(())).is_some();
            let spins = self.receive_spins() / if is_first_look { 1 } else { 8 };
            let received =
                self.with(|engine| Ok(engine.try_receive(&selector, &mut buffer.bytes, spins)))?;
            if let Some(outcome) = received {
                return Ok(outcome.into());
            }
        }
        self.receive_blocking(&selector, self.located(buffer)?, timeout)
    }

    /// Receives, waiting up to `timeout` nanoseconds for a match. A matched message is always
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

    /// Receives a message that a matched probe took, or that a handler was given.
    ///
    /// # Safety
    /// As for [`Self::send`].
    pub unsafe fn receive_message(
        &self,
        message: Message,
        data: Data,
        record: NonNull<Record>,
    ) -> Result<Status> {
        // SAFETY: the caller keeps the record valid and untouched until the operation completes.
        unsafe { self.start(record, |engine, request| engine.mrecv(message.0, data, request)) }
    }

    /// Drops such a message unreceived. Where its sender waits for an answer, the send ends as
    /// rejected, with `reason` in the low word of its result's key.
    pub fn reject_message(&self, message: Message, reason: u64) -> Result<()> {
        self.with(|engine| engine.reject(message.0, reason))
    }

    /// Describes the first message that a receive with this selector would get, making progress for
    /// up to `timeout` nanoseconds until there is one.
    pub fn probe(&self, selector: &Selector, timeout: u64) -> Result<Option<Envelope>> {
        self.find_awaited(|| Awaited::Probe(*selector), timeout, || self.probe_arrived(selector))
    }

    /// Like [`Self::probe`], and no other receive can get the message.
    pub fn claim(&self, selector: &Selector, timeout: u64) -> Result<Option<(Envelope, Message)>> {
        self.find_awaited(|| Awaited::Probe(*selector), timeout, || self.claim_arrived(selector))
    }

    /// Like [`Self::probe`], among the messages that have arrived. It makes no progress.
    #[inline]
    pub fn probe_arrived(&self, selector: &Selector) -> Result<Option<Envelope>> {
        self.search(selector, |engine| engine.probe(selector))
    }

    /// Like [`Self::claim`], among the messages that have arrived. It makes no progress.
    #[inline]
    pub fn claim_arrived(&self, selector: &Selector) -> Result<Option<(Envelope, Message)>> {
        let found = self.search(selector, |engine| engine.mprobe(selector))?;
        Ok(found.map(|(envelope, handle)| (envelope, Message(handle))))
    }

    /// Like [`Self::try_idle`], for a probe with no timeout.
    #[inline(always)]
    pub fn try_idle_probe(&self, source: Option<PeerId>) -> bool {
        self.try_skip_poll(
            false,
            #[inline(always)]
            |engine| engine.has_nothing_from(source),
        )
    }

    /// Whether [`Self::probe_arrived`] would plainly find nothing, whatever its key.
    #[inline(always)]
    pub fn has_nothing_from(&self, source: Option<PeerId>) -> bool {
        self.lock
            .try_with(
                #[inline(always)]
                |it| it.engine.has_nothing_from(source).then_some(()),
            )
            .is_some()
    }

    /// Most probes find nothing, and should not pay for more.
    #[inline(always)]
    fn search<T>(
        &self,
        selector: &Selector,
        find: impl FnOnce(&mut Engine) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        if self.has_nothing_from(selector.source) { Ok(None) } else { self.inspect(find)? }
    }
}
