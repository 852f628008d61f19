//! Registers the caller's memory with every open port, and is the registration cache. A registration
//! is used again only with a proof that its pages are still the ones at its addresses.

use super::adapter::{Adapter, lockable_bytes};
use super::hca::{MemoryRegion, refused};
use super::monitor::{Watch, Watcher};
use super::table::{LOCAL_WRITE, REMOTE_READ};
use crate::memory::{Run, cuda};
use crate::sys::clock::{self, MILLISECOND};
use crate::sys::log::{Level, Log};
use crate::transport::releases::Reader;
use rustix::io::Errno;
use std::ops::Range;
use std::sync::Arc;

/// How often the driver is asked whether the device memory that is kept registered still exists.
const SWEEP_PERIOD: u64 = 100 * MILLISECOND;
const MOST_KEPT: usize = 256;
/// A cached registration serves either end. Without the right to write, the kernel might also leave it a
/// page that a later store replaces.
const KEPT_ACCESS: u32 = LOCAL_WRITE | REMOTE_READ;

pub struct Registered {
    pub run: Run,
    /// Work requests name the run's start by this address.
    pub alias: u64,
    /// There is one for each adapter, in their order.
    pub parts: Vec<MemoryRegion>,
}

/// Why the pages of a kept registration can be trusted.
enum Proof {
    /// The memory monitor reports their release.
    Watched(Watch),
    /// They are a device's, and stay as long as the driver gives their allocation the same id.
    AllocationId,
    /// They are in a region of this worker's, whose owner has promised that they stay.
    Region,
}

struct CacheEntry {
    memory: Arc<Registered>,
    proof: Proof,
}

pub struct RegistrationCache {
    /// The most recently used comes last.
    kept: Vec<CacheEntry>,
    pinned: Vec<Range<u64>>,
    releases: Reader,
    /// It is started when the first buffer could be kept, and tried only once.
    watcher: Option<Watcher>,
    may_start_watcher: bool,
    swept_at: u64,
    lockable: u64,
    refuses_devices: bool,
    has_complained: bool,
    log: Log,
}

