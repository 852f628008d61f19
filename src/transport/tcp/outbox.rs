//! The bytes on their way into one socket, and the thread that sees to those left behind.
//!
//! The first few frames of a burst are written at once. Later ones are held, and leave together
//! when there are enough or the worker next polls. If the caller goes off to compute instead, a
//! helper thread writes them within a millisecond. It does nothing else. If the caller exits, the
//! exit waits for them.

use crate::base::{RawSpan, RawSpanMut};
use crate::sys::exit::{self, Delivery};
use crate::sys::log::Log;
use crate::sys::mutex::{ignore_poison, lock};
use crate::sys::poller::Watched;
use crate::sys::{socket, tcp, thread};
use crate::transport::residents;
use crate::wire::address::Identity;
use rustix::io::Errno;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

const NAP: Duration = Duration::from_micros(500);
/// Naps with nothing to do before the helper sleeps for good. Waking it costs a system call.
const IDLE_NAPS: u32 = 40;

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
    /// How many bytes the kernel has taken in all.
    written: u64,
    /// How many the peer must get before the process or the worker ends, once that has begun.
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

pub struct Outbox {
    pub socket: Watched,
    pub identity: Identity,
    queued: Mutex<Queued>,
    /// Set before any input is thrown away. What the worker reads after that has gaps.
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

    /// Returns how many bytes left, and whether that was all.
    pub fn flush(&self) -> (usize, bool) {
        let mut queued = self.lock();
        let before = queued.len();
        queued.write(&self.socket, &[]);
        (before - queued.len(), queued.len() == 0)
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
        residents::contains(self.identity.id)
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        socket::hang_up(&self.socket);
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
        if ignore_poison(duties).dismissed {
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
