//! The thread that gives up idle mappings of device memory.
//!
//! A mapping keeps memory that its owner has freed, the owner does not say when it does, and the
//! program may meanwhile be computing.

use crate::sys::mutex::lock;
use crate::sys::thread;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// A mapping is given up once it has not been used for so long.
pub const LONGEST_IDLE: Duration = Duration::from_secs(2);
/// The time between two looks.
pub const PERIOD: Duration = Duration::from_millis(100);

/// Drops those of a cache's mappings that are due at a time, and returns whether any is left.
pub type Sweep = fn(Instant) -> bool;

struct Expiry {
    /// Each cache that has had a mapping, by its name.
    caches: BTreeMap<&'static str, Sweep>,
    thread: Option<JoinHandle<()>>,
    is_running: bool,
    /// Whether a mapping was made since the last look began.
    has_news: bool,
}

static EXPIRY: Mutex<Expiry> = Mutex::new(Expiry {
    caches: BTreeMap::new(),
    thread: None,
    is_running: false,
    has_news: false,
});

/// The process whose thread that is. A forked child inherits the handle, and perhaps a held lock.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// Returns whether any mapping is left.
fn sweep() -> bool {
    let caches = lock(&EXPIRY).caches.clone();
    caches.values().fold(false, |keeps_any, sweep| sweep(Instant::now()) | keeps_any)
}

/// A cache calls this for each new mapping.
pub fn watch(cache: &'static str, sweep: Sweep) {
    lock(&EXPIRY).caches.insert(cache, sweep);
    start();
}

/// Starts the thread unless it runs. It ends once nothing is kept, or its handle is taken.
fn start() {
    let mut expiry = lock(&EXPIRY);
    expiry.has_news = true;
    if expiry.is_running {
        return;
    }
    OWNER.store(std::process::id(), Relaxed);
    let earlier = expiry.thread.take();
    let run = move || {
        let _ = earlier.map(JoinHandle::join);
        loop {
            std::thread::park_timeout(PERIOD);
            let keeps_any = sweep();
            let Expiry { thread, is_running, has_news, .. } = &mut *lock(&EXPIRY);
            if thread.as_ref().is_none_or(|it| it.thread().id() != std::thread::current().id()) {
                return;
            } else if !std::mem::take(has_news) && !keeps_any {
                return *is_running = false;
            }
        }
    };
    expiry.thread = thread::spawn("tagwire-expire", run).ok();
    expiry.is_running = expiry.thread.is_some();
}

/// Whether this process has made a mapping, so that the caches are not a parent's.
pub fn has_started() -> bool {
    OWNER.load(Relaxed) == std::process::id()
}

/// If nothing is kept, no thread is left afterwards.
pub fn stop_if_idle() {
    let mut expiry = lock(&EXPIRY);
    let thread = expiry.thread.take();
    expiry.is_running = false;
    drop(expiry);
    if let Some(thread) = thread {
        thread.thread().unpark();
        let _ = thread.join();
    }
    if sweep() {
        start();
    }
}