fn covers(outer: &Range<u64>, inner: Range<u64>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

fn evict(kept: &mut Vec<CacheEntry>, range: Range<u64>) {
    kept.retain(|it| it.memory.run.range().end <= range.start || range.end <= it.memory.run.start);
}

impl RegistrationCache {
    pub fn new(uses_userfaultfd: bool, log: Log) -> Self {
        Self {
            kept: Vec::new(),
            pinned: Vec::new(),
            releases: Reader::new(),
            watcher: None,
            may_start_watcher: uses_userfaultfd,
            swept_at: 0,
            lockable: lockable_bytes(),
            refuses_devices: false,
            has_complained: false,
            log,
        }
    }

    /// Notes that these addresses keep their pages until they are unpinned.
    pub fn pin(&mut self, range: Range<u64>) {
        self.pinned.push(range);
    }

    pub fn unpin(&mut self, range: Range<u64>) {
        if let Some(at) = self.pinned.iter().position(|pinned| *pinned == range) {
            evict(&mut self.kept, self.pinned.swap_remove(at));
        }
    }

    /// Lets go of what was reported released, which also unlocks its pages.
    fn catch_up(&mut self) {
        for range in &mut self.releases {
            evict(&mut self.kept, range);
        }
    }

    /// Lets go of device memory that was freed, which a registration keeps from its GPU.
    fn sweep(&mut self) {
        self.swept_at = clock::now();
        self.kept.retain(|CacheEntry { memory, proof }| {
            !matches!(proof, Proof::AllocationId)
                || cuda::lasting_id(memory.run.start) == memory.run.allocation
        });
    }

    pub fn tick(&mut self) {
        self.catch_up();
        if !self.kept.is_empty() && clock::now() - self.swept_at >= SWEEP_PERIOD {
            self.sweep();
        }
    }

    fn watcher(&mut self) -> Option<&mut Watcher> {
        if std::mem::take(&mut self.may_start_watcher) {
            let tell = |why: &_| {
                let text = format!("buffers are registered at each use: no userfaultfd: {why}");
                self.log.line(Level::Warn, text);
            };
            self.watcher = Watcher::new().inspect_err(tell).ok();
        }
        self.watcher.as_mut()
    }

    fn prove(&mut self, run: Run) -> Option<Proof> {
        let proof = match run.allocation {
            None => self.watcher().and_then(|it| it.watch(run.range())).map(Proof::Watched),
            Some(_) if self.refuses_devices => return None,
            Some(_) => {
                self.sweep();
                cuda::lasting_id(run.start).map(|_| Proof::AllocationId)
            }
        };
        let is_pinned = || self.pinned.iter().any(|pinned| covers(pinned, run.range()));
        proof.or_else(|| is_pinned().then_some(Proof::Region))
    }

    /// # Safety
    /// HCAs may use the memory as `access` allows, while the result lasts.
    unsafe fn make(
        &mut self,
        adapters: &[Adapter],
        run: Run,
        alias: u64,
        access: u32,
    ) -> Result<Arc<Registered>, Errno> {
        // A device's addresses are an empty reservation to the kernel, which may register that for
        // reading and send its zeros.
        let access = access | if run.allocation.is_some() { LOCAL_WRITE } else { 0 };
        // SAFETY: the caller has exposed the run, and write access is added only for device memory.
        let each = |adapter: &Adapter| unsafe {
            adapter.hca.register(run.start, run.length, alias, access)
        };
        let parts = match adapters.iter().map(each).collect() {
            Err(Errno::NOMEM) if !self.kept.is_empty() => {
                self.kept.clear();
                adapters.iter().map(each).collect()
            }
            made => made,
        };
        Ok(Arc::new(Registered { run, alias, parts: parts? }))
    }

    /// Makes a registration that is not cached. Returns `None` where the data must go through buffers.
    ///
    /// # Safety
    /// As for [`Self::make`].
    pub unsafe fn register(
        &mut self,
        adapters: &[Adapter],
        run: Run,
        alias: u64,
        access: u32,
    ) -> Option<Arc<Registered>> {
        let is_device = run.allocation.is_some();
        if is_device && self.refuses_devices {
            return None;
        }
        // SAFETY: the caller has exposed the run with this access.
        let made = unsafe { self.make(adapters, run, alias, access) };
        if let Err(errno) = made {
            self.refuses_devices |= is_device && errno == Errno::FAULT;
            let is_news = !std::mem::replace(&mut self.has_complained, true)
                || is_device && self.refuses_devices;
            let memory =
                if is_device { "device memory, which takes nvidia-peermem" } else { "memory" };
            let error = refused(&format!("register {} bytes of {memory}", run.length), errno);
            if is_news {
                self.log.line(Level::Warn, error.within("data goes through buffers"));
            }
        }
        made.ok()
    }

    /// Lets go of the oldest, so that most of the memory that may be locked stays free for queues and
    /// buffers.
    fn trim(&mut self, adapters: usize) {
        let mut left = self.lockable / 4;
        let fits = |kept: &&CacheEntry| {
            let run = kept.memory.run;
            let locked = if run.allocation.is_some() { 0 } else { run.length };
            let Some(rest) = left.checked_sub(locked * adapters as u64) else { return false };
            left = rest;
            true
        };
        let staying = self.kept.iter().rev().take(MOST_KEPT).take_while(fits).count();
        self.kept.drain(..self.kept.len() - staying);
    }

    /// Finds a cached registration of the run that is proven current.
    fn look_up(&mut self, run: Run) -> Option<Arc<Registered>> {
        self.catch_up();
        let serves = |CacheEntry { memory, .. }: &CacheEntry| {
            covers(&memory.run.range(), run.range()) && memory.run.allocation == run.allocation
        };
        let found = self.kept.remove(self.kept.iter().rposition(serves)?);
        if let Proof::Watched(watch) = &found.proof {
            self.watcher.as_ref()?.is_watching(watch).then_some(())?;
        }
        let memory = found.memory.clone();
        self.kept.push(found);
        // Only now is every earlier release sure to have been reported.
        self.catch_up();
        self.kept.last().is_some_and(|last| Arc::ptr_eq(&last.memory, &memory)).then_some(memory)
    }

    /// Finds a registration for one operation's buffer in the cache, or adds one. It fails where the
    /// memory cannot be kept registered.
    ///
    /// # Safety
    /// HCAs may read the memory, and write it for an operation that may, until the operation
    /// completes. Peers are trusted not to read it later.
    pub unsafe fn keep(&mut self, adapters: &[Adapter], run: Run) -> Option<Arc<Registered>> {
        if let Some(found) = self.look_up(run) {
            return Some(found);
        }
        let proof = self.prove(run)?;
        // The reports so far are of earlier pages, and must not evict the new registration.
        self.catch_up();
        self.kept.retain(|kept| !covers(&run.range(), kept.memory.run.range()));
        // SAFETY: the run is an operation's buffer, and only an operation that may write it does.
        let memory = unsafe { self.make(adapters, run, run.start, KEPT_ACCESS) }.ok()?;
        self.kept.push(CacheEntry { memory: memory.clone(), proof });
        self.trim(adapters.len());
        Some(memory)
    }

    /// Like [`Self::keep`], or else a registration with `access` for this operation alone.
    ///
    /// # Safety
    /// As for [`Self::keep`].
    pub unsafe fn find(
        &mut self,
        adapters: &[Adapter],
        run: Run,
        access: u32,
    ) -> Option<Arc<Registered>> {
        // SAFETY: the run is an operation's buffer, with the access that the operation has.
        unsafe {
            self.keep(adapters, run).or_else(|| self.register(adapters, run, run.start, access))
        }
    }
}
