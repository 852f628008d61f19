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
    /// The parent's instance cannot be freed safely. This keeps a leak checker from reporting it.
    _inherited: *mut Self,
}

impl<T: Default + Send + 'static> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    /// Gives the mutex, or `None` until this process first locks it.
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

/// Each descriptor up to the kernel's usual ceiling has a bit here, since a new child can take no lock.
static MARKS: [AtomicU64; 1 << 14] = [const { AtomicU64::new(0) }; 1 << 14];
static WORDS_IN_USE: AtomicUsize = AtomicUsize::new(0);

/// A descriptor that a forked child does not keep open, as with `O_CLOFORK`, which Linux lacks.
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
        HANDLER.call_once(|| {
            // SAFETY: the handler is async-signal-safe, and the C library drops it at `dlclose`.
            unsafe { libc::pthread_atfork(None, None, Some(replace_in_child)) };
        });
        WORDS_IN_USE.fetch_max(file.as_raw_fd() as usize / 64 + 1, SeqCst);
        let file = Self(file);
        if let Some((word, bit)) = file.mark() {
            word.fetch_or(bit, SeqCst);
        }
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
        if let Some((word, bit)) = self.mark() {
            word.fetch_and(!bit, SeqCst);
        }
    }
}

/// Runs in a new child. Each number stays taken, by a socket that leads nowhere, since the child's
/// copy of a worker still names it.
extern "C" fn replace_in_child() {
    let words = MARKS.iter().take(WORDS_IN_USE.load(SeqCst));
    let mut numbers = words.zip(0..).flat_map(|(word, index)| {
        let marks = word.swap(0, SeqCst);
        (0..64).filter(move |bit| marks >> bit & 1 == 1).map(move |bit| index * 64 + bit)
    });
    let Some(first) = numbers.next() else { return };
    // SAFETY: each number is that of an `Unshared`, and no other thread is left to use it. Closing
    // the first leaves room for the socket, even at the limit.
    unsafe {
        libc::close(first);
        let socket = libc::socket(libc::AF_UNIX, libc::SOCK_STREAM | libc::SOCK_CLOEXEC, 0);
        for number in numbers {
            libc::dup3(socket, number, libc::O_CLOEXEC);
        }
        if socket != first {
            libc::dup3(socket, first, libc::O_CLOEXEC);
            libc::close(socket);
        }
    }
}
