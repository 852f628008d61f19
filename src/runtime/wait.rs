//! Waiting: spin, then yield, then sleep.

use super::wait_set::Bed;
use super::worker::Worker;
use crate::base::Result;
use crate::endpoint::Transports;
use crate::memory::cuda::Cuda;
use crate::protocol::DEFERRAL;
use crate::sys::clock::{self, MICROSECOND, MILLISECOND};
use crate::sys::thread;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// As a time limit: none.
pub const FOREVER: u64 = u64::MAX;

/// Idle turns before the first yield: some tens of microseconds.
const SPINS: u32 = 1024;
/// Turns between looks at the deadline and the host.
const CHECK_EVERY: u32 = 128;
/// A wait never sleeps this early, so the cost of waking is a small part of any wait that pays it.
const EARLIEST_SLEEP: u64 = 10 * MILLISECOND;
/// Nor this soon after there was work.
const AFTERGLOW: u64 = 200 * MICROSECOND;
/// A yield that took no longer than this let no other thread run. Some kernels are never so quick.
const LONE_YIELD: u64 = MICROSECOND;
/// `Worker::crowding` rises by this much at such a yield; above it, waits do not spin.
const CROWD_STEP: u32 = 8;
const MOST_CROWDING: u32 = 8 * CROWD_STEP;
/// In a crowd, so many yields go untimed for each that is timed.
const UNTIMED_YIELDS: u32 = 7;
/// How long a thread stays out of the way while another keeps the worker busy.
const NAP: u64 = 500 * MICROSECOND;
/// The longest sleep while a GPU works, since nothing wakes a sleeper at its end.
const DEVICE_NAP: u64 = MILLISECOND;
/// The longest sleep between two calls of the host's progress.
const HOSTED_SLEEP: u64 = 10 * MILLISECOND;

/// The progress function of a runtime around the worker. Waits call it now and then, with the
/// worker unlocked, and keep their sleeps short. It returns true to forbid sleep.
pub type Host = Box<dyn Fn() -> bool + Send + Sync>;

/// The state of one wait.
struct Pace {
    deadline: u64,
    /// When it first yielded, and when it first did so since there was work.
    began: Option<u64>,
    quiet_since: Option<u64>,
    yields: u32,
    /// Sleeps in a row that another thread's work cut short.
    disturbed: u32,
}

impl Worker {
    /// Whether other threads have lately been waiting for this one's processor.
    #[doc(hidden)]
    #[inline(always)]
    pub fn is_crowded(&self) -> bool {
        self.crowding.load(Relaxed) > CROWD_STEP
    }

    /// Makes progress until `done` returns true, or for `timeout` nanoseconds; returns which.
    ///
    /// `done` runs with the worker unlocked. A change that does not come from this worker's own
    /// progress needs a [`Self::wake`] after it. An error is the worker's, not a request's.
    #[inline(always)]
    pub fn wait(&self, timeout: u64, mut done: impl FnMut() -> bool) -> Result<bool> {
        let deadline =
            if timeout == FOREVER { FOREVER } else { clock::now().saturating_add(timeout) };
        let mut pace = Pace { deadline, began: None, quiet_since: None, yields: 0, disturbed: 0 };
        let spins = || if self.is_crowded() || timeout == 0 { 0 } else { SPINS };
        let (mut spins_left, mut turns) = (spins(), 0u32);
        while !done() {
            let turn = self.turn(|_| ())?;
            turns = turns.wrapping_add(1);
            if (turn.chores || turns % CHECK_EVERY == 0) && self.check_in(deadline) {
                return Ok(done());
            }
            if turn.worked {
                (spins_left, pace.quiet_since) = (spins(), None);
            } else if spins_left > 0 {
                spins_left -= 1;
                std::hint::spin_loop();
            } else {
                // The condition need not hold twice.
                let mut met = false;
                if !self.rest(&mut pace, &mut || {
                    met = met || done();
                    met
                })? || met
                {
                    return Ok(met || done());
                }
            }
        }
        Ok(true)
    }

    /// Has each waiting thread check its condition. Any thread may call it, on any worker.
    pub fn wake(&self) {
        self.sleepers.room.wake();
    }

    /// Returns whether the host forbids sleep.
    fn run_host(&self) -> bool {
        self.host.as_ref().is_some_and(|host| host())
    }

    /// Returns whether the deadline has passed.
    #[cold]
    fn check_in(&self, deadline: u64) -> bool {
        self.run_host();
        deadline != FOREVER && clock::now() >= deadline
    }

