//! The lock of a worker that threads share.
//!
//! It is left with a plain store. An atomic operation there would wait until the message that the
//! call has just written has taken its cache line from the reader.

use lock_api::{GetThreadId, GuardNoSend, RawMutex};
use std::num::NonZeroUsize;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Looks at a lock that is held, before each further one yields.
const SPINS: u32 = 256;

pub type Lock = lock_api::ReentrantMutex<Spinning, Thread, ()>;
pub type Guard<'a> = lock_api::ReentrantMutexGuard<'a, Spinning, Thread, ()>;

pub struct Spinning(AtomicBool);

impl Spinning {
    #[cold]
    fn await_turn(&self) {
        let mut spins = 0..SPINS;
        while self.0.load(Relaxed) || !self.try_lock() {
            spins.next().map_or_else(std::thread::yield_now, |_| std::hint::spin_loop());
        }
    }
}

// SAFETY: only the thread whose swap raised the flag holds it.
unsafe impl RawMutex for Spinning {
    const INIT: Self = Self(AtomicBool::new(false));
    type GuardMarker = GuardNoSend;

    #[inline(always)]
    fn lock(&self) {
        if !self.try_lock() {
            self.await_turn();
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
        // SAFETY: it has no preconditions, and gives an address.
        unsafe { NonZeroUsize::new_unchecked(libc::pthread_self() as usize) }
    }
}
