//! A worker's address: who it is, its secret, and an entry for each way to reach it.

use crate::base::{Error, Result};
use zerocopy::little_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

const MAGIC: [u8; 4] = *b"TWad";
const VERSION: u16 = 1;
const SHARED_MEMORY_ENTRY: u16 = 1;

/// The longest name of a worker, in bytes.
pub const LONGEST_NAME: usize = 32;

/// Random, and so unique to one worker.
pub type WorkerId = [u8; 16];
pub type Secret = [u8; 16];
/// Equal for workers under one running kernel.
pub type HostId = [u8; 16];

/// What a peer needs to know of a worker, whatever the transport.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Identity {
    pub id: WorkerId,
    pub secret: Secret,
    /// UTF-8, padded with zeros.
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

    /// Safe to print, whatever a peer put there.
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
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct EntryHeader {
    kind: U16,
    length: U16,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Address {
    pub identity: Identity,
    /// Present where the worker takes shared-memory connections.
    pub host: Option<HostId>,
}

impl Address {
    pub fn encode(&self) -> Vec<u8> {
        let mut entries = Vec::new();
        if let Some(host) = self.host {
            let length = U16::new(host.len() as u16);
            entries.extend(EntryHeader { kind: SHARED_MEMORY_ENTRY.into(), length }.as_bytes());
            entries.extend(host);
        }
        let length = U16::new((size_of::<Header>() + entries.len()) as u16);
        let header =
            Header { magic: MAGIC, version: VERSION.into(), length, identity: self.identity };
        [header.as_bytes(), &entries].concat()
    }

    /// Ignores bytes past the address's own length, and entries of unknown kinds.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let cut = || Error::invalid("the address is cut short or damaged");
        if !bytes.starts_with(&MAGIC) {
            return Err(Error::invalid("these bytes are not a Tagwire address"));
        }
        let (header, _) = Header::read_from_prefix(bytes).map_err(|_| cut())?;
        if header.version != VERSION {
            return Err(Error::invalid(format_args!(
                "the address has format {}, and this Tagwire reads format {VERSION}",
                header.version
            )));
        }
        let mut entries = bytes.get(size_of::<Header>()..header.length.into()).ok_or_else(cut)?;
        let mut address = Self { identity: header.identity, host: None };
        while !entries.is_empty() {
            let (entry, rest) = EntryHeader::read_from_prefix(entries).map_err(|_| cut())?;
            let (value, rest) = rest.split_at_checked(entry.length.into()).ok_or_else(cut)?;
            if entry.kind == SHARED_MEMORY_ENTRY {
                address.host = Some(*value.first_chunk().ok_or_else(cut)?);
            }
            entries = rest;
        }
        Ok(address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Address {
        Address {
            identity: Identity::new([1; 16], [2; 16], "rank 7").unwrap(),
            host: Some([3; 16]),
        }
    }

    #[test]
    fn survives_padding_and_unknown_entries() {
        let mut bytes = sample().encode();
        assert_eq!(bytes.len(), 92);
        bytes.extend([99, 0, 2, 0, 5, 5]);
        bytes[6] += 6;
        bytes.extend([0xff; 9]);
        assert!(Address::decode(&bytes).unwrap() == sample());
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
