//! A worker, what it keeps alive for Python, and its progress.

use crate::buffer::Buffer;
use crate::errors::{Raise, exception};
use crate::group::Group;
use crate::listener::Listener;
use crate::peer::Peer;
use crate::region::Region;
use crate::request::{Condition, Request, Transfer};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use std::collections::HashMap;
use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use tagwire::raw::{self, Record, Status, WorkerOptions};
use tagwire::{Context, Error, ErrorKind, Introduction, PeerId, Selector, Settings};

/// A call that may copy this much releases the GIL.
const LONG: usize = 64 << 10;
/// The event loop gets its turn after this long, though there is more to copy.
const LONGEST_POLL: Duration = Duration::from_millis(2);
/// A transfer's next piece is waited for this long, since sleeping and waking take about as much.
const LONGEST_PAUSE: Duration = Duration::from_micros(50);

/// A side that closes rejects what it has not received with this reason.
pub const CLOSING: u64 = u64::from_le_bytes(*b"closing.");

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

/// An operation, and the buffers that it uses.
type Pending = (Arc<Transfer>, Vec<Py<Buffer>>);

/// The worker comes first, so that it has let go of all memory before that is released.
pub struct Open {
    pub raw: raw::Worker,
    pub is_closing: AtomicBool,
    transfers: Mutex<Vec<Pending>>,
    /// The memory of each region, by its id.
    pub regions: Mutex<HashMap<u64, Py<Buffer>>>,
    pub leaving: Mutex<Vec<Leaving>>,
}

/// A connection that this side is closing. What arrives on it is dropped, since the peer's close
/// would wait for its sends to be received.
pub struct Leaving {
    pub peer: PeerId,
    /// Python has let go of it, and left its hold on the id here.
    pub has_hold: bool,
}

/// What a worker's objects share. It is empty once the worker is closed.
pub struct Handle(Mutex<Option<Arc<Open>>>);

pub fn closed() -> PyErr {
    let why = "the worker is closed, or belongs to the parent of this process";
    exception(Error::new(ErrorKind::Closed, why))
}

impl Handle {
    pub fn try_open(&self) -> Option<Arc<Open>> {
        lock(&self.0).clone()
    }

    pub fn open(&self) -> PyResult<Arc<Open>> {
        self.try_open().ok_or_else(closed)
    }

    pub fn request(self: &Arc<Self>, condition: Condition) -> Request {
        Request { worker: self.clone(), condition }
    }

    /// Starts an operation, and keeps its buffers until it is over.
    ///
    /// # Safety
    /// `begin` starts an operation on that worker with that record, and with no memory but the buffers'.
    pub unsafe fn start(
        self: &Arc<Self>,
        py: Python,
        buffers: &[&Bound<Buffer>],
        begin: impl FnOnce(&raw::Worker, NonNull<Record>) -> tagwire::Result<Status> + Send,
    ) -> PyResult<Request> {
        let (open, transfer) = (self.open()?, Arc::new(Transfer::new()));
        let run = || begin(&open.raw, transfer.record());
        let is_long = buffers.iter().any(|buffer| buffer.get().nbytes >= LONG);
        if if is_long { py.detach(run) } else { run() }.raise()? == Status::PENDING {
            let kept = buffers.iter().map(|&buffer| buffer.clone().unbind()).collect();
            lock(&open.transfers).push((transfer.clone(), kept));
        }
        Ok(self.request(Condition::Transfer(transfer)))
    }
}

impl Open {
    pub fn has_transfers(&self) -> bool {
        !lock(&self.transfers).is_empty()
    }

    /// Releases the buffers of the operations that are over, and the ids of connections that are.
    pub fn tidy(&self, _: Python) {
        // Releasing a buffer may run Python's code, so that is done outside the lock.
        let over: Vec<_> = lock(&self.transfers).extract_if(.., |it| it.0.is_over()).collect();
        drop(over);
        lock(&self.leaving).retain(|&Leaving { peer, has_hold }| {
            let has_ended = self.raw.peer_status(peer).is_err();
            while let Ok(Some((_, unread))) = self.raw.claim_arrived(&Selector::ANY.from(peer)) {
                let _ = self.raw.reject_message(unread, CLOSING);
            }
            if has_ended && has_hold {
                let _ = self.raw.close(peer);
            }
            !has_ended
        });
    }

