//! The bound on unexpected messages.
//!
//! Past the budget a receiver keeps reading, since the message it wants may be the last. It tells
//! each peer that adds to the pile to send offers alone, until half of the pile is gone.

use super::State;
use super::peer::Control;
use crate::base::PeerId;
use crate::fabric::Completions;
use crate::wire::frame::THROTTLE;

/// How much a sender may send eagerly before it looks for a throttle.
pub const ALLOWANCE: usize = 512 << 10;
/// What a message takes from the allowance beyond its length: no less than a receiver spends.
pub const MESSAGE_CHARGE: usize = 160;

pub struct Budget {
    limit: usize,
    held: usize,
    throttled: Vec<PeerId>,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { limit, held: 0, throttled: Vec::new() }
    }

    pub fn held(&self) -> usize {
        self.held
    }
}

impl<B, R, C: Completions> State<B, R, C> {
    #[inline(always)]
    pub(super) fn charge(&mut self, source: PeerId, bytes: usize) {
        self.budget.held += bytes;
        if self.budget.held > self.budget.limit {
            self.throttle(source);
        }
    }

    #[cold]
    fn throttle(&mut self, source: PeerId) {
        if !std::mem::replace(&mut self.peers[source].throttling, true) {
            self.peers.tell(source, Control::words(THROTTLE, 1, 0));
            self.budget.throttled.push(source);
        }
    }

    #[inline(always)]
    pub(super) fn refund(&mut self, bytes: usize) {
        self.budget.held -= bytes;
        if !self.budget.throttled.is_empty() && self.budget.held <= self.budget.limit / 2 {
            self.lift_throttles();
        }
    }

    #[cold]
    fn lift_throttles(&mut self) {
        for id in self.budget.throttled.drain(..) {
            if let Some(peer) = self.peers.get_mut(id) {
                peer.throttling = false;
                self.peers.tell(id, Control::words(THROTTLE, 0, 0));
            }
        }
    }
}
