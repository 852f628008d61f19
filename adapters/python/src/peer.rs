//! An endpoint, and the messages to and from it.

use crate::buffer::Buffer;
use crate::errors::{Raise, exception, invalid};
use crate::region::Remote;
use crate::request::{Condition, Request};
use crate::worker::{Handle, Leaving, lock};
use pyo3::intern;
use pyo3::prelude::*;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tagwire::{Error, ErrorKind, Key, PeerId, Selector, SendMode};

#[pyclass(frozen, module = "tagwire.lib._core")]
pub struct Peer {
    pub worker: Arc<Handle>,
    pub id: PeerId,
    /// A listener's connection ends when it is dropped. One made from an address cannot be made again.
    #[pyo3(get)]
    is_connection: bool,
    /// This side has begun to close. The flag hands over no data, so every access is relaxed.
    is_leaving: Arc<AtomicBool>,
}

impl Peer {
    /// Takes over one hold on the id.
    pub fn new(worker: &Arc<Handle>, id: PeerId, is_connection: bool) -> Self {
        Self { worker: worker.clone(), id, is_connection, is_leaving: Arc::default() }
    }

    fn selector(&self, (high, low): (u64, u64)) -> Selector {
        Selector::key(Key::new(high, low)).from(self.id)
    }

    /// A search that finds nothing fails once this side has begun to close.
    fn found<T>(&self, result: tagwire::Result<Option<T>>) -> PyResult<Option<T>> {
        match result.raise()? {
            None if self.is_leaving.load(Relaxed) => {
                Err(exception(Error::new(ErrorKind::Closed, "the connection is being closed")))
            }
            found => Ok(found),
        }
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

    /// Starts to receive the next such message if it has arrived: into the target if it fits there,
    /// and otherwise into a new `bytearray`. Sets `line.message` to the request, the length and the
    /// memory.
    ///
    /// A probe and a receive would not do, since the sender may withdraw the message between them.
    /// Nor would a returned value, which Python drops if Ctrl-C came during the copy.
    #[pyo3(signature = (key, line, target = None))]
    fn take<'py>(
        &self,
        key: (u64, u64),
        line: &Bound<'py, PyAny>,
        target: Option<Bound<'py, Buffer>>,
    ) -> PyResult<()> {
        let (py, open) = (line.py(), self.worker.open()?);
        if let Some(memory) = target.as_ref().map(Bound::get) {
            if memory.is_read_only() {
                return Err(invalid("the buffer is read-only"));
            }
            // Memory that cannot be used must not cost the message.
            memory.data(&open.raw).raise()?;
        }
        let claimed = self.found(open.raw.claim_arrived(&self.selector(key)))?;
        let Some((envelope, message)) = claimed else { return Ok(()) };
        let place = match target.filter(|it| it.get().nbytes >= envelope.length) {
            Some(target) => Ok((target.clone().into_any(), target)),
            None => Buffer::allocate(py, envelope.length as isize).and_then(|array| {
                let buffer = Bound::new(py, Buffer::new(&array, true)?)?;
                Ok((array, buffer))
            }),
        };
        let (kept, buffer) = match place {
            Ok(place) => place,
            Err(error) => {
                let _ = open.raw.reject_message(message, 0);
                return Err(error);
            }
        };
        let memory = buffer.get();
        // SAFETY: the receive gets the record, and the buffer's memory.
        let request = unsafe {
            self.worker.start(py, &[&buffer], |raw, record| {
                raw.receive_message(message, memory.data(raw)?, record)
            })
        }?;
        line.setattr(intern!(py, "message"), (request, envelope.length, kept))
    }

    /// Gives the length of the next such message, if it has arrived.
    fn probe(&self, key: (u64, u64)) -> PyResult<Option<usize>> {
        let found = self.found(self.worker.open()?.raw.probe_arrived(&self.selector(key)))?;
        Ok(found.map(|envelope| envelope.length))
    }

    fn arrival(&self, key: (u64, u64)) -> Request {
        self.worker.request(Condition::Message(self.selector(key), self.is_leaving.clone()))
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

    /// Starts to end the connection, and says whether there is one. A worker has none to itself.
    fn leave(&self, is_orderly: bool) -> bool {
        let Some(open) = self.worker.try_open() else { return false };
        let has_begun = open.raw.leave(self.id, is_orderly).is_ok();
        if has_begun && is_orderly && !self.is_leaving.swap(true, Relaxed) {
            lock(&open.leaving).push(Leaving { peer: self.id, has_hold: false });
            open.raw.wake();
        }
        has_begun || open.raw.peer_status(self.id).is_err()
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let Some(open) = self.worker.try_open() else { return };
        if self.is_connection {
            let _ = open.raw.leave(self.id, true);
            lock(&open.leaving).push(Leaving { peer: self.id, has_hold: true });
        } else {
            let _ = open.raw.close(self.id);
        }
    }
}
