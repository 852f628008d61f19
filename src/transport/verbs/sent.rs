//! Where the frames of a queue pair lie until the peer's HCA has acknowledged them.
//!
//! The worker writes this record with plain stores, and an exiting thread may read it meanwhile. A
//! frame's memory is used again only after `acknowledged` has passed it. So a reader copies first,
//! and then keeps the frames that the count has not passed, as with a sequence lock.

use super::table::Sge;
use crate::base::RawSpan;
use crate::sys::{exit, mutex};
use crate::wire::frame::Head;
use crate::wire::verbs::{FrameHeader, SIGNALLED};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};
use zerocopy::FromBytes;

/// A queue pair has at most so many work requests.
pub const DEPTH: usize = 64;

/// How many frames were acknowledged, and each later one with its number.
pub type Unacknowledged = (u64, Vec<(u64, Head, Vec<u8>)>);

pub struct SentFrames {
    count: AtomicU64,
    acknowledged: AtomicU64,
    /// A frame's address and length are at its number modulo the depth.
    addresses: [AtomicU64; DEPTH],
    lengths: [AtomicU32; DEPTH],
    /// Whether the frames' memory is still there. A reader holds the lock while it copies.
    has_memory: Mutex<bool>,
}

impl Default for SentFrames {
    fn default() -> Self {
        Self {
            count: 0.into(),
            acknowledged: 0.into(),
            addresses: [const { AtomicU64::new(0) }; DEPTH],
            lengths: [const { AtomicU32::new(0) }; DEPTH],
            has_memory: true.into(),
        }
    }
}

impl SentFrames {
    /// Records the next frame.
    ///
    /// # Safety
    /// Its memory stays readable until [`Self::close`].
    #[inline(always)]
    pub unsafe fn add(&self, number: u64, bytes: Sge) {
        self.addresses[number as usize % DEPTH].store(bytes.address, Relaxed);
        self.lengths[number as usize % DEPTH].store(bytes.length, Relaxed);
        // This pairs with the load in `unacknowledged`, which then sees the place and the bytes.
        self.count.store(number + 1, Release);
    }

    #[inline(always)]
    pub fn acknowledge(&self, count: u64) {
        self.acknowledged.store(count, Relaxed);
        // This pairs with the fence in `has_passed`: a reader that sees later writes sees the count.
        fence(Release);
    }

    /// Returns once no reader uses the frames' memory, or will.
    pub fn close(&self) {
        *mutex::lock(&self.has_memory) = false;
    }

    fn has_passed(&self, number: u64) -> bool {
        // This pairs with the fence in `acknowledge`.
        fence(Acquire);
        number < self.acknowledged.load(Relaxed)
    }

    fn copy(&self, number: u64) -> Option<(u64, Head, Vec<u8>)> {
        let address = self.addresses[number as usize % DEPTH].load(Relaxed);
        let length = self.lengths[number as usize % DEPTH].load(Relaxed);
        if self.has_passed(number) {
            return None;
        }
        // SAFETY: the place had not been used again, so both words are this frame's. Its memory is
        // readable, since the caller holds `has_memory`.
        let bytes = unsafe { RawSpan::new(address as _, length as usize) }.to_vec();
        let (FrameHeader { words, kind, .. }, payload) =
            FrameHeader::read_from_prefix(&bytes).ok()?;
        (kind != SIGNALLED && !self.has_passed(number))
            .then(|| (number, Head { kind, words: words.map(u64::from) }, payload.into()))
    }

    /// Gives `None` once the record is closed.
    pub fn unacknowledged(&self) -> Option<Unacknowledged> {
        let _has_memory = exit::lock_briefly(&self.has_memory).filter(|it| **it)?;
        // This pairs with the store in `add`.
        let count = self.count.load(Acquire);
        let first = self.acknowledged.load(Relaxed);
        Some((first, (first..count).filter_map(|number| self.copy(number)).collect()))
    }
}
