//! How long payloads are stored into shared memory: through the cache, or around it.
//!
//! Each line was last read by the peer, so an ordinary store must fetch it from the peer's cache,
//! and the peer must fetch it back. Between cores that share no cache, going through main memory
//! is faster for both. The writer's own time tells which holds, so it tries both now and then.

use crate::base::{RawSpan, copy};
use crate::sys::clock;
use crate::transport::LONG_FRAME;

/// A trial has so many copies, which take the two ways in turn.
const TRIAL: u32 = 8;
/// So many copies lie between two trials. The first comes sooner, once each line has been used.
const PERIOD: u32 = 1024;
const FIRST_TRIAL: u32 = 64;

#[derive(Clone, Copy)]
pub struct Stores {
    goes_around: bool,
    /// How many copies are left until the next trial ends.
    left: u32,
    /// The trial's least cost through the cache and around it, in picoseconds a byte.
    costs: [u32; 2],
}

impl Default for Stores {
    fn default() -> Self {
        Self { goes_around: false, left: FIRST_TRIAL + TRIAL, costs: [u32::MAX; 2] }
    }
}

impl Stores {
    pub fn copy(&mut self, from: RawSpan, into: &mut [u8]) {
        let store = |around, into: &mut [u8]| match around {
            true => from.copy_around_cache(into),
            false => from.copy_to(into),
        };
        if from.len() < LONG_FRAME || !copy::CAN_GO_AROUND {
            return store(false, into);
        }
        self.left -= 1;
        if self.left >= TRIAL {
            return store(self.goes_around, into);
        }
        let (around, start) = (self.left % 2 == 1, clock::now());
        store(around, into);
        self.record(around, (clock::now() - start) * 1000 / from.len() as u64);
    }

    fn record(&mut self, around: bool, cost: u64) {
        let least = &mut self.costs[usize::from(around)];
        *least = cost.min((*least).into()) as u32;
        if self.left == 0 {
            let [through, around] = self.costs.map(u64::from);
            // The peer then reads main memory, which costs it more than a near cache would.
            *self = Self { goes_around: 3 * around < through, left: PERIOD, ..Self::default() };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_copies_just_its_bytes_at_any_alignment() {
        let from: Vec<_> = (0..5000).map(|at| (at % 251 + 1) as u8).collect();
        let mut stores = Stores::default();
        for turn in 0..2 * PERIOD as usize {
            stores.goes_around = turn % 3 != 0;
            let (start, length, mut into) = (turn % 67, 3000 + turn % 200, vec![0; 4000]);
            let bytes = &from[turn % 13..][..length];
            stores.copy(bytes.into(), &mut into[start..][..length]);
            assert_eq!(into, [&vec![0; start], bytes, &vec![0; 4000 - start - length]].concat());
        }
    }

    #[test]
    fn a_clear_lead_decides_and_an_interruption_does_not() {
        for (through, around, expected) in [(400, 100, true), (200, 100, false), (50, 100, false)] {
            let mut stores = Stores { goes_around: !expected, ..Stores::default() };
            stores.record(false, through);
            stores.record(true, around);
            stores.record(true, u64::MAX);
            stores.left = 0;
            stores.record(false, u64::MAX);
            assert_eq!(stores.goes_around, expected);
        }
    }
}
