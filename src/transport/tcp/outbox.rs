//! The bytes on their way into one socket, and the thread that sees to those left behind.
//!
//! The first few frames of a burst are written at once. Later ones are held, and leave together
//! when there are enough or the worker next polls. If the caller goes off to compute instead, a
//! helper thread writes them within a millisecond. It does nothing else.

use crate::base::RawSpan;
use crate::sys::poller::Watched;
use crate::sys::{tcp, thread};
use rustix::io::Errno;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

const NAP: Duration = Duration::from_micros(500);
/// Naps with nothing to do before the helper sleeps for good. Waking it costs a system call.
const IDLE_NAPS: u32 = 40;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
pub struct Queued {
    pub bytes: Vec<u8>,
    /// How many of them have left.
    sent: usize,
    /// The last write did not take everything.
    pub refused: bool,
    /// Why nothing more can be written. The reader finds the end for itself.
    pub failure: Option<Errno>,
    /// Whether the helper has it on its list.
    listed: bool,
}

impl Queued {
    pub fn len(&self) -> usize {
        self.bytes.len() - self.sent
    }

    /// Writes what is queued and then `more`, and queues what is left of that.
    pub fn write<'a>(&mut self, socket: &Watched, more: impl Into<RawSpan<'a>>) {
        let more = more.into();
        let waiting = self.len();
        if waiting + more.len() == 0 || self.failure.is_some() {
            return;
        }
        let taken = tcp::send(socket, &self.bytes[self.sent..], more).unwrap_or_else(|errno| {
            self.failure = Some(errno);
            waiting + more.len()
        });
        self.sent += taken.min(waiting);
        if self.sent >= self.len() {
            self.bytes.drain(..std::mem::take(&mut self.sent));
        }
        more.split(taken.saturating_sub(waiting)).1.append_to(&mut self.bytes);
        self.refused = self.len() > 0;
    }
}

pub struct Outbox {
    pub socket: Watched,
    queued: Mutex<Queued>,
}

impl Outbox {
    pub fn new(socket: Watched) -> Arc<Self> {
        Arc::new(Self { socket, queued: Mutex::default() })
    }

    pub fn lock(&self) -> MutexGuard<'_, Queued> {
        lock(&self.queued)
    }

    /// Returns how many bytes left, and whether that was all.
    pub fn flush(&self) -> (usize, bool) {
        let mut queued = self.lock();
        let before = queued.len();
        queued.write(&self.socket, &[]);
        (before - queued.len(), queued.len() == 0)
    }
}

#[derive(Default)]
struct Duties {
    outboxes: Vec<Weak<Outbox>>,
    asleep: bool,
    dismissed: bool,
}

/// Started when bytes are first left behind.
#[derive(Default)]
pub struct Helper {
    shared: Arc<(Mutex<Duties>, Condvar)>,
    thread: Option<JoinHandle<()>>,
}

impl Helper {
    /// Has the queued bytes written soon. False where no thread can be started.
    pub fn entrust(&mut self, outbox: &Arc<Outbox>, queued: &mut Queued) -> bool {
        if queued.listed {
            return true;
        } else if self.thread.is_none() {
            let shared = self.shared.clone();
            self.thread = thread::spawn("tagwire-flush", move || serve(&shared.0, &shared.1)).ok();
        }
        queued.listed = self.thread.is_some();
        if queued.listed {
            let mut duties = lock(&self.shared.0);
            duties.outboxes.push(Arc::downgrade(outbox));
            if std::mem::take(&mut duties.asleep) {
                self.shared.1.notify_one();
            }
        }
        queued.listed
    }
}

fn serve(duties: &Mutex<Duties>, called: &Condvar) {
    let mut idle = 0;
    loop {
        std::thread::sleep(NAP);
        let mut outboxes = std::mem::take(&mut lock(duties).outboxes);
        idle = if outboxes.is_empty() { idle + 1 } else { 0 };
        outboxes.retain(|outbox| {
            let Some(outbox) = outbox.upgrade() else { return false };
            let mut queued = outbox.lock();
            queued.write(&outbox.socket, &[]);
            queued.listed = queued.len() > 0;
            queued.listed
        });
        let mut duties = lock(duties);
        duties.outboxes.append(&mut outboxes);
        duties.asleep = idle >= IDLE_NAPS && duties.outboxes.is_empty();
        let duties = called.wait_while(duties, |duties| duties.asleep && !duties.dismissed);
        if duties.unwrap_or_else(PoisonError::into_inner).dismissed {
            return;
        }
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        lock(&self.shared.0).dismissed = true;
        self.shared.1.notify_one();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
