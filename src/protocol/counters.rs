//! What a worker has done so far. Each message is counted once, by its sender.

use super::Engine;
use crate::base::{PeerId, Result};
use crate::endpoint::Platform;
use crate::protocol::Completions;

/// A number of operations, and the bytes of their data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Tally {
    pub count: u64,
    pub bytes: u64,
}

impl Tally {
    /// A cancelled offer can have any length, so the bytes may wrap around.
    #[inline(always)]
    pub(super) fn add(&mut self, bytes: usize) {
        (self.count, self.bytes) = (self.count + 1, self.bytes.wrapping_add(bytes as u64));
    }
}

/// What a worker has started towards one peer, or towards all, by protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Tagged and active messages that left in one frame.
    pub short_messages: Tally,
    /// Those that left in pieces, with no wait for their receive.
    pub eager_messages: Tally,
    /// Those whose data waited for their receive.
    pub rendezvous_messages: Tally,
    pub stream_sends: Tally,
    /// Puts, gets and updates.
    pub accesses: Tally,
}

impl Traffic {
    pub(crate) fn by_name(&self) -> [(&'static str, Tally); 5] {
        [
            ("short", self.short_messages),
            ("eager", self.eager_messages),
            ("rendezvous", self.rendezvous_messages),
            ("stream", self.stream_sends),
            ("one-sided", self.accesses),
        ]
    }

    pub(crate) fn add(&mut self, other: &Self) {
        let Self { short_messages, eager_messages, rendezvous_messages, stream_sends, accesses } =
            self;
        let ours = [short_messages, eager_messages, rendezvous_messages, stream_sends, accesses];
        for (ours, (_, Tally { count, bytes })) in ours.into_iter().zip(other.by_name()) {
            *ours = Tally { count: ours.count + count, bytes: ours.bytes.wrapping_add(bytes) };
        }
    }
}

/// What a worker has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// To all peers, living or not.
    pub traffic: Traffic,
    /// Bytes of large messages and of gets that this worker copied from other workers' memory.
    pub bytes_read: u64,
    /// Bytes of large messages and of puts that this worker copied into other workers' memory.
    pub bytes_written: u64,
    /// Rendezvous bytes that this worker sent as frames.
    pub bytes_streamed: u64,
    /// Direct copies that were refused and finished another way.
    pub refused_copies: u64,
    /// How often this worker was past its budget, and told a peer to keep its data.
    pub throttles: u64,
    /// Memory that unexpected messages hold now, and the most that they have held.
    pub unexpected_bytes: u64,
    pub peak_unexpected_bytes: u64,
}

impl<P: Platform, C: Completions> Engine<P, C> {
    pub fn counters(&self) -> Counters {
        let mut counters = self.state.counters;
        self.traffic_by_peer().for_each(|(_, traffic)| counters.traffic.add(&traffic));
        Counters { unexpected_bytes: self.state.budget.held() as u64, ..counters }
    }

    pub fn traffic(&self, peer: PeerId) -> Result<Traffic> {
        self.state.peers.endpoint(peer).map(|_| self.state.peers[peer].traffic)
    }

    /// Of those that are not forgotten.
    pub fn traffic_by_peer(&self) -> impl Iterator<Item = (PeerId, Traffic)> {
        self.state.peers.ids().into_iter().map(|id| (id, self.state.peers[id].traffic))
    }
}
