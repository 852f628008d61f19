//! The allocations of other processes that this one has mapped.
//!
//! Opening a handle takes far longer than a copy, so mappings are kept. The driver's rules for them
//! are per process, and so is this cache. Closing one waits for the GPU, so a thread does that.

use super::context_state::ContextState;
use super::library::{call, raw};
use crate::base::Result;
use crate::sys::mutex::lock;
use crate::sys::thread;
use cudarc::driver::sys;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use zerocopy::{FromBytes, Immutable, IntoBytes};

const MOST_KEPT: usize = 128;
/// A mapping keeps memory that its owner has freed. Only the few newest may add up to more than this.
const MOST_BYTES: u64 = 8 << 30;
const FEW: usize = 8;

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
}

/// The cache, with the most recently used entry last.
static KEPT: Mutex<Vec<Entry>> = Mutex::new(Vec::new());

struct Closing {
    /// The first is being closed, and the thread runs while there is any.
    due: Vec<(u64, Arc<ContextState>)>,
    thread: Option<JoinHandle<()>>,
}

static CLOSING: Mutex<Closing> = Mutex::new(Closing { due: Vec::new(), thread: None });

/// The process whose thread that is. A forked child inherits the handle, and perhaps a held lock.
static CLOSER: AtomicU32 = AtomicU32::new(0);

fn map(exported: &IpcAllocation, state: &Arc<ContextState>) -> Result<Import> {
    const WITH_PEER_ACCESS: u32 = sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
    let handle = sys::CUipcMemHandle { reserved: zerocopy::transmute!(exported.handle) };
    let _entered = state.context.enter()?;
    let (mut start, mut base, mut length) = (0, 0, 0);
    let _stdio = crate::sys::stdio::guard();
    // SAFETY: the driver checks the handle, and each call only writes its results.
    unsafe {
        call!(cuIpcOpenMemHandle_v2(&mut start, handle, WITH_PEER_ACCESS))?;
        let mut import = Import { start, length: 0, state: state.clone() };
        call!(cuMemGetAddressRange_v2(&mut base, &mut length, start))?;
        import.length = (base + length as u64 - start).min(exported.length);
        Ok(import)
    }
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
        kept.push(entry);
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
    let is_in_flux = kept.len() < before || !lock(&CLOSING).due.is_empty();
    let mapped = map(exported, state).map(Arc::new);
    if mapped.is_err() && is_in_flux {
        return Ok(None);
    }
    kept.push(Entry { exported: *exported, state: state.clone(), import: mapped.clone().ok() });
    let bytes = |kept: &[Entry]| -> u64 {
        kept.iter().filter_map(|entry| entry.import.as_ref()).map(|it| it.length).sum()
    };
    while kept.len() > MOST_KEPT || kept.len() > FEW && bytes(&kept) > MOST_BYTES {
        kept.remove(0);
    }
    mapped.map(Some)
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

/// Returns once all that was given up so far is closed.
pub fn await_closing() {
    if CLOSER.load(Relaxed) == std::process::id() {
        let thread = lock(&CLOSING).thread.take();
        let _ = thread.map(JoinHandle::join);
    }
}
