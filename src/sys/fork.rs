//! Descriptors that a forked child does not keep, so that a peer sees their owner's death.

use rustix::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Once;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// A bit for each descriptor up to the kernel's usual ceiling. A child can take no lock.
static MARKS: [AtomicU64; 1 << 14] = [const { AtomicU64::new(0) }; 1 << 14];
static WORDS_IN_USE: AtomicUsize = AtomicUsize::new(0);

pub struct Unshared(OwnedFd);

impl Unshared {
    fn mark(&self) -> Option<(&'static AtomicU64, u64)> {
        let number = self.0.as_raw_fd() as usize;
        Some((MARKS.get(number / 64)?, 1 << (number % 64)))
    }
}

impl From<OwnedFd> for Unshared {
    fn from(file: OwnedFd) -> Self {
        static HANDLER: Once = Once::new();
        // SAFETY: the handler is async-signal-safe, and the C library drops it at `dlclose`.
        HANDLER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(let_go)) });
        WORDS_IN_USE.fetch_max(file.as_raw_fd() as usize / 64 + 1, SeqCst);
        let file = Self(file);
        file.mark().map(|(word, bit)| word.fetch_or(bit, SeqCst));
        file
    }
}

impl AsFd for Unshared {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for Unshared {
    fn drop(&mut self) {
        self.mark().map(|(word, bit)| word.fetch_and(!bit, SeqCst));
    }
}

/// Runs in a new child. Each number stays taken, by a socket that leads nowhere, since the child's
/// copy of a worker still names it.
extern "C" fn let_go() {
    let mut nowhere = None;
    for (index, word) in MARKS.iter().enumerate().take(WORDS_IN_USE.load(SeqCst)) {
        let marks = word.swap(0, SeqCst);
        for number in (0..64).filter(|bit| marks >> bit & 1 == 1).map(|bit| index as i32 * 64 + bit)
        {
            // SAFETY: the number is an `Unshared`'s, and no other thread is left to use it. Closing
            // the first leaves room for the socket, even at the limit.
            unsafe {
                let socket = *nowhere.get_or_insert_with(|| {
                    libc::close(number);
                    (libc::socket(libc::AF_UNIX, libc::SOCK_STREAM | libc::SOCK_CLOEXEC, 0), number)
                });
                libc::dup3(socket.0, number, libc::O_CLOEXEC);
            }
        }
    }
    if let Some((socket, _)) = nowhere.filter(|(socket, first)| socket != first) {
        // SAFETY: it was made above, and is under no marked number.
        unsafe { libc::close(socket) };
    }
}
