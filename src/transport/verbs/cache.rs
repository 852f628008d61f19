//! Registers the caller's memory with every open port, and is the registration cache. A registration
//! is used again only with a proof that its pages are still the ones at its addresses.

use super::adapter::{Adapter, lockable_bytes};
use super::hca::{MemoryRegion, refused};
use super::monitor::{Watch, Watcher};
use super::table::{LOCAL_WRITE, Memory, REMOTE_READ};
use crate::memory::{Run, cuda};
use crate::sys::clock::{self, MILLISECOND};
use crate::sys::log::{Level, Log};
use crate::transport::releases::Reader;
use rustix::fd::AsRawFd;
use rustix::io::Errno;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

/// How often the driver is asked whether the device memory that is kept registered still exists.
const SWEEP_PERIOD: u64 = 100 * MILLISECOND;
const MOST_KEPT: usize = 256;
/// Device memory that is kept registered adds up to no more than this.
const MOST_DEVICE_BYTES: u64 = 8 << 30;
/// An allocation of up to this length is registered whole, so that its other parts need nothing more.
const LONGEST_WHOLE: u64 = 2 << 30;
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
    /// The ids of the latest device allocations that could not be registered.
    refused: VecDeque<u64>,
    /// The second is for device memory.
    has_complained: [bool; 2],
    log: Log,
}

fn covers(outer: &Range<u64>, inner: Range<u64>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

fn evict(kept: &mut Vec<CacheEntry>, range: Range<u64>) {
    kept.retain(|it| it.memory.run.range().end <= range.start || range.end <= it.memory.run.start);
}

/// # Safety
/// HCAs may use the memory as `access` allows, while the result lasts.
unsafe fn register_with_each(
    adapters: &[Adapter],
    run: Run,
    alias: u64,
    access: u32,
) -> Result<Arc<Registered>, Errno> {
    // A device's addresses are an empty reservation to the kernel, which may register that for
    // reading and send its zeros.
    let access = access | if run.allocation.is_some() { LOCAL_WRITE } else { 0 };
    let memory = Memory::at(run.start, run.length, alias);
    // SAFETY: the caller has exposed the run, and write access is added only for device memory.
    let register = |adapter: &Adapter, memory| unsafe { adapter.hca.register(memory, access) };
    let each = |adapter: &Adapter| match register(adapter, memory) {
        // The kernel has no nvidia-peermem, or that module does not take this memory.
        Err(Errno::FAULT) if run.allocation.is_some() => {
            let (file, start) = cuda::export_dma_buf(run.range()).ok_or(Errno::FAULT)?;
            let exported = Memory { start, dma_buf: file.as_raw_fd(), ..memory };
            register(adapter, exported).map_err(|_| Errno::FAULT)
        }
        made => made,
    };
    Ok(Arc::new(Registered {
        run,
        alias,
        parts: adapters.iter().map(each).collect::<Result<_, _>>()?,
    }))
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
            refused: VecDeque::new(),
            has_complained: [false; 2],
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
            Some(id) if self.refused.contains(&id) => return None,
            Some(_) => {
                self.sweep();
                cuda::lasting_id(run.start).map(|_| Proof::AllocationId)
            }
        };
        let is_pinned = || self.pinned.iter().any(|pinned| covers(pinned, run.range()));
        proof.or_else(|| is_pinned().then_some(Proof::Region))
    }

    /// Lets go of all device memory, if a run is of a kind that can be registered. Returns whether any went.
    fn make_room_on_device(&mut self, run: Run) -> bool {
        let before = self.kept.len();
        if run.allocation.is_some() && cuda::lasting_id(run.start).is_some() {
            self.kept.retain(|kept| kept.memory.run.allocation.is_none());
        }
        self.kept.len() < before
    }

    /// Like [`register_with_each`], and lets go of what is kept where that may make room.
    ///
    /// # Safety
    /// As for that function.
    unsafe fn make(
        &mut self,
        adapters: &[Adapter],
        run: Run,
        alias: u64,
        access: u32,
    ) -> Result<Arc<Registered>, Errno> {
        // SAFETY: the caller has exposed the run with this access.
        let register = || unsafe { register_with_each(adapters, run, alias, access) };
        match register() {
            Err(Errno::NOMEM) if !self.kept.is_empty() => {
                self.kept.clear();
                register()
            }
            // A GPU whose window on the bus is full gives this too.
            Err(Errno::FAULT) if self.make_room_on_device(run) => register(),
            made => made,
        }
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
        if run.allocation.is_some_and(|id| self.refused.contains(&id)) {
            return None;
        }
        // SAFETY: the caller has exposed the run with this access.
        let made = unsafe { self.make(adapters, run, alias, access) };
        if let Err(errno) = made {
            if let Some(id) = run.allocation.filter(|_| errno == Errno::FAULT) {
                self.refused.push_front(id);
                self.refused.truncate(MOST_KEPT);
            }
            let is_news =
                !std::mem::replace(&mut self.has_complained[usize::from(is_device)], true);
            let memory = match is_device {
                true => "device memory, which takes nvidia-peermem or dma-buf",
                false => "memory",
            };
            let error = refused(&format!("register {} bytes of {memory}", run.length), errno);
            if is_news {
                self.log.line(Level::Warn, error.within("data goes through buffers"));
            }
        }
        made.ok()
    }

    /// Lets go of the oldest, so that most of the memory that may be locked stays free for queues and
    /// buffers, and the GPUs' stays within its cap.
    fn trim(&mut self, adapters: usize) {
        let (mut on_host, mut on_devices) = (self.lockable / 4, MOST_DEVICE_BYTES);
        let fits = |kept: &CacheEntry| {
            let (left, length) = match kept.memory.run {
                Run { allocation: None, length, .. } => (&mut on_host, length * adapters as u64),
                Run { length, .. } => (&mut on_devices, length),
            };
            left.checked_sub(length).map(|rest| *left = rest).is_some()
        };
        self.kept.reverse();
        self.kept.retain(fits);
        self.kept.truncate(MOST_KEPT);
        self.kept.reverse();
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
        let whole = matches!(proof, Proof::AllocationId).then(|| {
            let Range { start, end } = cuda::allocation_range(run.start);
            Run { start, length: end - start, ..run }
        });
        let is_wider =
            |whole: &Run| whole.length > run.length && covers(&whole.range(), run.range());
        let whole = whole.filter(|whole| whole.length <= LONGEST_WHOLE && is_wider(whole));
        // SAFETY: both runs hold an operation's buffer, and only an operation that may write it does.
        let memory = unsafe {
            // Nothing is let go for the sake of the whole, which may not fit however much room there is.
            whole
                .and_then(|it| register_with_each(adapters, it, it.start, KEPT_ACCESS).ok())
                .or_else(|| self.make(adapters, run, run.start, KEPT_ACCESS).ok())
        }?;
        self.kept.retain(|kept| !covers(&memory.run.range(), kept.memory.run.range()));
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
