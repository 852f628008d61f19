//! What every piece of shared memory starts with.

use crate::base::{Error, ErrorKind, Result};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

/// Changes when the layout of a ring, a control segment or a region does.
pub const SEGMENT_VERSION: u32 = 2;

// `CachePadded` keeps words with different writers on different cache lines, and off adjacent-line
// prefetches. Its size is part of the format, so a release of crossbeam must not change it unseen.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "powerpc64"))]
const _: () = assert!(align_of::<crossbeam_utils::CachePadded<AtomicU32>>() == 128);

/// It is written before the memory is shared, and whatever announces the memory orders it.
#[derive(Default)]
#[repr(C)]
pub struct Label {
    magic: AtomicU32,
    version: AtomicU32,
    length: AtomicU64,
}

impl Label {
    pub fn write(&self, magic: [u8; 4], length: usize) {
        self.magic.store(u32::from_ne_bytes(magic), Relaxed);
        self.version.store(SEGMENT_VERSION, Relaxed);
        self.length.store(length as u64, Relaxed);
    }

    /// Whether the segment's pages have been discarded.
    pub fn is_blank(&self) -> bool {
        self.magic.load(Relaxed) == 0
    }

    pub fn check(&self, magic: [u8; 4], length: usize) -> Result<()> {
        let version = self.version.load(Relaxed);
        if self.magic.load(Relaxed) != u32::from_ne_bytes(magic)
            || self.length.load(Relaxed) != length as u64
        {
            Err(damaged())
        } else if version != SEGMENT_VERSION {
            Err(Error::new(
                ErrorKind::Protocol,
                format_args!(
                    "its shared memory has format {version}, and this Tagwire reads format {SEGMENT_VERSION}; all peers must run the same release"
                ),
            ))
        } else {
            Ok(())
        }
    }
}

pub fn damaged() -> Error {
    Error::new(ErrorKind::Protocol, "its shared memory is damaged")
}

#[test]
fn a_padded_word_starts_its_own_128_bytes() {
    let words = [const { crossbeam_utils::CachePadded::new(AtomicU32::new(0)) }; 2];
    let offsets = words.each_ref().map(|word| word.as_ptr().addr() - words.as_ptr().addr());
    assert_eq!((offsets, size_of_val(&words)), ([0, 128], 256));
}
