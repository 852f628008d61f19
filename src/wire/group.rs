//! What the members of a group tell each other.
//!
//! A collective's message travels as an active message with the number [`HANDLER`], so that no tagged
//! receive can match it. Its header is a [`MessageHeader`].

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// No caller's handler has this number, since theirs have 32 bits.
pub const HANDLER: u64 = 1 << 32;

/// A hash of a group's id and members, which names it on all of them.
pub type Context = [u8; 16];

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct MessageHeader {
    pub context: Context,
    pub sender: U32,
    /// It is zero in a message with data. Otherwise the group has failed, for the [`Reason`] with this
    /// number, because of the member `culprit`.
    pub failure: u8,
    pub culprit: U32,
}

/// Where a member runs. Each member learns that of all the others in a group's set-up.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Locality {
    /// Members with the same number can share memory, unless it is zero.
    pub host: U64,
    /// These are one more than the numbers of the NUMA node and of the last-level cache that the
    /// member is bound to, or zero.
    pub node: U32,
    pub cache: U32,
    /// It is one if another process's `membarrier` fences this one.
    pub is_enrolled: u8,
}

/// Why a group has failed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Lost = 1,
    /// Members have started collectives that do not match.
    Mismatch = 2,
    Resource = 3,
}

#[derive(Clone, Copy)]
pub struct Failure {
    pub reason: Reason,
    /// The rank of the member at fault.
    pub culprit: u32,
}

impl Failure {
    pub fn from_numbers(reason: u8, culprit: u32) -> Self {
        let known = [Reason::Mismatch, Reason::Resource].into_iter().find(|&it| it as u8 == reason);
        Self { reason: known.unwrap_or(Reason::Lost), culprit }
    }
}
