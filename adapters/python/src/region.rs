//! Memory that peers put to and get from, on its owner's side and on theirs.

use crate::buffer::Buffer;
use crate::errors::{Raise, invalid};
use crate::request::Request;
use crate::worker::{Handle, lock};
use pyo3::prelude::*;
use std::sync::Arc;
use tagwire::raw::RegionId;
use tagwire::{Location, PeerId, RemoteId, Rights};

fn rights(is_writable: bool) -> Rights {
    if is_writable { Rights::ALL } else { Rights::READ }
}

#[pyclass(frozen, module = "tagwire.lib._core")]
pub struct Region {
    worker: Arc<Handle>,
    id: RegionId,
}

impl Region {
    pub fn new(
        py: Python,
        worker: &Arc<Handle>,
        buffer: Py<Buffer>,
        is_writable: bool,
    ) -> PyResult<Self> {
        let (open, memory) = (worker.open()?, buffer.get());
        let (start, length) = (memory.run()? as usize, memory.nbytes);
        if is_writable && memory.is_read_only() {
            return Err(invalid("the buffer is read-only, so register it with writable=False"));
        }
        // SAFETY: the buffer is kept until the region or the worker is destroyed.
        let register =
            || unsafe { open.raw.register(start as *mut u8, length, rights(is_writable)) };
        let id = py.detach(register).raise()?;
        lock(&open.regions).insert(id.bits(), buffer);
        Ok(Self { worker: worker.clone(), id })
    }
}

#[pymethods]
impl Region {
    fn key(&self, is_writable: bool) -> PyResult<Vec<u8>> {
        self.worker.open()?.raw.key(self.id, rights(is_writable)).raise()
    }

    /// It waits for a peer that is in the middle of a copy.
    fn close(&self, py: Python) {
        if let Some(open) = self.worker.try_open()
            && py.detach(|| open.raw.destroy_region(self.id)).is_ok()
        {
            let buffer = lock(&open.regions).remove(&self.id.bits());
            drop(buffer);
        }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        Python::try_attach(|py| self.close(py));
    }
}

#[pyclass(frozen, module = "tagwire.lib._core")]
pub struct Remote {
    worker: Arc<Handle>,
    id: RemoteId,
}

impl Remote {
    pub fn new(worker: &Arc<Handle>, peer: PeerId, key: &[u8]) -> PyResult<Self> {
        Ok(Self { worker: worker.clone(), id: worker.open()?.raw.open_remote(peer, key).raise()? })
    }

    fn at(&self, offset: u64) -> Location<'static> {
        (self.id, offset).into()
    }
}

#[pymethods]
impl Remote {
    #[getter]
    fn nbytes(&self) -> PyResult<usize> {
        Ok(self.worker.open()?.raw.remote_info(self.id).raise()?.length)
    }

    fn put(&self, buffer: &Bound<Buffer>, offset: u64) -> PyResult<Request> {
        let memory = buffer.get();
        // SAFETY: the put gets the record, and the buffer's memory.
        unsafe {
            self.worker.start(buffer.py(), &[buffer], |raw, record| {
                raw.put(self.at(offset), memory.data(raw)?, None, Some(record))
            })
        }
    }

    fn get(&self, buffer: &Bound<Buffer>, offset: u64) -> PyResult<Request> {
        let memory = buffer.get();
        // SAFETY: the get gets the record, and the buffer's memory.
        unsafe {
            self.worker.start(buffer.py(), &[buffer], |raw, record| {
                raw.get(self.at(offset), memory.data(raw)?, Some(record))
            })
        }
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        if let Some(open) = self.worker.try_open() {
            let _ = open.raw.close_remote(self.id);
        }
    }
}
