//! What Python waits for: the end of an operation, or a change in the worker.

use crate::errors::{Raise, exception};
use crate::listener::Backlog;
use crate::worker::{CLOSING, Handle, Open, closed};
use pyo3::prelude::*;
use std::cell::UnsafeCell;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use tagwire::raw::{Record, Status};
use tagwire::{Error, ErrorKind, PeerId, Selector};

/// A blocking wait lets Python run its signal handlers this often.
const SIGNAL_PERIOD: Duration = Duration::from_millis(50);

pub struct Transfer(UnsafeCell<Record>);

// SAFETY: the record's status may be read by any thread, and its result only once that is final.
unsafe impl Sync for Transfer {}
// SAFETY: the record has no callback, and belongs to no thread.
unsafe impl Send for Transfer {}

impl Transfer {
    pub fn new() -> Self {
        Self(Record::new(None).into())
    }

    pub fn record(&self) -> NonNull<Record> {
        NonNull::from(&self.0).cast()
    }

    pub fn is_over(&self) -> bool {
        // SAFETY: the record is valid, and its operation has started.
        unsafe { Record::status(self.record()) != Status::PENDING }
    }
}

pub enum Condition {
    Transfer(Arc<Transfer>),
    /// A message has arrived, or none ever will. The flag is its endpoint's `is_leaving`.
    Message(Selector, Arc<AtomicBool>),
    /// The server has answered.
    Answer(PeerId),
    /// The connection has ended.
    End(PeerId),
    Client(Arc<Backlog>),
    /// The flag hands over no data, since the GIL orders what its setter did.
    Event(AtomicBool),
}

impl Condition {
    pub fn is_met(&self, Open { raw, .. }: &Open) -> bool {
        match self {
            Self::Transfer(transfer) => transfer.is_over(),
            Self::Message(selector, is_leaving) => {
                is_leaving.load(Relaxed) || raw.probe_arrived(selector) != Ok(None)
            }
            Self::Answer(peer) => raw.is_accepted(*peer) != Ok(false),
            Self::End(peer) => raw.peer_status(*peer).is_err(),
            Self::Client(backlog) => backlog.has_news(raw),
            Self::Event(is_set) => is_set.load(Relaxed),
        }
    }
}

#[pyclass(frozen, module = "tagwire.lib._core")]
pub struct Request {
    pub worker: Arc<Handle>,
    pub condition: Condition,
}

#[pymethods]
impl Request {
    /// It makes no progress. All is ready once the worker is closed.
    fn is_ready(&self) -> bool {
        self.worker.try_open().is_none_or(|open| self.condition.is_met(&open))
    }

    /// Polls for at most some microseconds, and says whether it is ready. Taking the GIL back could
    /// take milliseconds, so it is kept unless there is data to copy.
    fn spin(&self, py: Python, seconds: f64) -> PyResult<bool> {
        let (open, end) = (self.worker.open()?, Instant::now() + Duration::from_secs_f64(seconds));
        let spin = || loop {
            open.raw.progress()?;
            let is_met = self.condition.is_met(&open);
            if is_met || Instant::now() >= end {
                return Ok(is_met);
            }
        };
        if open.has_transfers() { py.detach(spin) } else { spin() }.raise()
    }

    /// Blocks with the GIL released, and says whether it became ready in time.
    fn wait(&self, py: Python, seconds: f64) -> PyResult<bool> {
        let limit = Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX);
        let began = Instant::now();
        loop {
            let open = self.worker.open()?;
            let period = limit.saturating_sub(began.elapsed()).min(SIGNAL_PERIOD);
            let is_done = || self.condition.is_met(&open) || open.is_closing.load(Relaxed);
            let is_met = py.detach(|| open.raw.wait(period.as_nanos() as u64, is_done)).raise()?;
            if is_met || began.elapsed() >= limit {
                return Ok(is_met);
            }
            open.tidy(py);
            py.check_signals()?;
        }
    }

    /// Raises the error of a request that is ready, if it has one.
    fn check(&self, py: Python) -> PyResult<()> {
        let open = self.worker.open()?;
        open.tidy(py);
        match &self.condition {
            Condition::Transfer(transfer) if transfer.is_over() => {
                // SAFETY: the operation is over, so the worker no longer writes the record.
                let report = unsafe { transfer.record().as_ref() }.result;
                let Some(error) = open.raw.explain(&report) else { return Ok(()) };
                Err(exception(match (error.kind(), report.key.low) {
                    (ErrorKind::Rejected, CLOSING) => {
                        Error::new(ErrorKind::Closed, "the peer closed the connection")
                    }
                    _ => error,
                }))
            }
            Condition::Transfer(_) => Err(closed()),
            Condition::Answer(peer) => open.raw.is_accepted(*peer).map(drop).raise(),
            _ => Ok(()),
        }
    }

    /// Asks for an operation to end early.
    fn cancel(&self) {
        if let (Condition::Transfer(transfer), Some(open)) =
            (&self.condition, self.worker.try_open())
            && !transfer.is_over()
        {
            // SAFETY: the record is valid, and its operation was pending on this worker.
            let _ = unsafe { open.raw.cancel(transfer.record()) };
        }
    }

    fn set(&self) {
        if let (Condition::Event(is_set), Some(open)) = (&self.condition, self.worker.try_open()) {
            is_set.store(true, Relaxed);
            open.raw.wake();
        }
    }
}
