//! One read, write or atomic, which may take several work requests.

use super::cache::Registered;
use super::table::Sge;
use crate::memory::{Refused, Run};
use crate::transport::RemoteCompletion;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// A request ends when its last part is dropped, and fails unless each was finished.
pub struct RdmaRequest {
    pub completion: RemoteCompletion,
    /// The worker's lock orders the accesses to this, so they are relaxed.
    unfinished: AtomicUsize,
    /// Whether it is an atomic that has been posted, and that the peer has not refused.
    pub may_have_run: AtomicBool,
    memory: Option<Arc<Registered>>,
}

impl RdmaRequest {
    pub fn new(memory: Option<Arc<Registered>>) -> Arc<Self> {
        Arc::new(Self {
            completion: RemoteCompletion::default(),
            unfinished: 0.into(),
            may_have_run: false.into(),
            memory,
        })
    }

    pub fn part(self: &Arc<Self>, delivery: Option<Run>) -> RequestPart {
        self.unfinished.fetch_add(1, Relaxed);
        RequestPart { request: self.clone(), delivery }
    }
}

impl Drop for RdmaRequest {
    fn drop(&mut self) {
        self.memory = None;
        match (*self.unfinished.get_mut(), *self.may_have_run.get_mut()) {
            (0, _) => self.completion.end(Ok(())),
            (_, false) => self.completion.end(Err(Refused)),
            (_, true) => self.completion.end_in_doubt(),
        }
    }
}

/// The part of a request that one work request does.
pub struct RequestPart {
    pub request: Arc<RdmaRequest>,
    /// The bytes of its bounce buffer are copied here when it completes.
    delivery: Option<Run>,
}

impl RequestPart {
    pub fn finish(self, buffer: Option<Sge>) {
        if let (Some(from), Some(Run { start, length, .. })) = (buffer, self.delivery) {
            // SAFETY: the buffer holds so many bytes, and the caller's is in use until the request ends.
            unsafe { (start as *mut u8).copy_from(from.address as *const u8, length as usize) };
        }
        self.request.unfinished.fetch_sub(1, Relaxed);
    }
}
