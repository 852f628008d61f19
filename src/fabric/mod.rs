//! What the engine needs of transports and of the caller's memory. Imports `base`.
#![forbid(unsafe_code)]

mod export;
mod region;

pub use export::{Errand, Export, ExportKind, Flight, Hold, Takeoff};
pub use region::{Lending, Region, Witness};

use crate::base::{Blocks, Error, Outcome, PeerId, RawSpan, RawSpanMut, Result, Rights};
use std::ops::Range;
use std::sync::atomic::AtomicU64;

/// The fixed part of a frame. A transport carries it without looking.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    pub kind: u8,
    pub words: [u64; 2],
}

/// A copy did not happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refused;

pub type Copied = std::result::Result<(), Refused>;

/// The caller's data, seen as a run of bytes.
///
/// Data without an address is read or written once, front to back. It may be late: a device copies
/// it in its own time, or it may not be touched yet. Dropping it then waits for the device.
pub trait Buffer {
    fn length(&self) -> usize;
    /// Where the bytes lie, if they are contiguous and a peer may copy them itself.
    fn address(&self) -> Option<u64>;
    fn read(&mut self, offset: usize, into: RawSpanMut) -> Copied;
    fn write(&mut self, offset: usize, from: RawSpan) -> Copied;

    /// The bytes in a range, in place, if they are contiguous.
    fn view(&self, _range: Range<usize>) -> Option<RawSpan<'_>> {
        None
    }

    /// Like `view`, of a receive's buffer.
    fn window(&mut self, _range: Range<usize>) -> Option<RawSpanMut<'_>> {
        None
    }

    /// A shortcut for writing a whole message that fits, after which the buffer is forgotten, not
    /// dropped. It may decline, and then writes nothing.
    fn fill_plainly(&mut self, _message: RawSpan) -> bool {
        false
    }

    /// Notes that another process or a card has written a range, for tools that track such things.
    fn note_written(&mut self, _range: Range<usize>) {}

    fn is_late(&self) -> bool {
        false
    }

    /// Whether it may be touched. Before that it cannot be read, and keeps what is written.
    fn has_begun(&mut self) -> bool {
        true
    }

    /// The end of what can be read now from an offset on. It fetches ahead, lets go of what lies
    /// before the offset, and looks no further once it has found `least` bytes.
    fn readable(&mut self, _offset: usize, _least: usize) -> usize {
        self.length()
    }

    /// The end of what should be written by now. It takes more, and holds more memory for that.
    fn writable(&mut self) -> usize {
        self.length()
    }

    /// Nothing more is read or written. `None` while a copy still uses the caller's memory.
    fn settle(&mut self) -> Option<Result<()>> {
        Some(Ok(()))
    }
}

/// Where the engine reports the end of each pending operation, exactly once.
pub trait Completions {
    type Token: Copy;
    fn complete(&mut self, token: Self::Token, outcome: Outcome);
}

/// What a path does cheaply.
#[derive(Clone, Copy, Debug, Default)]
pub struct Costs {
    /// The longest payload that [`Fabric::send`] is sure to take once the peer has caught up.
    /// It may take longer ones.
    pub frame: usize,
    /// The longest message worth sending before its receive is known.
    pub eager: usize,
    /// The peer is this worker, so waiting for its answer is waiting for nobody.
    pub own: bool,
    /// The peer is on this host, so its regions may be mapped or copied to.
    pub local: bool,
    /// The peer may export its memory, though it is on another host.
    pub exports: bool,
}

/// Whether this side can copy to and from a peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    None,
    /// The peer is this worker, so there is no second processor to share the work.
    Own,
    /// Both sides can copy at once, dividing the work through [`Fabric::claims`].
    Shared,
}

/// The way a transfer goes, seen from this side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Inbound,
    Outbound,
}

/// The number of words that [`Fabric::claims`] gives.
pub const CLAIM_SLOTS: usize = 64;

