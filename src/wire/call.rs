//! What a client and a server say on a listener's connection, after the greetings.
//!
//! Each says one thing: a length, a fixed part, a worker's address if any, and the caller's bytes.

use super::address::{Address, Secret, WorkerId};
use siphasher::sip128::SipHasher24;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The most bytes of a client's own, and of a server's reason.
pub const LONGEST_NOTE: usize = 256;
pub const LENGTH_BYTES: usize = size_of::<U32>();
pub const LONGEST_CALL: usize = 4096;

pub const REQUEST: u8 = 1;
/// Accepted, and frames follow on this socket.
pub const STAY: u8 = 2;
/// Accepted, and both move to shared memory.
pub const MOVE: u8 = 3;
pub const REJECT: u8 = 4;

/// The key of the greetings. An empty secret gives one that everybody knows.
pub fn key_of(secret: &[u8]) -> Secret {
    SipHasher24::new_with_key(b"tagwire listener").hash(secret).as_bytes()
}

/// A connection made through a listener is a peer of its own, which each side knows by a random
/// alias. This gives the other side's from this side's.
pub fn other_alias(mut alias: WorkerId) -> WorkerId {
    alias[0] ^= 1;
    alias
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Fixed {
    kind: u8,
    address_length: U16,
    client_id: U64,
    alias: WorkerId,
}

#[derive(Clone, Default)]
pub struct Call {
    pub kind: u8,
    pub client_id: u64,
    /// What the server is to call the client.
    pub alias: WorkerId,
    pub address: Option<Address>,
    pub note: Vec<u8>,
}

impl Call {
    /// With its length in front.
    pub fn encode(&self) -> Vec<u8> {
        let address = self.address.as_ref().map_or(Vec::new(), Address::encode);
        let fixed = Fixed {
            kind: self.kind,
            address_length: U16::new(address.len() as u16),
            client_id: self.client_id.into(),
            alias: self.alias,
        };
        let length = U32::new((size_of::<Fixed>() + address.len() + self.note.len()) as u32);
        [length.as_bytes(), fixed.as_bytes(), &address, &self.note].concat()
    }

    /// From the bytes after the length.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (fixed, rest) = Fixed::read_from_prefix(bytes).ok()?;
        let (address, note) = rest.split_at_checked(fixed.address_length.into())?;
        let address = if address.is_empty() { None } else { Some(Address::decode(address).ok()?) };
        (note.len() <= LONGEST_NOTE).then(|| Self {
            kind: fixed.kind,
            client_id: fixed.client_id.get(),
            alias: fixed.alias,
            address,
            note: note.into(),
        })
    }
}
