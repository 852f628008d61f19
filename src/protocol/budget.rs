//! The bound on unexpected messages.
//!
//! Past the budget a receiver keeps reading, since the message it wants may be the last. It tells
//! each peer that adds to the pile to send offers alone, until half of the pile is gone.
//! Where the receiver can get no further without more of their data, the budget is raised.
//! Offers take memory too, and a peer may not obey, so one that adds too much more is cut off.

use super::State;
use super::peer::Control;
use crate::base::PeerId;
use crate::protocol::Completions;
use crate::transport::Verdict;
use crate::wire::frame::THROTTLE;

/// How much a sender may send eagerly before it looks for a throttle.
pub const ALLOWANCE: usize = 512 << 10;
/// What a message takes from the allowance beyond its length: no less than a receiver spends.
pub const MESSAGE_CHARGE: usize = 160;

pub struct Budget {
    limit: usize,
    overdraft: usize,
    held: usize,
    throttled: Vec<PeerId>,
}

impl Budget {
    pub fn new(limit: usize, overdraft: usize) -> Self {
        Self { limit, overdraft, held: 0, throttled: Vec::new() }
    }

    pub fn held(&self) -> usize {
        self.held
    }

    /// How many more bytes may be buffered.
    pub fn room(&self) -> usize {
        self.limit.saturating_sub(self.held)
    }

    /// Doubles the budget for good, with room for at least so many more bytes.
    pub fn raise(&mut self, bytes: usize) {
        self.limit = self.limit.max(self.held).saturating_mul(2).max(self.held + bytes);
    }
}

impl<B, R, C: Completions> State<B, R, C> {
    #[inline(always)]
    pub(super) fn charge(&mut self, source: PeerId, bytes: usize) {
        self.budget.held += bytes;
        let peak = &mut self.counters.peak_unexpected_bytes;
        *peak = (*peak).max(self.budget.held as u64);
        if self.budget.held > self.budget.limit {
            self.throttle(source, bytes);
        }
    }

    #[cold]
    fn throttle(&mut self, source: PeerId, bytes: usize) {
        self.peers[source].overdrawn += bytes;
        if !std::mem::replace(&mut self.peers[source].throttling, true) {
            self.peers.tell(source, Control::words(THROTTLE, 1, 0));
            self.budget.throttled.push(source);
            self.counters.throttles += 1;
        }
    }

    /// What to make of a peer whose frame may have added to the pile.
    #[inline(always)]
    pub(super) fn judge_pile(&self, source: PeerId) -> Verdict {
        let Budget { held, limit, overdraft, .. } = self.budget;
        if held > limit && held - limit > overdraft && self.peers[source].overdrawn > overdraft {
            return Verdict::Reject("far more unexpected messages than TAGWIRE_UNEXPECTED_BUDGET");
        }
        Verdict::Continue
    }

    /// Whether the answers that a peer has not read take more memory than it may.
    pub(super) fn owes_too_much(&self, peer: PeerId) -> bool {
        self.peers[peer].control.len() * size_of::<Control>() > self.budget.overdraft
    }

    #[inline(always)]
    pub(super) fn refund(&mut self, source: PeerId, bytes: usize) {
        self.budget.held -= bytes;
        if !self.budget.throttled.is_empty() {
            self.relieve(source, bytes);
        }
    }

    #[cold]
    fn relieve(&mut self, source: PeerId, bytes: usize) {
        if let Some(peer) = self.peers.get_mut(source) {
            peer.overdrawn = peer.overdrawn.saturating_sub(bytes);
        }
        if self.budget.held <= self.budget.limit / 2 {
            self.end_throttles();
        }
    }

    pub(super) fn end_throttles(&mut self) {
        for id in self.budget.throttled.drain(..) {
            if let Some(peer) = self.peers.get_mut(id) {
                (peer.throttling, peer.overdrawn) = (false, 0);
                self.peers.tell(id, Control::words(THROTTLE, 0, 0));
            }
        }
    }
}
