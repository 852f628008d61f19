//! A worker's lock. It is biased, so that it costs a lone thread no atomic operation.
//!
//! A thread that takes the mutex many times in a row becomes the owner of the bias. The owner enters
//! by raising its own flag and checking that it is still the owner. Any other thread takes the
//! mutex, revokes the bias, issues a `membarrier`, and waits for that flag to fall. A thread keeps
//! its flag's slot for good, so one that was paused halfway in cannot lower its successor's.
//!
//! A single-threaded worker has one flag for every thread, which catches re-entry.

use crate::base::{Error, ErrorKind, Result};
use crate::sys::barrier::{self, Scope};
use crate::sys::host::thread_id;
use crate::sys::mutex;
use crate::sys::sync::{AtomicBool, AtomicUsize, Backoff, Mutex, MutexGuard, compiler_fence};
use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

/// This many threads can ever own the bias.
const SLOTS: usize = 16;
const NOBODY: usize = 0;
/// This many entries in a row earn the bias. The number doubles each time that it is revoked.
const FIRST_RUN: u32 = 256;
const LONGEST_RUN: u32 = 16_384;

/// What the mutex guards, beside the value.
struct Bias {
    /// The thread that took the mutex last, and how often in a row.
    last: usize,
    run: u32,
    /// A run of this length earns the bias. Without `membarrier` no run does.
    run_needed: Option<u32>,
}

pub struct Lock<T> {
    /// The owner's thread id times `SLOTS`, plus its slot.
    owner: AtomicUsize,
    thread_safe: bool,
    /// A single-threaded worker's flag. It is always up in a thread-safe one.
    only_flag: AtomicBool,
    inside: [AtomicBool; SLOTS],
    /// The thread that each flag belongs to.
    slots: [AtomicUsize; SLOTS],
    /// The thread that holds the mutex.
    holder: AtomicUsize,
    poisoned: AtomicBool,
    bias: Mutex<Bias>,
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
            owner: AtomicUsize::new(NOBODY),
            thread_safe,
            only_flag: AtomicBool::new(thread_safe),
            inside: Default::default(),
            slots: Default::default(),
            holder: AtomicUsize::new(NOBODY),
            poisoned: AtomicBool::new(false),
            bias: Mutex::new(Bias { last: NOBODY, run: 0, run_needed }),
            value: UnsafeCell::new(value),
        }
    }

    pub fn is_thread_safe(&self) -> bool {
        self.thread_safe
    }

    #[inline(always)]
    fn enter_as_owner(&self) -> Option<&AtomicBool> {
        if !self.only_flag.load(Relaxed) {
            self.only_flag.store(true, Relaxed);
            return Some(&self.only_flag);
        }
        let owner = self.owner.load(Relaxed);
        let inside = &self.inside[owner % SLOTS];
        if owner / SLOTS != thread_id() || inside.load(Relaxed) {
            return None;
        }
        inside.store(true, Relaxed);
        // Pairs with the barrier in `revoke`: it sees our flag, or we see that the bias is gone.
        compiler_fence(SeqCst);
        if self.owner.load(Relaxed) == owner {
            return Some(inside);
        }
        inside.store(false, Release);
        None
    }

    #[inline(always)]
    fn run<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let poison = Poison(self);
        // SAFETY: both callers hold the mutex or have raised their flag, so no other thread is inside.
        let result = work(unsafe { &mut *self.value.get() });
        std::mem::forget(poison);
        result
    }

    /// Runs `work` under the lock. It fails on re-entry and after a panic.
    #[inline(always)]
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Result<R> {
        let inside = self.enter_as_owner();
        let mut bias = std::mem::ManuallyDrop::new(None);
        if inside.is_none() {
            *bias = Some(self.enter_by_mutex()?);
        }
        let unlock = Unlock { lock: self, bias: &mut bias };
        let result = self.run(work);
        match inside {
            Some(inside) => {
                // Release: pairs with `revoke`. After a panic the flag stays up, barring this way in.
                inside.store(false, Release);
                std::mem::forget(unlock);
            }
            None => drop(unlock),
        }
        Ok(result)
    }

    /// Runs `work` only if that takes no waiting and no atomic operation.
    #[inline(always)]
    pub fn try_with<R>(&self, work: impl FnOnce(&mut T) -> Option<R>) -> Option<R> {
        let inside = self.enter_as_owner()?;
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
    fn enter_by_mutex(&self) -> Result<MutexGuard<'_, Bias>> {
        let me = thread_id();
        let is_mine = |slot: &AtomicUsize| slot.load(Relaxed) == me;
        let is_inside =
            self.slots.iter().position(is_mine).is_some_and(|slot| self.inside[slot].load(Relaxed));
        self.check(!self.thread_safe || is_inside || self.holder.load(Relaxed) == me)?;
        let mut bias = mutex::lock(&self.bias);
        self.revoke(&mut bias)?;
        self.check(false)?;
        self.holder.store(me, Relaxed);
        bias.run = if bias.last == me { bias.run.saturating_add(1) } else { 0 };
        bias.last = me;
        Ok(bias)
    }

    fn revoke(&self, bias: &mut Bias) -> Result<()> {
        let owner = self.owner.load(Relaxed);
        if owner == NOBODY {
            return Ok(());
        }
        self.owner.store(NOBODY, SeqCst);
        bias.run = 0;
        bias.run_needed = bias.run_needed.map(|run| (2 * run).min(LONGEST_RUN));
        if !barrier::fence(Scope::ThisProcess) {
            // A seccomp filter was installed since the worker was made.
            bias.run_needed = None;
            if !barrier::fence_by_migration() {
                self.owner.store(owner, Relaxed);
                return Err(Error::new(
                    ErrorKind::Resource,
                    "a second thread cannot enter the worker, as membarrier and sched_setaffinity \
                     are now refused; allow one, or install the seccomp filter before making workers",
                ));
            }
        }
        let backoff = Backoff::new();
        while self.inside[owner % SLOTS].load(Acquire) && !self.poisoned.load(SeqCst) {
            backoff.snooze();
        }
        Ok(())
    }

    #[inline(never)]
    fn leave_by_mutex(&self, bias: MutexGuard<'_, Bias>) {
        self.holder.store(NOBODY, Relaxed);
        if bias.run_needed.is_some_and(|needed| bias.run == needed) && !self.poisoned.load(Relaxed)
        {
            let usable = |slot: &AtomicUsize| [bias.last, NOBODY].contains(&slot.load(Relaxed));
            if let Some(slot) = self.slots.iter().position(usable) {
                self.slots[slot].store(bias.last, Relaxed);
                self.owner.store(bias.last.wrapping_mul(SLOTS) + slot, Relaxed);
            }
        }
    }

    /// Whether a panic has left the value half changed.
    pub fn is_poisoned(&self) -> bool {
        self.poisoned.load(Relaxed)
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }
}

