//! The frames of one-sided access, between an origin's worker and a target's service.
//!
//! Requests are numbered from one, and the service takes them in order. A request's first word is a
//! [`Pass`]. An answer's first word is a request's number, and says that all before it are done; its
//! second is one where the target's own threads are away from the library.

use crate::base::{Blocks, ErrorKind, Rights, Update};
use zerocopy::little_endian::{I64, U16, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

/// A put that fits one frame. Second word: the offset. Payload: the data.
pub const PUT: u8 = 32;
/// A put whose data follows in [`POUR`] frames. Second word: one where it goes on from the request
/// before it, and fails if that did. Payload: [`Row`]s.
pub const SCATTER: u8 = 33;
/// The next bytes of that put, and no request of its own. Words: zero, and whether packing failed.
pub const POUR: u8 = 34;
/// Wants a [`REPLY`]. Payload: [`Row`]s, or in 8 bytes the length of one run at the second word.
pub const GET: u8 = 35;
/// Payload: [`Recipe`], [`Row`]s, operands. With no rows it is of one element, at the second word,
/// and its operands may be padded.
pub const UPDATE: u8 = 36;
/// Wants a [`GRANT`].
pub const ATTACH: u8 = 37;
/// The origin has signalled in memory that the target watches.
pub const WAKE: u8 = 38;
/// Wants an [`ACK`] of its own if these [`Row`]s of a sparse region are attached.
pub const CHECK: u8 = 39;
/// Has the target copy a part of a put or a get itself. Second word: the offset. Payload: [`Assist`].
/// Wants an [`ACK`] of its own, or [`DECLINED`].
pub const ASSIST: u8 = 40;
/// Like [`SCATTER`], [`GET`] with rows and [`UPDATE`] with rows, on a region in a device's memory.
/// Each wants an answer of its own.
pub const STORE: u8 = 41;
pub const LOAD: u8 = 42;
pub const MODIFY: u8 = 43;
/// Has the target copy a put from the origin's device to its own. Payload: an export, [`Row`]s.
/// Wants an [`ACK`] of its own, or [`DECLINED`].
pub const FETCH: u8 = 44;

/// The request is done.
pub const ACK: u8 = 48;
/// The next bytes that the request asked for. After the last it is done.
pub const REPLY: u8 = 49;
/// Payload: [`Grant`], an export, or none where the region can be reached by requests alone. With a
/// local device's export goes the descriptor of an empty region that lasts as long.
pub const GRANT: u8 = 50;
/// The request failed. Payload: [`Refusal`].
pub const REFUSED: u8 = 51;
/// Stands where a piece of a reply could not be read, and is ignored. A refusal follows.
pub const VOID: u8 = 52;
/// The target did not make the copy: it is away, or it cannot.
pub const DECLINED: u8 = 53;

/// The most requests that may wait for an answer of their own.
pub const MOST_AWAITED: usize = 64;
pub const MOST_ROWS: usize = 64;
/// The most bytes that a request's rows may have.
pub const LONGEST_ROWS: usize = 4 << 20;
/// The most bytes of elements in one [`UPDATE`].
pub const LONGEST_UPDATE: usize = 16 << 10;

/// Names a region and some rights: 20 bits of slot, 3 of rights, and 41 that only a key tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pass(pub u64);

impl Pass {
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
        Rights::from_bits(self.0 >> 20 & 7).unwrap_or(Rights::NONE)
    }
}

/// `count` blocks of `length` bytes, the first at `offset`.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Row {
    pub offset: U64,
    pub length: U64,
    pub count: U64,
    pub stride: I64,
}

impl From<Blocks> for Row {
    #[inline(always)]
    fn from(blocks: Blocks) -> Self {
        let [offset, length, count] =
            [blocks.offset, blocks.length, blocks.count].map(|n| n as u64);
        let stride = (blocks.stride as i64).into();
        Self { offset: offset.into(), length: length.into(), count: count.into(), stride }
    }
}

impl From<&Row> for Blocks {
    #[inline(always)]
    fn from(row: &Row) -> Self {
        let [offset, length, count] = [row.offset, row.length, row.count].map(|n| n.get() as usize);
        Self { offset, length, count, stride: row.stride.get() as isize }
    }
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Recipe {
    pub operator: u8,
    pub element: u8,
    /// One where it wants a [`REPLY`] with the old values.
    pub fetches: u8,
    /// One where it is the signal of the request before it, and fails if that did.
    pub follows: u8,
    pub rows: U16,
    /// One where the origin waits for no other answer, so that few requests are likely to follow.
    pub is_alone: u8,
    pub reserved: u8,
}

impl Recipe {
    #[inline(always)]
    pub fn new(update: Update, fetches: bool) -> Self {
        let (operator, element) = (update.operator() as u8, update.element() as u8);
        Self { operator, element, fetches: fetches.into(), ..Self::new_zeroed() }
    }
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Assist {
    pub length: U64,
    /// In the origin's memory.
    pub address: U64,
    pub is_put: u8,
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Grant {
    /// Where the region and its stamp lie in the target's memory, and what the stamp is.
    pub start: U64,
    pub address: U64,
    pub stamp: [u8; 16],
    /// The region's true length. An origin whose key states another may make no direct copy.
    pub length: U64,
    /// One where the memory's descriptor has been sent.
    pub lent: u8,
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Refusal {
    pub pass: U64,
    /// How many requests right before this one count as refused with it.
    pub earlier: U64,
    /// An index into [`REASONS`].
    pub reason: u8,
}

pub const REASONS: [ErrorKind; 4] =
    [ErrorKind::StaleKey, ErrorKind::Forbidden, ErrorKind::OutOfBounds, ErrorKind::Device];
