//! A robust futex: a word in shared memory that the kernel marks when the thread that owns it dies.
//! Other processes thus learn of a process's end with one load.

use super::mapping::Mapping;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// The kernel's `robust_list_head`.
#[repr(C)]
struct Head {
    first: *const *const Head,
    /// From each entry of the list to its word.
    futex_offset: isize,
    pending: usize,
}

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

    /// Makes this thread the word's owner while `work` runs, which must not unwind.
    ///
    /// The list is the thread's own and not a pthread mutex's, whose links would lie in the shared
    /// memory, where a peer could redirect them.
    pub fn own_during(&self, work: impl FnOnce()) {
        let mut head = Head { first: std::ptr::null(), futex_offset: 0, pending: 0 };
        let head = &raw mut head;
        let entry = head.cast_const();
        let (mut libcs_head, mut length) = (0usize, 0usize);
        // SAFETY: the list of one entry lies in this frame, and the C library's is put back before
        // the frame ends.
        unsafe {
            (*head).first = &raw const entry;
            (*head).futex_offset =
                self.word.addr().get().wrapping_sub((*head).first.addr()) as isize;
            let is_set = libc::syscall(libc::SYS_get_robust_list, 0, &mut libcs_head, &mut length)
                == 0
                && libc::syscall(libc::SYS_set_robust_list, head, size_of::<Head>()) == 0;
            if is_set {
                self.word().store(rustix::thread::gettid().as_raw_nonzero().get() as u32, Relaxed);
            }
            work();
            self.word().store(0, Relaxed);
            if is_set {
                libc::syscall(libc::SYS_set_robust_list, libcs_head, length);
            }
        }
    }
}
