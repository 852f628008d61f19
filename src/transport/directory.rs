//! Gives each worker that this one knows a peer id.

use crate::base::PeerId;
use crate::wire::address::{Address, WorkerId};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Directory {
    addresses: Vec<Address>,
    ids: BTreeMap<WorkerId, PeerId>,
    /// Ids ready for use, whose indices are vacant.
    spare: Vec<PeerId>,
}

impl Directory {
    pub fn find(&self, worker: &WorkerId) -> Option<PeerId> {
        self.ids.get(worker).copied()
    }

    /// The worker's id, which is new only if it had none.
    pub fn add(&mut self, address: Address) -> PeerId {
        *self.ids.entry(address.identity.id).or_insert_with(|| match self.spare.pop() {
            Some(id) => {
                self.addresses[id.index()] = address;
                id
            }
            None => {
                self.addresses.push(address);
                PeerId::first(self.addresses.len() - 1)
            }
        })
    }

    pub fn address(&self, id: PeerId) -> &Address {
        &self.addresses[id.index()]
    }

    pub fn remove(&mut self, id: PeerId) {
        self.ids.remove(&self.addresses[id.index()].identity.id);
        self.spare.push(id.successor());
    }
}
