//! A robust futex: a word in shared memory that the kernel marks when the thread that owns it dies.
//! Other processes thus learn of a process's end with one load.

use super::mapping::Mapping;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

#[derive(Clone)]
pub struct RobustFutex {
    word: NonNull<AtomicU32>,
    _mapping: Mapping,
}

// SAFETY: the word is atomic, and its mapping belongs to the process.
unsafe impl Send for RobustFutex {}

/// Whether the owner of a word runs, if it has one. The word hands over no data, so it is loaded
/// with no ordering.
#[inline(always)]
pub fn is_running(word: &AtomicU32) -> Option<bool> {
    let value = word.load(Relaxed);
    (value != 0).then_some(value & libc::FUTEX_OWNER_DIED == 0)
}

impl RobustFutex {
    /// Panics unless the word lies in the mapping.
    pub fn new(mapping: &Mapping, word: &AtomicU32) -> Self {
        assert!(word.as_ptr().addr().wrapping_sub(mapping.start().addr()) < mapping.length());
        Self { word: word.into(), _mapping: mapping.clone() }
    }

    #[inline(always)]
    fn word(&self) -> &AtomicU32 {
        // SAFETY: the word lies in the mapping, which `self` keeps.
        unsafe { self.word.as_ref() }
    }

    #[inline(always)]
    pub fn has_died(&self) -> bool {
        is_running(self.word()) == Some(false)
    }
}
