//! Times long puts and gets, to choose whether the target should copy half of each.

use crate::protocol::tuning::{Tuner, Way};
use std::collections::VecDeque;

/// A long transfer. `Way::Direct` means that the target helps with it.
pub struct Transfer {
    /// The transfer ends when this request is done.
    pub request: u64,
    pub way: Way,
    pub is_mapped: bool,
    pub length: usize,
    pub started: u64,
}

#[derive(Default)]
pub struct CopyTimer {
    /// The other way is streaming for unmapped memory and copying alone for mapped memory, so each
    /// kind has a tuner of its own.
    tuners: Option<Box<[Tuner; 2]>>,
    running: VecDeque<Transfer>,
    last_end: u64,
}

impl CopyTimer {
    fn tuner(&mut self, is_mapped: bool) -> &mut Tuner {
        &mut self.tuners.get_or_insert_default()[usize::from(is_mapped)]
    }

    pub fn choose(&mut self, is_mapped: bool, length: usize) -> Way {
        self.tuner(is_mapped).choose(length).way
    }

    /// Keeps the transfers in the order of their requests.
    pub fn start(&mut self, transfer: Transfer) {
        let at = self.running.partition_point(|earlier| earlier.request <= transfer.request);
        self.running.insert(at, transfer);
    }

    /// Forgets the transfer of a request that the target declined, since its time means nothing.
    pub fn discard(&mut self, request: u64) {
        self.running.retain(|transfer| transfer.request != request);
    }

    /// Whether a transfer has ended, given the number of the last request that is done.
    #[inline(always)]
    pub fn is_due(&self, done: u64) -> bool {
        self.running.front().is_some_and(|transfer| transfer.request <= done)
    }

    /// Transfers queue, so each is timed from the end of the one before, and those that end together
    /// share their time.
    pub fn stop(&mut self, done: u64, now: u64) {
        let ended = self.running.partition_point(|transfer| transfer.request <= done);
        for _ in 0..ended {
            let Some(transfer) = self.running.pop_front() else { break };
            let elapsed = (now - transfer.started.max(self.last_end)) / ended as u64;
            self.tuner(transfer.is_mapped).record(transfer.way, transfer.length, elapsed);
        }
        self.last_end = now;
    }
}
