//! The allocations of other processes that this one has mapped.
//!
//! Opening a handle takes far longer than a copy, so mappings are kept. The driver's rules for them
//! are per process, and so is this cache. Closing one waits for the GPU, so a thread does that.
//!
//! A mapping keeps memory that its owner has freed, and the owner does not say when it does. So another
//! thread gives up the mappings that are not in use.

use super::context_state::ContextState;
use super::library::{call, check, raw};
use crate::base::{Error, Result};
use crate::sys::mutex::lock;
use crate::sys::thread;
use cudarc::driver::sys;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const MOST_KEPT: usize = 1024;
/// Only the few newest may add up to more than this, and only while they are used all the time.
const MOST_BYTES: u64 = 8 << 30;
const FEW: usize = 8;
/// A mapping is given up once it has not been used for so long.
const LONGEST_IDLE: Duration = Duration::from_secs(2);
/// The same past `MOST_BYTES`. It is also the time between two looks.
const SHORTEST_IDLE: Duration = Duration::from_millis(100);

/// An allocation, as its owner knows it.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct IpcAllocation {
    /// A random number that stands for the process.
    pub process: u64,
    /// The driver's id, which unlike an address is never used twice in that process.
    pub allocation: u64,
    pub start: u64,
    pub length: u64,
    pub handle: [u8; 64],
}

/// An open IPC handle, by its place in this process.
pub struct Import {
    pub start: u64,
    pub length: u64,
    state: Arc<ContextState>,
}

struct Entry {
    exported: IpcAllocation,
    state: Arc<ContextState>,
    /// This is `None` where the driver refused the handle.
    import: Option<Arc<Import>>,
    used_at: Instant,
}

impl Entry {
    fn bytes(&self) -> u64 {
        self.import.as_ref().map_or(0, |import| import.length)
    }
}

/// The cache, with the most recently used entry last.
static KEPT: Mutex<Vec<Entry>> = Mutex::new(Vec::new());

/// The thread that gives mappings up, and whether it still runs. It is locked after `KEPT`.
static EXPIRY: Mutex<(Option<JoinHandle<()>>, bool)> = Mutex::new((None, false));

struct Closing {
    /// The first is being closed, and the thread runs while there is any.
    due: Vec<(u64, Arc<ContextState>)>,
    thread: Option<JoinHandle<()>>,
}

static CLOSING: Mutex<Closing> = Mutex::new(Closing { due: Vec::new(), thread: None });

/// The process whose threads those are. A forked child inherits the handles, and perhaps a held lock.
static CLOSER: AtomicU32 = AtomicU32::new(0);

struct Refusal {
    error: Error,
    /// The driver blames another handle that is open.
    is_collision: bool,
}

fn map(
    exported: &IpcAllocation,
    state: &Arc<ContextState>,
) -> std::result::Result<Import, Refusal> {
    const WITH_PEER_ACCESS: u32 = sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
    let refusal = |error| Refusal { error, is_collision: false };
    let handle = sys::CUipcMemHandle { reserved: zerocopy::transmute!(exported.handle) };
    let _entered = state.context.enter().map_err(refusal)?;
    let (mut start, mut base, mut length) = (0, 0, 0);
    let _stdio = crate::sys::stdio::guard();
    // SAFETY: the driver checks the handle, and each call only writes its results.
    unsafe {
        let opened = raw!(cuIpcOpenMemHandle_v2(&mut start, handle, WITH_PEER_ACCESS));
        let is_collision = opened == sys::CUresult::CUDA_ERROR_ALREADY_MAPPED;
        check("cuIpcOpenMemHandle", opened).map_err(|error| Refusal { error, is_collision })?;
        let mut import = Import { start, length: 0, state: state.clone() };
        call!(cuMemGetAddressRange_v2(&mut base, &mut length, start)).map_err(refusal)?;
        import.length = (base + length as u64 - start).min(exported.length);
        Ok(import)
    }
}

/// Drops the mappings that have been idle for too long at a time.
fn expire(kept: &mut Vec<Entry>, now: Instant) {
    let mut bytes: u64 = kept.iter().map(Entry::bytes).sum();
    kept.retain_mut(|entry| {
        if entry.import.as_ref().is_some_and(|import| Arc::strong_count(import) > 1) {
            entry.used_at = now;
        }
        let stays =
            now - entry.used_at < if bytes > MOST_BYTES { SHORTEST_IDLE } else { LONGEST_IDLE };
        bytes -= if stays { 0 } else { entry.bytes() };
        stays
    });
}