    /// Gives the processor away. Returns whether there is time left.
    #[cold]
    fn rest(&self, pace: &mut Pace, done: &mut dyn FnMut() -> bool) -> Result<bool> {
        pace.yields = pace.yields.wrapping_add(1);
        // In a crowd most waits end after a yield or two, and reading the clock would add to each.
        let untimed = self.untimed_yields.load(Relaxed);
        if untimed > 0 && self.is_crowded() && pace.began.is_none() && pace.deadline == FOREVER {
            self.untimed_yields.store(untimed - 1, Relaxed);
            std::thread::yield_now();
            return Ok(true);
        }
        self.untimed_yields.store(UNTIMED_YIELDS, Relaxed);
        let now = clock::now();
        if now >= pace.deadline {
            self.progress()?;
            return Ok(false);
        }
        let waited = now - *pace.began.get_or_insert(now);
        let drowsy =
            waited > EARLIEST_SLEEP && now - *pace.quiet_since.get_or_insert(now) > AFTERGLOW;
        let look_around = pace.yields.is_multiple_of(16);
        let forbidden = (drowsy || look_around) && self.run_host();
        if forbidden || !drowsy {
            if look_around && self.turn(Transports::hurry)?.worked {
                pace.quiet_since = None;
            } else {
                self.yield_now(if look_around { clock::now() } else { now });
            }
            return Ok(true);
        }
        let limit = if self.host.is_some() { (waited / 8).min(HOSTED_SLEEP) } else { FOREVER };
        let longest = limit.min(pace.deadline - now);
        if pace.disturbed >= 2 {
            pace.disturbed = 1;
            clock::sleep(NAP.min(longest));
        } else {
            self.sleep(pace, longest, done)?;
        }
        Ok(true)
    }

    /// For a caller that waits in a loop of its own: yields, and learns whether it is crowded.
    pub fn give_way(&self) {
        self.yield_now(clock::now());
    }

    fn yield_now(&self, before: u64) {
        std::thread::yield_now();
        let crowding = self.crowding.load(Relaxed);
        let crowding = match clock::now() - before > LONE_YIELD && thread::was_displaced() {
            true => (crowding + CROWD_STEP).min(MOST_CROWDING),
            false => crowding.saturating_sub(1),
        };
        self.crowding.store(crowding, Relaxed);
    }

    /// Joins the sleepers. Also gives the longest safe sleep, and whether there is work instead.
    fn lie_down(&self) -> Result<(Bed, u64, bool)> {
        self.engine.with(|engine| {
            engine.transports.arm(engine.is_blocked())?;
            let bed = self.sleepers.join();
            // After joining, so that whoever takes the marks away also wakes this round.
            self.service.get().inspect(|service| service.watch());
            self.review_deferred(engine, true);
            let busy = engine.progress()
                || engine.has_timers()
                || engine.has_active()
                || !engine.completions().is_empty();
            engine.transports.hurry();
            let is_polling =
                engine.has_async_transfers() || self.cuda.as_ref().is_some_and(Cuda::is_waiting);
            let safe = match (is_polling, engine.has_deferred()) {
                (true, _) => DEVICE_NAP,
                (_, true) => DEFERRAL,
                _ => FOREVER,
            };
            Ok((bed, engine.transports.longest_sleep().min(safe), busy))
        })?
    }

    /// Readable, after [`Self::arm`], when the worker needs progress or is woken.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        Ok(self.sleepers.room.beacon()?.as_fd())
    }

    /// Call it each time before waiting on the descriptor. On false there was work or a wake-up:
    /// make progress, look at what has completed, and arm again.
    pub fn arm(&self) -> Result<bool> {
        let beacon = self.sleepers.room.beacon()?;
        if beacon.clear() {
            return Ok(false);
        }
        let (_, safe, busy) = self.lie_down()?;
        if busy {
            self.with(|_| Ok(false))
        } else {
            beacon.light_in(Duration::from_nanos(safe)).map(|()| true)
        }
    }

    fn sleep(&self, pace: &mut Pace, longest: u64, done: &mut dyn FnMut() -> bool) -> Result<()> {
        let (bed, safe, busy) = self.lie_down()?;
        if busy {
            pace.quiet_since = None;
        } else if !done() {
            self.sleepers.room.sleep(bed, Duration::from_nanos(longest.min(safe)));
        }
        let disturbed =
            self.engine.with(|engine| self.sleepers.leave(bed, &mut engine.transports))?;
        pace.disturbed = if disturbed { pace.disturbed + 1 } else { 0 };
        Ok(())
    }
}
