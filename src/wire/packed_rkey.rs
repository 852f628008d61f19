//! A packed rkey, which the API calls a region's key. It says whose the region is, what it allows,
//! and where the service is that exposes it.

use super::address::{Address, WorkerId};
use crate::base::{Error, Result};
use siphasher::sip::SipHasher13;
use zerocopy::little_endian::{U16, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

const MAGIC: [u8; 4] = *b"TWky";
const VERSION: u16 = 2;

pub const LONGEST_KEY: usize = 2048;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Header {
    magic: [u8; 4],
    version: U16,
    key_length: U16,
    owner: WorkerId,
    rkey: U64,
    start: U64,
    length: U64,
    is_device: u8,
}

#[derive(Clone, PartialEq, Eq)]
pub struct PackedRkey {
    pub owner: WorkerId,
    /// The bits of the [`super::rma::RegionRkey`] that each request carries.
    pub rkey: u64,
    /// The region's address in its owner's memory.
    pub start: u64,
    pub length: u64,
    /// Whether it lies in a GPU's memory.
    pub is_device: bool,
    pub service: Address,
}

fn checksum(bytes: &[u8]) -> [u8; 8] {
    SipHasher13::new().hash(bytes).to_le_bytes()
}

impl PackedRkey {
    pub fn encode(&self) -> Vec<u8> {
        let service = self.service.encode();
        let header = Header {
            magic: MAGIC,
            version: VERSION.into(),
            key_length: U16::new((size_of::<Header>() + service.len() + 8) as u16),
            owner: self.owner,
            rkey: self.rkey.into(),
            start: self.start.into(),
            length: self.length.into(),
            is_device: self.is_device.into(),
        };
        let mut bytes = [header.as_bytes(), &service].concat();
        bytes.extend(checksum(&bytes));
        bytes
    }

    /// Ignores bytes past the key's own length.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let damaged = || Error::invalid("the key is cut short or damaged");
        if !bytes.starts_with(&MAGIC) {
            return Err(Error::invalid("these bytes are not the key of a Tagwire region"));
        }
        let (header, _) = Header::read_from_prefix(bytes).map_err(|_| damaged())?;
        if header.version != VERSION {
            return Err(Error::invalid(format_args!(
                "the key has format {}, and this Tagwire reads format {VERSION}; all peers must run the same release",
                header.version
            )));
        }
        let whole = bytes.get(..header.key_length.into()).ok_or_else(damaged)?;
        let (summed, sum) = whole.split_last_chunk().ok_or_else(damaged)?;
        if checksum(summed) != *sum || header.length.get() > isize::MAX as u64 {
            return Err(damaged());
        }
        let service = summed.get(size_of::<Header>()..).ok_or_else(damaged)?;
        Ok(Self {
            owner: header.owner,
            rkey: header.rkey.get(),
            start: header.start.get(),
            length: header.length.get(),
            is_device: header.is_device != 0,
            service: Address::decode(service)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::address::{Identity, LONGEST_ADDRESS};
    use super::super::entries::{MOST_TCP_ENTRIES, ShmEntry, TcpEntry};
    use super::super::verbs::VerbsEntry;
    use super::*;

    #[test]
    fn the_longest_key_fits_and_any_damage_shows() {
        let mut service = Address::of_caller(Identity::new([1; 16], [2; 16], "rank 7").unwrap());
        service.add(&ShmEntry::new(Some(7), Some([8.into(); 2]), Default::default()));
        service.add(&VerbsEntry { has_infiniband: 1, has_ethernet: 1 });
        for _ in 0..MOST_TCP_ENTRIES {
            service.add(&TcpEntry::new("[::1]:10".parse().unwrap(), 6));
        }
        let key =
            PackedRkey { owner: [3; 16], rkey: 4, start: 5, length: 6, is_device: true, service };
        let bytes = key.encode();
        assert!(bytes.len() <= LONGEST_KEY && key.service.encode().len() <= LONGEST_ADDRESS);
        assert!(PackedRkey::decode(&[&bytes[..], &[0xff; 9]].concat()).unwrap() == key);
        for at in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[at] ^= 4;
            assert!(PackedRkey::decode(&damaged).is_err(), "byte {at}");
            assert!(PackedRkey::decode(&bytes[..at]).is_err(), "{at} bytes");
        }
    }
}
