//! A worker's lock, which costs a lone thread no atomic operation.
//!
//! A thread that takes the mutex many times in a row becomes the favourite. The favourite enters
//! by raising its own flag and checking that it is still the favourite. Any other thread takes the
//! mutex, deposes the favourite, issues a `membarrier`, and waits for that flag to fall. A thread
//! keeps its flag for good, so one that was paused halfway in cannot lower its successor's.
//!
//! A single-threaded worker has one flag for every thread, which catches re-entry.

use crate::base::{Error, ErrorKind, Result};
use crate::sys::barrier::{self, Scope};
use crate::sys::host::thread_id;
use crate::sys::mutex;
use crate::sys::sync::{AtomicBool, AtomicUsize, Mutex, MutexGuard, compiler_fence, yield_now};
use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

/// How many threads can ever be the favourite.
const SEATS: usize = 16;
const NOBODY: usize = 0;
/// The run of entries that makes a favourite. It doubles each time one is deposed.
const FIRST_RUN: u32 = 256;
const LONGEST_RUN: u32 = 16_384;

struct Court {
    last: usize,
    run: u32,
    /// `None` where there is no `membarrier`.
    run_needed: Option<u32>,
}

pub struct Lock<T> {
    /// A thread's id times `SEATS`, plus its seat.
    favourite: AtomicUsize,
    thread_safe: bool,
    /// A single-threaded worker's flag. It is always up in a thread-safe one.
    only_flag: AtomicBool,
    inside: [AtomicBool; SEATS],
    /// The thread that each flag belongs to.
    seats: [AtomicUsize; SEATS],
    /// The thread that holds the mutex.
    holder: AtomicUsize,
    poisoned: AtomicBool,
    court: Mutex<Court>,
    value: UnsafeCell<T>,
}

// SAFETY: one thread at a time reaches the value: by the lock, or by the promise made to `new`.
unsafe impl<T: Send> Sync for Lock<T> {}

/// What must still happen to a value that a panic has left half changed.
pub trait Failsafe {
    fn make_safe(&mut self);
}

/// After a panic under the lock, nobody may see the value again.
struct Poison<'a, T: Failsafe>(&'a Lock<T>);

impl<T: Failsafe> Drop for Poison<'_, T> {
    #[cold]
    fn drop(&mut self) {
        // SAFETY: this thread is still inside, and the work that had the value has unwound.
        unsafe { &mut *self.0.value.get() }.make_safe();
        self.0.poisoned.store(true, SeqCst);
    }
}

impl<T: Failsafe> Lock<T> {
    /// # Safety
    /// Unless it is `thread_safe`, no two threads use it at once.
    pub unsafe fn new(value: T, thread_safe: bool) -> Self {
        let run_needed = (thread_safe && barrier::enrol(Scope::ThisProcess)).then_some(FIRST_RUN);
        Self {
            favourite: AtomicUsize::new(NOBODY),
            thread_safe,
            only_flag: AtomicBool::new(thread_safe),
            inside: Default::default(),
            seats: Default::default(),
            holder: AtomicUsize::new(NOBODY),
            poisoned: AtomicBool::new(false),
            court: Mutex::new(Court { last: NOBODY, run: 0, run_needed }),
            value: UnsafeCell::new(value),
        }
    }

    pub fn is_thread_safe(&self) -> bool {
        self.thread_safe
    }

    #[inline(always)]
    fn enter_as_favourite(&self) -> Option<&AtomicBool> {
        if !self.only_flag.load(Relaxed) {
            self.only_flag.store(true, Relaxed);
            return Some(&self.only_flag);
        }
        let favourite = self.favourite.load(Relaxed);
        let inside = &self.inside[favourite % SEATS];
        if favourite / SEATS != thread_id() || inside.load(Relaxed) {
            return None;
        }
        inside.store(true, Relaxed);
        // Pairs with the barrier in `depose`: it sees our flag, or we see that we are deposed.
        compiler_fence(SeqCst);
        if self.favourite.load(Relaxed) == favourite {
            return Some(inside);
        }
        inside.store(false, Release);
        None
    }