    fn ready_among<'py>(&self, awaited: &Bound<'py, PyDict>) -> Vec<Bound<'py, PyAny>> {
        let is_ready = |it: &Bound<PyAny>| {
            it.cast::<Request>().is_ok_and(|it| it.get().condition.is_met(self))
        };
        awaited.iter().map(|(request, _)| request).filter(is_ready).collect()
    }

    /// Makes progress while there is work, for a short time, or until an operation is over.
    fn drive(&self) -> tagwire::Result<()> {
        let began = Instant::now();
        let mut worked_at = began;
        while !lock(&self.transfers).iter().any(|it| it.0.is_over()) {
            let (has_worked, now) = (self.raw.progress()?, Instant::now());
            worked_at = if has_worked { now } else { worked_at };
            if now - worked_at > LONGEST_PAUSE || now - began > LONGEST_POLL {
                break;
            }
        }
        Ok(())
    }
}

#[pyclass(frozen, module = "tagwire.lib._core")]
pub struct Worker(Arc<Handle>);

#[pymethods]
impl Worker {
    #[new]
    fn new(py: Python, name: Option<String>, settings: Vec<(String, String)>) -> PyResult<Self> {
        let make = || {
            let with = |all: Settings, (name, value): &(String, String)| all.with(name, value);
            let context = Context::new(settings.iter().try_fold(Settings::from_env()?, with)?);
            let mut options = WorkerOptions::default();
            (options.name, options.thread_safe) = (name, true);
            // SAFETY: the options make the worker thread-safe.
            unsafe { raw::Worker::new(&context, options) }
        };
        let open = Open {
            raw: py.detach(make).raise()?,
            is_closing: false.into(),
            transfers: Mutex::default(),
            regions: Mutex::default(),
            leaving: Mutex::default(),
        };
        Ok(Self(Arc::new(Handle(Mutex::new(Some(Arc::new(open)))))))
    }

    fn address(&self) -> PyResult<Vec<u8>> {
        Ok(self.0.open()?.raw.address().into())
    }

    fn descriptor(&self) -> PyResult<i32> {
        Ok(self.0.open()?.raw.descriptor().raise()?.as_raw_fd())
    }

    /// Makes progress, and gives those of the requests that are ready.
    fn poll<'py>(
        &self,
        py: Python<'py>,
        awaited: &Bound<'py, PyDict>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let open = self.0.open()?;
        match open.has_transfers() {
            true => py.detach(|| open.drive()),
            false => open.raw.progress().map(drop),
        }
        .raise()?;
        open.tidy(py);
        Ok(open.ready_among(awaited))
    }

    /// Returns whether the descriptor may be waited for. Arming makes progress, so it looks at the
    /// requests once more.
    fn arm(&self, awaited: &Bound<PyDict>) -> PyResult<bool> {
        let open = self.0.open()?;
        let is_armed = open.raw.arm().raise()?;
        open.tidy(awaited.py());
        Ok(is_armed && open.ready_among(awaited).is_empty())
    }

    /// Gives a request that is ready once it is set.
    fn event(&self) -> Request {
        self.0.request(Condition::Event(false.into()))
    }

    fn endpoint(&self, address: &[u8]) -> PyResult<Peer> {
        Ok(Peer::new(&self.0, self.0.open()?.raw.connect(address).raise()?, false))
    }

    fn connect(
        &self,
        py: Python,
        address: &str,
        client_id: u64,
        data: &[u8],
        secret: &[u8],
    ) -> PyResult<Peer> {
        let (open, introduction) = (self.0.open()?, Introduction::new(client_id, data));
        let call = || open.raw.call(address, introduction.with_secret(secret));
        Ok(Peer::new(&self.0, py.detach(call).raise()?, true))
    }

    fn listen(&self, py: Python, address: &str, secret: &[u8]) -> PyResult<Listener> {
        let open = self.0.open()?;
        Listener::new(&self.0, py.detach(|| open.raw.listen(address, secret)).raise()?)
    }

    fn register(&self, py: Python, buffer: Py<Buffer>, writable: bool) -> PyResult<Region> {
        Region::new(py, &self.0, buffer, writable)
    }

    fn group(&self, members: Vec<PyRef<Peer>>, id: u64) -> PyResult<Group> {
        Group::new(&self.0, &members, id)
    }

    /// Other threads' waits end, and the last of them destroys the worker.
    fn close(&self, py: Python) {
        let Some(open) = lock(&self.0.0).take() else { return };
        open.is_closing.store(true, Relaxed);
        open.raw.wake();
        py.detach(|| drop(open));
    }

    /// A forked child leaves the worker to its parent.
    fn forget(&self) {
        std::mem::forget(lock(&self.0.0).take());
    }
}
