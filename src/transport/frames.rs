//! Ordered, reliable frames: how a transport takes them, and how it hands them over.

use crate::base::{Error, PeerId, RawSpan, RawSpanMut};
use crate::memory::Refused;
use crate::wire::address::{Identity, WorkerId};
use crate::wire::frame::Head;

/// What a transport does cheaply. The protocols choose their ways from this alone.
#[derive(Clone, Copy, Debug, Default)]
pub struct Costs {
    /// The longest payload that [`Frames::send`] is sure to take once the peer has caught up.
    /// One-sided requests need 4 KiB.
    pub frame: usize,
    /// The longest message worth sending before its receive is known.
    pub eager: usize,
    /// Whether the peer's regions may be mapped, or copied to by address.
    pub shares_memory: bool,
    /// Whether the peer may hand out rkeys although it shares no memory.
    pub has_rkeys: bool,
}

/// Writes a frame's payload in place and returns its head, or returns `None` to send nothing.
/// It is called at most once.
pub type Fill<'a> = &'a mut dyn FnMut(&mut [u8]) -> Option<Head>;

/// Clears a payload before `fill` gets it, for a transport whose peers share its send buffers.
/// A streamed frame leaves even if `fill` writes nothing, and must not carry another peer's bytes.
pub(super) fn cleared(fill: Fill<'_>) -> impl FnMut(&mut [u8]) -> Option<Head> {
    |payload| {
        payload.fill(0);
        fill(payload)
    }
}

/// The sending side. Frames to one peer arrive once each, whole and in order, unless the peer is
/// reported lost. No method blocks, and each declines for a peer that has no connection.
pub trait Frames {
    /// Sends a frame with exactly `length` bytes of payload. It returns false, with `fill` not
    /// called, where there is no room now. Room must come back as the peer reads, and a worker that
    /// armed with `is_blocked` must then wake.
    fn send(&mut self, peer: PeerId, length: usize, fill: Fill) -> bool;

    /// Sends a frame with the first of `most` bytes, and returns how many, or zero where there is
    /// no room. `fill` always gives a head, and may leave bytes unwritten. The frame may arrive as
    /// several shorter ones that all have its head, none of them empty.
    fn stream(&mut self, peer: PeerId, most: usize, fill: Fill) -> usize;

    /// Like `stream`, for a transport that can take the bytes from where they are. Where the
    /// receiver must wait for each whole frame, it takes no more than `piece` bytes.
    fn stream_in_place(
        &mut self,
        _peer: PeerId,
        _head: Head,
        _bytes: RawSpan,
        _piece: usize,
    ) -> Option<usize> {
        None
    }

    /// Whether `stream` would take `length` bytes without waiting for the peer.
    fn has_room(&mut self, peer: PeerId, length: usize) -> bool;
}

/// What the receiver says of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Continue,
    /// The frame was taken, and those behind it are better left for a later poll.
    Enough,
    /// The peer sent this, which breaks the protocol. The transport must hand over nothing more of
    /// that peer's, and report it lost.
    Reject(&'static str),
}

/// The receiving side: the worker, as a transport sees it.
pub trait Sink {
    /// Reports a worker that connected and proved the address's secret, before its first frame.
    /// `alias` names a connection that was agreed through a listener. `None` means that the worker
    /// has another transport or was lost, and that the connection is to be closed.
    fn admit(&mut self, caller: Identity, alias: Option<WorkerId>) -> Option<PeerId>;

    /// Says whether `admit` would take a worker, and its id if it is in use already.
    fn would_admit(&self, worker: &WorkerId) -> Result<Option<PeerId>, Refused>;

    fn frame(&mut self, peer: PeerId, head: Head, payload: RawSpan) -> Verdict;

    /// The fast path of `frame`, which calls no function. It may decline, and then changes nothing.
    fn try_frame(&mut self, peer: PeerId, head: Head, payload: RawSpan) -> Option<Verdict>;

    /// Lets `read` put up to `most` bytes of a streamed frame straight where they belong, and say
    /// how many it did. It may decline, and then `read` is not called.
    fn land(
        &mut self,
        peer: PeerId,
        head: Head,
        most: usize,
        read: &mut dyn FnMut(RawSpanMut) -> usize,
    ) -> Option<Verdict>;

    /// Gives a connection that is about to be lost a more exact name than its transport's.
    fn rename_path(&mut self, peer: PeerId, name: &'static str);

    /// Reports the end of a connection, exactly once: after the peer's last frame, and once the
    /// peer can no longer write this side's memory. The transport has forgotten the peer by then.
    fn lost(&mut self, peer: PeerId, cause: Error);

    /// Takes the place of `lost` for an auxiliary connection on standby that has timed out, which does
    /// not show that the peer has ended.
    fn timed_out(&mut self, peer: PeerId, cause: Error) {
        self.lost(peer, cause);
    }
}
