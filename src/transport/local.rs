//! What the transport for peers on this host offers beyond the others.
//!
//! It is called statically, so that its fast paths inline into the protocols. Shared memory has this
//! place in a real worker, and a fake has it in the simulation.

use super::frames::Sink;
use super::lifecycle::Transport;
use crate::base::{Blocks, PeerId, RawSpan, Result, Slice};
use crate::memory::{Buffer, Copied, Generation, Region};
use crate::wire::address::Address;
use crate::wire::frame::Head;
use crate::wire::group::Locality;
use crate::wire::hello::SegmentKey;
use crate::wire::rkey::Rkey;
use std::ops::Range;
use std::sync::atomic::AtomicU64;

/// From this length on, how a payload is copied matters more than the calls around it.
pub const LONG_FRAME: usize = 3 << 10;

/// The number of words that [`SharedMemory::claims`] gives.
pub const CLAIM_SLOTS: usize = 64;

/// The fast paths. Each declines for a peer that has another transport.
pub trait Local<R: Region>: Transport<R> + SharedMemory<R> {
    /// [`super::Frames::send`], inlined.
    fn try_send(
        &mut self,
        peer: PeerId,
        length: usize,
        fill: impl FnOnce(&mut [u8]) -> Option<Head>,
    ) -> bool;

    /// Sends a ready payload of [`LONG_FRAME`] bytes or more, copied in the transport's own way.
    fn send_long(&mut self, peer: PeerId, head: Head, bytes: RawSpan) -> bool {
        self.try_send(peer, bytes.len(), |payload| {
            bytes.copy_to(payload);
            Some(head)
        })
    }

    /// [`Transport::poll`], inlined. It is called on every progress call.
    fn poll_inline(&mut self, sink: &mut impl Sink) -> bool;

    /// Shows a peer's next frame to `take`, which consumes it by returning `Some`. While there is
    /// none it looks up to `spins` times more. `length` is the payload's likely length.
    fn take_next<T>(
        &mut self,
        peer: PeerId,
        length: usize,
        spins: u32,
        take: impl FnOnce(Head, RawSpan) -> Option<T>,
    ) -> Option<T>;

    /// Whether a poll finds this peer's frames with no tick before it.
    fn is_polled(&self, peer: PeerId) -> bool;

    /// Whether a poll would find nothing.
    fn is_silent(&self) -> bool;

    /// Whether frames have been coming, so that system calls between polls would delay some.
    fn is_busy(&self) -> bool;

    /// Asks the kernel now whether a peer lives, so that the next tick reports its death.
    fn check_peer(&mut self, _peer: PeerId) {}

    /// Whether a peer's process runs, where that is known with no system call.
    fn is_running(&self, _peer: PeerId) -> Option<bool> {
        None
    }
}

/// Whether this side can copy to and from a peer's memory by address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    None,
    /// The peer is this worker, so there is no second processor to share the work.
    Own,
    /// Both sides can copy at once, dividing the work through [`SharedMemory::claims`].
    Shared,
}

/// The way that a transfer goes, seen from this side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Inbound,
    Outbound,
}

/// A place in a peer's address space.
#[derive(Clone, Copy)]
pub struct RemoteAddress {
    pub address: u64,
    /// Where the place is in a region, the copy fails once that region is destroyed.
    pub generation: Option<Generation>,
}

impl RemoteAddress {
    /// A place in a buffer that the peer keeps until this side has answered.
    pub fn in_buffer(start: u64, offset: usize) -> Self {
        Self { address: start.wrapping_add(offset as u64), generation: None }
    }
}

/// What became of an offer to let a peer map a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    Shared,
    Retry,
    Unsupported,
}

/// What became of an offer to let a peer map a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SegmentOffer {
    Made(SegmentKey),
    Retry,
    Unsupported,
}

/// Zeroed memory that the workers on a host share. Dropping it leaves the bytes to the others.
pub trait Segment {
    fn memory(&self) -> Slice;

    /// Frees some whole pages, where they can be had again without fail. Their bytes may become zeros.
    fn trim(&self, range: Range<usize>);

    /// Frees all the pages, for every worker that has the segment.
    fn discard(&self);
}

/// Ways to a peer's memory that need no registration. Every method may decline.
pub trait SharedMemory<R: Region> {
    type Segment: Segment;

    fn reach(&self, peer: PeerId) -> Reach;

    /// Words that both sides can change atomically, or none.
    fn claims(&self, peer: PeerId, direction: Direction) -> &[AtomicU64];

    /// Copies between a range of a contiguous buffer and the peer's memory.
    fn copy(
        &mut self,
        peer: PeerId,
        direction: Direction,
        buffer: &mut dyn Buffer,
        range: Range<usize>,
        remote: RemoteAddress,
    ) -> Copied;

    /// Says where this worker runs. `own` is its address.
    fn locality(&self, own: &Address) -> Locality;

    /// A segment needs no RMA service, and takes no descriptor of its own.
    fn create_segment(&mut self, length: usize) -> Result<Self::Segment>;

    /// Lets a peer map one of this worker's segments once, and gives the key, which any later frame can
    /// carry to it. The answer is `Retry` until both sides have connected.
    fn offer_segment(&mut self, peer: PeerId, segment: &Self::Segment) -> SegmentOffer;

    /// Maps a segment that a peer has offered, and still has.
    fn map_segment(&mut self, peer: PeerId, key: &SegmentKey) -> Result<Self::Segment>;

    /// Acts as a fence in every process on this host whose locality says that it is enrolled.
    fn fence_peers(&self) {}

    /// Offers a peer a region's memory to map, under a ticket. It arrives before any later frame.
    fn share(&mut self, peer: PeerId, ticket: u64, region: &R) -> Sharing;

    /// Maps what a peer shared last, if that has this ticket and length.
    fn map(&mut self, peer: PeerId, ticket: u64, length: usize) -> Option<R>;

    /// Starts a GPU's copy from some blocks of a peer's device memory to the front of a buffer that
    /// has not been written. The copy is over when the buffer settles.
    fn import(
        &mut self,
        peer: PeerId,
        into: &mut R::Buffer,
        rkey: &Rkey,
        blocks: &[Blocks],
    ) -> bool;

    /// Whether the peer still stands by the buffers that it has registered.
    fn is_intact(&self, peer: PeerId) -> bool;
}
