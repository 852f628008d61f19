//! A worker's address: who it is, its secret, and an entry for each way to reach it.

use crate::base::{Error, Result};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

const MAGIC: [u8; 4] = *b"TWad";
const VERSION: u16 = 2;
const SHARED_MEMORY_ENTRY: u16 = 1;
const TCP_ENTRY: u16 = 2;
const FOLDER_ENTRY: u16 = 3;

/// The most places that an address lists for TCP.
pub const MOST_CANDIDATES: usize = 32;

/// Of any release, with room for entries to come.
pub const LONGEST_ADDRESS: usize = 1536;

/// The longest name of a worker, in bytes.
pub const LONGEST_NAME: usize = 32;

/// Random, and so unique to one worker.
pub type WorkerId = [u8; 16];
pub type Secret = [u8; 16];
/// Equal for workers under one running kernel.
pub type HostId = [u8; 16];
/// A device and an inode.
pub type FolderId = [U64; 2];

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

    pub fn without_secret(&self) -> Self {
        Self { secret: [0; 16], ..*self }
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
    place: Place,
}

/// Where a worker runs. Zeros stand for what it could not find out.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Place {
    pub host: HostId,
    /// Its network namespace.
    pub network: U64,
    pub user: U32,
}

/// A place where the worker listens. Whether it leads there from a given peer is for the handshake
/// to prove.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Candidate {
    pub address: SocketAddr,
    /// Higher for a faster device.
    pub merit: u32,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct TcpEntry {
    /// IPv6, or IPv4 mapped into it.
    address: [u8; 16],
    port: U16,
    merit: U32,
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
    /// Whether the worker takes shared-memory connections.
    pub shm: bool,
    /// The NUMA node on which it wants the rings that it reads.
    pub node: Option<u32>,
    /// Where it also takes them from other network namespaces.
    pub folder: Option<FolderId>,
    pub tcp: Vec<Candidate>,
}

impl Address {
    /// What is known of a worker that made contact first.
    pub fn of_caller(identity: Identity) -> Self {
        let place = Place::new_zeroed();
        Self { identity, place, shm: false, node: None, folder: None, tcp: Vec::new() }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut entries = Vec::new();
        let mut add = |kind: u16, value: &[u8]| {
            entries.extend_from_slice(
                EntryHeader { kind: kind.into(), length: U16::new(value.len() as u16) }.as_bytes(),
            );
            entries.extend_from_slice(value);
        };
        if self.shm {
            add(SHARED_MEMORY_ENTRY, self.node.map(U32::new).as_slice().as_bytes());
        }
        self.folder.inspect(|folder| add(FOLDER_ENTRY, folder.as_bytes()));
        for Candidate { address, merit } in &self.tcp {
            let wide = match address.ip() {
                IpAddr::V4(narrow) => narrow.to_ipv6_mapped(),
                IpAddr::V6(wide) => wide,
            };
            add(
                TCP_ENTRY,
                TcpEntry {
                    address: wide.octets(),
                    port: address.port().into(),
                    merit: (*merit).into(),
                }
                .as_bytes(),
            );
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

    /// Ignores bytes past the address's own length, and entries of unknown kinds.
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
        let mut entries = bytes.get(size_of::<Header>()..header.length.into()).ok_or_else(cut)?;
        let mut address = Self { place: header.place, ..Self::of_caller(header.identity) };
        while !entries.is_empty() {
            let (entry, rest) = EntryHeader::read_from_prefix(entries).map_err(|_| cut())?;
            let (value, rest) = rest.split_at_checked(entry.length.into()).ok_or_else(cut)?;
            if entry.kind == SHARED_MEMORY_ENTRY {
                address.shm = true;
                address.node = U32::read_from_prefix(value).ok().map(|(node, _)| node.get());
            } else if entry.kind == FOLDER_ENTRY {
                address.folder = Some(FolderId::read_from_prefix(value).map_err(|_| cut())?.0);
            } else if entry.kind == TCP_ENTRY && address.tcp.len() < MOST_CANDIDATES {
                let (found, _) = TcpEntry::read_from_prefix(value).map_err(|_| cut())?;
                let at =
                    SocketAddr::new(Ipv6Addr::from(found.address).to_canonical(), found.port.get());
                address.tcp.push(Candidate { address: at, merit: found.merit.get() });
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
            place: Place { host: [3; 16], network: 4.into(), user: 5.into() },
            shm: true,
            node: Some(7),
            folder: Some([8.into(), 9.into()]),
            tcp: ["127.0.0.1:9", "[::1]:10"]
                .map(|at| Candidate { address: at.parse().unwrap(), merit: 6 })
                .into(),
        }
    }

    #[test]
    fn survives_padding_and_unknown_entries() {
        let mut bytes = sample().encode();
        assert_eq!(bytes.len(), 180);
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
