//! The bound on the memory of unexpected messages.
//!
//! Past the budget a receiver keeps reading, since the message that it wants may be the last. It
//! throttles each peer that adds to the unexpected queue, until the queue is down to half of the
//! budget. A throttled peer sends an RTS for every message. Where the receiver can get no further
//! without more of their data, the budget is raised. An RTS takes memory too, and a peer may not
//! obey, so one that goes on past a hard limit is disconnected.

use super::peer_state::Control;
use crate::base::PeerId;
use crate::protocol::counters::Counters;
use crate::protocol::peer::{Peer, Peers};
use crate::wire::frame::THROTTLE;

#[derive(Default)]
pub struct Budget {
    limit: usize,
    /// How far past the limit one peer may go.
    hard_limit: usize,
    used: usize,
    peak: usize,
    throttled: Vec<PeerId>,
    throttle_count: u64,
}

impl Budget {
    pub fn new(limit: usize, hard_limit: usize) -> Self {
        Self { limit, hard_limit, ..Self::default() }
    }

    pub fn used(&self) -> usize {
        self.used
    }

    pub fn has_room(&self, bytes: usize) -> bool {
        bytes <= self.limit.saturating_sub(self.used)
    }

    /// Doubles the budget for good, with room for at least this many more bytes.
    pub fn raise(&mut self, bytes: usize) {
        self.limit = self.limit.max(self.used).saturating_mul(2).max(self.used + bytes);
    }

    /// Counts memory for data that this side has asked for, which is no fault of the sender's.
    #[inline(always)]
    pub fn reserve(&mut self, bytes: usize) {
        self.used += bytes;
        self.peak = self.peak.max(self.used);
    }

    /// Counts memory for what a peer has sent unasked, and throttles it if that is past the budget.
    #[inline(always)]
    pub fn charge(&mut self, peers: &mut Peers, sender: PeerId, bytes: usize) {
        self.reserve(bytes);
        if self.used > self.limit {
            self.throttle(peers, sender, bytes);
        }
    }

    #[cold]
    fn throttle(&mut self, peers: &mut Peers, sender: PeerId, bytes: usize) {
        if !peers[sender].flow.is_throttling() {
            peers.send_control(sender, Control::words(THROTTLE, 1, 0));
            self.throttled.push(sender);
            self.throttle_count += 1;
        }
        *peers[sender].flow.excess.get_or_insert(0) += bytes;
    }

    #[inline(always)]
    pub fn refund(&mut self, peers: &mut Peers, sender: PeerId, bytes: usize) {
        self.used -= bytes;
        if !self.throttled.is_empty() {
            self.review_throttles(peers, sender, bytes);
        }
    }

    #[cold]
    fn review_throttles(&mut self, peers: &mut Peers, sender: PeerId, refunded: usize) {
        if let Some(excess) = peers.get_mut(sender).and_then(|peer| peer.flow.excess.as_mut()) {
            *excess = excess.saturating_sub(refunded);
        }
        if self.used <= self.limit / 2 {
            self.end_throttles(peers);
        }
    }

    pub fn end_throttles(&mut self, peers: &mut Peers) {
        for id in self.throttled.drain(..) {
            if let Some(peer) = peers.get_mut(id) {
                peer.flow.excess = None;
                peers.send_control(id, Control::words(THROTTLE, 0, 0));
            }
        }
    }

    #[inline(always)]
    pub fn is_past_hard_limit(&self, peers: &Peers, sender: PeerId) -> bool {
        self.used > self.limit
            && self.used - self.limit > self.hard_limit
            && peers[sender].flow.excess.is_some_and(|excess| excess > self.hard_limit)
    }

    /// Whether the answers that a peer has not read take more memory than the hard limit.
    pub fn has_too_many_answers(&self, peer: &Peer) -> bool {
        peer.flow.control_bytes() > self.hard_limit
    }

    pub fn report(&self, counters: &mut Counters) {
        counters.unexpected_bytes = self.used as u64;
        counters.peak_unexpected_bytes = self.peak as u64;
        counters.throttles = self.throttle_count;
    }
}
