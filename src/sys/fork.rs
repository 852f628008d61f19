//! What a forked child does not keep: the descriptors that tell a peer of their owner's death, and
//! the process's own state.

use super::mutex;
use rustix::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, Once};

/// A static value behind a mutex. A forked child starts with a new value and a free mutex, since the
/// thread that held its parent's does not exist there.
pub struct PerProcess<T>(AtomicPtr<Instance<T>>);

struct Instance<T> {
    process: u32,
    value: Mutex<T>,
    /// The parent's cannot be freed safely. This keeps a leak checker from reporting it.
    _inherited: *mut Self,
}

impl<T: Default + Send + 'static> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    /// `None` until this process first locks it.
    pub fn get(&'static self) -> Option<&'static Mutex<T>> {
        Self::own(self.0.load(SeqCst))
    }

    fn own(stored: *mut Instance<T>) -> Option<&'static Mutex<T>> {
        // SAFETY: what is stored is null, or from a box that is never freed.
        let Instance { process, value, .. } = unsafe { stored.as_ref() }?;
        (*process == std::process::id()).then_some(value)
    }

    pub fn lock(&'static self) -> MutexGuard<'static, T> {
        loop {
            let stored = self.0.load(SeqCst);
            if let Some(value) = Self::own(stored) {
                return mutex::lock(value);
            }
            let (process, value) = (std::process::id(), Mutex::default());
            let fresh = Box::into_raw(Box::new(Instance { process, value, _inherited: stored }));
            if self.0.compare_exchange(stored, fresh, SeqCst, SeqCst).is_err() {
                // SAFETY: another thread was first, so nobody else has seen this box.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}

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
