//! A worker's address: who it is, its secret, and an entry for each way to reach it.

use crate::base::{Error, Result};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

const MAGIC: [u8; 4] = *b"TWad";
const VERSION: u16 = 2;

/// No release's address is longer than this, which leaves room for entries to come.
pub const LONGEST_ADDRESS: usize = 1536;

/// The longest name of a worker, in bytes.
pub const LONGEST_NAME: usize = 32;

/// A worker's id is random, and so unique.
pub type WorkerId = [u8; 16];
pub type Secret = [u8; 16];
/// Workers under one running kernel have the same host id.
pub type HostId = [u8; 16];

/// What a peer needs to know of a worker, whatever the transport.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Identity {
    pub id: WorkerId,
    pub secret: Secret,
    /// The name is UTF-8, padded with zeros.
    name: [u8; LONGEST_NAME],
}

impl Identity {
    pub fn new(id: WorkerId, secret: Secret, name: &str) -> Result<Self> {
        let mut padded = [0; LONGEST_NAME];
        let room = padded.get_mut(..name.len()).ok_or_else(|| {
            Error::invalid(format_args!("a worker's name has at most {LONGEST_NAME} bytes"))
        })?;
        room.copy_from_slice(name.as_bytes());
        Ok(Self { id, secret, name: padded })
    }

    pub fn without_secret(&self) -> Self {
        Self { secret: [0; 16], ..*self }
    }

    /// The result is safe to print, whatever a peer put there.
    pub fn name(&self) -> String {
        String::from_utf8_lossy(&self.name).chars().filter(|letter| !letter.is_control()).collect()
    }
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Header {
    magic: [u8; 4],
    version: U16,
    length: U16,
    identity: Identity,
    place: Place,
}

/// Where a worker runs. Zeros stand for what it could not find out.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Place {
    pub host: HostId,
    /// This identifies its network namespace.
    pub network: U64,
    pub user: U32,
}

/// What one transport puts into an address, once or several times. Each has a kind of its own.
pub trait AddressEntry: FromBytes + IntoBytes + Immutable {
    const KIND: u16;
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct EntryHeader {
    kind: U16,
    length: U16,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Address {
    pub identity: Identity,
    pub place: Place,
    /// Each entry's kind and bytes.
    entries: Vec<(u16, Vec<u8>)>,
}

impl Default for Address {
    fn default() -> Self {
        Self::of_caller(Identity::new_zeroed())
    }
}

impl Address {
    /// What is known of a worker that made contact first.
    pub fn of_caller(identity: Identity) -> Self {
        Self { identity, place: Place::new_zeroed(), entries: Vec::new() }
    }

    pub fn add<T: AddressEntry>(&mut self, entry: &T) {
        self.entries.push((T::KIND, entry.as_bytes().into()));
    }

    /// The entries of one kind, without any that are too short.
    pub fn entries<T: AddressEntry>(&self) -> impl Iterator<Item = T> {
        let of_kind = self.entries.iter().filter(|(kind, _)| *kind == T::KIND);
        of_kind.filter_map(|(_, bytes)| T::read_from_prefix(bytes).ok()).map(|(entry, _)| entry)
    }

    pub fn entry<T: AddressEntry>(&self) -> Option<T> {
        self.entries().next()
    }

    pub fn has_entries(&self) -> bool {
        !self.entries.is_empty()
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut entries = Vec::new();
        for (kind, bytes) in &self.entries {
            let header = EntryHeader { kind: (*kind).into(), length: U16::new(bytes.len() as u16) };
            entries.extend_from_slice(header.as_bytes());
            entries.extend_from_slice(bytes);
        }
        let length = U16::new((size_of::<Header>() + entries.len()) as u16);
        let header = Header {
            magic: MAGIC,
            version: VERSION.into(),
            length,
            identity: self.identity,
            place: self.place,
        };
        [header.as_bytes(), &entries].concat()
    }

    /// Ignores bytes past the address's own length.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let cut = || Error::invalid("the address is cut short or damaged");
        if !bytes.starts_with(&MAGIC) {
            return Err(Error::invalid("these bytes are not a Tagwire address"));
        }
        let (header, _) = Header::read_from_prefix(bytes).map_err(|_| cut())?;
        if header.version != VERSION {
            return Err(Error::invalid(format_args!(
                "the address has format {}, and this Tagwire reads format {VERSION}; all peers must run the same release",
                header.version
            )));
        }
        let length = Some(header.length.into()).filter(|&length| length <= LONGEST_ADDRESS);
        let mut entries =
            length.and_then(|length| bytes.get(size_of::<Header>()..length)).ok_or_else(cut)?;
        let mut address = Self { place: header.place, ..Self::of_caller(header.identity) };
        while !entries.is_empty() {
            let (entry, rest) = EntryHeader::read_from_prefix(entries).map_err(|_| cut())?;
            let (value, rest) = rest.split_at_checked(entry.length.into()).ok_or_else(cut)?;
            address.entries.push((entry.kind.get(), value.into()));
            entries = rest;
        }
        Ok(address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, FromBytes, IntoBytes, Immutable)]
    #[repr(C)]
    struct Pair([u8; 2]);

    impl AddressEntry for Pair {
        const KIND: u16 = 7;
    }

    fn sample() -> Address {
        let mut address = Address::of_caller(Identity::new([1; 16], [2; 16], "rank 7").unwrap());
        address.place = Place { host: [3; 16], network: 4.into(), user: 5.into() };
        address.add(&Pair([8, 9]));
        address.add(&Pair([10, 11]));
        address
    }

    #[test]
    fn survives_padding_and_unknown_or_short_entries() {
        let mut bytes = sample().encode();
        assert_eq!(bytes.len(), 112);
        assert!(Address::decode(&bytes).unwrap() == sample());
        bytes.extend([99, 0, 2, 0, 5, 5, 7, 0, 1, 0, 5]);
        bytes[6] += 11;
        bytes.extend([0xff; 9]);
        let entries: Vec<Pair> = Address::decode(&bytes).unwrap().entries().collect();
        assert_eq!(entries, [Pair([8, 9]), Pair([10, 11])]);
    }

    #[test]
    fn every_shorter_prefix_is_refused() {
        let bytes = sample().encode();
        assert!((0..bytes.len()).all(|length| Address::decode(&bytes[..length]).is_err()));
    }

    #[test]
    fn another_version_is_named() {
        let mut bytes = sample().encode();
        bytes[4] = 9;
        assert!(Address::decode(&bytes).err().unwrap().to_string().contains("format 9"));
    }
}
