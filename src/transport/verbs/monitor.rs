//! The memory monitor: one thread for the process, which turns the kernel's events for watched
//! mappings into reports of releases.
//!
//! A thread in `munmap` or `free` blocks until its event is read, with whatever locks it holds. So
//! the monitor's thread takes no lock, and neither allocates nor frees, while anything is watched.
//! That is why this is no task of the helper thread: the helper allocates and frees, and would wait
//! for a lock of the blocked thread's, or for itself to read the event of its own `free`.

use crate::sys::clock::{self, MICROSECOND, SECOND};
use crate::sys::fork::PerProcess;
use crate::sys::userfault::{self, State, Userfault};
use crate::sys::{memcheck, stdio, thread};
use crate::transport::releases::{report_release, whole_pages};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::fd::OwnedFd;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;

/// A watched mapping merges with no new neighbour, and a process may have only about 65,000. Beyond
/// this many no more are watched.
const MOST_MAPPINGS: usize = 8192;
const MOST_REMEMBERED: usize = 256;
/// How often a check yields to another thread's change of a mapping before it gives up.
const YIELDS: u32 = 64;
const NAP: u64 = 50 * MICROSECOND;

struct Shared {
    events: Userfault,
    stop: OwnedFd,
    /// This is set until the thread has started, and from before it reads an event until that is reported.
    /// The read lets the thread in `munmap` go on, which then finds either this flag or the report.
    is_busy: AtomicBool,
}

impl Shared {
    fn run(&self) {
        loop {
            self.is_busy.store(false, SeqCst);
            let mut files =
                [PollFd::new(&self.events, PollFlags::IN), PollFd::new(&self.stop, PollFlags::IN)];
            if poll(&mut files, None).is_err() {
                clock::sleep(NAP);
            } else if files[0].revents() != PollFlags::IN {
                return;
            }
            self.is_busy.store(true, SeqCst);
            let _ = self.events.read(|at, length| report_release(at as usize, length as usize));
        }
    }
}

struct Monitor {
    shared: Arc<Shared>,
    /// It comes after `shared`, so that the descriptor is closed by the time that the ending thread frees.
    _thread: Joined,
}

struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        let _ = self.0.take().map(JoinHandle::join);
    }
}

impl Monitor {
    fn start() -> io::Result<Self> {
        if memcheck::is_running() {
            return Err(io::Error::other("valgrind runs no other thread while one is in munmap"));
        }
        let _stdio = stdio::guard();
        let (events, stop) = (Userfault::open()?, eventfd(0, EventfdFlags::CLOEXEC)?);
        let shared = Arc::new(Shared { events, stop, is_busy: true.into() });
        let theirs = shared.clone();
        let thread = thread::spawn("tagwire-monitor", move || theirs.run())?;
        // A thread frees memory as it starts.
        while shared.is_busy.load(SeqCst) {
            clock::sleep(NAP);
        }
        Ok(Self { shared, _thread: Joined(Some(thread)) })
    }

    /// On `Registered`, each change of a watched mapping before this call has been reported. That
    /// includes one whose `munmap` has not returned yet, though its addresses may be in use again.
    fn state(&self, range: &Range<u64>) -> State {
        let mut attempts = 0;
        loop {
            match self.shared.events.state(range) {
                State::Registered if self.shared.is_busy.load(SeqCst) => {}
                State::Changing if attempts < YIELDS => {}
                state => return state,
            }
            attempts += 1;
            if attempts <= YIELDS { std::thread::yield_now() } else { clock::sleep(NAP) }
        }
    }
}

impl Drop for Monitor {
    /// Closing the descriptor would not end the watching while a child of a raw `clone` has a copy.
    fn drop(&mut self) {
        let events = &self.shared.events;
        for area in userfault::areas().into_iter().filter(|it| it.is_private_and_anonymous) {
            // Registering it again fails where it is the program's own descriptor that has it.
            if self.state(&area.range) == State::Registered && events.register(&area.range).is_ok()
            {
                let _ = events.unregister(&area.range);
            }
        }
        let _ = rustix::io::write(&self.shared.stop, &1u64.to_ne_bytes());
    }
}

/// What was found of a mapping. It only saves reading the list of mappings again, and proves nothing.
struct Finding {
    range: Range<u64>,
    /// When it turned out that it cannot be watched, if so.
    refused_at: Option<u64>,
}

/// The pages of a buffer, as a range for each mapping that they lie in.
pub struct Watch(Vec<Range<u64>>);

/// One worker's use of the monitor, which runs as long as any worker has one.
pub struct Watcher {
    monitor: Arc<Monitor>,
    /// The newest comes last.
    findings: Vec<Finding>,
}

impl Watcher {
    pub fn new() -> io::Result<Self> {
        static CURRENT: PerProcess<Weak<Monitor>> = PerProcess::new();
        let mut current = CURRENT.lock();
        let monitor = current.upgrade().map_or_else(|| Monitor::start().map(Arc::new), Ok)?;
        *current = Arc::downgrade(&monitor);
        Ok(Self { monitor, findings: Vec::new() })
    }

    /// If true, the pages are the same as when the watch began, or their release has been reported.
    pub fn is_watching(&self, watch: &Watch) -> bool {
        watch.0.iter().all(|part| self.monitor.state(part) == State::Registered)
    }

    /// Has every later release of a buffer's pages reported. It gives `None` where that cannot be done.
    pub fn watch(&mut self, bytes: Range<u64>) -> Option<Watch> {
        let pages = whole_pages(bytes);
        let is_around = |it: &&Finding| it.range.start < pages.end && pages.start < it.range.end;
        match self.findings.iter().rfind(is_around).map(|finding| finding.refused_at) {
            Some(Some(time)) if clock::now() - time < SECOND => return None,
            Some(None)
                if self.monitor.state(&pages) == State::Registered
                    && self.monitor.shared.events.register(&pages).is_ok() =>
            {
                return Some(Watch(vec![pages]));
            }
            _ => {}
        }
        self.watch_mappings(pages).filter(|watch| self.is_watching(watch))
    }

    /// Each mapping is watched whole. Otherwise the kernel would split it, and the program could no
    /// longer `mremap` it.
    fn watch_mappings(&mut self, pages: Range<u64>) -> Option<Watch> {
        let areas = userfault::areas();
        if !(1..=MOST_MAPPINGS).contains(&areas.len()) {
            self.remember(0..u64::MAX, false);
            return None;
        }
        let (mut parts, mut at) = (Vec::new(), pages.start);
        while at < pages.end {
            let area = areas.iter().find(|area| area.range.contains(&at))?;
            let is_watched = area.is_private_and_anonymous && self.register(&area.range);
            self.remember(area.range.clone(), is_watched);
            is_watched.then(|| parts.push(at..area.range.end.min(pages.end)))?;
            at = area.range.end;
        }
        Some(Watch(parts))
    }

    fn register(&self, mapping: &Range<u64>) -> bool {
        // `shmat` replaces pages without an event. The missing registration gives that away only
        // until now, so whatever was kept of these addresses must go.
        if self.monitor.state(mapping) != State::Registered {
            report_release(mapping.start as usize, (mapping.end - mapping.start) as usize);
        }
        self.monitor.shared.events.register(mapping).is_ok()
    }

    fn remember(&mut self, range: Range<u64>, is_watched: bool) {
        self.findings.drain(..self.findings.len().saturating_sub(MOST_REMEMBERED - 1));
        self.findings.push(Finding { range, refused_at: (!is_watched).then(clock::now) });
    }
}
