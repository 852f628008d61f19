//! How long payloads are stored into shared memory: through the cache, or around it.
//!
//! Each line was last read by the peer, so an ordinary store must fetch it from the peer's cache,
//! and the peer must fetch it back. Between cores that share no cache, going through main memory
//! can be faster for both. So the writer tries both ways now and then, and both sides time them.

use crate::base::{RawSpan, copy};
use crate::sys::clock;
use crate::transport::LONG_FRAME;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

/// A trial has so many copies, which take the two ways in turn.
const TRIAL: u32 = 8;
/// A trial begins once in so many copies. The first comes when each line has been used.
const PERIOD: u32 = 1024;
const FIRST_TRIAL: u32 = 64;
/// A link never has so many long payloads unread, so by this copy the reader has timed the trial.
const VERDICT: u32 = TRIAL + 64;

/// What the two sides of a ring tell each other of a trial. The ring's records order these words,
/// and a wrong one can only cost time.
#[repr(C)]
pub struct Trial {
    /// The positions of its records.
    positions: [AtomicU64; TRIAL as usize],
    /// The reader's least cost through the cache and around it, in picoseconds a byte.
    read_costs: [AtomicU32; 2],
}

fn cost_since(start: u64, length: usize) -> u32 {
    ((clock::now() - start) * 1000 / length as u64).try_into().unwrap_or(u32::MAX)
}

impl Trial {
    /// Has `read` take a record's payload, and times that if the record is in a trial.
    #[inline(always)]
    pub fn read<R>(&self, position: u64, length: usize, read: impl FnOnce() -> R) -> R {
        let is_timed = |at: &AtomicU64| at.load(Relaxed) == position;
        let number = (length >= LONG_FRAME).then(|| self.positions.iter().position(is_timed));
        let (start, result) = (number.flatten().map(|number| (number, clock::now())), read());
        if let Some((number, start)) = start {
            self.read_costs[number % 2].fetch_min(cost_since(start, length), Relaxed);
        }
        result
    }
}

/// The writer's choice.
#[derive(Clone, Copy)]
pub struct Stores {
    goes_around: bool,
    /// How many copies have been made since the last trial began.
    copies: u32,
    /// The writer's own costs, like [`Trial::read_costs`].
    costs: [u32; 2],
}

impl Default for Stores {
    fn default() -> Self {
        Self { goes_around: false, copies: PERIOD - FIRST_TRIAL, costs: [u32::MAX; 2] }
    }
}

impl Stores {
    /// Copies the payload of the record at this position.
    pub fn copy(&mut self, trial: &Trial, position: u64, from: RawSpan, into: &mut [u8]) {
        let mut store = |around| match around {
            true => from.copy_around_cache(into),
            false => from.copy_to(&mut *into),
        };
        if from.len() < LONG_FRAME || !copy::CAN_GO_AROUND {
            return store(false);
        }
        self.copies = (self.copies + 1) % PERIOD;
        let Some(slot) = trial.positions.get(self.copies as usize) else {
            if self.copies == VERDICT {
                self.decide(trial.read_costs.each_ref().map(|cost| cost.load(Relaxed)));
            }
            return store(self.goes_around);
        };
        if self.copies == 0 {
            self.costs = [u32::MAX; 2];
            trial.read_costs.iter().for_each(|cost| cost.store(u32::MAX, Relaxed));
        }
        slot.store(position, Relaxed);
        let (way, start) = (self.copies as usize % 2, clock::now());
        store(way == 1);
        self.costs[way] = self.costs[way].min(cost_since(start, from.len()));
    }

    /// Main memory is shared with every other process, so it must lead by a quarter to be taken, and
    /// by an eighth to be kept.
    fn decide(&mut self, read_costs: [u32; 2]) {
        let [through, around] =
            [0, 1].map(|way| u64::from(self.costs[way]) + u64::from(read_costs[way]));
        self.goes_around = around < through - through / if self.goes_around { 8 } else { 4 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_copies_just_its_bytes_at_any_alignment_and_the_reader_times_both() {
        let from: Vec<_> = (0..5000).map(|at| (at % 251 + 1) as u8).collect();
        let trial = Trial { positions: Default::default(), read_costs: Default::default() };
        let mut stores = Stores::default();
        for turn in 1..2 * PERIOD as usize {
            stores.goes_around = turn % 3 != 0;
            let (start, length, mut into) = (turn % 67, 3000 + turn % 200, vec![0; 4000]);
            let bytes = &from[turn % 13..][..length];
            stores.copy(&trial, turn as u64, bytes.into(), &mut into[start..][..length]);
            let read = trial.read(turn as u64, length, || into.clone());
            assert_eq!(read, [&vec![0; start], bytes, &vec![0; 4000 - start - length]].concat());
        }
        let is_timed = |cost: &AtomicU32| (1..u32::MAX).contains(&cost.load(Relaxed));
        assert_eq!(trial.read_costs.iter().all(is_timed), copy::CAN_GO_AROUND);
    }

    #[test]
    fn a_clear_lead_of_both_sides_together_decides() {
        for (costs, read_costs, expected) in [
            ([400, 100], [200, 200], [true, true]),
            ([400, 100], [50, 400], [false, false]),
            ([100, 100], [100, 60], [false, true]),
        ] {
            let decided = [false, true].map(|goes_around| {
                let mut stores = Stores { goes_around, copies: 0, costs };
                stores.decide(read_costs);
                stores.goes_around
            });
            assert_eq!(decided, expected);
        }
    }
}