    #[inline(always)]
    fn run<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let poison = Poison(self);
        // SAFETY: both callers have entered.
        let result = work(unsafe { &mut *self.value.get() });
        std::mem::forget(poison);
        result
    }

    /// Fails on re-entry and after a panic.
    #[inline(always)]
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Result<R> {
        let (inside, mut court) = (self.enter_as_favourite(), std::mem::ManuallyDrop::new(None));
        if inside.is_none() {
            *court = Some(self.enter_by_mutex()?);
        }
        let unlock = Unlock(self, &mut court);
        let result = self.run(work);
        match inside {
            Some(inside) => {
                // Release: pairs with `depose`. After a panic the flag stays up, barring this way in.
                inside.store(false, Release);
                std::mem::forget(unlock);
            }
            None => drop(unlock),
        }
        Ok(result)
    }

    /// Runs `work` only if that takes no waiting and no atomic operation.
    #[inline(always)]
    pub fn with_favour<R>(&self, work: impl FnOnce(&mut T) -> Option<R>) -> Option<R> {
        let inside = self.enter_as_favourite()?;
        let result = self.run(work);
        inside.store(false, Release);
        result
    }

    fn check(&self, reentered: bool) -> Result<()> {
        if self.poisoned.load(SeqCst) {
            Err(Error::new(
                ErrorKind::Internal,
                "the worker failed earlier, and can only be destroyed",
            ))
        } else if reentered {
            Err(Error::invalid(
                "the worker is in use: a pack or unpack callback called it, or two threads share a worker that is not thread-safe",
            ))
        } else {
            Ok(())
        }
    }

    #[inline(never)]
    fn enter_by_mutex(&self) -> Result<MutexGuard<'_, Court>> {
        let me = thread_id();
        let as_favourite = |seat: &AtomicUsize| seat.load(Relaxed) == me;
        let seat_taken = self
            .seats
            .iter()
            .position(as_favourite)
            .is_some_and(|seat| self.inside[seat].load(Relaxed));
        self.check(!self.thread_safe || seat_taken || self.holder.load(Relaxed) == me)?;
        let mut court = mutex::lock(&self.court);
        self.depose(&mut court)?;
        self.check(false)?;
        self.holder.store(me, Relaxed);
        court.run = if court.last == me { court.run.saturating_add(1) } else { 0 };
        court.last = me;
        Ok(court)
    }

    fn depose(&self, court: &mut Court) -> Result<()> {
        let favourite = self.favourite.load(Relaxed);
        if favourite == NOBODY {
            return Ok(());
        }
        self.favourite.store(NOBODY, SeqCst);
        court.run = 0;
        court.run_needed = court.run_needed.map(|run| (2 * run).min(LONGEST_RUN));
        if !barrier::fence(Scope::ThisProcess) {
            // A seccomp filter was installed since the worker was made.
            court.run_needed = None;
            if !barrier::fence_by_migration() {
                self.favourite.store(favourite, Relaxed);
                return Err(Error::new(
                    ErrorKind::Resource,
                    "a second thread cannot enter the worker, as membarrier and sched_setaffinity \
                     are now refused; allow one, or install the seccomp filter before making workers",
                ));
            }
        }
        while self.inside[favourite % SEATS].load(Acquire) && !self.poisoned.load(SeqCst) {
            yield_now();
        }
        Ok(())
    }

    #[inline(never)]
    fn leave_by_mutex(&self, court: MutexGuard<'_, Court>) {
        self.holder.store(NOBODY, Relaxed);
        if court.run_needed.is_some_and(|needed| court.run == needed)
            && !self.poisoned.load(Relaxed)
        {
            let usable = |seat: &AtomicUsize| [court.last, NOBODY].contains(&seat.load(Relaxed));
            if let Some(seat) = self.seats.iter().position(usable) {
                self.seats[seat].store(court.last, Relaxed);
                self.favourite.store(court.last.wrapping_mul(SEATS) + seat, Relaxed);
            }
        }
    }

    /// The value, and whether no panic has left it half changed.
    pub fn get_mut(&mut self) -> (&mut T, bool) {
        (self.value.get_mut(), !self.poisoned.load(Relaxed))
    }
}

struct Unlock<'a, 'b, T: Failsafe>(&'a Lock<T>, &'b mut Option<MutexGuard<'a, Court>>);

impl<T: Failsafe> Drop for Unlock<'_, '_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(court) = self.1.take() {
            self.0.leave_by_mutex(court);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::panic::{AssertUnwindSafe, catch_unwind};

    impl Failsafe for u64 {
        fn make_safe(&mut self) {
            *self = u64::MAX;
        }
    }

    fn lock(thread_safe: bool, favoured: bool) -> Lock<u64> {
        // SAFETY: only the thread-safe ones are shared.
        let lock = unsafe { Lock::new(0, thread_safe) };
        for _ in 0..if favoured { 2 * FIRST_RUN } else { 0 } {
            lock.with(|_| ()).unwrap();
        }
        lock
    }

    #[test]
    fn no_update_is_lost_while_the_favourite_changes() {
        let lock = lock(true, true);
        assert!(lock.with_favour(|_| Some(())).is_some());
        std::thread::scope(|scope| {
            for _ in 0..2 * SEATS {
                scope.spawn(|| {
                    for _ in 0..100_000 {
                        lock.with(|count| *count = std::hint::black_box(*count) + 1).unwrap();
                    }
                });
            }
        });
        assert_eq!(lock.with(|count| *count), Ok(2 * SEATS as u64 * 100_000));
    }

    #[test]
    fn reentry_is_refused_and_a_panic_is_final() {
        for mut lock in [lock(false, false), lock(true, false), lock(true, true)] {
            let inner = lock.with(|_| lock.with(|_| ())).unwrap();
            assert_eq!(inner.unwrap_err().kind(), ErrorKind::InvalidArgument);
            assert!(catch_unwind(AssertUnwindSafe(|| lock.with(|_| panic!("planted")))).is_err());
            let kind = || lock.with(|_| ()).unwrap_err().kind();
            assert_eq!(kind(), ErrorKind::Internal);
            assert_eq!(
                std::thread::scope(|scope| scope.spawn(kind).join().unwrap()),
                ErrorKind::Internal
            );
            assert_eq!(lock.get_mut(), (&mut { u64::MAX }, false));
        }
    }
}
