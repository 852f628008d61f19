//! Listeners, and the clients that wait for an answer.

use crate::errors::{Raise, exception, invalid};
use crate::peer::Peer;
use crate::request::{Condition, Request};
use crate::worker::{Handle, lock};
use pyo3::prelude::*;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use tagwire::{ConnectionRequest, Error, ErrorKind, raw};

fn host_and_port(place: SocketAddr) -> (String, u16) {
    (place.ip().to_canonical().to_string(), place.port())
}

/// A client stays here until Python takes it, so that a cancelled wait loses none.
pub struct Backlog {
    /// It is `None` once the listener is closed.
    number: Mutex<Option<u64>>,
    next: Mutex<Option<tagwire::Result<ConnectionRequest>>>,
}

impl Backlog {
    pub fn has_news(&self, worker: &raw::Worker) -> bool {
        let Some(number) = *lock(&self.number) else { return true };
        let mut next = lock(&self.next);
        *next = next.take().or_else(|| worker.waiting_client(number).transpose());
        next.is_some()
    }
}

#[pyclass(frozen, module = "tagwire.lib._core")]
pub struct Listener {
    worker: Arc<Handle>,
    backlog: Arc<Backlog>,
    #[pyo3(get)]
    address: (String, u16),
}

impl Listener {
    pub fn new(worker: &Arc<Handle>, number: u64) -> PyResult<Self> {
        let address = host_and_port(worker.open()?.raw.listener_address(number).raise()?);
        let backlog = Backlog { number: Some(number).into(), next: None.into() };
        Ok(Self { worker: worker.clone(), backlog: backlog.into(), address })
    }
}

#[pymethods]
impl Listener {
    fn arrival(&self) -> Request {
        self.worker.request(Condition::Client(self.backlog.clone()))
    }

    /// Takes the client that an arrival has found, unless another caller has.
    fn take(&self) -> PyResult<Option<Client>> {
        if lock(&self.backlog.number).is_none() {
            return Err(exception(Error::new(ErrorKind::Closed, "the listener is closed")));
        }
        let next = lock(&self.backlog.next).take();
        Ok(next.transpose().raise()?.map(|request| Client {
            worker: self.worker.clone(),
            client_id: request.client_id(),
            data: request.data().into(),
            address: host_and_port(request.client_address()),
            server_address: request.server_address().map_or(self.address.clone(), host_and_port),
            request: Some(request).into(),
        }))
    }

    fn close(&self) {
        let number = lock(&self.backlog.number).take();
        if let (Some(number), Some(open)) = (number, self.worker.try_open()) {
            lock(&self.backlog.next).take();
            let _ = open.raw.close_listener(number);
            open.raw.wake();
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.close();
    }
}

#[pyclass(frozen, module = "tagwire.lib._core")]
pub struct Client {
    worker: Arc<Handle>,
    request: Mutex<Option<ConnectionRequest>>,
    #[pyo3(get)]
    client_id: u64,
    #[pyo3(get)]
    data: Vec<u8>,
    #[pyo3(get)]
    address: (String, u16),
    #[pyo3(get)]
    server_address: (String, u16),
}

impl Client {
    fn take(&self) -> PyResult<ConnectionRequest> {
        let request = lock(&self.request).take();
        request.ok_or_else(|| invalid("the client was accepted or rejected before"))
    }
}

#[pymethods]
impl Client {
    fn accept(&self) -> PyResult<Peer> {
        Ok(Peer::new(&self.worker, self.worker.open()?.raw.accept(self.take()?).raise()?, true))
    }

    fn reject(&self, reason: &str) -> PyResult<()> {
        self.take().map(|request| request.reject(reason))
    }
}
