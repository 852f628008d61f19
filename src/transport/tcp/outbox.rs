//! The bytes on their way into one socket, and the task that sees to those left behind.
//!
//! The first few frames of a burst are written at once. Later ones are held, and leave together
//! when there are enough or the worker next polls. If the caller goes off to compute instead, the
//! helper thread writes them within a millisecond. If the caller exits, the exit waits for them.

use super::lanes::Sender;
use crate::base::RawSpan;
use crate::sys::clock::MICROSECOND;
use crate::sys::exit::{self, Delivery};
use crate::sys::log::Log;
use crate::sys::mutex::lock;
use crate::sys::poller::Watched;
use crate::sys::task::{Next, SpawnTask, Task, TaskHandle};
use crate::sys::{socket, tcp};
use crate::transport::in_process;
use crate::wire::address::Identity;
use crate::wire::greeting::FrameHeader;
use crate::wire::lanes::SEGMENTS_FOLLOW;
use rustix::io::Errno;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;
use zerocopy::{FromZeros, IntoBytes};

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
    /// Once the connection has lanes, the bytes go to them and not to its first socket.
    lanes: Option<Box<Sender>>,
}

impl Queued {
    /// The bytes that no socket has taken.
    pub fn len(&self) -> usize {
        self.bytes.len() - self.sent + self.lanes.as_ref().map_or(0, |lanes| lanes.unwritten())
    }

    /// The bytes that wait for room. One lane may have room while another has a segment to finish.
    pub fn waiting(&self) -> usize {
        self.bytes.len() - self.sent + self.lanes.as_ref().map_or(0, |lanes| lanes.waiting())
    }

    pub fn has_lanes(&self) -> bool {
        self.lanes.is_some()
    }

    fn pump_lanes(&mut self) {
        let Some(lanes) = &mut self.lanes else { return };
        lanes.pump();
        (self.refused, self.failure) = (lanes.waiting() > 0, lanes.failure);
    }

    /// Writes what is queued and then `more`, and queues what is left of that.
    pub fn write<'a>(&mut self, socket: &Watched, more: impl Into<RawSpan<'a>>) {
        let more = more.into();
        if let Some(lanes) = &mut self.lanes {
            if lanes.failure.is_none() {
                lanes.push((&self.bytes).into(), more);
            }
            self.bytes.clear();
            return self.pump_lanes();
        }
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
    /// This is the first lane, if there are several.
    pub socket: Arc<Watched>,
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
        let socket = Arc::new(socket);
        let outbox = Arc::new(Self { socket, identity, queued, is_discarding, patience, log });
        exit::register(Arc::<Self>::downgrade(&outbox));
        outbox
    }

    /// Whether another thread's exit discards from the sockets, so that they must seem empty.
    #[inline(always)]
    pub fn is_discarding(&self) -> bool {
        self.is_discarding.load(SeqCst)
    }

    /// Changes the lanes, which begin here if they have not, and writes what that leaves to write.
    pub fn with_lanes(&self, change: impl FnOnce(&mut Sender)) {
        let queued = &mut *self.lock();
        change(queued.lanes.get_or_insert_with(|| {
            let mut before = queued.bytes.split_off(std::mem::take(&mut queued.sent));
            queued.bytes.clear();
            let marker = FrameHeader { divisible: SEGMENTS_FOLLOW, ..FrameHeader::new_zeroed() };
            before.extend_from_slice(marker.as_bytes());
            queued.owed = None;
            Box::new(Sender::new(self.socket.clone(), before))
        }));
        queued.pump_lanes();
    }

    /// Asks something of each socket that may be written.
    pub fn sockets<T>(&self, ask: impl Fn(&Watched) -> T) -> Vec<T> {
        match exit::lock_briefly(&self.queued).as_ref().and_then(|queued| queued.lanes.as_ref()) {
            Some(lanes) => lanes.sockets().map(ask).collect(),
            None => vec![ask(&self.socket)],
        }
    }

    /// The addresses of the peer's that are in use.
    pub fn places(&self) -> Vec<Option<std::net::SocketAddr>> {
        match &self.lock().lanes {
            Some(lanes) => lanes.confirmed().map(tcp::peer_address).collect(),
            None => vec![tcp::peer_address(&*self.socket)],
        }
    }

    pub fn is_hung_up(&self) -> bool {
        self.sockets(Watched::is_hung_up).into_iter().all(|is_hung_up| is_hung_up)
    }

    /// Whether the peer's host has been silent for too long, on every lane.
    pub fn is_silent(&self) -> bool {
        self.sockets(|socket| tcp::silence(socket) > self.patience).into_iter().all(|it| it)
    }

    /// Moves the traffic off a lane that has fallen silent, and says so.
    pub fn check_lanes(&self) {
        let Some(mut queued) = exit::lock_briefly(&self.queued) else { return };
        let Some(lanes) = &mut queued.lanes else { return };
        lanes.check();
        let moves = std::mem::take(&mut lanes.moves);
        queued.pump_lanes();
        drop(queued);
        for from in moves {
            let name = self.identity.name();
            let text =
                format!("the link from {from} has failed; traffic to {name} moves to another");
            self.log.notice_once(&from, text);
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, Queued> {
        lock(&self.queued)
    }

    /// Writes whole frames, and has the exit wait for them and for all before them.
    pub fn write_at_exit(&self, frames: &[u8]) {
        if let Some(mut queued) = exit::lock_briefly(&self.queued) {
            queued.write(&self.socket, frames);
            queued.owed = None;
        }
    }

    pub fn flush(&self) -> Flushed {
        let mut queued = self.lock();
        let before = queued.len();
        queued.write(&self.socket, &[]);
        Flushed { written: before.saturating_sub(queued.len()), left: queued.len() }
    }
}

impl Delivery for Outbox {
    fn is_pending(&self) -> bool {
        self.check_lanes();
        let is_owed = match exit::lock_briefly(&self.queued) {
            Some(mut queued) => {
                let all = queued.written + queued.len() as u64;
                queued.write(&self.socket, &[]);
                let Queued { lanes, owed, written, .. } = &mut *queued;
                match lanes {
                    Some(lanes) => lanes.trim() < *owed.get_or_insert(lanes.end),
                    None => {
                        *written
                            < *owed.get_or_insert(all) + tcp::unacknowledged(&*self.socket) as u64
                    }
                }
            }
            None => tcp::unacknowledged(&*self.socket) > 0,
        };
        is_owed && !self.is_hung_up() && !self.is_silent()
    }

    fn discard_input(&self) {
        self.sockets(|socket| {
            if socket.is_readable() {
                self.is_discarding.store(true, SeqCst);
                tcp::discard(socket);
            }
        });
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
        self.sockets(|socket| socket::hang_up(socket));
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
