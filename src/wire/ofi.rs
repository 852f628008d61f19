//! The address entry of the libfabric transport, its wire-up messages, and what goes between its
//! endpoints.
//!
//! Each side sends up to three wire-up messages: [`OFFER`], [`INSERTED`] and [`PROVEN`]. A message's
//! first word is its step. The second is [`FAILED`] if the sender cannot go on, and the payload is
//! then a text that says why.

use super::address::AddressEntry;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Says that the worker would try libfabric.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct OfiEntry {
    /// There is a bit for each of cxi, efa and opx whose device the host has. All eight are set if
    /// the worker takes any provider.
    pub providers: u8,
}

impl AddressEntry for OfiEntry {
    const KIND: u16 = 4;
}

/// The kind of the rkeys that hold an [`OfiRkey`].
pub const RKEY_KIND: u8 = 5;

/// The payload is an [`Offer`], and then the endpoint's address as `fi_getname` gives it.
pub const OFFER: u64 = 1;
/// The peer's address is in the sender's address vector.
pub const INSERTED: u64 = 2;
/// The peer's [`TRIAL`] has arrived.
pub const PROVEN: u64 = 3;
pub const FAILED: u64 = 1;

/// What a message must carry to be taken as part of a connection. Its receiver chose it.
#[derive(Clone, Copy, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Token {
    pub secret: U64,
    pub index: U32,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Offer {
    pub token: Token,
    /// The provider's name, padded with zeros.
    pub provider: [u8; 64],
}

/// The bytes that a receive has room for, with its [`Header`].
pub const BUFFER_BYTES: usize = 16 << 10;
/// A sender may be so many frames ahead of those that the receiver has consumed.
pub const WINDOW: u32 = 256;

/// Each message begins with this. Counts of frames wrap around.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    pub words: [U64; 2],
    pub token: Token,
    /// So many frames were sent before this message.
    pub sequence: U32,
    /// So many of the receiver's frames have been consumed, which returns their credits.
    pub consumed: U32,
    pub kind: u8,
    /// It is [`FRAME`] or one of the control messages below, which take no credit, may arrive in
    /// any order, and have their argument in the first word.
    pub class: u8,
    pub reserved: [u8; 2],
}

pub const FRAME: u8 = 0;
/// It is as long as a message can be, and proves the path.
pub const TRIAL: u8 = 1;
/// So many frames have arrived in the sender's process. It also serves to return credits.
pub const ACK: u8 = 2;
/// It asks for an [`ACK`] once so many frames have arrived.
pub const FLUSH: u8 = 3;
/// It asks for a lease on the region with this number, and the answer is one of the next two.
pub const ACQUIRE: u8 = 4;
pub const GRANT: u8 = 5;
pub const DENY: u8 = 6;
/// It ends the lease on a region, or the connection if the number is [`ALL_MEMORY`].
pub const REVOKE: u8 = 7;
/// The sender has no operation under way on that memory, and will start none. After
/// [`ALL_MEMORY`] it sends nothing more.
pub const RELEASE: u8 = 8;
pub const ALL_MEMORY: u64 = 0;
/// It asks for a [`PROBED`] at once.
pub const PROBE: u8 = 9;
/// It answers a [`PROBE`], and says the same as an [`ACK`].
pub const PROBED: u8 = 10;

/// The body of an rkey that the libfabric transport has made.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct OfiRkey {
    /// The provider names the first byte by this, which is zero where it counts offsets.
    pub address: U64,
    pub length: U64,
    pub key: U64,
    /// The number of the region, or zero for a send's buffer, which needs no lease.
    pub region: U64,
    pub is_readable: u8,
    pub is_writable: u8,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn layouts_are_pinned() {
        assert_eq!([size_of::<Header>(), size_of::<Offer>(), size_of::<OfiRkey>()], [40, 76, 34]);
    }
}
