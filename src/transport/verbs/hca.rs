//! The plugin's handles, each destroyed after all that was made from it.

use super::table::{
    BATCH, Handle, Keys, Limits, Memory, Path, QueuePairPlan, RELAXED_ORDERING, REMOTE_ATOMIC,
    REMOTE_WRITE, Sge, Table, VERSION, WorkCompletion, WorkRequest,
};
use crate::base::{Error, ErrorKind};
use crate::sys::rdma::Port;
use crate::sys::{self, plugin, stdio, thread};
use rustix::fd::{BorrowedFd, OwnedFd};
use rustix::io::{Errno, Result};
use rustix::process::{Resource, getrlimit};
use std::ffi::{CStr, CString};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicUsize, compiler_fence};
use std::sync::{Arc, LazyLock};

/// Loads the plugin's table. The error says why there is none.
pub fn table() -> std::result::Result<&'static Table, &'static str> {
    static TABLE: LazyLock<std::result::Result<&Table, String>> = LazyLock::new(|| {
        let table = plugin::load("libtagwire-verbs.so", "TAGWIRE_VERBS")?.cast::<Table>();
        // SAFETY: every version of the table begins with its number, and the plugin stays loaded.
        match unsafe { table.cast::<u32>().read() } {
            // SAFETY: a table with this version has this layout.
            VERSION => Ok(unsafe { &*table }),
            _ => Err("libtagwire-verbs.so is of another release".into()),
        }
    });
    TABLE.as_ref().copied().map_err(String::as_str)
}

fn checked(errno: i32) -> Result<()> {
    if errno == 0 { Ok(()) } else { Err(Errno::from_raw_os_error(errno.abs())) }
}

/// Says what to do about a refusal of the kernel's or the HCA's.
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

/// Runs a call that sets something up. It may open descriptors, and may fail or stop waiting at a
/// signal, so the program's signals wait until it is over.
fn set_up<T>(call: impl FnOnce() -> T) -> T {
    let _stdio = stdio::guard();
    thread::without_signals(call)
}

/// The thread that is inside a kind of call, where the provider holds a spin lock. If a signal
/// handler calls `exit` there, the exit must not make that kind of call itself.
#[derive(Default)]
pub struct Occupant(AtomicUsize);

impl Occupant {
    #[inline(always)]
    fn this_thread() -> usize {
        // SAFETY: the call only reads the calling thread's id.
        unsafe { libc::pthread_self() as usize }
    }

    /// The accesses are relaxed, since only the thread itself looks for its own id.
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

/// A handle of the plugin's, which its holder destroys.
struct Owned(Handle);

// SAFETY: libibverbs lets any thread use a context, a queue or a memory region.
unsafe impl Send for Owned {}
// SAFETY: libibverbs locks each of them for itself, so several threads may use one at once.
unsafe impl Sync for Owned {}

pub struct Hca {
    table: &'static Table,
    handle: Owned,
    pub limits: Limits,
    /// The thread that is in a call on the completion queue or the receive queue.
    pub polling: Occupant,
    /// The thread that is in a call on any send queue.
    pub posting: Occupant,
}

pub struct MemoryRegion {
    hca: Arc<Hca>,
    handle: Owned,
    pub keys: Keys,
}

pub struct QueuePair {
    hca: Arc<Hca>,
    handle: Owned,
    pub plan: QueuePairPlan,
}

impl Hca {
    /// Opens a port with no more completions and receives than `most` has, and also gives the
    /// descriptor that `arm` makes readable and that of the asynchronous events.
    pub fn open(
        table: &'static Table,
        port: &Port,
        most: Limits,
    ) -> Result<(Arc<Self>, [OwnedFd; 2])> {
        let name = CString::new(&*port.device).map_err(|_| Errno::NODEV)?;
        let (mut limits, mut handle, mut files) = (Limits::default(), null_mut(), [-1; 2]);
        // SAFETY: each call gets what the table asks for, and the HCA keeps the descriptor open.
        set_up(|| unsafe {
            checked((table.open)(name.as_ptr(), port.number, &mut limits, &mut handle))?;
            limits.completions = limits.completions.min(most.completions);
            limits.receives = limits.receives.min(most.receives);
            let (polling, posting) = Default::default();
            let hca = Arc::new(Self { table, handle: Owned(handle), limits, polling, posting });
            checked((table.equip)(handle, limits.completions, limits.receives, &mut files))?;
            let [completions, events] =
                files.map(|file| BorrowedFd::borrow_raw(file)).map(|file| {
                    rustix::io::ioctl_fionbio(file, true)?;
                    rustix::io::fcntl_dupfd_cloexec(file, 0)
                });
            Ok((hca, [completions?, events?]))
        })
    }

