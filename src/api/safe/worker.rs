//! Workers and endpoints.

use crate::api::{Context, Counters, raw};
use crate::base::{Error, PeerId, Result};
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Weak};

/// Sends and receives, for any number of threads. A clone is another handle to the same worker.
///
/// The worker lasts as long as any handle, [`Request`](super::Request) or
/// [`Message`](super::Message). Then what is still pending is cancelled.
///
/// Every time limit may be `Duration::MAX`, which means none.
// Each call borrows a handle, so no callback within it can drop the last one.
#[derive(Clone)]
pub struct Worker(pub(super) Arc<raw::Worker>);

/// Keeps a peer's id valid, even after the peer is gone. It does not keep its worker alive.
#[derive(Debug)]
pub struct Endpoint {
    worker: Weak<raw::Worker>,
    id: PeerId,
}

impl Context {
    pub fn worker(&self) -> Result<Worker> {
        Worker::new(self, None, None)
    }

    /// Makes a worker that logs and errors call by this name, of 32 bytes at most.
    pub fn named_worker(&self, name: &str) -> Result<Worker> {
        Worker::new(self, Some(name.into()), None)
    }

    /// Makes a named worker that uses only these network devices, given as a comma list.
    pub fn worker_on(&self, name: &str, devices: &str) -> Result<Worker> {
        Worker::new(self, Some(name.into()), Some(devices.into()))
    }
}

impl Worker {
    fn new(context: &Context, name: Option<String>, devices: Option<String>) -> Result<Self> {
        let options = raw::WorkerOptions { name, devices, thread_safe: true, ..Default::default() };
        // SAFETY: the options make the worker thread-safe.
        Ok(Self(Arc::new(unsafe { raw::Worker::new(context, options) }?)))
    }

    /// Returns what a peer needs to reach this worker. It holds a secret: give it to peers alone.
    pub fn address(&self) -> &[u8] {
        self.0.address()
    }

    /// Names the worker at an address, this one included. The connection is made on first use.
    pub fn connect(&self, address: &[u8]) -> Result<Endpoint> {
        Ok(Endpoint::new(self, self.0.connect(address)?))
    }

    /// Does a bounded amount of work without blocking, and runs the callbacks that are due.
    /// It returns whether there was any work.
    pub fn progress(&self) -> Result<bool> {
        self.0.progress()
    }

    /// Returns a descriptor that is readable, after [`Self::arm`], when the worker needs progress or
    /// is woken.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        self.0.descriptor()
    }

    /// Call it each time before waiting on the descriptor. On false there was work or a wake-up:
    /// make progress, look at what has completed, and arm again.
    pub fn arm(&self) -> Result<bool> {
        self.0.arm()
    }

    /// Makes the descriptor readable, from any thread.
    pub fn wake(&self) {
        self.0.wake();
    }

    pub fn counters(&self) -> Result<Counters> {
        self.0.counters()
    }

    /// Returns what has gone to one peer.
    pub fn traffic(&self, peer: PeerId) -> Result<crate::api::Traffic> {
        self.0.traffic(peer)
    }
}

impl std::fmt::Debug for Worker {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("Worker").finish_non_exhaustive()
    }
}

impl Endpoint {
    /// Takes over one hold on the id.
    pub(super) fn new(worker: &Worker, id: PeerId) -> Self {
        Self { worker: Arc::downgrade(&worker.0), id }
    }

    pub(super) fn worker(&self) -> Result<Arc<raw::Worker>> {
        self.worker.upgrade().ok_or_else(|| Error::invalid("the endpoint's worker was dropped"))
    }

    /// Returns what sends, selectors and envelopes call the peer. It means nothing to another worker.
    pub fn id(&self) -> PeerId {
        self.id
    }

    /// Says which path the peer has and why it has no better, or fails with why it is of no more use.
    pub fn path(&self) -> Result<String> {
        self.worker()?.path(self.id)
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if let Some(worker) = self.worker.upgrade() {
            let _ = worker.close(self.id);
        }
    }
}
