//! The plugin's handles, each destroyed after all that was made from it.

use super::table::{
    BATCH, Completion, Handle, Keys, Limits, PairPlan, Path, Slice, Table, VERSION, Work,
};
use crate::base::{Error, ErrorKind};
use crate::sys::{self, plugin, stdio, thread};
use rustix::fd::{BorrowedFd, OwnedFd};
use rustix::io::{Errno, Result};
use rustix::process::{Resource, getrlimit};
use std::ffi::{CStr, CString};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicUsize, compiler_fence};
use std::sync::{Arc, LazyLock};

/// The error says why there is none.
pub fn table() -> std::result::Result<&'static Table, &'static str> {
    static TABLE: LazyLock<std::result::Result<&Table, String>> = LazyLock::new(|| {
        let table = plugin::load("libtagwire-verbs.so", "TAGWIRE_VERBS")?.cast::<Table>();
        // SAFETY: every version of the table begins with its number, and the plugin stays loaded.
        match unsafe { table.cast::<u32>().read() } {
            // SAFETY: as above.
            VERSION => Ok(unsafe { &*table }),
            _ => Err("libtagwire-verbs.so is of another release".into()),
        }
    });
    TABLE.as_ref().copied().map_err(String::as_str)
}

fn checked(errno: i32) -> Result<()> {
    if errno == 0 { Ok(()) } else { Err(Errno::from_raw_os_error(errno.abs())) }
}

/// Says what to do about a refusal of the kernel's or the card's.
pub fn refused(doing: &str, errno: Errno) -> Error {
    match getrlimit(Resource::Memlock).current {
        Some(bytes) if [Errno::NOMEM, Errno::PERM].contains(&errno) => Error::new(
            ErrorKind::Resource,
            format_args!(
                "cannot {doing}: {errno}; raise `ulimit -l`, which is {} KiB",
                bytes >> 10
            ),
        ),
        _ => sys::refused(doing)(errno),
    }
}

/// For a call that sets something up. It may open descriptors, and may fail or stop waiting at a
/// signal, so the program's signals wait until it is over.
fn set_up<T>(call: impl FnOnce() -> T) -> T {
    let _stdio = stdio::guard();
    thread::without_signals(call)
}

/// The thread that is inside a kind of call, where the provider holds a spin lock. If a signal
/// handler calls `exit` there, the exit must not make that kind of call itself.
#[derive(Default)]
pub struct Caller(AtomicUsize);

impl Caller {
    #[inline(always)]
    fn this_thread() -> usize {
        // SAFETY: it has no requirements.
        unsafe { libc::pthread_self() as usize }
    }

    /// Relaxed: only the thread itself looks for its own id.
    #[inline(always)]
    fn during<T>(&self, call: impl FnOnce() -> T) -> T {
        self.0.store(Self::this_thread(), Relaxed);
        compiler_fence(SeqCst);
        let result = call();
        compiler_fence(SeqCst);
        self.0.store(0, Relaxed);
        result
    }

    pub fn is_interrupted(&self) -> bool {
        self.0.load(Relaxed) == Self::this_thread()
    }
}

pub struct Card {
    table: &'static Table,
    handle: Handle,
    pub limits: Limits,
    /// Of the completion queue and the receive queue, and of any pair's send queue.
    pub polling: Caller,
    pub posting: Caller,
}

pub struct Registration {
    card: Arc<Card>,
    handle: Handle,
    pub keys: Keys,
}

pub struct Pair {
    card: Arc<Card>,
    handle: Handle,
    pub plan: PairPlan,
}

// SAFETY: libibverbs is thread-safe. The same holds for the five that follow.
unsafe impl Send for Card {}
// SAFETY: as above.
unsafe impl Sync for Card {}
// SAFETY: as above.
unsafe impl Send for Registration {}
// SAFETY: as above.
unsafe impl Sync for Registration {}
// SAFETY: as above.
unsafe impl Send for Pair {}
// SAFETY: as above.
unsafe impl Sync for Pair {}

