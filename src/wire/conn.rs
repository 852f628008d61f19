//! What a client and a server say on a listener's connection, after the greetings.
//!
//! Each says one thing: a length, a fixed part, a worker's address if any, and the caller's bytes.

use super::address::{Address, Secret, WorkerId};
use siphasher::sip128::SipHasher24;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// A client's private data, and a server's reason for a rejection, have at most so many bytes.
pub const LONGEST_DATA: usize = 256;
pub const LENGTH_BYTES: usize = size_of::<U32>();
pub const LONGEST_MESSAGE: usize = 4096;

pub const REQUEST: u8 = 1;
/// The server accepts, and frames follow on this socket.
pub const STAY: u8 = 2;
/// The server accepts, and both move to shared memory.
pub const MOVE: u8 = 3;
pub const REJECT: u8 = 4;

/// Derives the key of the greetings. An empty secret gives one that everybody knows.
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

/// A connection request, or the reply to one.
#[derive(Clone, Default)]
pub struct ConnMessage {
    pub kind: u8,
    pub client_id: u64,
    /// The server is to know the client by this alias.
    pub alias: WorkerId,
    pub address: Option<Address>,
    pub data: Vec<u8>,
}

impl ConnMessage {
    /// The result begins with the length of the rest.
    pub fn encode(&self) -> Vec<u8> {
        let address = self.address.as_ref().map_or(Vec::new(), Address::encode);
        let fixed = Fixed {
            kind: self.kind,
            address_length: U16::new(address.len() as u16),
            client_id: self.client_id.into(),
            alias: self.alias,
        };
        let length = U32::new((size_of::<Fixed>() + address.len() + self.data.len()) as u32);
        [length.as_bytes(), fixed.as_bytes(), &address, &self.data].concat()
    }

    /// Takes the bytes that follow the length.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (fixed, rest) = Fixed::read_from_prefix(bytes).ok()?;
        let (address, data) = rest.split_at_checked(fixed.address_length.into())?;
        let address = if address.is_empty() { None } else { Some(Address::decode(address).ok()?) };
        (data.len() <= LONGEST_DATA).then(|| Self {
            kind: fixed.kind,
            client_id: fixed.client_id.get(),
            alias: fixed.alias,
            address,
            data: data.into(),
        })
    }
}
