//! Waiting: spin, then yield, then sleep.

use super::inspection::{Awaited, Visit};
use super::progress::Polled;
use super::wait_set::WaitTicket;
use super::worker::{Locked, Worker};
use crate::base::Result;
use crate::endpoint::Transports;
use crate::memory::cuda::Cuda;
use crate::protocol::DEFERRAL;
use crate::sys::clock::{self, MICROSECOND, MILLISECOND};
use crate::sys::thread;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// This time limit never passes.
pub const FOREVER: u64 = u64::MAX;

/// This many idle polls, which take some tens of microseconds, come before the first yield.
const SPINS: u32 = 1024;
/// This many polls come between two looks at the deadline and the outer runtime.
const CHECK_EVERY: u32 = 128;
/// A wait never sleeps this early, so the cost of waking is a small part of any wait that pays it.
const EARLIEST_SLEEP: u64 = 10 * MILLISECOND;
/// A wait never sleeps this soon after there was work.
const QUIET_TIME: u64 = 200 * MICROSECOND;
/// A yield that took no longer than this let no other thread run. Some kernels are never so quick.
const LONE_YIELD: u64 = MICROSECOND;
/// `Worker::crowding` rises by this much at such a yield; above it, waits do not spin.
const CROWD_STEP: u32 = 8;
const MOST_CROWDING: u32 = 8 * CROWD_STEP;
/// In a crowd, so many yields go untimed for each that is timed.
const UNTIMED_YIELDS: u32 = 7;
/// How long a thread stays out of the way while another keeps the worker busy.
const STAND_ASIDE_TIME: u64 = 500 * MICROSECOND;
/// The longest sleep while a GPU works, since nothing wakes a sleeper at its end.
const DEVICE_POLL_INTERVAL: u64 = MILLISECOND;
/// The longest sleep between two calls of the outer runtime's progress.
const LONGEST_NESTED_SLEEP: u64 = 10 * MILLISECOND;

/// The state of one wait.
struct WaitState {
    deadline: u64,
    /// When it first yielded, and when it first did so since there was work.
    began: Option<u64>,
    quiet_since: Option<u64>,
    yields: u32,
    /// How many sleeps in a row another thread's work has cut short.
    interrupted: u32,
}

impl WaitState {
    fn visit(&self, awaited: Awaited) -> Visit {
        Visit { awaited, began: self.began, has_time_limit: self.deadline != FOREVER }
    }
}

/// A worker that is ready for a thread to sleep on it.
struct Armed {
    ticket: WaitTicket,
    /// For how many nanoseconds it is safe to sleep.
    longest: u64,
    /// Whether the last look found work, so that the thread must not sleep after all.
    has_work: bool,
    /// Whether a completion queue has entries, which an event loop must take before it sleeps.
    has_entries: bool,
}

impl Worker {
    /// Whether other threads have lately been waiting for this one's processor. A caller that
    /// waits in a loop of its own should then [`Self::give_way`] and not spin.
    #[inline(always)]
    pub fn is_crowded(&self) -> bool {
        self.crowding.load(Relaxed) > CROWD_STEP
    }

    /// Makes progress until `done` returns true, or for `timeout` nanoseconds; returns which.
    ///
    /// `done` runs with the worker unlocked. A change that does not come from this worker's own
    /// progress needs a [`Self::wake`] after it. An error is the worker's, not a request's.
    #[inline(always)]
    pub fn wait(&self, timeout: u64, done: impl FnMut() -> bool) -> Result<bool> {
        self.wait_on(|| Awaited::Unknown, timeout, done)
    }

    /// Like [`Self::wait`], and `tagwire status` learns what for.
    #[inline(always)]
    pub fn wait_on(
        &self,
        awaited: impl Fn() -> Awaited,
        timeout: u64,
        mut done: impl FnMut() -> bool,
    ) -> Result<bool> {
        let deadline =
            if timeout == FOREVER { FOREVER } else { clock::now().saturating_add(timeout) };
        let mut state =
            WaitState { deadline, began: None, quiet_since: None, yields: 0, interrupted: 0 };
        let spins = || if self.is_crowded() || timeout == 0 { 0 } else { SPINS };
        let (mut spins_left, mut polls) = (spins(), 0u32);
        while !done() {
            let polled = self.poll(|_| ())?;
            polls = polls.wrapping_add(1);
            if (polled.was_tick || polls % CHECK_EVERY == 0)
                && self.check_deadline(&state, awaited(), polled)
            {
                return Ok(done());
            }
            if polled.worked {
                spins_left = spins();
                state.quiet_since = None;
            } else if spins_left > 0 {
                spins_left -= 1;
                std::hint::spin_loop();
            } else {
                // The condition need not hold twice.
                let mut met = false;
                let mut is_met = || {
                    met = met || done();
                    met
                };
                if !self.yield_or_sleep(&mut state, &awaited, &mut is_met)? || met {
                    return Ok(met || done());
                }
            }
        }
        Ok(true)
    }

    /// Has each waiting thread check its condition. Any thread may call it, on any worker.
    pub fn wake(&self) {
        self.wait_set.wake();
    }

    /// Returns whether the outer runtime forbids sleep.
    fn run_outer_progress(&self) -> bool {
        self.outer_progress.as_ref().is_some_and(|progress| progress())
    }

