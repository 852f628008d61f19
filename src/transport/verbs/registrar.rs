//! Registers the caller's memory with every open port, and keeps a registration for another
//! operation only where its pages are known to stay: in a region of this worker's, in an allocation
//! of a device that still has its id, or anywhere if the host reports what is released.

use super::adapter::{Adapter, lockable_bytes, refused};
use super::card::Registration;
use super::releases::Reader;
use super::table::{LOCAL_WRITE, REMOTE_READ};
use crate::memory::Run;
use crate::sys::log::{Level, Log};
use rustix::io::Errno;
use std::ops::Range;
use std::sync::Arc;

const MOST_KEPT: usize = 256;
/// One that is kept serves either end. Without the right to write, the kernel might also leave it a
/// page that a later store replaces.
const KEPT_ACCESS: u32 = LOCAL_WRITE | REMOTE_READ;

pub struct Registered {
    pub run: Run,
    /// What work calls the run's start.
    pub alias: u64,
    /// In the order of the adapters.
    pub parts: Vec<Registration>,
}

pub struct Registrar {
    /// The most recently used comes last.
    kept: Vec<Arc<Registered>>,
    vouched: Vec<Range<u64>>,
    releases: Option<Reader>,
    lockable: u64,
    refuses_devices: bool,
    has_complained: bool,
    log: Log,
}

fn covers(outer: &Range<u64>, inner: Range<u64>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

fn evict(kept: &mut Vec<Arc<Registered>>, range: Range<u64>) {
    kept.retain(|kept| kept.run.range().end <= range.start || range.end <= kept.run.start);
}

impl Registrar {
    pub fn new(log: Log) -> Self {
        let (kept, vouched) = Default::default();
        let lockable = lockable_bytes();
        Self {
            kept,
            vouched,
            lockable,
            releases: None,
            refuses_devices: false,
            has_complained: false,
            log,
        }
    }

    pub fn trust_reports(&mut self) {
        self.releases = Some(Reader::new());
    }

    /// The pages stay until they are retracted.
    pub fn vouch(&mut self, range: Range<u64>) {
        self.vouched.push(range);
    }

    pub fn retract(&mut self, range: Range<u64>) {
        if let Some(at) = self.vouched.iter().position(|vouched| *vouched == range) {
            evict(&mut self.kept, self.vouched.swap_remove(at));
        }
    }

    /// Lets go of what was reported released, which also unlocks its pages.
    pub fn catch_up(&mut self) {
        for range in self.releases.iter_mut().flatten() {
            evict(&mut self.kept, range);
        }
    }

    pub fn can_keep(&self, run: Run) -> bool {
        run.allocation.is_some()
            || self.releases.is_some()
            || self.vouched.iter().any(|vouched| covers(vouched, run.range()))
    }

    /// # Safety
    /// Cards may use the memory as `access` allows, while the result lasts.
    unsafe fn make(
        &mut self,
        adapters: &[Adapter],
        (run, alias): (Run, u64),
        access: u32,
    ) -> Result<Arc<Registered>, Errno> {
        // A device's addresses are an empty reservation to the kernel, which may register that for
        // reading and send its zeros.
        let access = access | if run.allocation.is_some() { LOCAL_WRITE } else { 0 };
        // SAFETY: the caller promises it.
        let each = |adapter: &Adapter| unsafe {
            adapter.card.register(run.start, run.length, alias, access)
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

    /// One that is never shared. `None` where the data must go through buffers.
    ///
    /// # Safety
    /// As for [`Self::make`].
    pub unsafe fn register(
        &mut self,
        adapters: &[Adapter],
        (run, alias): (Run, u64),
        access: u32,
    ) -> Option<Arc<Registered>> {
        let is_device = run.allocation.is_some();
        if is_device && self.refuses_devices {
            return None;
        }
        // SAFETY: the caller promises it.
        let made = unsafe { self.make(adapters, (run, alias), access) };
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
        let fits = |kept: &&Arc<Registered>| {
            let locked = if kept.run.allocation.is_some() { 0 } else { kept.run.length };
            left.checked_sub(locked * adapters as u64).map(|rest| left = rest).is_some()
        };
        let staying = self.kept.iter().rev().take(MOST_KEPT).take_while(fits).count();
        self.kept.drain(..self.kept.len() - staying);
    }

    /// Like [`Self::register`], for one operation's buffer. `access` is part of what a kept one has.
    ///
    /// # Safety
    /// As for [`Self::make`], until the operation completes. Peers are trusted not to read it later.
    pub unsafe fn find(
        &mut self,
        adapters: &[Adapter],
        run: Run,
        access: u32,
    ) -> Option<Arc<Registered>> {
        self.catch_up();
        let serves = |kept: &Arc<Registered>| {
            covers(&kept.run.range(), run.range()) && kept.run.allocation == run.allocation
        };
        let mut found = self.kept.iter().rposition(serves).map(|at| self.kept.remove(at));
        if found.is_none()
            && self.can_keep(run)
            && !(self.refuses_devices && run.allocation.is_some())
        {
            self.kept.retain(|kept| !covers(&run.range(), kept.run.range()));
            // SAFETY: the caller promises it, and only an operation that may write does.
            found = unsafe { self.make(adapters, (run, run.start), KEPT_ACCESS) }.ok();
        }
        self.kept.extend(found.clone());
        self.trim(adapters.len());
        // SAFETY: the caller promises it.
        found.or_else(|| unsafe { self.register(adapters, (run, run.start), access) })
    }
}
