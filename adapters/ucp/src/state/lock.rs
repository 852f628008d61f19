//! The lock of a worker that threads share.
//!
//! Tagwire's own lock cannot serve, because it is released before a callback runs. UCP's callbacks
//! run with the worker held and may call it, so this lock is reentrant.
//!
//! It is released with a plain store. A mutex's atomic exchange would wait until the message that
//! the call has just written has taken its cache line from the reader.

use lock_api::{GetThreadId, GuardNoSend, RawMutex};
use std::num::NonZeroUsize;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub type Lock = lock_api::ReentrantMutex<SpinLock, Thread, ()>;
pub type Guard<'a> = lock_api::ReentrantMutexGuard<'a, SpinLock, Thread, ()>;

/// A waiter looks at the lock this many times, for some tens of microseconds, before it yields.
const SPINS: u32 = 1024;

pub struct SpinLock(AtomicBool);

impl SpinLock {
    /// A progress thread leaves the lock free only for moments, which a waiter that backs off would
    /// miss. An early yield may also give the core to a thread that polls for a long turn.
    #[cold]
    fn lock_contended(&self) {
        let mut spins_left = SPINS;
        while self.0.load(Relaxed) || !self.try_lock() {
            if spins_left > 0 {
                spins_left -= 1;
                std::hint::spin_loop();
            } else {
                std::thread::yield_now();
            }
        }
    }
}

// SAFETY: only the thread whose swap raised the flag holds the lock. The swap's Acquire pairs with
// the Release in `unlock`, so each holder sees what the last one wrote.
unsafe impl RawMutex for SpinLock {
    const INIT: Self = Self(AtomicBool::new(false));
    type GuardMarker = GuardNoSend;

    #[inline(always)]
    fn lock(&self) {
        if !self.try_lock() {
            self.lock_contended();
        }
    }

    #[inline(always)]
    fn try_lock(&self) -> bool {
        !self.0.swap(true, Acquire)
    }

    #[inline(always)]
    unsafe fn unlock(&self) {
        self.0.store(false, Release);
    }
}

pub struct Thread;

// SAFETY: no two living threads have one `pthread_t`.
unsafe impl GetThreadId for Thread {
    const INIT: Self = Self;

    #[inline(always)]
    fn nonzero_thread_id(&self) -> NonZeroUsize {
        // SAFETY: `pthread_self` has no preconditions, and gives the address of the thread's record.
        unsafe { NonZeroUsize::new_unchecked(libc::pthread_self() as usize) }
    }
}