    /// Does what a wait owes to others now and then, and returns whether its deadline has passed.
    #[cold]
    fn check_deadline(&self, state: &WaitState, awaited: Awaited, polled: Polled) -> bool {
        if polled.was_tick {
            self.attend(Some(state.visit(awaited)), polled.worked);
        }
        self.run_outer_progress();
        state.deadline != FOREVER && clock::now() >= state.deadline
    }

    /// Gives the processor away. Returns whether there is time left.
    #[cold]
    fn yield_or_sleep(
        &self,
        state: &mut WaitState,
        awaited: &dyn Fn() -> Awaited,
        done: &mut dyn FnMut() -> bool,
    ) -> Result<bool> {
        state.yields = state.yields.wrapping_add(1);
        let is_tick_due = state.yields.is_multiple_of(16);
        let needs_clock = is_tick_due || state.quiet_since.is_some() || state.deadline != FOREVER;
        if self.is_crowded() && !needs_clock && self.yield_untimed() {
            return Ok(true);
        }
        let now = clock::now();
        if now >= state.deadline {
            self.progress()?;
            return Ok(false);
        }
        let waited = now - *state.began.get_or_insert(now);
        let may_sleep =
            waited > EARLIEST_SLEEP && now - *state.quiet_since.get_or_insert(now) > QUIET_TIME;
        let forbidden = (may_sleep || is_tick_due) && self.run_outer_progress();
        if forbidden || !may_sleep {
            let has_worked = is_tick_due && self.poll(Transports::hurry)?.worked;
            if is_tick_due {
                self.attend(Some(state.visit(awaited())), has_worked);
            }
            if has_worked {
                state.quiet_since = None;
            } else {
                self.yield_now(if is_tick_due { clock::now() } else { now });
            }
            return Ok(true);
        }
        let limit = if self.outer_progress.is_some() {
            (waited / 8).min(LONGEST_NESTED_SLEEP)
        } else {
            self.inspection.longest_sleep()
        };
        let longest = limit.min(state.deadline - now);
        if state.interrupted >= 2 {
            state.interrupted = 1;
            clock::sleep(STAND_ASIDE_TIME.min(longest));
        } else {
            self.sleep(state, longest, done)?;
        }
        Ok(true)
    }

    /// Yields the processor and learns whether it is crowded, for a caller with a loop of its own.
    pub fn give_way(&self) {
        self.yield_now(clock::now());
    }

    /// In a crowd most waits end after a yield or two, and reading the clock would add to each. This
    /// yields without it, or returns false where a timed yield is due.
    #[inline(always)]
    fn yield_untimed(&self) -> bool {
        let untimed = self.untimed_yields.load(Relaxed);
        self.untimed_yields.store(untimed.checked_sub(1).unwrap_or(UNTIMED_YIELDS), Relaxed);
        if untimed > 0 {
            std::thread::yield_now();
        }
        untimed > 0
    }

    #[inline(always)]
    pub(super) fn yield_in_crowd(&self) {
        if !self.yield_untimed() {
            self.give_way();
        }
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

    /// Arms the transports, joins the sleepers, and looks for work once more.
    fn prepare_to_sleep(&self) -> Result<Armed> {
        self.lock.with(|Locked { engine, sleepers, queues, .. }| {
            engine.transports.arm(engine.is_blocked())?;
            engine.arm_collectives();
            let ticket = sleepers.join();
            // This comes after joining, so that whoever takes the marks away also wakes this round.
            self.service.get().inspect(|service| service.watch());
            self.review_deferred(engine, true);
            let has_work = engine.progress()
                || self.inspection.is_asked()
                || engine.has_timers()
                || engine.has_active()
                || !engine.completions().is_empty();
            engine.transports.hurry();
            let is_polling =
                engine.has_async_transfers() || self.cuda.as_ref().is_some_and(Cuda::is_waiting);
            let safe = match (is_polling, engine.has_deferred()) {
                (true, _) => DEVICE_POLL_INTERVAL,
                (_, true) => DEFERRAL,
                _ => FOREVER,
            };
            let longest = engine.transports.longest_sleep().min(safe);
            Ok(Armed { ticket, longest, has_work, has_entries: queues.has_entries() })
        })?
    }

    /// Returns a descriptor that is readable, after [`Self::arm`], when the worker needs progress or is woken.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        Ok(self.wait_set.descriptor()?.as_fd())
    }

    /// Call it each time before waiting on the descriptor. On false there was work or a wake-up:
    /// make progress, look at what has completed, and arm again.
    pub fn arm(&self) -> Result<bool> {
        let descriptor = self.wait_set.descriptor()?;
        if descriptor.clear() {
            return Ok(false);
        }
        let armed = self.prepare_to_sleep()?;
        if armed.has_work || armed.has_entries {
            self.with(|_| Ok(false))
        } else {
            descriptor.set_timer(Duration::from_nanos(armed.longest)).map(|()| true)
        }
    }

    fn sleep(
        &self,
        state: &mut WaitState,
        longest: u64,
        done: &mut dyn FnMut() -> bool,
    ) -> Result<()> {
        let armed = self.prepare_to_sleep()?;
        if armed.has_work {
            state.quiet_since = None;
        } else if !done() {
            self.wait_set.sleep(armed.ticket, Duration::from_nanos(longest.min(armed.longest)));
        }
        let interrupted =
            self.lock.with(|it| it.sleepers.leave(armed.ticket, &mut it.engine.transports))?;
        state.interrupted = if interrupted { state.interrupted + 1 } else { 0 };
        Ok(())
    }
}
