//! An endpoint, and the messages to and from it.

use crate::buffer::Buffer;
use crate::errors::{Raise, invalid};
use crate::region::Remote;
use crate::request::{Condition, Request};
use crate::worker::{Handle, lock};
use pyo3::prelude::*;
use std::sync::Arc;
use tagwire::{Key, PeerId, Selector, SendMode};

#[pyclass(frozen, module = "tagwire.lib._core")]
pub struct Peer {
    pub worker: Arc<Handle>,
    pub id: PeerId,
    /// A listener's connection ends when it is dropped. One made from an address cannot be made again.
    is_connection: bool,
}

impl Peer {
    /// Takes over one hold on the id.
    pub fn new(worker: &Arc<Handle>, id: PeerId, is_connection: bool) -> Self {
        Self { worker: worker.clone(), id, is_connection }
    }

    fn selector(&self, (high, low): (u64, u64)) -> Selector {
        Selector::key(Key::new(high, low)).from(self.id)
    }
}

#[pymethods]
impl Peer {
    /// Endpoints to one address have the same.
    #[getter]
    fn number(&self) -> u64 {
        self.id.bits()
    }

    fn send(&self, key: (u64, u64), buffer: &Bound<Buffer>) -> PyResult<Request> {
        let (key, memory) = (Key::new(key.0, key.1), buffer.get());
        // SAFETY: the send gets the record, and the buffer's memory.
        unsafe {
            self.worker.start(buffer.py(), &[buffer], |raw, record| {
                raw.send(self.id, key, memory.data(raw)?, SendMode::Standard, record)
            })
        }
    }

    /// Posts a receive, which gets the next such message.
    fn receive(&self, key: (u64, u64), buffer: &Bound<Buffer>) -> PyResult<Request> {
        let (selector, memory) = (self.selector(key), buffer.get());
        if memory.is_read_only() {
            return Err(invalid("the buffer is read-only"));
        }
        // SAFETY: the receive gets the record, and the buffer's memory.
        unsafe {
            self.worker.start(buffer.py(), &[buffer], |raw, record| {
                raw.receive(&selector, memory.data(raw)?, record)
            })
        }
    }

    /// Gives the length of the next such message, if it has arrived.
    fn probe(&self, key: (u64, u64)) -> PyResult<Option<usize>> {
        let found = self.worker.open()?.raw.probe_arrived(&self.selector(key)).raise()?;
        Ok(found.map(|envelope| envelope.length))
    }

    fn arrival(&self, key: (u64, u64)) -> Request {
        self.worker.request(Condition::Message(self.selector(key)))
    }

    fn answer(&self) -> Request {
        self.worker.request(Condition::Answer(self.id))
    }

    fn end(&self) -> Request {
        self.worker.request(Condition::End(self.id))
    }

    fn flush(&self, py: Python) -> PyResult<Request> {
        // SAFETY: the flush gets the record, and no memory.
        unsafe { self.worker.start(py, &[], |raw, record| raw.flush(Some(self.id), false, record)) }
    }

    /// Raises why the peer is of no more use, if it is not.
    fn path(&self) -> PyResult<String> {
        self.worker.open()?.raw.path(self.id).raise()
    }

    fn local_port(&self) -> PyResult<Option<(String, u16)>> {
        let place = self.worker.open()?.raw.local_address(self.id).raise()?;
        Ok(place.map(|it| (it.ip().to_canonical().to_string(), it.port())))
    }

    fn open(&self, key: &[u8]) -> PyResult<Remote> {
        Remote::new(&self.worker, self.id, key)
    }

    /// Starts to end the connection, unless it has ended.
    fn leave(&self, is_orderly: bool) {
        if let Some(open) = self.worker.try_open() {
            let _ = open.raw.leave(self.id, is_orderly);
        }
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let Some(open) = self.worker.try_open() else { return };
        if self.is_connection {
            let _ = open.raw.leave(self.id, true);
            lock(&open.leaving).push(self.id);
        } else {
            let _ = open.raw.close(self.id);
        }
    }
}
