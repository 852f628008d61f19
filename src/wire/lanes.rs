//! A TCP connection over several sockets, its lanes.
//!
//! Each direction stays one stream of bytes. It is cut into segments, each of which says where in
//! the stream it belongs, so any lane may carry it, and more than once.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// A frame header with this in `divisible` is no frame. All that follows it on the first lane is
/// segments, and the stream's positions count from one there.
pub const SEGMENTS_FOLLOW: u8 = 2;

/// A greeting's `lane` has this bit beside the lane's number if the lane is as fast as the first.
pub const STRIPED: u32 = 1 << 31;

/// An empty segment tells the dialler of a lane that the other side has taken it.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct SegmentHeader {
    pub position: U64,
    pub length: U32,
    /// Unless this is zero, the sender has given up the lane with the number before it, and has sent
    /// again all that was not acknowledged there.
    pub retired: U32,
}

pub const SEGMENT_HEADER_BYTES: usize = size_of::<SegmentHeader>();
