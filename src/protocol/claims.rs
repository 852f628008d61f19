//! How the two sides of a rendezvous divide its bytes.
//!
//! The message is cut into units. The sender claims units from the front and the receiver from the
//! back, in one shared word, until they meet; so either side can finish alone. The word also holds
//! the transfer's stamp, which keeps a late sender out once the receiver has reused it.
//!
//! The word hands over no data, so every access is relaxed: frames order the bytes themselves.
//! Each side bounds what it reads here by its own count, since the peer can write anything.

use crate::base::Handle;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const SMALLEST_UNIT: usize = 64 << 10;
/// One direct copy is no longer than this, so that other traffic gets its turn.
const LONGEST_COPY: usize = 2 << 20;

/// Nor shorter than this where the sender has not turned up, since each call has its cost.
const ALONE: usize = 1 << 20;

/// How long one side waits for the other, in nanoseconds, before it copies alone.
pub const PATIENCE: u64 = 5_000;

#[derive(Clone, Copy)]
pub struct Claims {
    pub slot: usize,
    stamp: u64,
    length: usize,
    unit: usize,
}

impl Claims {
    pub fn new(slot: usize, receive: Handle, length: usize) -> Self {
        let unit = length.div_ceil(0xffff).next_multiple_of(SMALLEST_UNIT).max(SMALLEST_UNIT);
        Self { slot, stamp: receive.bits() >> 32, length, unit }
    }

    fn units(&self, bytes: usize) -> u64 {
        bytes.div_ceil(self.unit) as u64
    }

    fn bytes(&self, units: u64) -> usize {
        (units as usize).saturating_mul(self.unit).min(self.length)
    }

    /// A third of what is left: long copies first, and an even finish.
    fn share(&self, left: u64) -> u64 {
        (left / 3).clamp(1, self.units(LONGEST_COPY))
    }

    /// Applies `change` to the front and back of the unclaimed units, if the word is still ours.
    fn update(
        &self,
        words: &[AtomicU64],
        mut change: impl FnMut(u64, u64) -> Option<(u64, u64)>,
    ) -> bool {
        let step = |word: u64| {
            let (front, back) = change(word >> 16 & 0xffff, word & 0xffff)?;
            (word >> 32 == self.stamp).then_some(self.stamp << 32 | front << 16 | back)
        };
        words.get(self.slot).is_some_and(|word| word.fetch_update(Relaxed, Relaxed, step).is_ok())
    }

    /// The receiver sets the word up before it accepts.
    pub fn open(&self, words: &[AtomicU64]) {
        words[self.slot].store(self.stamp << 32 | self.units(self.length), Relaxed);
    }

    /// The sender, which holds the bytes before `held`, takes one unit or a share. Gives its new end.
    pub fn take_front(&self, words: &[AtomicU64], held: usize, share: bool) -> Option<usize> {
        let (mine, mut end) = (self.units(held), 0);
        let taken = self.update(words, |_, back| {
            let left =
                back.min(self.units(self.length)).checked_sub(mine).filter(|&left| left > 0)?;
            end = mine + if share { self.share(left) } else { 1 };
            Some((end, back))
        });
        taken.then(|| self.bytes(end))
    }

    /// The receiver, which holds the bytes from `held` on, takes a share. Gives its new start.
    pub fn take_back(
        &self,
        words: &[AtomicU64],
        held: usize,
        sender_is_away: bool,
    ) -> Option<usize> {
        let (mine, mut start) = (self.units(held), 0);
        let taken = self.update(words, |front, _| {
            let left = mine.checked_sub(front).filter(|&left| left > 0)?;
            let alone = if front == 0 && sender_is_away { left.min(self.units(ALONE)) } else { 0 };
            start = mine - self.share(left).max(alone);
            Some((front, start))
        });
        taken.then(|| self.bytes(start))
    }

    /// The receiver gives up what it claimed before `held`.
    pub fn give_back(&self, words: &[AtomicU64], held: usize) {
        self.update(words, |front, _| Some((front, self.units(held))));
    }
}
