//! The peers that were opened from an address and have not been used, in as few bytes as will do.
//!
//! The addresses of one job differ in little but their ids, secrets and hosts. So the first address of
//! each length is kept as a reference, and a peer's record has only the bytes that differ from that.
//! An address that shares nothing with its reference takes an eighth more than its own length.

use crate::base::{PeerId, slot_at};
use crate::wire::address::{Address, WorkerId};
use std::collections::{BTreeMap, BTreeSet};

pub(super) struct Record {
    /// The address's length in two bytes, then a bit for each of its bytes that differs from the
    /// reference, and then those bytes.
    packed: Box<[u8]>,
    /// These two go to the peer's endpoint when it gets one.
    pub holders: u32,
    pub was_released: bool,
}

/// Each of these peers is the first to have its index.
#[derive(Default)]
pub(super) struct UnusedPeers {
    records: Vec<Option<Record>>,
    /// Each record's fingerprint and index. Whole worker ids would take three times the room.
    by_fingerprint: BTreeSet<(u32, u32)>,
    /// The encoded references, by their lengths.
    references: BTreeMap<usize, Vec<u8>>,
}

/// Worker ids are random, so few have the same fingerprint.
fn fingerprint(worker: &WorkerId) -> u32 {
    u32::from_le_bytes([worker[0], worker[1], worker[2], worker[3]])
}

impl UnusedPeers {
    pub fn get(&self, id: PeerId) -> Option<&Record> {
        self.records.get(id.index())?.as_ref().filter(|_| id == PeerId::first(id.index()))
    }

    pub fn get_mut(&mut self, id: PeerId) -> Option<&mut Record> {
        self.records.get_mut(id.index())?.as_mut().filter(|_| id == PeerId::first(id.index()))
    }

    pub fn find(&self, worker: &WorkerId) -> Option<PeerId> {
        let wanted = fingerprint(worker);
        let candidates = self.by_fingerprint.range((wanted, 0)..=(wanted, u32::MAX));
        (candidates.map(|&(_, index)| PeerId::first(index as usize)))
            .find(|&id| self.address(id).is_some_and(|it| it.identity.id == *worker))
    }

    /// The index must never have had a peer.
    pub fn insert(&mut self, index: usize, address: &Address) {
        let record = Record { packed: self.pack(address), holders: 0, was_released: false };
        *slot_at(&mut self.records, index) = Some(record);
        self.by_fingerprint.insert((fingerprint(&address.identity.id), index as u32));
    }

    pub fn remove(&mut self, id: PeerId) -> Option<(Record, Address)> {
        let address = self.address(id)?;
        self.by_fingerprint.remove(&(fingerprint(&address.identity.id), id.index() as u32));
        Some((self.records[id.index()].take()?, address))
    }

    fn pack(&mut self, address: &Address) -> Box<[u8]> {
        let bytes = address.encode();
        let reference = self.references.entry(bytes.len()).or_insert_with(|| bytes.clone());
        let (mut mask, mut differing) = (vec![0; bytes.len().div_ceil(8)], Vec::new());
        for at in (0..bytes.len()).filter(|&at| bytes[at] != reference[at]) {
            mask[at / 8] |= 1 << (at % 8);
            differing.push(bytes[at]);
        }
        [&(bytes.len() as u16).to_le_bytes()[..], &mask, &differing].concat().into()
    }

    pub fn address(&self, id: PeerId) -> Option<Address> {
        let (length, rest) = self.get(id)?.packed.split_first_chunk()?;
        let length = usize::from(u16::from_le_bytes(*length));
        let (mask, differing) = rest.split_at(length.div_ceil(8));
        let mut bytes = self.references[&length].clone();
        let places = (0..length).filter(|at| mask[at / 8] & 1 << (at % 8) != 0);
        places.zip(differing).for_each(|(at, &byte)| bytes[at] = byte);
        Some(Address::decode(&bytes).expect("it was encoded from an address"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::address::Identity;
    use crate::wire::entries::TcpEntry;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use zerocopy::FromBytes;

    proptest! {
        /// All these ids have the same fingerprint, and the entries have nothing in common.
        #[test]
        fn any_addresses_come_back_whole(peers in vec(vec(any::<[u8; 32]>(), 0..3), 1..8)) {
            let (mut unused, mut addresses) = (UnusedPeers::default(), Vec::new());
            for (index, entries) in peers.iter().enumerate() {
                let identity = Identity::new((index as u128).to_be_bytes(), [7; 16], "a").unwrap();
                let mut address = Address::of_caller(identity);
                for bytes in entries {
                    address.add(&TcpEntry::read_from_prefix(bytes).unwrap().0);
                }
                unused.insert(index, &address);
                addresses.push(address);
            }
            for (index, address) in addresses.iter().enumerate().rev() {
                let id = PeerId::first(index);
                assert_eq!(unused.find(&address.identity.id), Some(id));
                assert!(unused.get(id.successor()).is_none());
                assert!(unused.remove(id).unwrap().1 == *address);
                assert_eq!(unused.find(&address.identity.id), None);
            }
        }
    }
}
