//! A stream of bytes each way between two peers, beside their messages.

use super::request::Request;
use super::worker::Worker;
use crate::base::PeerId;

impl Worker {
    /// Adds bytes to the stream to a peer. The send cannot be cancelled.
    pub fn start_send_stream(&self, peer: PeerId, data: Vec<u8>) -> Request<Vec<u8>> {
        // SAFETY: the closure only starts the send, with the data and the record that it gets.
        unsafe { self.start(data, |data, record| self.0.send_stream(peer, data, record)) }
    }

    /// Takes bytes from a peer's stream: as many as there are once there are any, or `fully` all
    /// that fit. [`Completion::length`](super::Completion::length) says how many, even after an
    /// error. Dropping the request loses the bytes that it has taken.
    pub fn start_receive_stream(
        &self,
        peer: PeerId,
        data: Vec<u8>,
        fully: bool,
    ) -> Request<Vec<u8>> {
        // SAFETY: the closure only starts the receive, with the data and the record that it gets.
        unsafe { self.start(data, |data, record| self.0.receive_stream(peer, data, fully, record)) }
            .cancelled_on_drop()
    }
}
