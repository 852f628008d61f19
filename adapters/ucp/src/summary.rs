//! Prints the lines of `TAGWIRE_SUMMARY` at exit, for the workers that the program never destroys.
//! That also gives them to a job's report.

use crate::abi::THREAD_MODE_SINGLE;
use crate::state::Worker;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use tagwire::raw::is_reported;

/// Other threads may still be using a worker at exit, so its lock is waited for, but not for good.
const PATIENCE: Duration = Duration::from_secs(1);

struct Entry {
    worker: *const Worker,
    process: u32,
    creator: libc::pthread_t,
}

// SAFETY: `print` uses the worker only as its thread mode allows.
unsafe impl Send for Entry {}

/// It stays empty unless the summary or a report is asked for.
static LIVING: Mutex<Vec<Entry>> = Mutex::new(Vec::new());

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = at_exit;

fn living() -> MutexGuard<'static, Vec<Entry>> {
    LIVING.lock().unwrap_or_else(PoisonError::into_inner)
}

fn this_thread() -> libc::pthread_t {
    // SAFETY: `pthread_self` has no preconditions.
    unsafe { libc::pthread_self() }
}

/// # Safety
/// The worker stays in place until [`forget`] has been called for it.
pub unsafe fn expect(worker: &Worker) {
    if worker.raw.prints_summary() || is_reported() {
        living().push(Entry { worker, process: std::process::id(), creator: this_thread() });
    }
}

pub fn forget(worker: &Worker) {
    if worker.raw.prints_summary() || is_reported() {
        living().retain(|entry| !std::ptr::eq(entry.worker, worker));
    }
}

impl Entry {
    /// A serialized worker is left out, since nothing tells whether another thread is inside it.
    fn print(&self) {
        // SAFETY: an entry is removed before its worker is freed, and the list is locked.
        let worker = unsafe { &*self.worker };
        if worker.config.thread_mode == THREAD_MODE_SINGLE && self.creator == this_thread() {
            worker.raw.print_summary();
        } else if worker.is_shared() {
            let began = Instant::now();
            while began.elapsed() < PATIENCE {
                if let Some(_inside) = worker.requests.try_lock() {
                    return worker.raw.print_summary();
                }
                std::thread::yield_now();
            }
        }
    }
}

extern "C" fn at_exit() {
    // A forked child may have inherited the list locked, and the workers in it are its parent's.
    let Ok(living) = LIVING.try_lock() else { return };
    let own = living.iter().filter(|entry| entry.process == std::process::id());
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| own.for_each(Entry::print)));
}
