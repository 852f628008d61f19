//! The memory of an open port that peers reach: receive buffers, and the markers that
//! [`super::delivery`] reads. An exiting thread shares it with the worker.

use super::hca::{Hca, refused};
use super::slab::Slab;
use super::table::{BATCH, LOCAL_WRITE, REMOTE_READ, Sge, WcStatus, WorkCompletion};
use crate::base::Result;
use crate::sys::exit;
use crate::wire::verbs::{BUFFER_BYTES, MARKER};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Arc, Mutex, OnceLock};

/// The states of a slot before the marker lands in it.
const FREE: u8 = 0;
const AWAITED: u8 = MARKER + 1;

/// Receive buffers are added so many at a time, and a port has at most [`MOST_RECEIVES`].
pub const RECEIVES_A_SLAB: u32 = 512;
pub const MOST_RECEIVES: u32 = 4096;

pub struct Inbound {
    pub hca: Arc<Hca>,
    inboxes: [OnceLock<Slab>; (MOST_RECEIVES / RECEIVES_A_SLAB) as usize],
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
            inboxes: Default::default(),
            markers: Slab::new(hca, 1, LOCAL_WRITE | REMOTE_READ)?,
            is_discarding: false.into(),
            failed: Mutex::default(),
        };
        inbound.slots()[0].store(MARKER, SeqCst);
        inbound.provide(1)?;
        Ok(Arc::new(inbound))
    }

    /// Posts receives until there are so many, or as many as the queue takes. Only the worker calls it.
    pub fn provide(&self, wanted: u32) -> Result<()> {
        let most = self.hca.limits.receives;
        let starts = (0..wanted.min(most)).step_by(RECEIVES_A_SLAB as usize);
        for (start, inbox) in starts.zip(&self.inboxes).filter(|it| it.1.get().is_none()) {
            let slab =
                Slab::new(&self.hca, RECEIVES_A_SLAB.min(most - start) as usize, LOCAL_WRITE)?;
            let buffers: Vec<_> = inbox.get_or_init(|| slab).buffers().collect();
            // SAFETY: the buffers are registered, and nothing reads one before its completion.
            unsafe { self.hca.receive(&buffers) }
                .map_err(|errno| refused("post receives", errno))?;
        }
        Ok(())
    }

    /// Gives the buffer of the receive with this id, or `None` for any other work's.
    #[inline(always)]
    pub fn buffer_at(&self, id: u64) -> Option<Sge> {
        self.inboxes.iter().map_while(OnceLock::get).find_map(|inbox| inbox.buffer_at(id))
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
            if let Some(buffer) = self.buffer_at(completion.id) {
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