/// What the engine says of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Continue,
    /// Taken; the frames behind it are better left for a later turn.
    Enough,
    /// The peer broke the protocol. The fabric cuts it off and reports it lost.
    Reject(&'static str),
}

/// The engine, as a fabric sees it.
pub trait Sink {
    /// A peer that this side has not named made contact. Comes before its first frame.
    fn joined(&mut self, peer: PeerId);
    fn frame(&mut self, peer: PeerId, head: Head, payload: RawSpan) -> Verdict;
    /// A shortcut for `frame` that calls nothing. It may decline, and then changes nothing.
    fn frame_quickly(&mut self, peer: PeerId, head: Head, payload: RawSpan) -> Option<Verdict>;
    /// Lets `read` put up to `most` bytes of a streamed frame straight where they belong, and say
    /// how many it did. It may decline, and then `read` is not called.
    fn land(
        &mut self,
        peer: PeerId,
        head: Head,
        most: usize,
        read: impl FnOnce(RawSpanMut) -> usize,
    ) -> Option<Verdict>;
    /// Comes after the peer's last frame, once it can no longer write this side's memory.
    fn lost(&mut self, peer: PeerId, cause: Error);
}

/// From here on, how a payload is copied matters more than the calls around it.
pub const LONG_FRAME: usize = 3 << 10;

/// Ordered, reliable frames to each peer and, where the path has them, remote reads and writes.
pub trait Fabric {
    type Buffer: Buffer;
    type Region: Region<Buffer = Self::Buffer>;

    /// Picks a path and starts to connect. Later failures come through [`Sink::lost`].
    fn open(&mut self, peer: PeerId) -> Result<Costs>;

    /// Sends a frame with exactly `length` bytes of payload, if there is room now.
    /// `fill` writes the payload and gives the head, or `None` to send nothing.
    fn send(
        &mut self,
        peer: PeerId,
        length: usize,
        fill: impl FnOnce(&mut [u8]) -> Option<Head>,
    ) -> bool;

    /// A shortcut for `send` that calls nothing. It may always decline.
    #[inline(always)]
    fn send_quickly(
        &mut self,
        peer: PeerId,
        length: usize,
        fill: impl FnOnce(&mut [u8]) -> Option<Head>,
    ) -> bool {
        self.send(peer, length, fill)
    }

    /// `send`, for a payload that is ready.
    #[inline(always)]
    fn send_bytes(&mut self, peer: PeerId, head: Head, bytes: RawSpan) -> bool {
        self.send(peer, bytes.len(), |payload| {
            bytes.copy_to(payload);
            Some(head)
        })
    }

    /// Like `send_bytes`, for [`LONG_FRAME`] or more, which the path may copy in its own way.
    fn send_long(&mut self, peer: PeerId, head: Head, bytes: RawSpan) -> bool {
        self.send_bytes(peer, head, bytes)
    }

    /// Like `stream`, where the path can take the bytes from where they are. One on which the
    /// receiver waits for each whole frame takes `piece` of them at most.
    fn stream_in_place(
        &mut self,
        _peer: PeerId,
        _head: Head,
        _bytes: RawSpan,
        _piece: usize,
    ) -> Option<usize> {
        None
    }

    /// Sends a frame with the first of `most` bytes, and returns how many. Zero means no room.
    /// It may arrive as several shorter frames with the same head.
    fn stream(&mut self, peer: PeerId, most: usize, fill: impl FnOnce(&mut [u8]) -> Head) -> usize;

    /// Whether `stream` would take all of `length` bytes now.
    fn has_room(&mut self, peer: PeerId, length: usize) -> bool;

    /// Hands over a bounded number of frames and events. True if anything happened.
    fn poll(&mut self, sink: &mut impl Sink) -> bool;

    /// Has the next poll find what a peer has sent, even where that takes a system call.
    fn expect_frames(&mut self, _peer: PeerId) {}

