//! A stream of bytes each way between two peers, beside their messages.

use super::operation::Operation;
use super::request::Request;
use super::worker::Worker;
use crate::api::raw::Bytes;
use crate::base::PeerId;

impl Worker {
    /// Adds bytes to the stream to a peer. The send cannot be cancelled.
    pub fn start_send_stream(&self, peer: PeerId, mut data: Vec<u8>) -> Request<Vec<u8>> {
        // SAFETY: the operation keeps the record and the vector, whose bytes do not move with it.
        let operation = unsafe {
            let bytes = Bytes::new(data.as_mut_ptr(), data.len());
            Operation::start(self, data, |_, record| {
                self.0.send_stream(peer, self.0.located(bytes)?, record)
            })
        };
        Request::new(self, operation, false)
    }

    /// Takes bytes from a peer's stream: as many as there are once there are any, or `fully` all
    /// that fit. [`Completion::length`](super::Completion::length) says how many, even after an
    /// error. Dropping the request loses the bytes that it has taken.
    pub fn start_receive_stream(
        &self,
        peer: PeerId,
        mut data: Vec<u8>,
        fully: bool,
    ) -> Request<Vec<u8>> {
        // SAFETY: the operation keeps the record and the vector, whose bytes do not move with it.
        let operation = unsafe {
            let bytes = Bytes::new(data.as_mut_ptr(), data.len());
            Operation::start(self, data, |_, record| {
                self.0.receive_stream(peer, self.0.located(bytes)?, fully, record)
            })
        };
        Request::new(self, operation, true)
    }
}