/// Starts the thread unless it runs. It ends once nothing is kept, or its handle is taken. The caller holds `KEPT`.
fn start_expiry() {
    let (handle, is_running) = &mut *lock(&EXPIRY);
    if *is_running {
        return;
    }
    CLOSER.store(std::process::id(), Relaxed);
    let earlier = handle.take();
    let run = move || {
        let _ = earlier.map(JoinHandle::join);
        loop {
            std::thread::park_timeout(SHORTEST_IDLE);
            let mut kept = lock(&KEPT);
            expire(&mut kept, Instant::now());
            let (handle, is_running) = &mut *lock(&EXPIRY);
            if handle.as_ref().is_none_or(|it| it.thread().id() != std::thread::current().id()) {
                return;
            } else if kept.is_empty() {
                return *is_running = false;
            }
        }
    };
    *handle = thread::spawn("tagwire-expire", run).ok();
    *is_running = handle.is_some();
}

/// Maps an allocation or finds it mapped. It gives `None` where the driver has refused it before,
/// or may take it only later.
pub fn open(exported: &IpcAllocation, state: &Arc<ContextState>) -> Result<Option<Arc<Import>>> {
    let mut kept = lock(&KEPT);
    let is_same = |entry: &Entry| {
        (entry.exported.process, entry.exported.allocation)
            == (exported.process, exported.allocation)
    };
    let is_here = |entry: &Entry| is_same(entry) && entry.state.context == state.context;
    if let Some(entry) = kept.iter().rposition(is_here).map(|at| kept.remove(at))
        && (Arc::ptr_eq(&entry.state, state) || entry.state.is_alive())
    {
        let import = entry.import.clone();
        kept.push(Entry { used_at: Instant::now(), ..entry });
        return Ok(import);
    }
    // What lay at these addresses before has been freed.
    let overlaps = |IpcAllocation { process, start, length, .. }: IpcAllocation| {
        process == exported.process
            && start < exported.start.saturating_add(exported.length)
            && exported.start < start.saturating_add(length)
    };
    let before = kept.len();
    kept.retain(|entry| is_same(entry) || !overlaps(entry.exported));
    let is_closing = !lock(&CLOSING).due.is_empty();
    let mapped = map(exported, state).map(Arc::new);
    if mapped.as_ref().is_err_and(|refusal| refusal.is_collision) {
        // The stale handle need not have these addresses, so any of that process's may be the one.
        kept.retain(|entry| entry.exported.process != exported.process || entry.import.is_none());
    }
    if mapped.is_err() && (kept.len() < before || is_closing) {
        return Ok(None);
    }
    let import = mapped.as_ref().ok().cloned();
    kept.push(Entry { exported: *exported, state: state.clone(), import, used_at: Instant::now() });
    let bytes = |kept: &[Entry]| kept.iter().map(Entry::bytes).sum::<u64>();
    while kept.len() > MOST_KEPT || kept.len() > FEW && bytes(&kept) > MOST_BYTES {
        kept.remove(0);
    }
    start_expiry();
    mapped.map(Some).map_err(|refusal| refusal.error)
}

/// Drops the mappings of a process that is gone.
pub fn forget(process: u64) {
    lock(&KEPT).retain(|entry| entry.exported.process != process);
}

fn close_all() {
    let mut next = lock(&CLOSING).due.first().cloned();
    while let Some((start, state)) = next {
        if let Some(Ok(_entered)) = state.is_alive().then(|| state.context.enter()) {
            // SAFETY: whatever copied from it held a count of the import.
            let _ = unsafe { raw!(cuIpcCloseMemHandle(start)) };
        }
        let due = &mut lock(&CLOSING).due;
        due.remove(0);
        next = due.first().cloned();
    }
}

impl Drop for Import {
    fn drop(&mut self) {
        let mut closing = lock(&CLOSING);
        closing.due.push((self.start, self.state.clone()));
        if closing.due.len() > 1 {
            return;
        }
        CLOSER.store(std::process::id(), Relaxed);
        let earlier = closing.thread.take();
        let close = move || {
            close_all();
            let _ = earlier.map(JoinHandle::join);
        };
        closing.thread = thread::spawn("tagwire-unmap", close).ok();
        if closing.thread.is_none() {
            drop(closing);
            close_all();
        }
    }
}

/// Returns once all that was given up so far is closed. If nothing is kept, no thread is left.
pub fn await_threads() {
    if CLOSER.load(Relaxed) != std::process::id() {
        return;
    }
    let kept = lock(&KEPT);
    let expiry = if kept.is_empty() { std::mem::take(&mut *lock(&EXPIRY)).0 } else { None };
    drop(kept);
    if let Some(expiry) = expiry {
        expiry.thread().unpark();
        let _ = expiry.join();
    }
    let closing = lock(&CLOSING).thread.take();
    let _ = closing.map(JoinHandle::join);
}
