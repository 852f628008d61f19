//! A worker's unpacked rkeys.
//!
//! A caller may destroy an rkey on any thread, and after its worker. So that only puts it on a list
//! here, and the worker closes it later.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::{Mutex, MutexGuard, PoisonError};
use tagwire::{RemoteId, raw};

#[derive(Default)]
pub struct Rkeys(Mutex<Lists>);

#[derive(Default)]
struct Lists {
    /// This maps the bits of each rkey's id to the serial of the endpoint that it was unpacked for.
    endpoints: BTreeMap<u64, NonZeroU64>,
    destroyed: Vec<RemoteId>,
}

impl Rkeys {
    fn lists(&self) -> MutexGuard<'_, Lists> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn insert(&self, remote: RemoteId, endpoint: NonZeroU64) {
        self.lists().endpoints.insert(remote.bits(), endpoint);
    }

    pub fn destroy(&self, remote: RemoteId) {
        self.lists().destroyed.push(remote);
    }

    /// The caller has entered the worker.
    #[inline(never)]
    pub fn close_destroyed(&self, raw: &raw::Worker) {
        let Lists { endpoints, destroyed } = &mut *self.lists();
        for remote in destroyed.drain(..) {
            endpoints.remove(&remote.bits());
            _ = raw.close_remote(remote);
        }
    }

    /// Returns whether the rkey was unpacked for an endpoint other than this one, and is still open.
    pub fn is_of_another(&self, remote: RemoteId, endpoint: NonZeroU64) -> bool {
        self.lists().endpoints.get(&remote.bits()).is_some_and(|&owner| owner != endpoint)
    }
}
