//! Running out of descriptors: what to tell the user, and a reserve with which to tell the peers.

use super::errno::LIMIT;
use super::fork::PerProcess;
use super::mutex;
use super::{refused, stdio};
use crate::base::{Error, Result};
use rustix::event::{EventfdFlags, eventfd};
use rustix::fd::OwnedFd;
use rustix::io::Errno;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

/// A local handshake takes a connection and a file, and another connection may be waiting.
const RESERVED: usize = 3;

/// Whether a call failed for want of descriptors or memory, so that it may work later.
pub fn lacks_resources(errno: Errno) -> bool {
    [Errno::MFILE, Errno::NFILE, Errno::NOMEM, Errno::NOBUFS].contains(&errno)
}

/// Whether an error tells of a limit on descriptors.
pub fn is_about_descriptors(error: &Error) -> bool {
    error.to_string().contains(LIMIT)
}

/// Descriptors that are held only to be given up. With them a process that has no others can still
/// connect to a local peer, or accept a network's connection and refuse it. All the workers of a
/// process share them.
#[derive(Default)]
pub struct Reserve(Mutex<Vec<OwnedFd>>);

impl Reserve {
    pub fn shared() -> Result<Arc<Self>> {
        static SHARED: PerProcess<Weak<Reserve>> = PerProcess::new();
        let mut shared = SHARED.lock();
        let reserve = shared.upgrade().unwrap_or_default();
        *shared = Arc::downgrade(&reserve);
        refill(&mut reserve.lock()).map_err(refused("reserve a descriptor"))?;
        Ok(reserve)
    }

    fn lock(&self) -> MutexGuard<'_, Vec<OwnedFd>> {
        mutex::lock(&self.0)
    }

    /// Frees the descriptors for `work`, which must close all that it opens. One that another thread
    /// takes meanwhile is replaced when there is room again.
    pub fn lend<T>(&self, work: impl FnOnce() -> T) -> T {
        let mut held = self.lock();
        held.clear();
        let result = work();
        let _ = refill(&mut held);
        result
    }

    /// Replaces what was lost, if it can.
    pub fn top_up(&self) {
        let _ = self.0.try_lock().map(|mut held| refill(&mut held));
    }
}

/// Each is a file of its own, so that it also counts where the whole host has run out.
fn refill(held: &mut Vec<OwnedFd>) -> rustix::io::Result<()> {
    while held.len() < RESERVED {
        let _stdio = stdio::guard();
        held.push(eventfd(0, EventfdFlags::CLOEXEC)?);
    }
    Ok(())
}

/// Whether a new descriptor may be kept for what a process can do without. Each takes the lowest free
/// number, so that tells whether half of the limit is still free.
pub fn can_spare(file: impl rustix::fd::AsFd) -> bool {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    limit.is_none_or(|limit| (rustix::fd::AsRawFd::as_raw_fd(&file.as_fd()) as u64) < limit / 2)
}
