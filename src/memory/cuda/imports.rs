//! The cache of other processes' allocations that this one has mapped.
//!
//! Mapping takes far longer than a copy, so mappings are kept. The driver's rules for them are per
//! process, and so is this cache.

use super::context_state::ContextState;
use super::expiry::{self, LONGEST_IDLE};
use super::mapping::{self, Import, IpcAllocation};
use crate::base::Result;
use crate::sys::mutex::lock;
use crate::sys::process::Pid;
use std::sync::{Arc, Mutex};
use std::time::Instant;

const MOST_KEPT: usize = 1024;
/// Only the few newest may add up to more than this, and only while they are used all the time.
const MOST_BYTES: u64 = 8 << 30;
const FEW: usize = 8;

struct Entry {
    exported: IpcAllocation,
    state: Arc<ContextState>,
    /// This is `None` where the driver refused the handle.
    import: Option<Arc<Import>>,
    used_at: Instant,
}

impl Entry {
    fn bytes(&self) -> u64 {
        self.import.as_ref().map_or(0, |_| self.exported.length)
    }
}

/// The cache, with the most recently used entry last.
static KEPT: Mutex<Vec<Entry>> = Mutex::new(Vec::new());

fn bytes_of(kept: &[Entry]) -> u64 {
    kept.iter().map(Entry::bytes).fold(0, u64::saturating_add)
}

/// Drops the mappings that have been idle for too long at a time, and returns whether any is left.
fn expire(now: Instant) -> bool {
    let mut kept = lock(&KEPT);
    let mut bytes = bytes_of(&kept);
    kept.retain_mut(|entry| {
        if entry.import.as_ref().is_some_and(|import| Arc::strong_count(import) > 1) {
            entry.used_at = now;
        }
        let longest = if bytes > MOST_BYTES { expiry::PERIOD } else { LONGEST_IDLE };
        let stays = now - entry.used_at < longest;
        bytes = bytes.saturating_sub(if stays { 0 } else { entry.bytes() });
        stays
    });
    !kept.is_empty()
}

/// Maps an allocation or finds it mapped. It gives `None` where the driver has refused it before,
/// or may take it only later. With `by_descriptor`, it is one that that process exports so.
pub fn open(
    exported: &IpcAllocation,
    by_descriptor: Option<Pid>,
    state: &Arc<ContextState>,
) -> Result<Option<Arc<Import>>> {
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
    // What lay at these addresses before has been freed. Two ranges from `cuMemMap` may share pages.
    let is_freed = |IpcAllocation { process, start, length, .. }: IpcAllocation| {
        by_descriptor.is_none()
            && process == exported.process
            && start < exported.start.saturating_add(exported.length)
            && exported.start < start.saturating_add(length)
    };
    let before = kept.len();
    kept.retain(|entry| is_same(entry) || !is_freed(entry.exported));
    let is_closing = kept.len() < before || mapping::is_closing();
    // The driver may wait for the GPU here, which must not hold up another worker's look-ups.
    drop(kept);
    let mapped = Import::open(exported, by_descriptor, state).map(Arc::new);
    let mut kept = lock(&KEPT);
    let before = kept.len();
    if mapped.as_ref().is_err_and(|refusal| refusal.is_collision) {
        // The stale handle need not have these addresses, so any of that process's may be the one.
        kept.retain(|entry| entry.exported.process != exported.process || entry.import.is_none());
    }
    if mapped.is_err() && (kept.len() < before || is_closing) {
        return Ok(None);
    }
    let import = mapped.as_ref().ok().cloned();
    kept.push(Entry { exported: *exported, state: state.clone(), import, used_at: Instant::now() });
    while kept.len() > MOST_KEPT || kept.len() > FEW && bytes_of(&kept) > MOST_BYTES {
        kept.remove(0);
    }
    expiry::watch("imports", expire);
    mapped.map(Some).map_err(|refusal| refusal.error)
}

/// Drops the mappings of a process that is gone.
pub fn forget(process: u64) {
    lock(&KEPT).retain(|entry| entry.exported.process != process);
}
