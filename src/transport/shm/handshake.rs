//! The part of a ring's header through which its two sides set a link up and take it down.

use crate::wire::hello::{Hello, SegmentKey};
use crate::wire::refusal::Refusal;
use std::marker::PhantomData;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Each of these is raised once, and stays up.
#[derive(Clone, Copy)]
pub enum Flag {
    /// The reader has taken the ring, and must be told of each further record.
    Adopted = 1,
    /// The reader has mapped the writer's control segment, and so can read its staging blocks.
    HasControl = 2,
    ReaderHasLeft = 4,
    WriterHasLeft = 8,
}

/// A value in shared memory. Something else must order its store before its load.
#[repr(C)]
pub struct SharedValue<T, const WORDS: usize>([AtomicU64; WORDS], PhantomData<T>);

impl<T: FromBytes + IntoBytes + Immutable, const WORDS: usize> SharedValue<T, WORDS> {
    pub fn store(&self, value: &T) {
        let mut words = [0; WORDS];
        words.as_mut_bytes()[..size_of::<T>()].copy_from_slice(value.as_bytes());
        self.0.iter().zip(words).for_each(|(shared, word)| shared.store(word, Relaxed));
    }

    pub fn load(&self) -> T {
        let words = self.0.each_ref().map(|shared| shared.load(Relaxed));
        let mut value = T::new_zeroed();
        value.as_mut_bytes().copy_from_slice(&words.as_bytes()[..size_of::<T>()]);
        value
    }
}

/// A region's segment, and the ticket under which the RMA service has offered it.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RegionOffer {
    pub ticket: U64,
    pub key: SegmentKey,
}

#[repr(C)]
pub struct Handshake {
    flags: AtomicU64,
    /// While the ring waits in a mailbox, this is the offset of the next one there, or zero.
    pub next: AtomicU64,
    /// The writer stores it before it announces the ring.
    pub hello: SharedValue<Hello, 20>,
    /// The reader stores what it lacks, which explains its end if it never answers.
    pub refusal: SharedValue<Refusal, 32>,
    /// The writer stores its latest, and a frame then tells of it.
    pub region: SharedValue<RegionOffer, 6>,
}

impl Handshake {
    /// Each side raises its own flag and then looks at the other's, or at the ring. Both accesses are
    /// sequentially consistent, so at least one side sees what the other did.
    pub fn raise(&self, flag: Flag) {
        self.flags.fetch_or(flag as u64, SeqCst);
    }

    pub fn is_raised(&self, flag: Flag) -> bool {
        self.flags.load(SeqCst) & flag as u64 != 0
    }
}