    /// Shows a peer's next frame to `take`, which consumes it by returning `Some`. Looks up to
    /// `spins` times more while there is none. `length` is the payload's likely length.
    /// A fabric may always decline.
    fn take_next<T>(
        &mut self,
        peer: PeerId,
        length: usize,
        spins: u32,
        take: impl FnOnce(Head, RawSpan) -> Option<T>,
    ) -> Option<T>;

    /// Ends the link to a peer, which is then reported lost with this cause. False where its end
    /// is under way already.
    fn cut(&mut self, peer: PeerId, cause: Error) -> bool;

    /// Whether a peer's process runs, where that is known at once and with no system call.
    fn is_running(&self, _peer: PeerId) -> Option<bool> {
        None
    }

    fn reach(&self, peer: PeerId) -> Reach;

    /// Words that both sides can change atomically. Empty where there are none.
    fn claims(&self, peer: PeerId, direction: Direction) -> &[AtomicU64];

    /// Copies `range` between the buffer and the peer's buffer, which starts at `address`.
    fn copy(
        &mut self,
        peer: PeerId,
        direction: Direction,
        buffer: &mut Self::Buffer,
        address: u64,
        range: Range<usize>,
    ) -> Copied;

    /// Like `copy`, from the peer's buffer into new memory. `None` where that is refused.
    fn fetch(&mut self, peer: PeerId, address: u64, length: usize) -> Option<Vec<u8>>;

    /// Like `copy`, with a peer's region from an offset on. It fails once the region is withdrawn.
    fn copy_region(
        &mut self,
        peer: PeerId,
        direction: Direction,
        buffer: &mut Self::Buffer,
        range: Range<usize>,
        place: (&Witness, usize),
    ) -> Copied;

    /// Like `copy`, between a peer's buffer and an offset and a length of this side's region.
    fn copy_for(
        &mut self,
        peer: PeerId,
        direction: Direction,
        part: (&Self::Region, usize, usize),
        address: u64,
    ) -> Copied;

    /// Offers a peer a region's memory to map, under a ticket. It arrives before any later frame.
    fn lend(&mut self, peer: PeerId, ticket: u64, region: &Self::Region) -> Lending;

    /// Maps what a peer lent last, if that has this ticket and length.
    fn borrow(&mut self, peer: PeerId, ticket: u64, length: usize) -> Option<Self::Region>;

    /// Lets the peer read a buffer, where that is the best way for it to travel.
    fn export(&mut self, _peer: PeerId, _buffer: &Self::Buffer) -> Option<(Export, Hold)> {
        None
    }

    /// How regions would be exported to a peer for its errands, if at all.
    fn exhibits(&self, _peer: PeerId) -> Option<ExportKind> {
        None
    }

    /// Exports a region with these rights, for any peer that takes this kind.
    fn exhibit(
        &mut self,
        _kind: ExportKind,
        _region: &Self::Region,
        _rights: Rights,
    ) -> Option<(Export, Hold)> {
        None
    }

    /// Starts an errand between some bytes of a peer's export and the front of a buffer. An update
    /// has a buffer only if it wants the old value.
    fn transfer(
        &mut self,
        _peer: PeerId,
        _errand: Errand,
        _buffer: Option<&mut Self::Buffer>,
        _place: (&Export, &[Blocks]),
    ) -> Takeoff {
        Takeoff::Never
    }

    /// Starts a device's copy of some bytes of a local peer's export to the front of a buffer that
    /// has not been written. It is over when the buffer settles. On false they must come another way.
    fn import(
        &mut self,
        _peer: PeerId,
        _buffer: &mut Self::Buffer,
        _export: &Export,
        _wanted: &[Blocks],
    ) -> bool {
        false
    }

    /// Whether the peer still stands by the buffers that it has exported.
    fn is_intact(&self, _peer: PeerId) -> bool {
        true
    }

    /// Nanoseconds on a clock that never goes back.
    fn now(&self) -> u64;
}
