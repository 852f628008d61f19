//! The threads that sleep on one worker.
//!
//! A thread joins under the worker's lock, checks its condition once more, and then blocks unless
//! the round has changed. The first of a round blocks on the descriptors and the rest on a
//! condition variable. The round ends when the first wakes, or when any thread does work.

use crate::base::Result;
use crate::sys::poller::{Beacon, Poller};
use crate::transport::Mesh;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

#[derive(Default)]
struct Rounds {
    current: u64,
    /// Whether a thread is blocked on the descriptors.
    watched: bool,
    /// How many rounds another thread's work has ended.
    disturbed: u64,
    wakes: u64,
}

/// A place in one round.
#[derive(Clone, Copy)]
pub struct Bed {
    round: u64,
    disturbed: u64,
    wakes: u64,
}

pub struct Sleepers {
    /// Whether a round is on. Changed under the worker's lock alone.
    armed: AtomicBool,
    rounds: Mutex<Rounds>,
    changed: Condvar,
    poller: Arc<Poller>,
    /// For a caller that sleeps by itself.
    beacon: OnceLock<Beacon>,
}

impl Sleepers {
    pub fn new(poller: Arc<Poller>) -> Self {
        Self {
            armed: false.into(),
            rounds: Mutex::default(),
            changed: Condvar::new(),
            poller,
            beacon: OnceLock::new(),
        }
    }

    pub fn beacon(&self) -> Result<&Beacon> {
        match self.beacon.get() {
            Some(beacon) => Ok(beacon),
            None => Beacon::new(&self.poller).map(|made| self.beacon.get_or_init(|| made)),
        }
    }

    fn rounds(&self) -> MutexGuard<'_, Rounds> {
        self.rounds.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Call it under the worker's lock, with the mesh armed.
    pub fn join(&self) -> Bed {
        self.armed.store(true, Relaxed);
        let rounds = self.rounds();
        Bed { round: rounds.current, disturbed: rounds.disturbed, wakes: rounds.wakes }
    }

    #[inline(always)]
    pub fn are_asleep(&self) -> bool {
        self.armed.load(Relaxed)
    }

    /// Ends the round because of work, if one is on. Call it under the worker's lock.
    #[inline(always)]
    pub fn disturb(&self, mesh: &mut Mesh) {
        if self.are_asleep() {
            self.end_round(mesh, 1);
        }
    }

    #[cold]
    fn end_round(&self, mesh: &mut Mesh, disturbed: u64) {
        self.armed.store(false, Relaxed);
        mesh.disarm();
        let mut rounds = self.rounds();
        rounds.current += 1;
        rounds.disturbed += disturbed;
        self.signal(rounds);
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
        let (mut rounds, _) = waited.unwrap_or_else(PoisonError::into_inner);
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

    /// Call it under the worker's lock. Returns whether work ended the round.
    pub fn leave(&self, bed: Bed, mesh: &mut Mesh) -> bool {
        let (current, disturbed) = {
            let rounds = self.rounds();
            (rounds.current, rounds.disturbed)
        };
        if current == bed.round {
            self.end_round(mesh, 0);
        }
        disturbed != bed.disturbed
    }

    /// Has every sleeper check its condition. Needs no lock.
    pub fn wake(&self) {
        let mut rounds = self.rounds();
        rounds.wakes += 1;
        self.signal(rounds);
    }
}
