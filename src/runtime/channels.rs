//! Active messages and byte streams.

use super::operations::Message;
use super::request::Record;
use super::status::Status;
use super::worker::Worker;
use crate::base::{Envelope, Error, PeerId, Result};
use crate::memory::Data;
use crate::protocol::{Delivery, SendMode, StreamId};
use std::ptr::NonNull;
use std::sync::Arc;

/// The longest header that [`Worker::send_active`] takes.
pub const LONGEST_HEADER: usize = 1024;

/// What a handler gets.
#[non_exhaustive]
pub struct ActiveMessage {
    /// The key's low word is the handler's number.
    pub envelope: Envelope,
    pub header: Vec<u8>,
    /// The payload if all of it is here. Otherwise a message that must be received, now or later.
    pub payload: std::result::Result<Vec<u8>, Message>,
}

/// Runs with the worker unlocked, on any thread that makes progress.
pub type Handler = Arc<dyn Fn(ActiveMessage) + Send + Sync>;

impl Worker {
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
        let replaced = self.with(|engine| {
            engine.retry_unhandled();
            let handlers = &mut engine.completions().handlers;
            Ok(match handler {
                Some(handler) => handlers.insert(number, (handler, delivery)),
                None => handlers.remove(&number),
            })
        });
        // Dropped here, with the worker unlocked, since it may own things that call it.
        replaced.map(drop)
    }

    /// Runs the handlers that are due, and the callbacks of what they finish.
    #[cold]
    pub(super) fn run_handlers(&self) -> Result<()> {
        const MOST_A_TURN: usize = 256;
        for _ in 0..MOST_A_TURN {
            let next = self.with(|engine| {
                Ok(engine.next_active(|finished, number| finished.handlers.get(&number).cloned()))
            })?;
            let Some((handler, active)) = next else { break };
            handler(ActiveMessage {
                envelope: active.envelope,
                header: active.header,
                payload: active.payload.map_err(Message),
            });
        }
        // What they changed may be another thread's condition.
        self.with(|_| Ok(()))
    }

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
        // SAFETY: the caller promises it.
        unsafe { self.send_active_as(SendMode::Standard, peer, handler, header, data, record) }
    }

    /// Like [`Self::send_active`], in any mode and with a header of up to 64 KiB.
    ///
    /// # Safety
    /// As for [`Self::send`].
    #[doc(hidden)]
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
            self.start(record, |engine, token| {
                engine.send_active(mode, peer, handler, header, data, token)
            })
        }
    }

    /// Lets peers send on streams without waiting for receives: all that progress finds is
    /// buffered. Call it before the worker's address is given out.
    #[doc(hidden)]
    pub fn buffer_streams(&self) -> Result<()> {
        self.engine.with(|engine| engine.credit_arrivals())
    }

    /// Drops an inbound stream's bytes, now and from now on. It must have no pending receive.
    #[doc(hidden)]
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
        // SAFETY: the caller promises it.
        unsafe { self.start(record, |engine, token| Ok(engine.receive_copy(payload, data, token))) }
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
        // SAFETY: the caller promises it.
        unsafe { self.start(record, |engine, token| engine.send_stream(peer, data, token)) }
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
        // SAFETY: the caller promises it.
        unsafe {
            self.start(record, |engine, token| engine.receive_stream(peer, data, fully, token))
        }
    }
}