    /// Relaxed ordering lets the PCIe bus reorder the HCA's writes, which some hosts need for full
    /// speed. A completion still follows its data, so it suits all memory but what peers write unannounced.
    ///
    /// # Safety
    /// While the result lasts, HCAs may use the memory as `access` allows.
    pub unsafe fn register(self: &Arc<Self>, memory: Memory, access: u32) -> Result<MemoryRegion> {
        let (mut keys, mut handle) = (Keys::default(), null_mut());
        let mut register = |access| {
            // SAFETY: the handle is live, and the caller has exposed the memory with this access.
            checked(thread::without_signals(|| unsafe {
                (self.table.register)(self.handle.0, &memory, access, &mut keys, &mut handle)
            }))
        };
        let relaxed =
            if access & (REMOTE_WRITE | REMOTE_ATOMIC) == 0 { RELAXED_ORDERING } else { 0 };
        match register(access | relaxed) {
            // libibverbs knows the flag from version 28 on.
            Err(Errno::INVAL) if relaxed != 0 => register(access)?,
            registered => registered?,
        }
        Ok(MemoryRegion { hca: self.clone(), handle: Owned(handle), keys })
    }

    /// # Safety
    /// Each slice is registered, and is the HCA's until its completion.
    pub unsafe fn receive(&self, slices: &[Sge]) -> Result<()> {
        slices.chunks(BATCH).try_for_each(|batch| {
            // SAFETY: the batch has at most `BATCH` entries, each a registered buffer for the HCA.
            let post =
                || unsafe { (self.table.receive)(self.handle.0, batch.as_ptr(), batch.len()) };
            checked(self.polling.during(post))
        })
    }

    /// Returns `None` where the queue has failed.
    #[inline(always)]
    pub fn poll<'a>(&self, into: &'a mut [WorkCompletion; BATCH]) -> Option<&'a [WorkCompletion]> {
        // SAFETY: the HCA is equipped, and `into` has room for the `BATCH` completions asked for.
        let poll = || unsafe { (self.table.poll)(self.handle.0, into.as_mut_ptr(), BATCH) };
        let count = self.polling.during(poll);
        into.get(..usize::try_from(count).ok()?)
    }

    pub fn arm(&self) -> Result<()> {
        // SAFETY: `open` has equipped the HCA, whose handle lasts as long as `self`.
        checked(unsafe { (self.table.arm)(self.handle.0) })
    }

    pub fn discard_events(&self) {
        // SAFETY: the handle lasts as long as `self`, and `open` has made the reads non-blocking.
        unsafe { (self.table.discard_events)(self.handle.0) }
    }

    pub fn create_pair(self: &Arc<Self>, mut plan: QueuePairPlan) -> Result<QueuePair> {
        let mut handle = null_mut();
        // SAFETY: `open` has equipped the HCA, whose handle lasts as long as `self`.
        checked(set_up(|| unsafe {
            (self.table.create_pair)(self.handle.0, &mut plan, &mut handle)
        }))?;
        Ok(QueuePair { hca: self.clone(), handle: Owned(handle), plan })
    }

    pub fn status_text(&self, status: u32) -> String {
        // SAFETY: libibverbs gives a static C string for any status.
        unsafe { CStr::from_ptr((self.table.status_text)(status)) }.to_string_lossy().into()
    }
}

impl QueuePair {
    pub fn connect(&self, path: &Path) -> Result<()> {
        // SAFETY: the handle is a queue pair's, and only `drop` destroys it.
        checked(set_up(|| unsafe { (self.hca.table.connect)(self.handle.0, path) }))
    }

    /// # Safety
    /// The local slice is inline, or is registered and is the HCA's until the work completes or
    /// the pair is dropped.
    #[inline(always)]
    pub unsafe fn post(&self, work: &WorkRequest) -> Result<()> {
        // SAFETY: the queue pair is live, and the caller keeps the request's bytes for the HCA.
        checked(self.hca.posting.during(|| unsafe { (self.hca.table.post)(self.handle.0, work) }))
    }

    pub fn halt(&self) {
        // SAFETY: the handle is a queue pair's, and only `drop` destroys it.
        set_up(|| unsafe { (self.hca.table.halt)(self.handle.0) })
    }

    pub fn expected_packet(&self) -> u32 {
        // SAFETY: the handle is a queue pair's, and only `drop` destroys it.
        set_up(|| unsafe { (self.hca.table.expected_packet)(self.handle.0) })
    }
}

impl Drop for Hca {
    fn drop(&mut self) {
        // SAFETY: its queue pairs and registrations each hold an `Arc` of it, so all are destroyed.
        unsafe { (self.table.close)(self.handle.0) }
    }
}

impl Drop for MemoryRegion {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and nothing can use it after this drop.
        unsafe { (self.hca.table.deregister)(self.handle.0) }
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and nothing can use it after this drop.
        unsafe { (self.hca.table.destroy_pair)(self.handle.0) }
    }
}
