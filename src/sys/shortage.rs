//! Running out of descriptors: what to tell the user, and a reserve with which to tell the peers.

use super::fork::PerProcess;
use super::mutex;
use super::{refused, stdio};
use crate::base::{Error, Result};
use rustix::event::{EventfdFlags, eventfd};
use rustix::fd::OwnedFd;
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

/// A connection, and the two descriptors of a local peer's handshake.
const RESERVED: usize = 3;
const LIMIT: &str = "RLIMIT_NOFILE";

/// Whether a call failed for want of descriptors or memory, so that it may work later.
pub fn lacks_resources(errno: Errno) -> bool {
    [Errno::MFILE, Errno::NFILE, Errno::NOMEM, Errno::NOBUFS].contains(&errno)
}

/// The limit that was reached and how to raise it, where that is one on descriptors.
pub(super) fn remedy(errno: Errno) -> Option<String> {
    let limit = || getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    Some(match errno {
        Errno::MFILE => format!("; {LIMIT} is {} descriptors, so raise `ulimit -n`", limit()),
        Errno::NFILE => format!(
            "; the whole host is out of descriptors, so raise fs.file-max (`ulimit -n`, {LIMIT}, is {})",
            limit()
        ),
        Errno::TOOMANYREFS => format!(
            "; this user's processes have more descriptors in flight than {LIMIT}, which is {}, so raise `ulimit -n`",
            limit()
        ),
        _ => return None,
    })
}

/// Whether an error has such a remedy.
pub fn is_about_descriptors(error: &Error) -> bool {
    error.to_string().contains(LIMIT)
}

/// Descriptors that are held only to be given up, which a process that has no others needs in order
/// to accept a connection and refuse it. All the workers of a process share them.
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
    pub fn lend(&self, work: impl FnOnce()) {
        let mut held = self.lock();
        held.clear();
        work();
        let _ = refill(&mut held);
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
