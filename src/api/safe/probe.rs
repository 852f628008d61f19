//! Looking at a message before receiving it.

use super::convert::nanoseconds;
use super::layout::Layout;
use super::request::Request;
use super::worker::Worker;
use crate::api::raw;
use crate::base::{Envelope, Result, Selector};
use std::time::Duration;

/// A message that a matched probe took, or that a handler was given. Dropping it discards the
/// message, so that its send ends.
#[derive(Debug)]
pub struct Message {
    worker: Worker,
    envelope: Envelope,
    probed: Option<raw::Message>,
}

impl Worker {
    /// Describes the first message that a receive with this selector would get, if one comes in time.
    pub fn probe(&self, selector: Selector, timeout: Duration) -> Result<Option<Envelope>> {
        self.0.probe(&selector, nanoseconds(timeout))
    }

    /// Makes a matched probe. It is like [`Self::probe`], and no other receive can get the message.
    pub fn claim(&self, selector: Selector, timeout: Duration) -> Result<Option<Message>> {
        let found = self.0.claim(&selector, nanoseconds(timeout))?;
        Ok(found.map(|(envelope, probed)| Message::new(self, envelope, probed)))
    }
}

impl Message {
    pub(super) fn new(worker: &Worker, envelope: Envelope, probed: raw::Message) -> Self {
        Self { worker: worker.clone(), envelope, probed: Some(probed) }
    }

    pub fn envelope(&self) -> Envelope {
        self.envelope
    }

    pub fn start_receive<D: Layout>(mut self, data: D) -> Request<D> {
        self.receive(data).expect("it is received once")
    }

    fn receive<D: Layout>(&mut self, data: D) -> Option<Request<D>> {
        let (worker, probed) = (&self.worker, self.probed.take()?);
        // SAFETY: the closure only starts the receive, with the data and the record that it gets.
        Some(unsafe {
            worker.start(data, |it, record| worker.0.receive_message(probed, it, record))
        })
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        self.receive(Vec::<u8>::new());
    }
}
