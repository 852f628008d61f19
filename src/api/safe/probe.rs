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
    claim: Option<raw::Message>,
}

impl Worker {
    /// The first message that a receive with this selector would get, if one comes in time.
    pub fn probe(&self, selector: Selector, timeout: Duration) -> Result<Option<Envelope>> {
        self.0.probe(&selector, nanoseconds(timeout))
    }

    /// The matched probe: like [`Self::probe`], and no other receive can get the message.
    pub fn claim(&self, selector: Selector, timeout: Duration) -> Result<Option<Message>> {
        let found = self.0.claim(&selector, nanoseconds(timeout))?;
        Ok(found.map(|(envelope, claim)| Message::new(self, envelope, claim)))
    }
}

impl Message {
    pub(super) fn new(worker: &Worker, envelope: Envelope, claim: raw::Message) -> Self {
        Self { worker: worker.clone(), envelope, claim: Some(claim) }
    }

    pub fn envelope(&self) -> Envelope {
        self.envelope
    }

    pub fn start_receive<D: Layout>(mut self, data: D) -> Request<D> {
        self.worker.receive_claimed(self.claim.take().expect("it is received once"), data)
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        if let Some(claim) = self.claim.take() {
            self.worker.receive_claimed(claim, Vec::<u8>::new());
        }
    }
}