impl Card {
    /// With at most so many completions and receives. Also gives the descriptor that `arm` is for.
    pub fn open(
        table: &'static Table,
        (device, port): (&str, u8),
        (completions, receives): (u32, u32),
    ) -> Result<(Arc<Self>, OwnedFd)> {
        let name = CString::new(device).map_err(|_| Errno::NODEV)?;
        let (mut limits, mut handle, mut file) = (Limits::default(), null_mut(), -1);
        // SAFETY: each call gets what the table asks for, and the card keeps the descriptor open.
        set_up(|| unsafe {
            checked((table.open)(name.as_ptr(), port, &mut limits, &mut handle))?;
            limits.completions = limits.completions.min(completions);
            limits.receives = limits.receives.min(receives);
            let (polling, posting) = Default::default();
            let card = Arc::new(Self { table, handle, limits, polling, posting });
            checked((table.equip)(handle, limits.completions, limits.receives, &mut file))?;
            let file = BorrowedFd::borrow_raw(file);
            rustix::io::ioctl_fionbio(file, true)?;
            Ok((card, rustix::io::fcntl_dupfd_cloexec(file, 0)?))
        })
    }

    /// Work names `start` as `alias`, which has the same offset in its page.
    ///
    /// # Safety
    /// While the result lasts, cards may use the memory as `access` allows.
    pub unsafe fn register(
        self: &Arc<Self>,
        start: u64,
        length: u64,
        alias: u64,
        access: u32,
    ) -> Result<Registration> {
        let (mut keys, mut handle) = (Keys::default(), null_mut());
        // SAFETY: the caller promises it.
        checked(thread::without_signals(|| unsafe {
            (self.table.register)(self.handle, start, length, alias, access, &mut keys, &mut handle)
        }))?;
        Ok(Registration { card: self.clone(), handle, keys })
    }

    /// # Safety
    /// Each slice is registered, and is the card's until its completion.
    pub unsafe fn receive(&self, slices: &[Slice]) -> Result<()> {
        slices.chunks(BATCH).try_for_each(|batch| {
            // SAFETY: the caller promises it.
            let post = || unsafe { (self.table.receive)(self.handle, batch.as_ptr(), batch.len()) };
            checked(self.polling.during(post))
        })
    }

    /// `None` where the queue has failed.
    #[inline(always)]
    pub fn poll<'a>(&self, into: &'a mut [Completion; BATCH]) -> Option<&'a [Completion]> {
        // SAFETY: there is room for so many.
        let poll = || unsafe { (self.table.poll)(self.handle, into.as_mut_ptr(), BATCH) };
        let count = self.polling.during(poll);
        into.get(..usize::try_from(count).ok()?)
    }

    pub fn arm(&self) -> Result<()> {
        // SAFETY: the card is equipped.
        checked(unsafe { (self.table.arm)(self.handle) })
    }

    pub fn create_pair(self: &Arc<Self>, mut plan: PairPlan) -> Result<Pair> {
        let mut handle = null_mut();
        // SAFETY: the card is equipped.
        checked(set_up(|| unsafe {
            (self.table.create_pair)(self.handle, &mut plan, &mut handle)
        }))?;
        Ok(Pair { card: self.clone(), handle, plan })
    }

    pub fn status_text(&self, status: u32) -> String {
        // SAFETY: any status gives a string that lasts.
        unsafe { CStr::from_ptr((self.table.status_text)(status)) }.to_string_lossy().into()
    }
}

impl Pair {
    pub fn connect(&self, path: &Path) -> Result<()> {
        // SAFETY: the pair is live.
        checked(set_up(|| unsafe { (self.card.table.connect)(self.handle, path) }))
    }

    /// # Safety
    /// The local slice is inline, or is registered and is the card's until the work completes or
    /// the pair is dropped.
    #[inline(always)]
    pub unsafe fn post(&self, work: &Work) -> Result<()> {
        // SAFETY: the caller promises it.
        checked(self.card.posting.during(|| unsafe { (self.card.table.post)(self.handle, work) }))
    }

    pub fn halt(&self) {
        // SAFETY: the pair is live.
        set_up(|| unsafe { (self.card.table.halt)(self.handle) })
    }
}

impl Drop for Card {
    fn drop(&mut self) {
        // SAFETY: its pairs and registrations each held a count.
        unsafe { (self.table.close)(self.handle) }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: this is its last use.
        unsafe { (self.card.table.deregister)(self.handle) }
    }
}

impl Drop for Pair {
    fn drop(&mut self) {
        // SAFETY: this is its last use.
        unsafe { (self.card.table.destroy_pair)(self.handle) }
    }
}
