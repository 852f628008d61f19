//! What a worker keeps for `tagwire status` and for the proof of a deadlock.

use super::answers::Answers;
use super::describer::Describer;
use crate::sys::clock::MILLISECOND;
use crate::sys::poller::Poller;
use crate::wire::address::WorkerId;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};

/// A blocked rank looks this often whether it is its turn to vote.
pub(super) const VOTE_PERIOD: u64 = 40 * MILLISECOND;

/// The atomics hand over no data, and a wrong value only moves a look at the mutexes.
pub struct Inspection {
    pub(super) poller: Arc<Poller>,
    pub(super) answers: Mutex<Option<Answers>>,
    pub(super) has_askers: AtomicBool,
    pub describer: OnceLock<Describer>,
    /// A long wait makes progress calls too, so it has its own time for a review, which is the second.
    pub(super) reviews_due: [AtomicU64; 2],
    /// This is the wave whose vote the last review found due. A later tick has seen all that was sent
    /// before that wave began.
    pub(super) due_wave: Mutex<Option<u32>>,
    /// When the rank was first seen to wait for the job's end, or zero.
    pub(super) finalizing_since: AtomicU64,
    /// The engine's fingerprint at the last review, and when a review first saw it.
    pub(super) last_change: Mutex<(u64, u64)>,
}

impl Inspection {
    pub fn new(worker: &WorkerId, poller: Arc<Poller>) -> Box<Self> {
        Box::new(Self {
            answers: Answers::open(worker, poller.clone()).into(),
            poller,
            has_askers: false.into(),
            describer: OnceLock::new(),
            reviews_due: Default::default(),
            due_wave: Mutex::default(),
            finalizing_since: 0.into(),
            last_change: Mutex::default(),
        })
    }

    /// Whether the status socket has had an event that no tick has seen to.
    pub fn is_asked(&self) -> bool {
        self.poller.has_flag()
    }

    /// For how long a wait may sleep without a tick.
    pub fn longest_sleep(&self) -> u64 {
        self.describer.get().map_or(u64::MAX, |_| 4 * VOTE_PERIOD)
    }
}
