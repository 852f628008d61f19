//! Writes that had no acknowledgement when their connection failed.
//!
//! Such a write may have arrived, and a target that polls its bytes may have acted on it and reset
//! them. To write it again would then be wrong. So each side asks its HCA which packet each of its
//! pairs expected next, and tells the other in the next wire-up. A write whose packets all came
//! before that one has succeeded, and any other fails and is done again by request.

use super::request::RequestPart;
use crate::wire::verbs::ExpectedPacket;

/// Packet sequence numbers have 24 bits.
pub const PACKET_MASK: u32 = 0xff_ffff;

/// Counts the packets of a pair's work as its HCA does, and keeps the writes that are in doubt.
#[derive(Default)]
pub struct Doubts {
    /// The number of the pair at the peer.
    their_pair: u32,
    first_packet: u32,
    /// A packet carries two to this power bytes.
    packet_bits: u32,
    /// The work that was posted takes so many packets, and so many of those were acknowledged.
    pub posted: u64,
    acknowledged: u64,
    /// Each part is done once so many packets have arrived.
    parts: Vec<(u64, RequestPart)>,
}

impl Doubts {
    pub fn new(their_pair: u32, first_packet: u32, mtu: u8) -> Self {
        Self { their_pair, first_packet, packet_bits: 7 + u32::from(mtu), ..Self::default() }
    }

    /// Counts a work request, and returns how many packets there are up to its end. A read takes a
    /// number for each packet of its answer.
    #[inline(always)]
    pub fn count(&mut self, length: u32) -> u64 {
        self.posted += u64::from(length.saturating_sub(1) >> self.packet_bits) + 1;
        self.posted
    }

    #[inline(always)]
    pub fn acknowledge(&mut self, packets: u64) {
        self.acknowledged = packets;
    }

    pub fn keep(&mut self, packets: u64, part: RequestPart) {
        self.parts.push((packets, part));
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// Whether the protocol still waits for any, which it does not once it has lost the peer.
    pub fn are_awaited(&self) -> bool {
        self.parts.iter().any(|(_, part)| part.request.completion.is_awaited())
    }

    /// Returns how many packets have arrived, unless the peer's word cannot be right. A driver that
    /// does not ask its HCA gives zero, or the number that it was given at first.
    fn arrived(&self, expected: Option<&ExpectedPacket>) -> Option<u64> {
        let next = expected.filter(|it| it.pair == self.their_pair)?.packet.get();
        let unacknowledged = self.first_packet.wrapping_add(self.acknowledged as u32);
        let arrived =
            self.acknowledged + u64::from(next.wrapping_sub(unacknowledged) & PACKET_MASK);
        (![0, self.first_packet].contains(&next) && arrived <= self.posted).then_some(arrived)
    }

    /// Ends every part, by what the peer says of this rail.
    pub fn resolve(self, expected: Option<&ExpectedPacket>) {
        let arrived = self.arrived(expected).unwrap_or(self.acknowledged);
        self.parts.into_iter().filter(|it| it.0 <= arrived).for_each(|(_, part)| part.finish(None));
    }
}

#[cfg(test)]
mod tests {
    use super::super::request::RdmaRequest;
    use super::*;

    /// Fails three writes of 1, 3 and 1 packets behind one that was acknowledged.
    fn successes(first_packet: u32, pair: u32, packet: u32) -> [bool; 3] {
        let mut doubts = Doubts::new(7, first_packet, 3);
        let packets = doubts.count(0);
        doubts.acknowledge(packets);
        let completions = [8, 2049, 1024].map(|length| {
            let (request, packets) = (RdmaRequest::new(None), doubts.count(length));
            doubts.keep(packets, request.part(None));
            request.completion.clone()
        });
        assert!(doubts.are_awaited() && completions.iter().all(|it| it.outcome().is_none()));
        doubts.resolve(Some(&ExpectedPacket { pair: pair.into(), packet: packet.into() }));
        completions.map(|it| it.outcome().unwrap().is_ok())
    }

    #[test]
    fn a_write_succeeds_if_all_its_packets_have_arrived() {
        for first in [100, PACKET_MASK - 3] {
            for (arrived, whole) in [(1, 0), (2, 1), (3, 1), (4, 1), (5, 2), (6, 3)] {
                let next = (first + arrived) & PACKET_MASK;
                let whole = if next == 0 { 0 } else { whole };
                assert_eq!(successes(first, 7, next), [0, 1, 2].map(|index| index < whole));
            }
        }
    }

    #[test]
    fn no_write_succeeds_by_a_number_that_cannot_be_right() {
        for (pair, packet) in [(8, 106), (7, 107), (7, 100), (7, 99), (7, 0)] {
            assert_eq!(successes(100, pair, packet), [false; 3]);
        }
    }
}
