//! Lends the station's blocks to links, for payloads too long for a ring.
//!
//! A link may hold half of the blocks. One that finds them all lent to others streams through its
//! own ring instead, so peers that do not read can slow a transfer and never stop it.

use super::Shm;
use super::ring::LONGEST_PAYLOAD;
use super::station::{BLOCK_BYTES, BLOCKS, bits};
use super::stores::Stores;
use crate::base::{PeerId, RawSpan};
use crate::wire::frame::Head;

const MOST_BORROWED: usize = BLOCKS / 2;
/// The ring space of a record that names a block.
const REFERENCE_BYTES: u64 = 64;

pub struct Loans {
    /// A bit for each block that is lent.
    lent: u64,
    /// Its link, and the position there at which it comes back.
    terms: [(usize, u64); BLOCKS],
}

impl Default for Loans {
    fn default() -> Self {
        Self { lent: 0, terms: [(0, 0); BLOCKS] }
    }
}

impl Shm {
    /// Takes back the blocks that were read, and those of links that are gone.
    pub(super) fn recall_blocks(&mut self) {
        for block in bits(self.loans.lent) {
            let (index, due) = self.loans.terms[block];
            if let Some(link) = &mut self.links[index] {
                if link.writer.as_ref().is_some_and(|writer| writer.consumed() < due) {
                    continue;
                }
                link.borrowed -= 1;
            }
            self.loans.lent &= !(1 << block);
        }
    }

    /// Whether a link could borrow so many blocks now. Asks the readers only where it must.
    fn can_borrow(&mut self, peer: PeerId, blocks: usize) -> bool {
        let can = |local: &Self| {
            blocks <= local.loans.lent.count_zeros() as usize
                && local.link(peer).is_some_and(|link| link.borrowed + blocks <= MOST_BORROWED)
        };
        can(self) || {
            self.recall_blocks();
            can(self)
        }
    }

    fn ring_has_room(&mut self, peer: PeerId, bytes: u64) -> bool {
        self.link_mut(peer)
            .and_then(|link| link.writer.as_mut())
            .is_some_and(|writer| writer.has_room(bytes))
    }

    /// Allows for a few short pieces, which go through the ring.
    pub fn has_room(&mut self, peer: PeerId, length: usize) -> bool {
        let blocks = length.div_ceil(BLOCK_BYTES) + 1;
        // The lowest free blocks are used first, so this keeps the cache's share of them small.
        self.recall_blocks();
        self.ring_has_room(peer, 3 * LONGEST_PAYLOAD as u64 + (blocks as u64 + 4) * REFERENCE_BYTES)
            && self.can_borrow(peer, blocks)
    }

    pub(super) fn can_stage(&mut self, peer: PeerId, length: usize) -> bool {
        length <= BLOCK_BYTES
            && self.ring_has_room(peer, REFERENCE_BYTES)
            && self.can_borrow(peer, 1)
    }

    /// Sends a frame whose payload lies in a block. [`Self::can_stage`] must have said yes.
    #[inline(never)]
    pub(super) fn stage(
        &mut self,
        peer: PeerId,
        length: usize,
        fill: impl FnOnce(&mut [u8]) -> Option<Head>,
    ) -> bool {
        let link = self.links[peer.index()].as_mut().expect("the link has room");
        let writer = link.writer.as_mut().expect("the link has room");
        let block = self.loans.lent.trailing_ones() as u8;
        let Some(head) = fill(self.station.block_mut(block, length)) else { return false };
        writer.write_reference(head, block, length);
        self.loans.lent |= 1 << block;
        self.loans.terms[usize::from(block)] = (peer.index(), writer.position());
        link.borrowed += 1;
        if !writer.is_polled() {
            link.ring();
        }
        true
    }

    /// Has `send` copy with the link's stores.
    fn with_stores<R>(
        &mut self,
        peer: PeerId,
        send: impl FnOnce(&mut Self, &mut Stores) -> R,
    ) -> R {
        let mut stores = self.link(peer).map(|link| link.stores).unwrap_or_default();
        let sent = send(self, &mut stores);
        self.link_mut(peer).into_iter().for_each(|link| link.stores = stores);
        sent
    }

    #[inline(never)]
    pub fn send_long(&mut self, peer: PeerId, head: Head, bytes: RawSpan) -> bool {
        self.with_stores(peer, |local, stores| {
            local.send(peer, bytes.len(), |payload| {
                stores.copy(bytes, payload);
                Some(head)
            })
        })
    }

    pub fn stream_in_place(&mut self, peer: PeerId, head: Head, bytes: RawSpan) -> usize {
        self.with_stores(peer, |local, stores| {
            local.stream(peer, bytes.len(), |payload| {
                stores.copy(bytes.part(0..payload.len()), payload);
                Some(head)
            })
        })
    }

    pub fn stream(
        &mut self,
        peer: PeerId,
        most: usize,
        fill: impl FnOnce(&mut [u8]) -> Option<Head>,
    ) -> usize {
        let mut length = most.min(BLOCK_BYTES);
        if length > LONGEST_PAYLOAD && !self.can_stage(peer, length) {
            if self.link(peer).is_some_and(|link| link.borrowed > 0) {
                return 0;
            }
            length = LONGEST_PAYLOAD;
        }
        if self.send(peer, length, fill) { length } else { 0 }
    }
}
