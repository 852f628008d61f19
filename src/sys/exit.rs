//! Holds the end of the process back until what it has sent has reached the other hosts.
//!
//! A send completes when its buffer is free, and its bytes may then still be in this process or in
//! its kernel. A transport registers whatever holds such bytes. The hook is a destructor of this
//! library, so it runs after the program's own exit handlers, which may still send, and `dlclose`
//! leaves nothing behind that points here. A forked child has nothing registered.

use super::clock::{self, MICROSECOND, MILLISECOND, SECOND};
use super::fork::PerProcess;
use std::sync::{Arc, Mutex, MutexGuard, Once, TryLockError, Weak};

/// A wait that lasts this long is reported.
const QUIET_WAIT: u64 = 5 * SECOND;
/// Most exits are over by then, and leave the connections fit for the destructors that run later.
const GENTLE_WAIT: u64 = 200 * MILLISECOND;

/// Bytes of completed sends, on their way to a peer.
///
/// At exit any thread makes these calls, while others may be inside the worker and go on sending.
/// The exiting thread may hold a lock itself, under a signal handler, so use [`lock_briefly`].
pub trait Delivery: Send + Sync {
    /// Moves the bytes on, without blocking. Returns false once the peer's host has all that was
    /// sent before the first call, or the peer is dead.
    fn is_pending(&self) -> bool;

    /// Throws away what the peer has sent, since it may be waiting for this side in the same way.
    /// The worker must receive nothing from that peer afterwards.
    fn discard_input(&self) {}

    /// Prints a line that names the peer which is waited for.
    fn report_wait(&self) {}

    /// Whether the peer is in this process, and so ends with it.
    fn is_within_process(&self) -> bool {
        false
    }
}

static DELIVERIES: PerProcess<Vec<Weak<dyn Delivery>>> = PerProcess::new();

/// The priority puts it after the program's own destructors where the library is linked statically.
#[used]
#[unsafe(link_section = ".fini_array.00100")]
static DESTRUCTOR: extern "C" fn() = at_exit;

/// Has an exit wait for the delivery, for as long as that exists.
pub fn register(delivery: Weak<dyn Delivery>) {
    unsafe extern "C" {
        safe fn at_quick_exit(handler: extern "C" fn()) -> libc::c_int;
    }
    static HOOK: Once = Once::new();
    // Naming the destructor makes a linker take it from the static library.
    HOOK.call_once(|| _ = at_quick_exit(*std::hint::black_box(&DESTRUCTOR)));
    let mut deliveries = DELIVERIES.lock();
    if deliveries.len() == deliveries.capacity() {
        deliveries.retain(|delivery| delivery.strong_count() > 0);
    }
    deliveries.push(delivery);
}

extern "C" fn at_exit() {
    let Some(registered) = DELIVERIES.get().and_then(lock_briefly) else { return };
    let alive = registered.iter().filter_map(Weak::upgrade);
    let all: Vec<Arc<dyn Delivery>> = alive.collect();
    drop(registered);
    let mut pending: Vec<_> = all.iter().filter(|it| !it.is_within_process()).collect();
    let mut wait = Wait::default();
    loop {
        pending.retain(|delivery| delivery.is_pending());
        let Some(first) = pending.first() else { return };
        // A peer that is owed nothing may be waiting for this process, and holding a third one up.
        if wait.elapsed() > GENTLE_WAIT {
            all.iter().for_each(|delivery| delivery.discard_input());
        }
        wait.pause(&***first);
    }
}

/// Takes a lock, unless that needs more than a second.
pub fn lock_briefly<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    let began = clock::now();
    loop {
        match mutex.try_lock() {
            Ok(guard) => return Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => return Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) if clock::now() - began > SECOND => return None,
            Err(TryLockError::WouldBlock) => clock::sleep(MICROSECOND),
        }
    }
}

/// The pace of a wait for deliveries, which no event ends.
pub struct Wait {
    began: u64,
    is_reported: bool,
}

impl Default for Wait {
    fn default() -> Self {
        Self { began: clock::now(), is_reported: false }
    }
}

impl Wait {
    fn elapsed(&self) -> u64 {
        clock::now() - self.began
    }

    /// Returns how many nanoseconds to wait for the next look, and says once whom a long wait is for.
    pub fn next_pause(&mut self, pending: &dyn Delivery) -> u64 {
        if self.elapsed() > QUIET_WAIT && !std::mem::replace(&mut self.is_reported, true) {
            pending.report_wait();
        }
        self.elapsed().clamp(50 * MICROSECOND, 2 * MILLISECOND)
    }

    pub fn pause(&mut self, pending: &dyn Delivery) {
        clock::sleep(self.next_pause(pending));
    }
}
