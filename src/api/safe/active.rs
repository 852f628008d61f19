//! Active messages: a handler runs for each, and no receive is posted.

use super::layout::Layout;
use super::probe::Message;
use super::request::Request;
use super::worker::Worker;
use crate::api::raw;
use crate::base::{Envelope, PeerId, Result};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// What a handler gets.
#[derive(Debug)]
#[non_exhaustive]
pub struct ActiveMessage {
    /// The key's low word is the handler's number, and the length is the payload's.
    pub envelope: Envelope,
    pub header: Vec<u8>,
    pub payload: Payload,
}

#[derive(Debug)]
pub enum Payload {
    /// The whole payload is here.
    Bytes(Vec<u8>),
    /// The payload goes to a buffer that the handler picks, now or later.
    Message(Message),
}

impl Worker {
    /// Has `handler` run for each active message with this number, in calls on any thread that make
    /// progress. A panic in it does not reach such a call. Messages wait for their handler.
    ///
    /// It may call the worker it is given. If it holds a handle of its own, the worker lasts until
    /// the handler is removed.
    pub fn set_handler(
        &self,
        number: u32,
        handler: impl Fn(&Worker, ActiveMessage) + Send + Sync + 'static,
    ) -> Result<()> {
        let worker = Arc::downgrade(&self.0);
        let run = move |raw::ActiveMessage { envelope, header, payload }| {
            let Some(worker) = worker.upgrade().map(Worker) else { return };
            let payload = match payload {
                Ok(bytes) => Payload::Bytes(bytes),
                Err(probed) => Payload::Message(Message::new(&worker, envelope, probed)),
            };
            let message = ActiveMessage { envelope, header, payload };
            // The panic hook has reported it, and the call that made progress is not to blame.
            let _ = catch_unwind(AssertUnwindSafe(|| handler(&worker, message)));
        };
        self.0.set_handler(number, Some(Arc::new(run)))
    }

    pub fn remove_handler(&self, number: u32) -> Result<()> {
        self.0.set_handler(number, None)
    }

    /// The header has at most 1,024 bytes. The request completes when the data may be used again.
    pub fn start_send_active<D: Layout>(
        &self,
        peer: PeerId,
        handler: u32,
        header: &[u8],
        data: D,
    ) -> Request<D> {
        // SAFETY: the closure only starts the send, with the data and the record that it gets.
        unsafe {
            self.start(data, |it, record| self.0.send_active(peer, handler, header, it, record))
        }
    }
}
