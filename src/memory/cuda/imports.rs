//! The allocations of other processes that this one has mapped.
//!
//! Opening a handle takes far longer than a copy, so mappings are kept. The driver's rules for them
//! are per process, and so is this cache. Closing one waits for the GPU, so a thread does that.

use super::library::{call, raw};
use super::station::Station;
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
pub struct Origin {
    /// Random.
    pub process: u64,
    /// Never used twice in that process, which an address is.
    pub allocation: u64,
    pub start: u64,
    pub length: u64,
    pub handle: [u8; 64],
}

pub struct Import {
    pub start: u64,
    pub length: u64,
    station: Arc<Station>,
}

struct Entry {
    origin: Origin,
    station: Arc<Station>,
    /// `None` where the driver refused it.
    import: Option<Arc<Import>>,
}

/// The most recently used comes last.
static KEPT: Mutex<Vec<Entry>> = Mutex::new(Vec::new());

struct Closing {
    /// The first is being closed, and the thread runs while there is any.
    due: Vec<(u64, Arc<Station>)>,
    thread: Option<JoinHandle<()>>,
}

static CLOSING: Mutex<Closing> = Mutex::new(Closing { due: Vec::new(), thread: None });

/// The process whose thread that is. A forked child inherits the handle, and perhaps a held lock.
static CLOSER: AtomicU32 = AtomicU32::new(0);

fn map(origin: &Origin, station: &Arc<Station>) -> Result<Import> {
    const WITH_PEER_ACCESS: u32 = sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
    let handle = sys::CUipcMemHandle { reserved: zerocopy::transmute!(origin.handle) };
    let (_entered, mut start, mut base, mut length) = (station.context.enter()?, 0, 0, 0);
    let _stdio = crate::sys::stdio::guard();
    // SAFETY: the driver checks the handle, and each call only writes its results.
    unsafe {
        call!(cuIpcOpenMemHandle_v2(&mut start, handle, WITH_PEER_ACCESS))?;
        let mut import = Import { start, length: 0, station: station.clone() };
        call!(cuMemGetAddressRange_v2(&mut base, &mut length, start))?;
        import.length = (base + length as u64 - start).min(origin.length);
        Ok(import)
    }
}

/// `None` where the driver has refused the allocation before, or may take it only later.
pub fn open(origin: &Origin, station: &Arc<Station>) -> Result<Option<Arc<Import>>> {
    let mut kept = lock(&KEPT);
    let is_same = |entry: &Entry| {
        (entry.origin.process, entry.origin.allocation) == (origin.process, origin.allocation)
    };
    let is_here = |entry: &Entry| is_same(entry) && entry.station.context == station.context;
    if let Some(entry) = kept.iter().rposition(is_here).map(|at| kept.remove(at))
        && (Arc::ptr_eq(&entry.station, station) || entry.station.is_alive())
    {
        let import = entry.import.clone();
        kept.push(entry);
        return Ok(import);
    }
    // What lay at these addresses before has been freed.
    let overlaps = |Origin { process, start, length, .. }: Origin| {
        process == origin.process
            && start < origin.start.saturating_add(origin.length)
            && origin.start < start.saturating_add(length)
    };
    let before = kept.len();
    kept.retain(|entry| is_same(entry) || !overlaps(entry.origin));
    let is_in_flux = kept.len() < before || !lock(&CLOSING).due.is_empty();
    let mapped = map(origin, station).map(Arc::new);
    if mapped.is_err() && is_in_flux {
        return Ok(None);
    }
    kept.push(Entry { origin: *origin, station: station.clone(), import: mapped.clone().ok() });
    let bytes = |kept: &[Entry]| -> u64 {
        kept.iter().filter_map(|entry| entry.import.as_ref()).map(|it| it.length).sum()
    };
    while kept.len() > MOST_KEPT || kept.len() > FEW && bytes(&kept) > MOST_BYTES {
        kept.remove(0);
    }
    mapped.map(Some)
}

pub fn forget(process: u64) {
    lock(&KEPT).retain(|entry| entry.origin.process != process);
}

fn close_all() {
    let mut next = lock(&CLOSING).due.first().cloned();
    while let Some((start, station)) = next {
        if let Some(Ok(_entered)) = station.is_alive().then(|| station.context.enter()) {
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
        closing.due.push((self.start, self.station.clone()));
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
