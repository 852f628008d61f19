//! The bytes on their way into one socket, and the task that sees to those left behind.
//!
//! The first few frames of a burst are written at once. Later ones are held, and leave together
//! when there are enough or the worker next polls. If the caller goes off to compute instead, the
//! helper thread writes them within a millisecond. If the caller exits, the exit waits for them.

use crate::base::{RawSpan, RawSpanMut};
use crate::sys::clock::MICROSECOND;
use crate::sys::exit::{self, Delivery};
use crate::sys::log::Log;
use crate::sys::mutex::lock;
use crate::sys::poller::Watched;
use crate::sys::task::{Next, SpawnTask, Task, TaskHandle};
use crate::sys::{socket, tcp};
use crate::transport::in_process;
use crate::wire::address::Identity;
use rustix::io::Errno;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

const FLUSH_INTERVAL: u64 = 500 * MICROSECOND;
/// After so many looks that find nothing, the task waits to be woken, which costs a system call.
const MOST_EMPTY_LOOKS: u32 = 40;

#[derive(Default)]
pub struct Queued {
    pub bytes: Vec<u8>,
    /// How many of those bytes have left.
    sent: usize,
    /// The last write did not take everything.
    pub refused: bool,
    /// Why nothing more can be written. The reader finds the end for itself.
    pub failure: Option<Errno>,
    /// Whether the outbox is in its flusher's backlog.
    listed: bool,
    /// How many bytes the kernel has taken in all.
    written: u64,
    /// Once the process or the worker has begun to end, the peer must first get so many bytes in all.
    owed: Option<u64>,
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
        self.written += taken as u64;
        self.sent += taken.min(waiting);
        if self.sent >= self.len() {
            self.bytes.drain(..std::mem::take(&mut self.sent));
        }
        more.split(taken.saturating_sub(waiting)).1.append_to(&mut self.bytes);
        self.refused = self.len() > 0;
    }
}

/// How many of the queued bytes a flush wrote, and how many it left.
pub struct Flushed {
    pub written: usize,
    pub left: usize,
}

pub struct Outbox {
    pub socket: Watched,
    pub identity: Identity,
    queued: Mutex<Queued>,
    /// This is set before any input is thrown away, since what the worker reads after that has gaps.
    is_discarding: AtomicBool,
    patience: Duration,
    log: Log,
}

impl Outbox {
    pub fn new(socket: Watched, identity: Identity, patience: Duration, log: Log) -> Arc<Self> {
        let (queued, is_discarding) = Default::default();
        let outbox = Arc::new(Self { socket, identity, queued, is_discarding, patience, log });
        exit::register(Arc::<Self>::downgrade(&outbox));
        outbox
    }

    /// Reads the socket, which seems to stay empty once another thread's exit discards from it.
    #[inline(always)]
    pub fn receive<'a>(&self, into: impl Into<RawSpanMut<'a>>) -> Result<usize, Errno> {
        let got = tcp::receive(&self.socket, into);
        if self.is_discarding.load(SeqCst) { Ok(0) } else { got }
    }

    pub fn lock(&self) -> MutexGuard<'_, Queued> {
        lock(&self.queued)
    }

    pub fn flush(&self) -> Flushed {
        let mut queued = self.lock();
        let before = queued.len();
        queued.write(&self.socket, &[]);
        Flushed { written: before - queued.len(), left: queued.len() }
    }
}

impl Delivery for Outbox {
    fn is_pending(&self) -> bool {
        let is_owed = match exit::lock_briefly(&self.queued) {
            Some(mut queued) => {
                let all = queued.written + queued.len() as u64;
                let owed = *queued.owed.get_or_insert(all);
                queued.write(&self.socket, &[]);
                queued.written < owed + tcp::unacknowledged(&self.socket) as u64
            }
            None => tcp::unacknowledged(&self.socket) > 0,
        };
        is_owed && !self.socket.is_hung_up() && tcp::silence(&self.socket) <= self.patience
    }

    fn discard_input(&self) {
        if self.socket.is_readable() {
            self.is_discarding.store(true, SeqCst);
            tcp::discard(&self.socket);
        }
    }

    fn report_wait(&self) {
        let name = self.identity.name();
        self.log.notice(format_args!("cannot end until {name} reads the messages sent to it"));
    }

    fn is_within_process(&self) -> bool {
        in_process::contains(self.identity.id)
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        socket::hang_up(&self.socket);
    }
}

#[derive(Default)]
struct Backlog {
    outboxes: Vec<Weak<Outbox>>,
    /// Whether the task has stopped looking, and so must be woken for the next outbox.
    is_idle: bool,
}

/// Has the helper thread write the bytes that one worker leaves behind.
pub struct Flusher {
    pub spawn_task: SpawnTask,
    backlog: Arc<Mutex<Backlog>>,
    /// It starts when bytes are first left behind.
    task: Option<Box<dyn TaskHandle>>,
}

impl Flusher {
    pub fn new(spawn_task: SpawnTask) -> Self {
        Self { spawn_task, backlog: Arc::default(), task: None }
    }

    /// Has the queued bytes written soon. It returns false where no thread can be started.
    pub fn flush_soon(&mut self, outbox: &Arc<Outbox>, queued: &mut Queued) -> bool {
        if queued.listed {
            return true;
        } else if self.task.is_none() {
            self.task = (self.spawn_task)(flush_task(self.backlog.clone())).ok();
        }
        let Some(task) = &self.task else { return false };
        queued.listed = true;
        let mut backlog = lock(&self.backlog);
        backlog.outboxes.push(Arc::downgrade(outbox));
        if std::mem::take(&mut backlog.is_idle) {
            task.wake();
        }
        true
    }
}

fn flush_task(backlog: Arc<Mutex<Backlog>>) -> Task {
    // This counts the looks in a row that found nothing, and is `None` while the task is idle.
    let mut empty_looks = None;
    Box::new(move || {
        // The burst that woke the task gets one interval to fill a batch.
        let Some(count) = &mut empty_looks else {
            empty_looks = Some(0);
            return Next::After(FLUSH_INTERVAL);
        };
        let mut outboxes = std::mem::take(&mut lock(&backlog).outboxes);
        *count = if outboxes.is_empty() { *count + 1 } else { 0 };
        outboxes.retain(|outbox| {
            let Some(outbox) = outbox.upgrade() else { return false };
            let mut queued = outbox.lock();
            queued.write(&outbox.socket, &[]);
            queued.listed = queued.len() > 0;
            queued.listed
        });
        let mut backlog = lock(&backlog);
        backlog.outboxes.append(&mut outboxes);
        backlog.is_idle = *count >= MOST_EMPTY_LOOKS && backlog.outboxes.is_empty();
        if backlog.is_idle {
            empty_looks = None;
            return Next::WhenWoken;
        }
        Next::After(FLUSH_INTERVAL)
    })
}
