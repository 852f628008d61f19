//! The memory that a worker shares with all its local peers: its doorbell, the head of its mailbox,
//! and its staging blocks.
//!
//! A peer whose ring is not being polled sets its bit in the doorbell after each record, so idle
//! peers cost the owner one load in all. The owner copies large payloads into its blocks, and the
//! receivers copy them out.

use crate::base::copy::BOUNCE_OFFSET;
use crate::base::{RawSpan, Result};
use crate::memory::segment::Label;
use crate::sys::mapping::Mapping;
use crate::sys::sync::{AtomicU32, AtomicU64, fence};
use crossbeam_utils::CachePadded;
use std::sync::atomic::{self, Ordering::Relaxed, Ordering::SeqCst};

const MAGIC: [u8; 4] = *b"TWst";
/// Peers past this many share bits.
pub const BELLS: usize = 64 * 64;
pub const BLOCKS: usize = 64;
pub const BLOCK_BYTES: usize = 16 << 10;
const FIRST_BLOCK: usize = BOUNCE_OFFSET;
pub const CONTROL_BYTES: usize = 2 * FIRST_BLOCK + BLOCKS * BLOCK_BYTES;

/// What a sleeping owner wants to be woken for. Each includes the one before.
#[derive(Clone, Copy)]
pub enum Wants {
    Nothing,
    Frames,
    Room,
}

bitflags::bitflags! {
    /// What the owner is to look at in its next tick, since the doorbell does not cover it.
    #[derive(Clone, Copy)]
    pub struct Attention: u32 {
        const MAILBOX = 1;
        /// This takes time in proportion to the number of links.
        const LINKS = 2;
    }
}

#[repr(C)]
struct Header {
    label: CachePadded<Label>,
    wants: CachePadded<AtomicU32>,
    /// It has a bit for each word of `bells` that may have a bit set.
    summary: AtomicU64,
    bells: [AtomicU64; BELLS / 64],
    /// It is a robust futex, where some thread lives as long as the worker does.
    owner: CachePadded<atomic::AtomicU32>,
    mailbox: CachePadded<MailboxState>,
}

#[repr(C)]
pub struct MailboxState {
    /// It holds the bits of an [`Attention`].
    attention: atomic::AtomicU32,
    /// The offset of the ring that was posted last, or zero.
    pub head: atomic::AtomicU64,
    /// How many rings have been allocated in the worker's file.
    pub rings: atomic::AtomicU64,
}

#[derive(Clone)]
pub struct ControlSegment(Mapping);

impl ControlSegment {
    pub const OWNER_OFFSET: usize = std::mem::offset_of!(Header, owner);

    /// Lays the segment out in zeroed memory.
    pub fn new(mapping: Mapping) -> Self {
        assert_eq!(mapping.length(), CONTROL_BYTES);
        let control = Self(mapping);
        control.header().label.write(MAGIC, CONTROL_BYTES);
        control
    }

    /// Takes a segment that a peer has laid out.
    pub fn adopt(mapping: Mapping) -> Result<Self> {
        assert_eq!(mapping.length(), CONTROL_BYTES);
        let control = Self(mapping);
        control.header().label.check(MAGIC, CONTROL_BYTES)?;
        Ok(control)
    }

    #[inline(always)]
    fn header(&self) -> &Header {
        // SAFETY: the mapping is aligned and longer than a header, which is all atomics.
        unsafe { &*self.0.start().cast() }
    }

    pub fn mapping(&self) -> &Mapping {
        &self.0
    }

    #[inline(always)]
    pub fn owner_word(&self) -> &atomic::AtomicU32 {
        &self.header().owner
    }

    pub fn mailbox(&self) -> &MailboxState {
        &self.header().mailbox
    }

    pub fn request_attention(&self, to: Attention) {
        // It pairs with `take_attention`, and publishes what the owner is to find.
        self.mailbox().attention.fetch_or(to.bits(), SeqCst);
    }

    pub fn take_attention(&self) -> Attention {
        let word = &self.mailbox().attention;
        Attention::from_bits_truncate(if word.load(Relaxed) == 0 {
            0
        } else {
            word.swap(0, SeqCst)
        })
    }

