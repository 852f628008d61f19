//! How the two sides of a rendezvous divide its bytes.
//!
//! The message is cut into chunks. The sender reserves chunks from the front and the receiver from the
//! back, in one shared word, until they meet; so either side can finish alone. The word also holds
//! the transfer's generation, which keeps a late sender out once the receiver has reused it.
//!
//! The word hands over no data, so every access is relaxed: frames order the bytes themselves.
//! Each side bounds what it reads here by its own count, since the peer can write anything.

use crate::base::Handle;
use crate::wire::frame::Plan;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const SMALLEST_CHUNK: usize = 64 << 10;
/// One direct copy is no longer than this, so that other traffic gets its turn.
const LONGEST_COPY: usize = 2 << 20;

/// How long one side waits for the other, in nanoseconds, before it copies alone. Where messages
/// cross, each side is silent while it copies a few fragments of the other message.
pub fn peer_timeout(plan: Plan) -> u64 {
    if plan.contains(Plan::CROSSING) { 40_000 } else { 5_000 }
}

/// Whether a direct copy is the receiver's alone, since the sender is busy or there is only one chunk.
pub fn is_read_alone(plan: Plan, length: usize) -> bool {
    plan.contains(Plan::DIRECT) && (plan.contains(Plan::CROSSING) || length <= SMALLEST_CHUNK)
}

#[derive(Clone, Copy)]
pub struct Chunks {
    pub slot: usize,
    generation: u64,
    length: usize,
    chunk: usize,
}

impl Chunks {
    pub fn new(slot: usize, receive: Handle, length: usize) -> Self {
        let chunk = length.div_ceil(0xffff).next_multiple_of(SMALLEST_CHUNK).max(SMALLEST_CHUNK);
        Self { slot, generation: receive.bits() >> 32, length, chunk }
    }

    fn chunks(&self, bytes: usize) -> u64 {
        bytes.div_ceil(self.chunk) as u64
    }

    fn bytes(&self, chunks: u64) -> usize {
        (chunks as usize).saturating_mul(self.chunk).min(self.length)
    }

    /// A side takes a third of what is left, which gives long copies first and an even finish.
    fn share(&self, left: u64) -> u64 {
        (left / 3).clamp(1, self.chunks(LONGEST_COPY))
    }

    /// Applies `change` to the front and back of the unreserved chunks, if the word is still ours.
    fn update(
        &self,
        words: &[AtomicU64],
        mut change: impl FnMut(u64, u64) -> Option<(u64, u64)>,
    ) -> bool {
        let step = |word: u64| {
            let (front, back) = change(word >> 16 & 0xffff, word & 0xffff)?;
            (word >> 32 == self.generation).then_some(self.generation << 32 | front << 16 | back)
        };
        words.get(self.slot).is_some_and(|word| word.fetch_update(Relaxed, Relaxed, step).is_ok())
    }

    /// The receiver sets the word up before it sends its CTS.
    pub fn open(&self, words: &[AtomicU64]) {
        words[self.slot].store(self.generation << 32 | self.chunks(self.length), Relaxed);
    }

    /// Reserves one more chunk, or a share, for the sender, which holds the bytes before `held`. It
    /// returns the end of what the sender then holds.
    pub fn reserve_front(&self, words: &[AtomicU64], held: usize, share: bool) -> Option<usize> {
        let (mine, mut end) = (self.chunks(held), 0);
        let taken = self.update(words, |_, back| {
            let left =
                back.min(self.chunks(self.length)).checked_sub(mine).filter(|&left| left > 0)?;
            end = mine + if share { self.share(left) } else { 1 };
            Some((end, back))
        });
        taken.then(|| self.bytes(end))
    }

    /// Reserves a share for the receiver, which holds the bytes from `held` on. It returns the start
    /// of what the receiver then holds. One that `is_alone` takes long shares, since each call has its cost.
    pub fn reserve_back(&self, words: &[AtomicU64], held: usize, is_alone: bool) -> Option<usize> {
        let (mine, mut start) = (self.chunks(held), 0);
        let taken = self.update(words, |front, _| {
            let left = mine.checked_sub(front).filter(|&left| left > 0)?;
            let alone = if front == 0 && is_alone { self.chunks(LONGEST_COPY) } else { 0 };
            start = mine - self.share(left).max(alone.min(left));
            Some((front, start))
        });
        taken.then(|| self.bytes(start))
    }

    /// The receiver gives up what it reserved before `held`.
    pub fn give_back(&self, words: &[AtomicU64], held: usize) {
        self.update(words, |front, _| Some((front, self.chunks(held))));
    }
}
