//! The threads that sleep on one worker.
//!
//! A thread joins under the worker's lock, checks its condition once more, and then blocks unless
//! the round has changed. The first of a round blocks on the descriptors and the rest on a
//! condition variable. The round ends when the first wakes, or when any thread does work.

use crate::base::Result;
use crate::endpoint::{Linux, Transports};
use crate::sys::mutex;
use crate::sys::poller::{Poller, WaitDescriptor};
use crate::sys::sync::{Condvar, Mutex, MutexGuard};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

#[derive(Default)]
struct Rounds {
    current: u64,
    /// Whether a thread is blocked on the descriptors.
    is_watched: bool,
    /// How many threads are blocked on the condition variable.
    waiters: usize,
    /// How many rounds another thread's work has ended.
    interrupted: u64,
    wakes: u64,
    is_armed: bool,
}

/// The counts as they were when a thread joined a round.
#[derive(Clone, Copy)]
pub struct WaitTicket {
    round: u64,
    interrupted: u64,
    wakes: u64,
}

/// The part that any thread may use, without the worker's lock.
pub struct WaitSet {
    rounds: Mutex<Rounds>,
    changed: Condvar,
    poller: Arc<Poller>,
    /// The descriptor is made only for a caller that sleeps by itself.
    descriptor: OnceLock<WaitDescriptor>,
}

impl WaitSet {
    pub fn new(poller: Arc<Poller>) -> Arc<Self> {
        Arc::new(Self {
            rounds: Mutex::default(),
            changed: Condvar::default(),
            poller,
            descriptor: OnceLock::new(),
        })
    }

    pub fn descriptor(&self) -> Result<&WaitDescriptor> {
        if let Some(descriptor) = self.descriptor.get() {
            return Ok(descriptor);
        }
        let made = WaitDescriptor::new(&self.poller)?;
        Ok(self.descriptor.get_or_init(|| made))
    }

    fn rounds(&self) -> MutexGuard<'_, Rounds> {
        mutex::lock(&self.rounds)
    }

    fn signal(&self, rounds: MutexGuard<Rounds>) {
        if rounds.is_watched {
            self.poller.wake();
        }
        if let Some(descriptor) = self.descriptor.get() {
            descriptor.signal();
        }
        // Notifying is a system call even where nobody waits.
        if rounds.waiters > 0 {
            self.changed.notify_all();
        }
    }

    pub fn sleep(&self, ticket: WaitTicket, longest: Duration) {
        let began = Instant::now();
        let is_over = |it: &Rounds| it.current != ticket.round || it.wakes != ticket.wakes;
        let must_wait = |rounds: &mut Rounds| rounds.is_watched && !is_over(rounds);
        let mut rounds = self.rounds();
        rounds.waiters += 1;
        let waited = self.changed.wait_timeout_while(rounds, longest, must_wait);
        let (mut rounds, _) = mutex::ignore_poison(waited);
        rounds.waiters -= 1;
        if rounds.is_watched || is_over(&rounds) {
            return;
        }
        rounds.is_watched = true;
        drop(rounds);
        self.poller.sleep(longest.saturating_sub(began.elapsed()));
        self.rounds().is_watched = false;
        // A thread of a later round takes the watch over.
        self.changed.notify_all();
    }

    /// Whether a round is on, so that a thread may be asleep.
    pub fn is_armed(&self) -> bool {
        self.rounds().is_armed
    }

    /// Has every sleeper check its condition.
    pub fn wake(&self) {
        let mut rounds = self.rounds();
        rounds.wakes += 1;
        self.signal(rounds);
    }
}

/// The part that lies under the worker's lock, and begins and ends the rounds.
pub struct Sleepers {
    /// This copy of the wait set's flag spares the fast paths its mutex.
    is_armed: bool,
    set: Arc<WaitSet>,
}

impl Sleepers {
    pub fn new(set: Arc<WaitSet>) -> Self {
        Self { is_armed: false, set }
    }

    /// Joins the round that is on, or begins one. The transports must be armed.
    pub fn join(&mut self) -> WaitTicket {
        self.is_armed = true;
        let mut rounds = self.set.rounds();
        rounds.is_armed = true;
        WaitTicket { round: rounds.current, interrupted: rounds.interrupted, wakes: rounds.wakes }
    }

    #[inline(always)]
    pub fn is_armed(&self) -> bool {
        self.is_armed
    }

    /// Ends the round because of work, if one is on.
    #[inline(always)]
    pub fn interrupt(&mut self, transports: &mut Transports<Linux>) {
        if self.is_armed {
            self.end_round(transports, true);
        }
    }

    #[cold]
    fn end_round(&mut self, transports: &mut Transports<Linux>, is_interrupted: bool) {
        self.is_armed = false;
        transports.disarm();
        let mut rounds = self.set.rounds();
        rounds.is_armed = false;
        rounds.current += 1;
        rounds.interrupted += u64::from(is_interrupted);
        self.set.signal(rounds);
    }

    /// Ends the ticket's round if it is still on, and returns whether work had ended one.
    pub fn leave(&mut self, ticket: WaitTicket, transports: &mut Transports<Linux>) -> bool {
        let Rounds { current, interrupted, .. } = *self.set.rounds();
        if current == ticket.round {
            self.end_round(transports, false);
        }
        interrupted != ticket.interrupted
    }
}
