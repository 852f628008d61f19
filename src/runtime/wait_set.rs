//! The threads that sleep on one worker.
//!
//! A thread joins under the worker's lock, checks its condition once more, and then blocks unless
//! the round has changed. The first of a round blocks on the descriptors and the rest on a
//! condition variable. The round ends when the first wakes, or when any thread does work.

use crate::base::Result;
use crate::endpoint::{Linux, Transports};
use crate::sys::mutex;
use crate::sys::poller::{Beacon, Poller};
use crate::sys::sync::{AtomicU8, Condvar, Mutex, MutexGuard};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

#[derive(Default)]
struct Rounds {
    current: u64,
    /// Whether a thread is blocked on the descriptors.
    watched: bool,
    /// How many rounds another thread's work has ended.
    disturbed: u64,
    wakes: u64,
    is_on: bool,
}

/// A place in one round.
#[derive(Clone, Copy)]
pub struct Bed {
    round: u64,
    disturbed: u64,
    wakes: u64,
}

/// A round is on.
const ASLEEP: u8 = 1;
/// A pointer may be a device's. It is kept here so that a shortcut looks at one byte for both.
const CUDA: u8 = 2;

pub struct Sleepers {
    /// Changed under the worker's lock alone.
    flags: AtomicU8,
    pub room: Arc<Bedroom>,
}

/// The part that any thread may use.
pub struct Bedroom {
    rounds: Mutex<Rounds>,
    changed: Condvar,
    poller: Arc<Poller>,
    /// For a caller that sleeps by itself.
    beacon: OnceLock<Beacon>,
}

impl Bedroom {
    pub fn beacon(&self) -> Result<&Beacon> {
        match self.beacon.get() {
            Some(beacon) => Ok(beacon),
            None => Beacon::new(&self.poller).map(|made| self.beacon.get_or_init(|| made)),
        }
    }

    fn rounds(&self) -> MutexGuard<'_, Rounds> {
        mutex::lock(&self.rounds)
    }

    fn signal(&self, rounds: MutexGuard<Rounds>) {
        if rounds.watched {
            self.poller.wake();
        }
        self.beacon.get().inspect(|beacon| beacon.light());
        self.changed.notify_all();
    }

    pub fn sleep(&self, bed: Bed, longest: Duration) {
        let (began, over) = (Instant::now(), |rounds: &Rounds| {
            rounds.current != bed.round || rounds.wakes != bed.wakes
        });
        let waited = self
            .changed
            .wait_timeout_while(self.rounds(), longest, |rounds| rounds.watched && !over(rounds));
        let (mut rounds, _) = mutex::ignore_poison(waited);
        if rounds.watched || over(&rounds) {
            return;
        }
        rounds.watched = true;
        drop(rounds);
        self.poller.sleep(longest.saturating_sub(began.elapsed()));
        self.rounds().watched = false;
        // A thread of a later round takes the watch over.
        self.changed.notify_all();
    }

    pub fn is_occupied(&self) -> bool {
        self.rounds().is_on
    }

    /// Has every sleeper check its condition. Needs no lock.
    pub fn wake(&self) {
        let mut rounds = self.rounds();
        rounds.wakes += 1;
        self.signal(rounds);
    }
}

impl Sleepers {
    pub fn new(poller: Arc<Poller>, has_cuda: bool) -> Self {
        let (rounds, changed, beacon) = Default::default();
        let flags = if has_cuda { CUDA } else { 0 }.into();
        Self { flags, room: Arc::new(Bedroom { rounds, changed, poller, beacon }) }
    }

    /// Call it under the worker's lock, with the transports armed.
    pub fn join(&self) -> Bed {
        self.flags.store(self.flags.load(Relaxed) | ASLEEP, Relaxed);
        let mut rounds = self.room.rounds();
        rounds.is_on = true;
        Bed { round: rounds.current, disturbed: rounds.disturbed, wakes: rounds.wakes }
    }

    #[inline(always)]
    pub fn are_asleep(&self) -> bool {
        self.flags.load(Relaxed) & ASLEEP != 0
    }

    #[inline(always)]
    pub fn are_awake_without_cuda(&self) -> bool {
        self.flags.load(Relaxed) == 0
    }

    /// Ends the round because of work, if one is on. Call it under the worker's lock.
    #[inline(always)]
    pub fn disturb(&self, transports: &mut Transports<Linux>) {
        if self.are_asleep() {
            self.end_round(transports, 1);
        }
    }

    #[cold]
    fn end_round(&self, transports: &mut Transports<Linux>, disturbed: u64) {
        self.flags.store(self.flags.load(Relaxed) & !ASLEEP, Relaxed);
        transports.disarm();
        let mut rounds = self.room.rounds();
        rounds.is_on = false;
        rounds.current += 1;
        rounds.disturbed += disturbed;
        self.room.signal(rounds);
    }

    /// Call it under the worker's lock. Returns whether work ended the round.
    pub fn leave(&self, bed: Bed, transports: &mut Transports<Linux>) -> bool {
        let (current, disturbed) = {
            let rounds = self.room.rounds();
            (rounds.current, rounds.disturbed)
        };
        if current == bed.round {
            self.end_round(transports, 0);
        }
        disturbed != bed.disturbed
    }
}
