//! Sends frames, through the control segment's blocks where a payload is too long for a ring.
//!
//! A link may hold half of the blocks. One that finds them all held by others streams through its
//! own ring instead, so peers that do not read can slow a transfer and never stop it. So does one
//! whose peer has yet to map the blocks, since only the ring would outlive this process.

use super::control::{BLOCK_BYTES, bits};
use super::ring::{Filler, LINE, LONGEST_PAYLOAD, Ready};
use super::state::{Holder, Shm};
use crate::base::{PeerId, RawSpan};
use crate::transport::{Fill, Frames};
use crate::wire::frame::Head;

/// A record that names a block takes this much of the ring.
const REFERENCE_BYTES: u64 = LINE as u64;

impl Shm {
    /// Frees the blocks that were read, and those of links that are gone.
    pub(super) fn reclaim_blocks(&mut self) {
        for block in bits(self.blocks.used) {
            let Holder { index, until } = self.blocks.holders[block];
            if let Some(link) = self.links.get_mut(index) {
                if link.writer.as_ref().is_some_and(|writer| writer.consumed() < until) {
                    continue;
                }
                link.blocks.held -= 1;
            }
            self.blocks.used &= !(1 << block);
        }
    }

    /// Whether a link could take so many blocks now. It asks the readers only where it must.
    fn has_blocks(&mut self, peer: PeerId, blocks: usize) -> bool {
        let has = |this: &Self| {
            let link = this.links.get(peer.index());
            blocks <= this.blocks.used.count_zeros() as usize
                && link.is_some_and(|link| link.blocks.held + blocks <= link.blocks.quota)
        };
        has(self) || {
            self.reclaim_blocks();
            has(self)
        }
    }

    fn ring_has_room(&mut self, peer: PeerId, bytes: u64) -> bool {
        let writer = self.links.get_mut(peer.index()).and_then(|link| link.writer.as_mut());
        writer.is_some_and(|writer| writer.has_room(bytes))
    }

    fn can_stage(&mut self, peer: PeerId, length: usize) -> bool {
        length <= BLOCK_BYTES
            && self.ring_has_room(peer, REFERENCE_BYTES)
            && self.has_blocks(peer, 1)
    }

    /// Sends a frame whose payload lies in a block. [`Self::can_stage`] must have said yes.
    #[inline(never)]
    fn stage(&mut self, peer: PeerId, length: usize, fill: impl Filler) -> bool {
        let (link, control) = self.links.with_control(peer.index()).expect("the link has room");
        let writer = link.writer.as_mut().expect("the link has room");
        let block = self.blocks.used.trailing_ones() as u8;
        let Some(head) = fill.fill(writer, control.block_mut(block, length)) else { return false };
        writer.write_reference(head, block, length);
        self.blocks.used |= 1 << block;
        self.blocks.holders[usize::from(block)] =
            Holder { index: peer.index(), until: writer.position() };
        link.blocks.held += 1;
        if !writer.is_polled() {
            link.ring();
        }
        true
    }

    #[inline(always)]
    pub(super) fn write_frame(&mut self, peer: PeerId, length: usize, fill: impl Filler) -> bool {
        if length > LONGEST_PAYLOAD {
            return self.can_stage(peer, length) && self.stage(peer, length, fill);
        }
        let Some(link) = self.links.get_mut(peer.index()) else { return false };
        link.send(length, fill)
    }

    fn write_piece(&mut self, peer: PeerId, most: usize, fill: impl Filler) -> usize {
        let mut length = most.min(BLOCK_BYTES);
        if length > LONGEST_PAYLOAD && !self.can_stage(peer, length) {
            if self.links.get(peer.index()).is_some_and(|link| link.blocks.held > 0) {
                return 0;
            }
            length = LONGEST_PAYLOAD;
        }
        if self.write_frame(peer, length, fill) { length } else { 0 }
    }
}

impl Frames for Shm {
    fn send(&mut self, peer: PeerId, length: usize, fill: Fill) -> bool {
        self.write_frame(peer, length, fill)
    }

    fn stream(&mut self, peer: PeerId, most: usize, fill: Fill) -> usize {
        self.write_piece(peer, most, fill)
    }

    fn stream_in_place(
        &mut self,
        peer: PeerId,
        head: Head,
        bytes: RawSpan,
        piece: usize,
    ) -> Option<usize> {
        Some(self.write_piece(peer, bytes.len().min(piece), Ready(head, bytes)))
    }

    /// It allows for a few short pieces, which go through the ring.
    fn has_room(&mut self, peer: PeerId, length: usize) -> bool {
        let blocks = length.div_ceil(BLOCK_BYTES) + 1;
        // The lowest free blocks are used first, so this keeps the cache's share of them small.
        self.reclaim_blocks();
        self.ring_has_room(peer, 3 * LONGEST_PAYLOAD as u64 + (blocks as u64 + 4) * REFERENCE_BYTES)
            && self.has_blocks(peer, blocks)
    }
}
