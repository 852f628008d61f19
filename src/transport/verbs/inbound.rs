//! The memory of an open port that peers reach: receive buffers, and the markers that
//! [`super::delivery`] reads. An exiting thread shares it with the worker.

use super::hca::Hca;
use super::slab::Slab;
use super::table::{BATCH, LOCAL_WRITE, REMOTE_READ, Sge, WcStatus, WorkCompletion};
use crate::base::Result;
use crate::sys::exit;
use crate::wire::verbs::{BUFFER_BYTES, MARKER};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Arc, Mutex};

/// The states of a slot before the marker lands in it.
const FREE: u8 = 0;
const AWAITED: u8 = MARKER + 1;

pub struct Inbound {
    pub hca: Arc<Hca>,
    pub inbox: Slab,
    /// The first byte is the marker that peers read. Each other is a slot for a read of a peer's.
    markers: Slab,
    /// This is set before the exit takes any completion, since the worker's polls then have gaps.
    is_discarding: AtomicBool,
    /// The numbers of the pairs whose discarded completions were failures.
    failed: Mutex<Vec<u32>>,
}

impl Inbound {
    pub fn new(hca: &Arc<Hca>) -> Result<Arc<Self>> {
        let inbound = Self {
            hca: hca.clone(),
            inbox: Slab::new(hca, hca.limits.receives as usize, LOCAL_WRITE)?,
            markers: Slab::new(hca, 1, LOCAL_WRITE | REMOTE_READ)?,
            is_discarding: false.into(),
            failed: Mutex::default(),
        };
        inbound.slots()[0].store(MARKER, SeqCst);
        Ok(Arc::new(inbound))
    }

    fn slots(&self) -> &[AtomicU8] {
        // SAFETY: the slab is one buffer long, and only atomics and the HCA touch it.
        unsafe { std::slice::from_raw_parts(self.markers.start() as *const _, BUFFER_BYTES) }
    }

    /// Gives the marker as a peer reads it, with an rkey for its key.
    pub fn marker(&self) -> Sge {
        Sge { key: self.markers.keys().remote, ..self.slot(0) }
    }

    pub fn claim_slot(&self) -> Option<usize> {
        let claim = |slot: &AtomicU8| slot.compare_exchange(FREE, AWAITED, SeqCst, SeqCst).is_ok();
        self.slots().iter().position(claim)
    }

    pub fn slot(&self, index: usize) -> Sge {
        let address = self.markers.start() + index as u64;
        Sge { address, length: 1, key: self.markers.keys().local }
    }

    /// Frees a slot if a peer's marker has landed in it, and returns whether it had.
    pub fn take_marker(&self, slot: usize) -> bool {
        self.slots()[slot].compare_exchange(MARKER, FREE, SeqCst, SeqCst).is_ok()
    }

    /// Whether a completion that was discarded told of the pair's failure.
    pub fn has_failed(&self, pair: u32) -> bool {
        exit::lock_briefly(&self.failed).is_none_or(|failed| failed.contains(&pair))
    }

    /// From now on the worker gets no completions.
    pub fn poll_and_discard(&self) {
        self.is_discarding.store(true, SeqCst);
        if !self.hca.polling.is_interrupted() {
            let mut room = [WorkCompletion::default(); BATCH];
            self.discard(self.hca.poll(&mut room).unwrap_or_default());
        }
    }

    #[inline(always)]
    pub fn is_discarding(&self) -> bool {
        self.is_discarding.load(SeqCst)
    }

    /// Gives the buffers of received frames back to the HCA unread.
    #[cold]
    pub fn discard(&self, completions: &[WorkCompletion]) {
        for completion in completions {
            if let Some(buffer) = self.inbox.buffer_at(completion.id) {
                // SAFETY: the HCA has given it back, and nothing reads it.
                let _ = unsafe { self.hca.receive(&[buffer]) };
            }
            if completion.ending != WcStatus::Done
                && let Some(mut failed) = exit::lock_briefly(&self.failed)
            {
                failed.push(completion.pair);
            }
        }
    }
}
