//! Active messages and byte streams.

use super::message::{ActiveMessage, Handler, Message};
use super::placement::Contiguous;
use super::request::Record;
use super::status::Status;
use super::worker::{Locked, Worker};
use crate::base::{Error, PeerId, Result};
use crate::memory::Data;
use crate::protocol::{Delivery, SendMode, StreamId};
use std::ptr::NonNull;

/// The longest header that [`Worker::send_active`] takes.
pub const LONGEST_HEADER: usize = 1024;

impl Worker {
    /// Sets or removes the handler of a number.
    /// Messages for a number that has no handler wait for one, and count as unexpected.
    pub fn set_handler(&self, number: u32, handler: Option<Handler>) -> Result<()> {
        self.set_handler_with(number, handler, Delivery::AsArrived)
    }

    /// Like [`Self::set_handler`], and says which payloads the handler must be given whole.
    pub fn set_handler_with(
        &self,
        number: u32,
        handler: Option<Handler>,
        delivery: Delivery,
    ) -> Result<()> {
        let replaced = self.with_locked(|Locked { engine, handlers, .. }| {
            engine.retry_unhandled();
            match handler {
                Some(handler) => handlers.insert(number, (handler, delivery)),
                None => handlers.remove(&number),
            }
        });
        // The old handler may own things that call the worker, so it is dropped outside the lock.
        replaced.map(drop)
    }

    /// Runs the handlers that are due, and the callbacks of what they finish.
    #[inline(never)]
    pub(super) fn run_handlers(&self) -> Result<()> {
        const MOST_A_POLL: usize = 256;
        for _ in 0..MOST_A_POLL {
            let next = self.with_locked(|Locked { engine, handlers, .. }| {
                engine.next_active(|number| handlers.get(&number).cloned())
            })?;
            let Some((handler, active)) = next else { return Ok(()) };
            handler(ActiveMessage {
                envelope: active.envelope,
                header: active.header,
                payload: active.payload.map_err(Message),
            });
        }
        // What they changed may be another thread's condition.
        self.with(|_| Ok(()))
    }

    /// Takes back the header and the payload that a handler was given, so that a later short message
    /// needs no allocation.
    #[inline]
    pub fn recycle(&self, buffers: [Vec<u8>; 2]) {
        self.try_with(|engine| Some(buffers.map(|bytes| engine.recycle(bytes))));
    }

    /// Sends an active message if it is short and can plainly leave at once, and says whether it did.
    /// Its header is the two parts together.
    #[inline(always)]
    pub fn try_send_active(
        &self,
        peer: PeerId,
        handler: u32,
        header: [&[u8]; 2],
        buffer: impl Into<Contiguous>,
    ) -> bool {
        let buffer = self.resolve(buffer.into());
        self.try_with_host(
            buffer,
            #[inline(always)]
            |engine| {
                engine.try_send_active(peer, handler, header, buffer.bytes.as_span()).then_some(())
            },
        )
        .is_some()
    }

    /// Sends an active message to the peer's handler of this number.
    /// The header has at most 1,024 bytes, and is copied.
    ///
    /// # Safety
    /// As for [`Self::send`].
    pub unsafe fn send_active(
        &self,
        peer: PeerId,
        handler: u32,
        header: &[u8],
        data: Data,
        record: NonNull<Record>,
    ) -> Result<Status> {
        if header.len() > LONGEST_HEADER {
            return Err(Error::invalid(format_args!(
                "a header has at most {LONGEST_HEADER} bytes"
            )));
        }
        // SAFETY: the caller keeps the record valid and untouched until the operation completes.
        unsafe { self.send_active_as(SendMode::Standard, peer, handler, header, data, record) }
    }

    /// Like [`Self::send_active`], in any mode and with a header of up to 64 KiB.
    ///
    /// # Safety
    /// As for [`Self::send`].
    pub unsafe fn send_active_as(
        &self,
        mode: SendMode,
        peer: PeerId,
        handler: u32,
        header: &[u8],
        data: Data,
        record: NonNull<Record>,
    ) -> Result<Status> {
        // SAFETY: the caller keeps the record and the data valid until the send completes.
        unsafe {
            self.start(record, |engine, request| {
                engine.send_active(mode, peer, handler, header, data, request)
            })
        }
    }

    /// Lets peers send on streams without waiting for receives: all that progress finds is
    /// buffered. Call it before the worker's address is given out.
    pub fn buffer_streams(&self) -> Result<()> {
        self.inspect(|engine| engine.credit_arrivals())
    }

    /// Returns how many bytes of an inbound stream a receive would get at once.
    pub fn stream_length(&self, stream: StreamId) -> Result<usize> {
        self.inspect(|engine| engine.stream_length(stream))
    }

    /// Drops an inbound stream's bytes, now and from now on. It must have no pending receive.
    pub fn close_stream(&self, stream: StreamId) -> Result<()> {
        self.with(|engine| engine.close_stream(stream))
    }

    /// Receives a payload that a handler was given whole, as if it were a message.
    ///
    /// # Safety
    /// As for [`Self::send`].
    pub unsafe fn receive_copy(
        &self,
        payload: &[u8],
        data: Data,
        record: NonNull<Record>,
    ) -> Result<Status> {
        // SAFETY: the caller keeps the record valid and untouched until the operation completes.
        unsafe {
            self.start(record, |engine, request| Ok(engine.receive_copy(payload, data, request)))
        }
    }

    /// Adds bytes to the stream to a peer. The send cannot be cancelled.
    ///
    /// # Safety
    /// As for [`Self::send`].
    pub unsafe fn send_stream(
        &self,
        peer: impl Into<StreamId>,
        data: Data,
        record: NonNull<Record>,
    ) -> Result<Status> {
        // SAFETY: the caller keeps the record valid and untouched until the operation completes.
        unsafe { self.start(record, |engine, request| engine.send_stream(peer, data, request)) }
    }

    /// Takes bytes from a peer's stream: as many as there are once there are any, or `fully` all
    /// that fit. The result's length says how many, even after an error.
    ///
    /// # Safety
    /// As for [`Self::send`].
    pub unsafe fn receive_stream(
        &self,
        peer: impl Into<StreamId>,
        data: Data,
        fully: bool,
        record: NonNull<Record>,
    ) -> Result<Status> {
        // SAFETY: the caller keeps the record valid and untouched until the operation completes.
        unsafe {
            self.start(record, |engine, request| engine.receive_stream(peer, data, fully, request))
        }
    }
}
