//! The frames of RMA: requests from an origin's worker, and answers from a target's service.
//!
//! Requests are numbered from one, and the service takes them in order. A request's first word is a
//! [`RegionRkey`]. An answer's first word is a request's number, and says that all the requests
//! before it are done too. Its second word is one if the target's own threads are away from the
//! library, so that only its helper thread serves requests.
//!
//! An *awaited* request gets an answer of its own. The others are covered by any later answer.

use crate::base::{Blocks, ErrorKind, Rights, Update};
use zerocopy::little_endian::{I64, U16, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

/// A put that fits one frame. The second word is the offset, and the payload is the data.
pub const PUT: u8 = 32;
/// A put whose data follows in [`PUT_DATA`] frames. The second word holds [`CONTINUES`] and
/// [`WANTS_ACK`], and the payload is [`StridedSegment`]s.
pub const PUT_SEGMENTS: u8 = 33;
/// The next bytes of that put. It is no request, so it has no number and its first word is zero.
/// The second word is one if packing failed, and the target then drops the bytes.
pub const PUT_DATA: u8 = 34;
/// A get, which awaits a [`REPLY`]. The payload is [`StridedSegment`]s. For contiguous host memory
/// it may be an 8-byte length instead, with the offset in the second word.
pub const GET: u8 = 35;
/// An atomic memory operation. The payload is an [`AmoHeader`], [`StridedSegment`]s and operands.
/// With no segments it updates the one element of host memory whose offset is the second word.
pub const AMO: u8 = 36;
/// Asks how the region can be reached without requests, and awaits a [`GRANT`].
pub const ATTACH: u8 = 37;
/// Tells the target of a signal that the origin has stored in mapped memory.
pub const WAKE: u8 = 38;
/// Awaits an [`ACK`] if the payload's [`StridedSegment`]s are all attached to a sparse region.
pub const CHECK: u8 = 39;
/// Asks the target to copy a part of a put or a get itself, and awaits an [`ACK`] or [`DECLINED`].
/// The second word is the offset, and the payload is an [`Assist`].
pub const ASSIST: u8 = 40;
/// A put whose data the target's GPU reads from the origin's, and which awaits an [`ACK`] or
/// [`DECLINED`]. The payload is the transport's rkey of the data, and [`StridedSegment`]s.
pub const PUT_RKEY: u8 = 41;

/// The put goes on from the request before it, and is refused if that was.
pub const CONTINUES: u64 = 1;
/// The put is awaited. A GPU copies in its own time, so every request on its memory must be.
pub const WANTS_ACK: u64 = 2;

/// The request is done.
pub const ACK: u8 = 48;
/// The next bytes that the request asked for. After the last of them the request is done.
pub const REPLY: u8 = 49;
/// The payload is a [`Grant`], a transport's rkey, or empty if only requests reach the region. With
/// the rkey of a local GPU's memory, the target shares an empty region that lives as long.
pub const GRANT: u8 = 50;
/// The request failed. The payload is a [`Refusal`].
pub const REFUSED: u8 = 51;
/// Takes the place of a piece of a reply that could not be read. A refusal follows it.
pub const VOID: u8 = 52;
/// The target did not make the copy, because it is away or is unable to.
pub const DECLINED: u8 = 53;

/// The most awaited requests that an origin may have outstanding.
pub const MOST_AWAITED: usize = 64;
pub const MOST_SEGMENTS: usize = 64;
/// The most bytes that the segments of one request may cover.
pub const LONGEST_REQUEST: usize = 4 << 20;
/// The most bytes of elements in one [`AMO`].
pub const LONGEST_AMO: usize = 16 << 10;

/// The rkey that requests carry. It has 20 bits of the region's slot, 3 bits of rights, and a
/// secret of 41 bits that differs for each set of rights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RegionRkey(pub u64);

impl RegionRkey {
    pub const SLOTS: usize = 1 << 20;

    pub fn new(slot: u32, rights: Rights, secret: u64) -> Self {
        Self(secret << 23 | rights.bits() << 20 | u64::from(slot))
    }

    #[inline(always)]
    pub fn slot(self) -> u32 {
        (self.0 % Self::SLOTS as u64) as u32
    }

    #[inline(always)]
    pub fn rights(self) -> Rights {
        Rights::from_bits_truncate(self.0 >> 20)
    }
}

/// `count` blocks of `length` bytes. The first is at `offset`, and they are `stride` bytes apart.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct StridedSegment {
    pub offset: U64,
    pub length: U64,
    pub count: U64,
    pub stride: I64,
}

impl From<Blocks> for StridedSegment {
    #[inline(always)]
    fn from(blocks: Blocks) -> Self {
        Self {
            offset: U64::new(blocks.offset as u64),
            length: U64::new(blocks.length as u64),
            count: U64::new(blocks.count as u64),
            stride: I64::new(blocks.stride as i64),
        }
    }
}

impl From<&StridedSegment> for Blocks {
    #[inline(always)]
    fn from(segment: &StridedSegment) -> Self {
        Self {
            offset: segment.offset.get() as usize,
            length: segment.length.get() as usize,
            count: segment.count.get() as usize,
            stride: segment.stride.get() as isize,
        }
    }
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct AmoHeader {
    pub operator: u8,
    pub element: u8,
    /// The answer that it awaits: [`REPLY`] for the old values, [`ACK`], or zero for none.
    pub awaits: u8,
    /// This is one if it is the signal of the request before it, and is refused if that was.
    pub continues: u8,
    pub segments: U16,
    /// This is one if the origin waits for nothing else, so that no request is likely to follow.
    pub is_alone: u8,
    pub reserved: u8,
}

impl AmoHeader {
    #[inline(always)]
    pub fn new(update: Update, fetches: bool) -> Self {
        Self {
            operator: update.operator() as u8,
            element: update.element() as u8,
            awaits: if fetches { REPLY } else { 0 },
            ..Self::new_zeroed()
        }
    }
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Assist {
    pub length: U64,
    /// Where the bytes lie in the origin's memory.
    pub address: U64,
    pub is_put: u8,
}

/// What an origin on the same host needs to copy to a region, or to map it.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Grant {
    /// Where the region lies in the target's memory.
    pub start: U64,
    pub generation_address: U64,
    pub generation: [u8; 16],
    /// The region's true length. An origin whose packed rkey states another may make no copy.
    pub length: U64,
    /// This is one if the target has shared the memory for mapping.
    pub is_shared: u8,
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Refusal {
    pub rkey: U64,
    /// How many requests right before this one count as refused with it.
    pub earlier: U64,
    /// An index into [`REASONS`].
    pub reason: u8,
}

pub const REASONS: [ErrorKind; 4] =
    [ErrorKind::StaleKey, ErrorKind::Forbidden, ErrorKind::OutOfBounds, ErrorKind::Device];