/// Releases the mutex if it was taken, also when the work panics.
struct Unlock<'a, 'b, T: Failsafe> {
    lock: &'a Lock<T>,
    bias: &'b mut Option<MutexGuard<'a, Bias>>,
}

impl<T: Failsafe> Drop for Unlock<'_, '_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(bias) = self.bias.take() {
            self.lock.leave_by_mutex(bias);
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

    fn lock(thread_safe: bool, biased: bool) -> Lock<u64> {
        // SAFETY: only the thread-safe ones are shared.
        let lock = unsafe { Lock::new(0, thread_safe) };
        for _ in 0..if biased { 2 * FIRST_RUN } else { 0 } {
            lock.with(|_| ()).unwrap();
        }
        lock
    }

    #[test]
    fn no_update_is_lost_while_the_owner_changes() {
        let lock = lock(true, true);
        assert!(lock.try_with(|_| Some(())).is_some());
        std::thread::scope(|scope| {
            for _ in 0..2 * SLOTS {
                scope.spawn(|| {
                    for _ in 0..100_000 {
                        lock.with(|count| *count = std::hint::black_box(*count) + 1).unwrap();
                    }
                });
            }
        });
        assert_eq!(lock.with(|count| *count), Ok(2 * SLOTS as u64 * 100_000));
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
            assert!(lock.is_poisoned());
            assert_eq!(*lock.get_mut(), u64::MAX);
        }
    }
}