    /// Tells the owner to look at a ring. Call it after writing there.
    pub fn ring(&self, bell: usize) {
        let (header, word, bit) = (self.header(), bell % BELLS / 64, 1 << (bell % 64));
        // This pairs with the fence in `take_rung`: we see the bit cleared, or it sees the record.
        fence(SeqCst);
        if header.bells[word].load(Relaxed) & bit == 0 {
            header.bells[word].fetch_or(bit, SeqCst);
            header.summary.fetch_or(1 << word, SeqCst);
        }
    }

    #[inline(always)]
    pub fn is_rung(&self) -> bool {
        self.header().summary.load(Relaxed) != 0
    }

    /// Clears the doorbell and adds the bells that were set to `rung`.
    pub fn take_rung(&self, rung: &mut Vec<usize>) {
        let header = self.header();
        for word in bits(header.summary.swap(0, SeqCst)) {
            rung.extend(bits(header.bells[word].swap(0, SeqCst)).map(|bit| word * 64 + bit));
        }
        fence(SeqCst);
    }

    /// The owner must poll once more after asking for something.
    pub fn set_wants(&self, wants: Wants) {
        self.header().wants.store(wants as u32, Relaxed);
        // This pairs with `take_sleeper`: the peer sees the store, or the owner's poll sees its work.
        fence(SeqCst);
    }

    /// Whether the caller, having provided this, is the one to wake the owner.
    pub fn take_sleeper(&self, provided: Wants) -> bool {
        let wants = &self.header().wants;
        fence(SeqCst);
        wants.load(Relaxed) >= provided as u32 && wants.swap(Wants::Nothing as u32, Relaxed) != 0
    }

    #[inline(always)]
    fn place(&self, block: u8, length: usize) -> Option<*mut u8> {
        (usize::from(block) < BLOCKS && length <= BLOCK_BYTES)
            .then(|| self.0.start().wrapping_add(FIRST_BLOCK + usize::from(block) * BLOCK_BYTES))
    }

    /// Returns the start of a block that a record names, if there is such a thing.
    #[inline(always)]
    pub fn block(&self, block: u8, length: usize) -> Option<RawSpan<'_>> {
        // SAFETY: `place` keeps it in the mapping, which lasts as long as `self`.
        self.place(block, length).map(|place| unsafe { RawSpan::new(place, length) })
    }

    /// Returns the start of a block that is not in use.
    pub fn block_mut(&mut self, block: u8, length: usize) -> &mut [u8] {
        let place = self.place(block, length).expect("a block of this segment");
        // SAFETY: `place` keeps it in the mapping, and no record names it.
        unsafe { std::slice::from_raw_parts_mut(place, length) }
    }
}

/// Returns the numbers of the bits that are set.
pub fn bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = word.trailing_zeros() as usize;
        word &= word.checked_sub(1)?;
        Some(lowest)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use memoffset::offset_of;

    #[test]
    fn layout_is_pinned() {
        assert_eq!(
            [offset_of!(Header, wants), offset_of!(Header, summary), offset_of!(Header, bells)],
            [128, 256, 264]
        );
        assert!(size_of::<Header>() <= FIRST_BLOCK);
    }

    #[test]
    fn bells_and_wake_ups_are_taken_once() {
        let owner = ControlSegment::new(Mapping::anonymous(CONTROL_BYTES).unwrap());
        let peer = ControlSegment::adopt(owner.mapping().clone()).unwrap();
        [4095, 0, 64, 0, BELLS + 7].into_iter().for_each(|bell| peer.ring(bell));
        let mut rung = Vec::new();
        owner.take_rung(&mut rung);
        assert_eq!((rung, owner.is_rung()), (vec![0, 7, 64, 4095], false));
        owner.set_wants(Wants::Frames);
        assert!(!peer.take_sleeper(Wants::Room));
        assert!(peer.take_sleeper(Wants::Frames) && !peer.take_sleeper(Wants::Frames));
        assert!(peer.block(BLOCKS as u8, 1).is_none() && peer.block(0, BLOCK_BYTES + 1).is_none());
    }
}
