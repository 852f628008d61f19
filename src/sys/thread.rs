//! Starting threads, and asking about the current one.

use std::cell::Cell;
use std::io;
use std::mem::MaybeUninit;
use std::thread::{Builder, JoinHandle};

/// Starts a thread that the program's signals never land on.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    without_signals(|| Builder::new().name(name.into()).spawn(work))
}

/// Blocks every signal while `start` runs, and a thread that it starts inherits that. It is also for
/// a long system call that a signal sends back to its start, which a timer would do for ever.
pub fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is written before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let started = start();
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut());
        started
    }
}

/// Unlike `std::thread::current`, this allocates nothing and works while the thread exits.
pub fn is_current(thread: libc::pthread_t) -> bool {
    // SAFETY: the call has no arguments and cannot fail.
    thread == unsafe { libc::pthread_self() }
}

/// Whether this thread has lost its processor to another since it last asked.
pub fn was_displaced() -> bool {
    thread_local!(static SWITCHES: Cell<libc::c_long> = const { Cell::new(0) });
    // SAFETY: zeros are a valid `rusage`, which is all that the call writes.
    let switches = unsafe {
        let mut usage = std::mem::zeroed::<libc::rusage>();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage.ru_nivcsw
    };
    SWITCHES.replace(switches) != switches
}
